package view_test

import (
	"strings"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

func TestMismatchedClaimsHaveANextStep(t *testing.T) {
	degraded := &v1.Condition{Type: api.Degraded, Status: api.True, Reason: "ClaimsMismatched", Message: "shop/db (its volume is on b)"}
	problems := view.Problems(&v1.Cluster{Spec: &v1.ClusterSpec{}, Status: &v1.ClusterStatus{Conditions: []*v1.Condition{degraded}}}, nil)
	if len(problems) != 1 || !strings.Contains(problems[0].What, "shop/db") || !strings.Contains(problems[0].Next, "describe claim") {
		t.Errorf("the problems are %v", problems)
	}
}

func TestADryRunCountsTheNodesWithProblems(t *testing.T) {
	sound, troubled := &v1.NodePlan{Node: "a"}, &v1.NodePlan{Node: "b", Problems: []string{"one", "two"}}
	if text := view.Plans([]*v1.NodePlan{sound, troubled}); !strings.Contains(text, "would not work in full on 1 node:") {
		t.Errorf("with problems on one node:\n%s", text)
	}
	if text := view.Plans([]*v1.NodePlan{sound}); strings.Contains(text, "would not work") {
		t.Errorf("with no problem:\n%s", text)
	}
}
