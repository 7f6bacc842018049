package leader_test

import (
	"testing"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/trouble"
)

func TestAMissingDiskIsShownInPlaceOfTheStepsThatFailForIt(t *testing.T) {
	oneNode(t, thinSpec, func(t *testing.T, r *rig, a *agent) {
		a.do(func() {
			a.status.Groups[0].Problem = &agentv1.Problem{Reason: "StepFailed", Message: "finish the pool's transaction"}
			a.status.Groups[0].Health = &v1.Health{State: api.HealthInaccessible, Reason: api.DiskMissing, Message: "the pool lacks a disk"}
		})
		answer, err := r.GetNode(t.Context(), &v1.GetNodeRequest{Name: "n1"})
		r.ok(err)
		group := answer.GetNode().GetVolumeGroups()[0]
		equal(t, "the trouble", trouble.Group(group), trouble.MissingDisk)
		equal(t, "the message", group.GetMessage(), "the pool lacks a disk")
	})
}
