package rules

import "testing"

func TestThePageIsBuiltOnTheAPIAlone(t *testing.T) {
	const cli = "./internal/cli"
	g := load(t)
	for _, r := range []rule{
		{from: []string{cli + "/ui/report"}, to: []string{cli + "/client", "context", "net", "os"}, direct: true},
		{from: []string{cli + "/ui/mirror"}, to: []string{cli + "/ui/report", cli + "/command", "net"}, direct: true},
		{from: []string{"./services", cli + "/client", cli + "/command", cli + "/view"}, to: []string{cli + "/ui", cli + "/dev"}},
	} {
		for _, violation := range g.violations(r) {
			t.Error(violation)
		}
	}
}
