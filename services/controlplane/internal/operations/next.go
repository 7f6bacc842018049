package operations

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
)

// Short names for a record's states.
const (
	running    = storev1.OperationState_OPERATION_STATE_RUNNING
	cancelling = storev1.OperationState_OPERATION_STATE_CANCELLING
	succeeded  = storev1.OperationState_OPERATION_STATE_SUCCEEDED
	failed     = storev1.OperationState_OPERATION_STATE_FAILED
	cancelled  = storev1.OperationState_OPERATION_STATE_CANCELLED
)

// Observed is all that an operation's next state depends on, beside its own record.
type Observed struct {
	// Incarnation is the store's, and Recovering is set while its records are being rebuilt.
	Incarnation string
	Recovering  bool
	// Node is the record of the operation's node, or nil if that has been removed.
	Node *storev1.Node
	// Recorded is the operation's volume group on that record, or nil.
	Recorded *storev1.Group
	// Reported is that volume group as the node has reported it to this leader, or nil.
	Reported *agentv1.Group
	// Volume is the record of the volume that the operation works on, or nil.
	Volume *storev1.Volume
	// Job and Result are the latest that the node has said of the operation's work, or nil.
	Job    *agentv1.JobProgress
	Result *agentv1.Result
}

// kind is what differs between the kinds of operation. All of its methods are pure.
type kind interface {
	name() string
	steps() []string
	// holds returns what no other call may change meanwhile.
	holds() []string
	// jobID returns the id under which the node reports progress.
	jobID() string
	// order returns what the node is told, or nil if it is told some other way or not at all.
	order(o Observed) *agentv1.Order
	// void reports whether the operation may not go on, because it was ordered before a recovery.
	void(o Observed) bool
	// outcome returns what has come of the operation, or nil while it goes on.
	outcome(o Observed) *outcome
	// cancelFeature returns what an agent needs for the operation to be cancelled, or "" if it never can be.
	cancelFeature() string
}

// outcome is how an operation ends.
type outcome struct {
	state           storev1.OperationState
	reason, message string
}

// kindOf returns nil for a kind that a later release has written.
func kindOf(op *storev1.Operation) kind {
	switch op.GetKind().(type) {
	case *storev1.Operation_EraseVolume:
		return erasure{op}
	case *storev1.Operation_RetireDevice:
		return retirement{op}
	case *storev1.Operation_RepairPool:
		return poolRepair{op}
	case *storev1.Operation_RollBackVolume:
		return rollback{op}
	case *storev1.Operation_Move:
		return move{op}
	case *storev1.Operation_BackUpVolume, *storev1.Operation_RestoreBackup, *storev1.Operation_VerifyBackup, *storev1.Operation_DeleteBackup:
		return backupWork{op}
	}
	return nil
}

func finished(op *storev1.Operation) bool {
	return op.GetState() != running && op.GetState() != cancelling
}

// Next is an operation's state machine. It returns the record that follows from
// what is observed: the same pointer if nothing changes. It changes none of its arguments.
func Next(op *storev1.Operation, o Observed, now time.Time) *storev1.Operation {
	k := kindOf(op)
	if k == nil || finished(op) {
		return op
	}
	end := k.outcome(o)
	if end == nil && k.void(o) && !o.Recovering {
		end = &outcome{failed, "NeedsConfirming", "the store was lost or restored while it ran, so it is not resumed; give the order again"}
	}
	if end != nil {
		next := proto.CloneOf(op)
		next.State = end.state
		next.Reason, next.Message = end.reason, end.message
		next.FinishTime = timestamppb.New(now)
		return next
	}
	if step := stepOf(k, o.Job); step != "" && step != op.GetStep() {
		next := proto.CloneOf(op)
		next.Step = step
		return next
	}
	return op
}

// stepOf returns the step that a job names, or "" if the kind has none such.
func stepOf(k kind, job *agentv1.JobProgress) string {
	for _, step := range k.steps() {
		if step == job.GetStep() {
			return step
		}
	}
	return ""
}

// groupGone is the outcome of work in a volume group that is no longer on record.
func groupGone() *outcome {
	return &outcome{failed, "NodeRemoved", "its node was removed, or no longer has the volume group"}
}

// HoldVolume names a volume among an operation's holds.
func HoldVolume(id string) string { return "volume/" + id }

// HoldSource names a volume that is being read. Any number of operations may hold it, and it keeps out only deletes, updates and moves.
func HoldSource(id string) string { return "source/" + id }

// HoldVolumeGroup names a volume group, and so all of its volumes and disks, among an operation's holds.
func HoldVolumeGroup(uuid string) string { return "volumegroup/" + uuid }

// HoldDevice names a disk among an operation's holds.
func HoldDevice(id string) string { return "device/" + id }
