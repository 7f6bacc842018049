package spec

import (
	"strings"
	"testing"

	"github.com/lvmplane/lvmplane/internal/quantity"
)

func TestGrowthOfAClassAndAClaim(t *testing.T) {
	const gi = quantity.Gi
	settings := func(text string) map[string]string {
		all := map[string]string{"lvmplane.io/device-class": "fast"}
		for pair := range strings.SplitSeq(text, ",") {
			if key, value, ok := strings.Cut(pair, "="); ok {
				all["lvmplane.io/grow-"+key] = value
			}
		}
		return all
	}
	for _, c := range []struct {
		class, claim string
		want         Growth
		problem      string
	}{
		{want: Growth{ThresholdPercent: 80, StepPercent: 20}},
		{class: "limit=10Gi", want: Growth{ThresholdPercent: 80, StepPercent: 20, Limit: 10 * gi}},
		{claim: "limit= 10Gi\n,threshold=70 %\r\n,step=1Gi", want: Growth{ThresholdPercent: 70, StepBytes: gi, Limit: 10 * gi}},
		{class: "limit=10Gi,step=1Gi", claim: "step=50%,threshold=60", want: Growth{ThresholdPercent: 60, StepPercent: 50, Limit: 10 * gi}},
		{class: "limit=10Gi", claim: "limit=5Gi", want: Growth{ThresholdPercent: 80, StepPercent: 20, Limit: 5 * gi}},
		{class: "limit=10Gi", claim: "limit=0", want: Growth{ThresholdPercent: 80, StepPercent: 20}},
		{class: "limit=10Gi", claim: "limit=1Ti", want: Growth{ThresholdPercent: 80, StepPercent: 20, Limit: 10 * gi, Capped: true}},
		{class: "limit=0", claim: "limit=1Ti", want: Growth{ThresholdPercent: 80, StepPercent: 20, Capped: true}},

		{class: "step=1Gi", claim: "limit=1Ti", problem: "parameter lvmplane.io/grow-step needs lvmplane.io/grow-limit too"},
		{class: "limit=10GB", claim: "limit=1Ti", problem: "parameter lvmplane.io/grow-limit: \"10GB\" is not a size"},
		{claim: "threshold=70%", problem: "annotation lvmplane.io/grow-threshold needs lvmplane.io/grow-limit too"},
		{class: "limit=10Gi", claim: "limit=-1", problem: "is negative"},
		{class: "limit=10Gi", claim: "limit=", problem: "is not a size"},
		{class: "limit=10Gi", claim: "threshold=100%", problem: "from 1% to 99%"},
		{class: "limit=10Gi", claim: "threshold=0.8", problem: "not a whole percentage"},
		{class: "limit=10Gi", claim: "step=20", problem: "less than 1Mi"},
		{class: "limit=10Gi", claim: "step=0%", problem: "from 1% to 1000%"},
		{claim: "limt=10Gi", problem: `did you mean "lvmplane.io/grow-limit"?`},
	} {
		got, err := GrowthOf(settings(c.class), settings(c.claim))
		if got != c.want || (err == nil) != (c.problem == "") || err != nil && !strings.Contains(err.Error(), c.problem) {
			t.Errorf("class %q, claim %q: got %+v, %v; want %+v, %q", c.class, c.claim, got, err, c.want, c.problem)
		}
	}
}
