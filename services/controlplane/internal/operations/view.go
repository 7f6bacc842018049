package operations

import (
	"cmp"
	"iter"
	"strconv"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/feed"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodes"
)

func (op *Operation) kindName() string {
	if op.kind == nil {
		return api.Unknown
	}
	return op.kind.name()
}

// describe names an operation in a message. It returns "" for nil.
func (op *Operation) describe() string {
	if op == nil {
		return ""
	}
	return "operation " + op.ID() + " (" + op.kindName() + ")"
}

func stateWord(rec *storev1.Operation) string {
	switch rec.GetState() {
	case running:
		return api.OperationRunning
	case cancelling:
		return api.OperationCancelling
	case succeeded:
		return api.OperationSucceeded
	case failed:
		return api.OperationFailed
	case cancelled:
		return api.OperationCancelled
	}
	return api.Unknown
}

// View returns an operation as the API shows it.
func (t *Table) View(op *Operation) *v1.Operation {
	rec := op.rec
	view := &v1.Operation{
		Id: rec.GetId(), Kind: op.kindName(), State: stateWord(rec), Reason: rec.GetReason(), Message: rec.GetMessage(),
		Node: rec.GetNode(), Subject: rec.GetSubject(), Step: rec.GetStep(), Rollback: rec.GetRollBackVolume(),
		CreateTime: rec.GetCreateTime(), FinishTime: rec.GetFinishTime(), Version: strconv.FormatUint(rec.GetVersion(), 10),
	}
	if op.kind == nil {
		return view
	}
	view.Steps = op.kind.steps()
	if total := op.job.GetTotalBytes(); total > 0 {
		view.Progress = &v1.Progress{DoneBytes: min(max(op.job.GetDoneBytes(), 0), total), TotalBytes: total}
		if rec.GetState() == succeeded {
			view.Progress.DoneBytes = total
		}
	}
	if !finished(rec) {
		view.Holds = op.kind.holds()
	}
	if d := t.driverOf[op.kindName()]; d != nil {
		d.Describe(op, view)
		return view
	}
	if finished(rec) {
		return view
	}
	o := t.observe(op)
	view.Cancellable = rec.GetState() == running && o.Node != nil && t.checkCancellable(call.Call{}, op) == nil
	if op.kind.void(o) {
		view.State = api.OperationPaused
	}
	waiting := t.obstacle(op, o)
	view.Reason, view.Message = waiting.GetReason(), waiting.GetMessage()
	describeRollback(op, view)
	return view
}

// obstacle returns why an unfinished operation is not advancing, or nil.
func (t *Table) obstacle(op *Operation, o Observed) *agentv1.Problem {
	n := t.nodes.Get(op.rec.GetNode())
	switch {
	case op.kind.void(o):
		return &agentv1.Problem{Reason: string(api.ReasonRecovering), Message: "the control plane is recovering its records from the nodes' disks"}
	case n == nil || !n.Session().Synced():
		return &agentv1.Problem{Reason: string(api.ReasonNodeUnavailable), Message: "the agent of node " + op.rec.GetNode() + " is not connected"}
	case o.Reported == nil:
		return &agentv1.Problem{Reason: "VolumeGroupAbsent", Message: "node " + op.rec.GetNode() + " does not see the disks of the volume group"}
	}
	if v := t.volumeOf(op); v != nil {
		return v.Problem()
	}
	return cmp.Or(o.Result.GetProblem(), nodes.MemberOf(o.Reported, op.kind.jobID()).GetProblem())
}

// Listing returns the operations that pass a filter, oldest first.
func (t *Table) Listing(f *v1.OperationFilter) feed.Listing[v1.Operation, *v1.Operation] {
	passes := func(op *v1.Operation) bool {
		return feed.UnsetOr(f.GetId(), op.GetId()) && feed.UnsetOr(f.GetKind(), op.GetKind()) && feed.UnsetOr(f.GetNode(), op.GetNode()) &&
			(!f.GetUnfinished() || op.GetFinishTime() == nil) && (f.GetVolume() == "" || moves(op, f.GetVolume()) || rollsBack(op, f.GetVolume()))
	}
	after := func(key string) iter.Seq2[string, *v1.Operation] {
		return func(yield func(string, *v1.Operation) bool) {
			t.byAge.AscendGreaterOrEqual(&Operation{key: key}, func(op *Operation) bool {
				if op.key == key || !feed.UnsetOr(f.GetId(), op.ID()) {
					return true
				}
				view := t.View(op)
				return !passes(view) || yield(op.key, view)
			})
		}
	}
	return feed.Listing[v1.Operation, *v1.Operation]{Feed: t.feed, After: after, Passes: passes}
}
