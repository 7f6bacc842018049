package view

import (
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

func TestANodesOtherProblemsAreCounted(t *testing.T) {
	node := &v1.Node{Name: "a", State: api.NodeReady}
	for _, want := range []string{"node a: warning Hot: disk", "node a: warning Hot: disk (and 1 more problem)", "node a: warning Hot: disk (and 2 more problems)"} {
		node.Warnings = append(node.Warnings, &v1.Warning{Reason: "Hot", Message: "disk"})
		if got := fleetProblems(nil, []*v1.Node{node}); len(got) != 1 || got[0].What != want {
			t.Errorf("got %v, want %q", got, want)
		}
	}
}
