package operations_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/operations"
)

func TestNext(t *testing.T) {
	type operation = storev1.Operation
	type observed = operations.Observed
	evacuation := &agentv1.Retirement{VgUuid: "vg", PvUuid: "pv", DiskId: "sdb"}
	erase := &operation{Step: "Erasing", Kind: &storev1.Operation_EraseVolume{EraseVolume: &storev1.EraseVolume{VolumeId: "vol"}}}
	evacuate := &operation{Step: "Moving", Kind: &storev1.Operation_RetireDevice{RetireDevice: evacuation}}
	repair := &operation{Step: "Repairing", Kind: &storev1.Operation_RepairPool{RepairPool: &agentv1.RepairPool{}}}

	// Each scenario begins with the work under way, and changes what is observed.
	nodeRemoved := func(_ *operation, o *observed) { o.Node, o.Recorded, o.Reported = nil, nil, nil }
	recovering := func(_ *operation, o *observed) { o.Incarnation, o.Recovering = "later", true }
	recovered := func(_ *operation, o *observed) { o.Incarnation = "later" }
	cancel := func(op *operation, o *observed) {
		op.State, o.Node.Retirements = storev1.OperationState_OPERATION_STATE_CANCELLING, nil
	}
	result := func(outcome agentv1.Outcome) func(*operation, *observed) {
		return func(_ *operation, o *observed) {
			o.Result = &agentv1.Result{Outcome: outcome, Problem: &agentv1.Problem{Reason: "InUse"}}
		}
	}
	for _, s := range []struct {
		name   string
		op     *operation
		change func(*operation, *observed)
		want   string
	}{
		{"an erasure goes on", erase, func(*operation, *observed) {}, "RUNNING Erasing"},
		{"it ends with its volume", erase, func(_ *operation, o *observed) { o.Volume = nil }, "SUCCEEDED Erasing"},
		{"its node is removed", erase, nodeRemoved, "FAILED Erasing NodeRemoved"},
		{"its volume is on another node", erase, func(_ *operation, o *observed) { o.Volume.Node = "other" }, "FAILED Erasing VolumeMoved"},
		{"it waits out a recovery", erase, recovering, "RUNNING Erasing"},
		{"and is not resumed by itself", erase, recovered, "FAILED Erasing NeedsConfirming"},
		{"unless the volume was deleted again", erase, func(_ *operation, o *observed) { o.Incarnation, o.Volume.OrderIncarnation = "later", "later" }, "RUNNING Erasing"},
		{"the volume is found whole", erase, func(_ *operation, o *observed) { o.Volume.Phase = storev1.Phase_PHASE_READY }, "FAILED Erasing NeedsConfirming"},

		{"an evacuation goes on", evacuate, func(*operation, *observed) {}, "RUNNING Moving"},
		{"also before its node has reported", evacuate, func(_ *operation, o *observed) { o.Reported = nil }, "RUNNING Moving"},
		{"and through a recovery", evacuate, recovered, "RUNNING Moving"},
		{"it takes the step of its job", evacuate, func(_ *operation, o *observed) { o.Job = &agentv1.JobProgress{Step: "Erasing"} }, "RUNNING Erasing"},
		{"but no step that it does not have", evacuate, func(_ *operation, o *observed) { o.Job = &agentv1.JobProgress{Step: "Other"} }, "RUNNING Moving"},
		{"the disk leaves", evacuate, func(_ *operation, o *observed) { o.Reported.Members = nil }, "SUCCEEDED Moving"},
		{"its node is removed", evacuate, nodeRemoved, "FAILED Moving NodeRemoved"},
		{"a replacement takes its place", evacuate, func(_ *operation, o *observed) {
			o.Node.Retirements = []*agentv1.Retirement{{VgUuid: "vg", PvUuid: "pv", ReplacementDiskId: "sdc"}}
		}, "CANCELLED Moving Superseded"},
		{"a cancellation waits for the node", evacuate, cancel, "CANCELLING Moving"},
		{"which undoes it", evacuate, func(op *operation, o *observed) { cancel(op, o); o.Reported.Members[0].Leaving = false }, "CANCELLED Moving Cancelled"},
		{"or had finished", evacuate, func(op *operation, o *observed) { cancel(op, o); o.Reported.Members = nil }, "SUCCEEDED Moving"},

		{"a repair is retried", repair, result(agentv1.Outcome_OUTCOME_RETRYING), "RUNNING Repairing"},
		{"it is done", repair, result(agentv1.Outcome_OUTCOME_DONE), "SUCCEEDED Repairing"},
		{"it is refused", repair, result(agentv1.Outcome_OUTCOME_REFUSED), "FAILED Repairing InUse"},
		{"it is not resumed after a recovery", repair, recovered, "FAILED Repairing NeedsConfirming"},

		{"a finished operation stays as it is", erase, func(op *operation, o *observed) {
			op.State, o.Volume = storev1.OperationState_OPERATION_STATE_FAILED, nil
		}, "FAILED Erasing"},
		{"so does one of a later release", &operation{Step: "Copying"}, nodeRemoved, "RUNNING Copying"},
	} {
		t.Run(s.name, func(t *testing.T) {
			op := proto.CloneOf(s.op)
			op.State, op.Incarnation = storev1.OperationState_OPERATION_STATE_RUNNING, "first"
			o := observed{
				Incarnation: "first", Node: &storev1.Node{Retirements: []*agentv1.Retirement{evacuation}}, Recorded: &storev1.Group{},
				Reported: &agentv1.Group{Members: []*agentv1.Member{{PvUuid: "pv", Leaving: true}}},
				Volume:   &storev1.Volume{Phase: storev1.Phase_PHASE_DELETING, OrderIncarnation: "first"},
			}
			s.change(op, &o)
			untouched := proto.CloneOf(op)
			next := operations.Next(op, o, time.Unix(1, 0))
			got := strings.TrimSpace(strings.TrimPrefix(next.GetState().String(), "OPERATION_STATE_") + " " + next.GetStep() + " " + next.GetReason())
			if got != s.want {
				t.Errorf("got %s, want %s", got, s.want)
			}
			if !proto.Equal(op, untouched) || proto.Equal(next, op) != (next == op) {
				t.Error("Next changed its argument, or returned a copy of a record that stays as it is")
			}
		})
	}
}
