package moves

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/operations"
)

// Next is a move's state machine. It returns the record one step on from what is
// observed: the same pointer if nothing changes. It changes none of its arguments.
//
// The transfers of a move go in step until they are committed or given up, and then each ends by itself.
func Next(op *storev1.Operation, o Observed, now time.Time) *storev1.Operation {
	if o.Recovering || op.GetFinishTime() != nil {
		return op
	}
	next := proto.CloneOf(op)
	switch transfers := next.GetMove().GetTransfers(); {
	case op.GetIncarnation() != o.Incarnation:
		resume(next, o.Incarnation)
	case o.Transfers[0].Filled:
		transfers[0].Step = moved
	case uncommitted(transfers[0]):
		stepTogether(next, o)
	default:
		for i, t := range transfers {
			stepAlone(next, t, o.Transfers[i])
		}
	}
	summarize(next, now)
	if proto.Equal(next, op) {
		return op
	}
	return next
}

// resume takes up a move whose record may be older than the disks. It is undone, unless the target says that it is too late.
func resume(op *storev1.Operation, incarnation string) {
	op.Incarnation = incarnation
	op.GetMove().Recovered = true
	for _, t := range op.GetMove().GetTransfers() {
		switch {
		case ended(t):
		case t.GetStep() == committed, t.GetStep() == cleaning:
			t.Step = committed
		default:
			t.Step, t.NeverPromoted = undoing, false
			explain(op, interrupted())
		}
	}
}

func interrupted() *agentv1.Problem {
	return &agentv1.Problem{Reason: "Interrupted", Message: "the store was lost or restored while it ran, so it was undone; give the order again"}
}

// explain records why a move is undone, unless it has a reason.
func explain(op *storev1.Operation, why *agentv1.Problem) {
	if op.GetReason() == "" {
		op.Reason, op.Message = cmp.Or(why.GetReason(), string(api.ReasonRefusedByNode)), why.GetMessage()
	}
}

func stepTogether(op *storev1.Operation, o Observed) {
	move := op.GetMove()
	if why := failure(move, o); why != nil {
		explain(op, why)
		setSteps(move, undoing)
		return
	}
	all := func(holds func(Transfer) bool) bool {
		return !slices.ContainsFunc(o.Transfers, func(t Transfer) bool { return !holds(t) })
	}
	switch step := move.GetTransfers()[0].GetStep(); {
	case step == copying && all(caughtUp) && move.GetGated():
		setSteps(move, switching)
	case step == copying && all(caughtUp), step == switching && o.Switch.Done:
		setSteps(move, sealed)
	case step == sealed && all(whole):
		setSteps(move, committed)
	}
}

// caughtUp reports whether little is left to copy, and both sides are there to copy it.
func caughtUp(t Transfer) bool {
	return t.Source.Seen && t.Target.Seen && done(t.Target.received(agentv1.ReceiveState_RECEIVE_STATE_INCOMING))
}

// whole reports whether both sides have said that the target equals the sealed source.
func whole(t Transfer) bool {
	return t.Source.Seen && done(t.Source.sent(agentv1.SendState_SEND_STATE_SEALED)) &&
		t.Target.Seen && done(t.Target.received(agentv1.ReceiveState_RECEIVE_STATE_COMPLETE))
}

// failure returns why a move that is not committed cannot go on, or nil.
func failure(move *storev1.Move, o Observed) *agentv1.Problem {
	if o.Switch.Abort {
		return &agentv1.Problem{Reason: cmp.Or(o.Switch.Reason, "Aborted"), Message: o.Switch.Message}
	}
	for i, t := range o.Transfers {
		for _, side := range []Side{t.Source, t.Target} {
			switch {
			case side.Removed:
				return &agentv1.Problem{Reason: "NodeRemoved", Message: "node " + side.Node + " was removed, or no longer has the volume group"}
			case refused(side.Result):
				return refusalOn(side)
			}
		}
		switch {
		case t.Orphaned:
			return &agentv1.Problem{Reason: "VolumeDeleted", Message: "one of its volumes was deleted or forgotten"}
		case t.ClassGone:
			return &agentv1.Problem{Reason: string(api.ReasonUnknownClass), Message: "the spec no longer has class " + move.GetTransfers()[i].GetTargetClass()}
		case whole(t) && !t.Matched:
			return &agentv1.Problem{Reason: "CopyMismatch", Message: "the copies on " + t.Target.Node + " are not of the volumes that " + t.Source.Node + " has sealed"}
		}
	}
	return nil
}

func refusalOn(side Side) *agentv1.Problem {
	problem := side.Result.GetProblem()
	return &agentv1.Problem{Reason: problem.GetReason(), Message: "on " + side.Node + ": " + cmp.Or(problem.GetMessage(), "refused")}
}

func setSteps(move *storev1.Move, step storev1.TransferStep) {
	for _, t := range move.GetTransfers() {
		t.Step = step
	}
}

func stepAlone(op *storev1.Operation, t *storev1.Transfer, o Transfer) {
	switch step := t.GetStep(); {
	case step == undoing && op.GetMove().GetClone():
		undoClone(t, o)
	case step == undoing:
		undo(op.GetMove(), t, o)
	case step == committed:
		promote(op, t, o)
	case step == cleaning && (done(o.Source.sent(agentv1.SendState_SEND_STATE_DROPPED)) || sourceGone(t, o)):
		t.Step = moved
	}
}

// promote waits for the target's copies to be live, and for the records to have followed them.
func promote(op *storev1.Operation, t *storev1.Transfer, o Transfer) {
	result := o.Target.received(agentv1.ReceiveState_RECEIVE_STATE_LIVE)
	t.Promoted = t.GetPromoted() || done(result) || o.Superseded
	// A restored record may be of a snapshot that has been deleted since.
	arrived := o.Target.copies() == 0 && (!o.Behind || op.GetMove().GetRecovered() && (done(result) || o.Source.Dropping > 0))
	switch {
	case t.GetPromoted() && arrived:
		t.Step = cleaning
	case t.GetPromoted() && o.Source.Seen && o.Source.copies() == 0 && o.Target.copies() == 0:
		t.Step = moved
	case !t.GetPromoted() && refused(result):
		t.Step = undoing
		explain(op, refusalOn(o.Target))
	case sourceGone(t, o) && targetGone(t, o):
		t.Step = undone
		explain(op, &agentv1.Problem{Reason: "NodeRemoved", Message: "both of its nodes are gone; it is settled from their disks if they return"})
	}
}

// undo drops the target's copies, and unseals the source once those are known never to have been live.
// A target that has none proves that only to a record which has seen the whole move.
func undo(move *storev1.Move, t *storev1.Transfer, o Transfer) {
	dropped := o.Target.received(agentv1.ReceiveState_RECEIVE_STATE_DROPPED)
	drop := cmp.Or(dropped, o.Target.received(agentv1.ReceiveState_RECEIVE_STATE_DROPPING))
	unseal := o.Source.sent(agentv1.SendState_SEND_STATE_UNSEALED)
	targetLive := refusedFor(drop, api.TransferLive)
	switch {
	case refusedFor(unseal, api.TransferDropping), o.Source.Dropping > 0, !t.GetNeverPromoted() && (targetLive || o.Superseded):
		t.Step, t.Promoted, t.NeverPromoted = committed, true, false
		return
	case done(drop) && !move.GetRecovered(), o.Target.Dropping > 0 && o.Target.Dropping == o.Target.copies(), o.Live > 0 && o.Source.copies() == 0:
		t.NeverPromoted = true
	}
	nothingToUnseal := !t.GetNeverPromoted() && o.Source.Seen && o.Source.copies() == 0
	if (done(dropped) || targetLive || targetGone(t, o)) && (done(unseal) || nothingToUnseal || sourceGone(t, o)) {
		t.Step = undone
	}
}

// keepsProof reports whether the target's copies stay, marked as dropping, since the source may yet have to be unsealed.
// They are what a recovery would need for that.
func keepsProof(move *storev1.Move, t *storev1.Transfer, o Transfer) bool {
	if sourceGone(t, o) {
		return move.GetRecovered() && !t.GetNeverPromoted() && o.Target.copies() > 0
	}
	return (o.Source.Sealed > 0 || !o.Source.Seen) && !done(o.Source.sent(agentv1.SendState_SEND_STATE_UNSEALED))
}

// inDoubt reports whether nothing tells if a sealed source is still the volume. Its target may have
// been live, and the volume then deleted or moved on; or the target may have dropped its copy.
func inDoubt(t *storev1.Transfer, o Transfer) bool {
	noTrace := o.Target.Seen && o.Target.copies() == 0 && done(o.Target.received(agentv1.ReceiveState_RECEIVE_STATE_DROPPING))
	return t.GetStep() == undoing && !t.GetNeverPromoted() && o.Source.Sealed > 0 && noTrace
}

func undoClone(t *storev1.Transfer, o Transfer) {
	switch drop := o.Target.received(agentv1.ReceiveState_RECEIVE_STATE_DROPPED); {
	case refusedFor(drop, api.TransferLive):
		t.Step = moved
	case done(drop), targetGone(t, o):
		t.Step = undone
	}
}

// summarize sets an operation's step and state from those of its transfers.
func summarize(op *storev1.Operation, now time.Time) {
	transfers := op.GetMove().GetTransfers()
	some := func(step storev1.TransferStep) bool {
		return slices.ContainsFunc(transfers, func(t *storev1.Transfer) bool { return t.GetStep() == step })
	}
	if !some(undoing) && !some(undone) {
		op.State, op.Reason, op.Message = running, "", ""
	}
	for _, s := range []struct {
		step storev1.TransferStep
		name string
	}{
		{undoing, api.MoveUndoing}, {copying, api.MoveCopying}, {switching, api.MoveSwitching},
		{sealed, api.MoveSealed}, {committed, api.MoveCommitted}, {cleaning, api.MoveCleaning},
	} {
		if some(s.step) {
			op.Step = s.name
			return
		}
	}
	op.FinishTime = timestamppb.New(now)
	switch {
	case !some(undone):
		op.State = succeeded
	case op.GetState() == cancelling:
		op.State = cancelled
	default:
		op.State = failed
	}
}

// Cancel returns the record of a move that has been cancelled. With force, a side that is
// silent is given up, and the copy on the other side is kept if it is whole.
func Cancel(op *storev1.Operation, o Observed, force bool, now time.Time) (*storev1.Operation, error) {
	next := proto.CloneOf(op)
	move := next.GetMove()
	if uncommitted(move.GetTransfers()[0]) {
		setSteps(move, undoing)
	}
	gaveUp := false
	for i, t := range move.GetTransfers() {
		gaveUp = force && !ended(t) && giveUp(move, t, o.Transfers[i]) || gaveUp
	}
	switch {
	case slices.ContainsFunc(move.GetTransfers(), func(t *storev1.Transfer) bool { return t.GetStep() == undoing }):
		if next.GetReason() == "" {
			next.State = cancelling
			explain(next, &agentv1.Problem{Reason: "Cancelled", Message: "it was cancelled, and its source is as it was"})
		}
	case !gaveUp && force:
		return nil, errors.New("it has been committed, and neither node is Unreachable or removed, so it can only go forward")
	case !gaveUp:
		return nil, errors.New("it has been committed, so it can only go forward; move the volume back when it has finished")
	}
	summarize(next, now)
	return next, nil
}

// Discard returns the record of a move whose sealed copies, which are in doubt, an operator has ordered destroyed.
// It does not count as a promotion, so a recovery asks again.
func Discard(op *storev1.Operation, o Observed, now time.Time) (*storev1.Operation, error) {
	next, found := proto.CloneOf(op), false
	for i, t := range next.GetMove().GetTransfers() {
		if inDoubt(t, o.Transfers[i]) {
			t.Step, found = cleaning, true
		}
	}
	if !found {
		return nil, operations.ErrNothingToDiscard
	}
	summarize(next, now)
	return next, nil
}

// giveUp stops waiting for the sides of a transfer that are silent, or for proof, and reports whether it was waiting.
func giveUp(move *storev1.Move, t *storev1.Transfer, o Transfer) bool {
	if inDoubt(t, o) {
		t.NeverPromoted = true
		return true
	}
	lost := func(s Side) bool { return !s.Seen && (s.Silent || s.Removed) }
	targetLost := lost(o.Target) || t.GetStep() == cleaning && o.Vanished
	if targetLost {
		t.TargetGivenUp = true
		if o.Source.Dropping == 0 && (o.Source.Sealed > 0 || o.Live > 0) {
			t.Step, t.NeverPromoted, t.Promoted = undoing, true, false
		}
	}
	if lost(o.Source) {
		t.SourceGivenUp = true
	}
	if t.GetStep() == undoing && !move.GetClone() && onlyWholeCopy(t, o) && (lost(o.Source) || o.Source.Seen) {
		t.Step, t.NeverPromoted = committed, false
		return true
	}
	return lost(o.Source) || targetLost
}

// onlyWholeCopy reports whether the target's copies are complete, while the source is not known to have its own.
func onlyWholeCopy(t *storev1.Transfer, o Transfer) bool {
	complete := o.Target.Complete > 0 && o.Target.Complete == o.Target.copies()
	return complete && o.Source.Sealed == 0 && o.Live == 0 && (!t.GetNeverPromoted() || !o.Source.Seen)
}

// keepsOldCopy reports whether the source may have the last whole copy of a volume that has been promoted.
func keepsOldCopy(o Transfer) bool {
	return o.Unconfirmed && (!o.Source.Seen || o.Source.Sealed > 0 && o.Source.Dropping == 0)
}

// wanted returns the states that a transfer's two sides are ordered into. A state of zero means no order.
func wanted(op *storev1.Operation, t *storev1.Transfer, o Transfer) (send agentv1.SendState, receive agentv1.ReceiveState) {
	move := op.GetMove()
	switch t.GetStep() {
	case copying, switching:
		send, receive = agentv1.SendState_SEND_STATE_SERVING, agentv1.ReceiveState_RECEIVE_STATE_INCOMING
		if move.GetClone() {
			receive = agentv1.ReceiveState_RECEIVE_STATE_LIVE
		}
	case sealed:
		send, receive = agentv1.SendState_SEND_STATE_SEALED, agentv1.ReceiveState_RECEIVE_STATE_COMPLETE
	case committed:
		receive = agentv1.ReceiveState_RECEIVE_STATE_LIVE
		// What a restored record names may have come back to the source since.
		if !move.GetRecovered() {
			send = agentv1.SendState_SEND_STATE_SEALED
		}
	case cleaning:
		if !keepsOldCopy(o) {
			send = agentv1.SendState_SEND_STATE_DROPPED
		}
		if !move.GetRecovered() {
			receive = agentv1.ReceiveState_RECEIVE_STATE_LIVE
		}
	case undoing:
		if t.GetNeverPromoted() && !move.GetClone() {
			send = agentv1.SendState_SEND_STATE_UNSEALED
		}
		switch {
		case move.GetClone():
			receive = agentv1.ReceiveState_RECEIVE_STATE_DROPPED
		case onlyWholeCopy(t, o):
		case keepsProof(move, t, o):
			receive = agentv1.ReceiveState_RECEIVE_STATE_DROPPING
		default:
			receive = agentv1.ReceiveState_RECEIVE_STATE_DROPPED
		}
	}
	return send, receive
}
