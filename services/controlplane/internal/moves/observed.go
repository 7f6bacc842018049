package moves

import (
	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
)

// Short names for a transfer's steps.
const (
	copying   = storev1.TransferStep_TRANSFER_STEP_COPYING
	switching = storev1.TransferStep_TRANSFER_STEP_SWITCHING
	sealed    = storev1.TransferStep_TRANSFER_STEP_SEALED
	committed = storev1.TransferStep_TRANSFER_STEP_COMMITTED
	cleaning  = storev1.TransferStep_TRANSFER_STEP_CLEANING
	moved     = storev1.TransferStep_TRANSFER_STEP_MOVED
	undoing   = storev1.TransferStep_TRANSFER_STEP_UNDOING
	undone    = storev1.TransferStep_TRANSFER_STEP_UNDONE
)

// Short names for an operation's states.
const (
	running    = storev1.OperationState_OPERATION_STATE_RUNNING
	cancelling = storev1.OperationState_OPERATION_STATE_CANCELLING
	succeeded  = storev1.OperationState_OPERATION_STATE_SUCCEEDED
	failed     = storev1.OperationState_OPERATION_STATE_FAILED
	cancelled  = storev1.OperationState_OPERATION_STATE_CANCELLED
)

// Observed is all that a move's course depends on, beside its own record.
type Observed struct {
	// Incarnation is the store's, and Recovering is set while its records are being rebuilt.
	Incarnation string
	Recovering  bool
	Switch      Switch
	// Transfers has one entry for each of the record's.
	Transfers []Transfer
}

// Transfer is what is observed of one transfer.
type Transfer struct {
	Source, Target Side
	// Orphaned says that a member has no record, or that a copy's new volume is no longer wanted.
	Orphaned bool
	// Filled says that a copy's new volume is live.
	Filled bool
	// ClassGone says that the spec no longer has the target's class.
	ClassGone bool
	// Live counts the members that the source reports as live.
	Live int
	// Behind says that some member is on record at the source.
	Behind bool
	// Matched says that each member is sealed on the source, and complete on the target at the next generation.
	Matched bool
	// Superseded says that the record of some sealed copy has a higher generation, in another volume group, or had when it was deleted.
	Superseded bool
	// Unconfirmed says that some member has left the source, and no node reports it.
	Unconfirmed bool
	// Vanished says that such a member is on record at the target, which sees its volume group.
	Vanished bool
}

// Side is what is observed of a transfer's source or target.
type Side struct {
	Node string
	// Seen says that its agent is connected, and sees the volume group.
	Seen bool
	// Silent says that it is Unreachable, or does not see the volume group. Removed says that either is not on record.
	Silent, Removed bool
	// These count the transfer's copies by role, while it is Seen.
	Incoming, Complete, Sealed, Dropping int
	// Order is the side's latest order. Result and Job are what its agent has said of that. Each may be nil.
	Order  *agentv1.Order
	Result *agentv1.Result
	Job    *agentv1.JobProgress
}

func (s Side) copies() int { return s.Incoming + s.Complete + s.Sealed + s.Dropping }

// sent returns the source's result for an order in a state, or nil.
func (s Side) sent(state agentv1.SendState) *agentv1.Result {
	if s.Order.GetSend().GetState() != state {
		return nil
	}
	return s.Result
}

// received returns the target's result for an order in a state, or nil.
func (s Side) received(state agentv1.ReceiveState) *agentv1.Result {
	if s.Order.GetReceive().GetState() != state {
		return nil
	}
	return s.Result
}

func done(r *agentv1.Result) bool    { return r.GetOutcome() == agentv1.Outcome_OUTCOME_DONE }
func refused(r *agentv1.Result) bool { return r.GetOutcome() == agentv1.Outcome_OUTCOME_REFUSED }

func refusedFor(r *agentv1.Result, reason string) bool {
	return refused(r) && r.GetProblem().GetReason() == reason
}

// sourceGone reports whether the source is not to be waited for.
func sourceGone(t *storev1.Transfer, o Transfer) bool {
	return !o.Source.Seen && (o.Source.Removed || t.GetSourceGivenUp())
}

// targetGone reports whether the target is not to be waited for.
func targetGone(t *storev1.Transfer, o Transfer) bool {
	return !o.Target.Seen && (o.Target.Removed || t.GetTargetGivenUp())
}

// paused reports whether a move waits for a recovery to end.
func paused(op *storev1.Operation, o Observed) bool {
	return o.Recovering || op.GetIncarnation() != o.Incarnation
}

// uncommitted reports whether a transfer is on its way to the commit.
func uncommitted(t *storev1.Transfer) bool { return t.GetStep() < committed }

func ended(t *storev1.Transfer) bool { return t.GetStep() == moved || t.GetStep() == undone }
