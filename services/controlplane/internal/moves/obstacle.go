package moves

import (
	"cmp"
	"fmt"
	"slices"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

func problem(reason, format string, args ...any) *agentv1.Problem {
	return &agentv1.Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// obstacle returns why an unfinished move is not advancing, or nil.
func obstacle(op *storev1.Operation, o Observed) *agentv1.Problem {
	if paused(op, o) {
		return problem(string(api.ReasonRecovering), "the control plane is recovering its records from the nodes' disks")
	}
	for i, t := range op.GetMove().GetTransfers() {
		if why := transferObstacle(op, t, o.Transfers[i]); why != nil {
			return why
		}
	}
	queued := func(t Transfer) bool { return t.Target.Job.GetStep() == api.TransferQueued && !done(t.Target.Result) }
	switch {
	case op.GetStep() == api.MoveSwitching:
		return problem(cmp.Or(o.Switch.Reason, api.MoveSwitching), "%s", cmp.Or(o.Switch.Message, "waiting for Kubernetes to point the volumes at node "+op.GetMove().GetTargetNode()))
	case slices.ContainsFunc(o.Transfers, queued) && !slices.ContainsFunc(o.Transfers, func(t Transfer) bool { return !queued(t) && !done(t.Target.Result) }):
		return problem(api.TransferQueued, "waiting for its turn; the spec's transfers.perNode says how many run at once")
	}
	return nil
}

func transferObstacle(op *storev1.Operation, t *storev1.Transfer, o Transfer) *agentv1.Problem {
	step, clone := t.GetStep(), op.GetMove().GetClone()
	force := "`lvmplane operation cancel --force " + op.GetId() + "`"
	needsSource := uncommitted(t) || !clone && (step == cleaning || step == undoing) && !sourceGone(t, o)
	// Without the target's word, a sealed source stays sealed.
	needsTarget := uncommitted(t) || step == committed || step == cleaning && keepsOldCopy(o) ||
		step == undoing && (!targetGone(t, o) || !t.GetNeverPromoted())
	switch {
	case ended(t):
		return nil
	case needsTarget && !o.Target.Seen && !uncommitted(t) && (o.Target.Silent || o.Target.Removed):
		return away(o.Target, "; if it is gone for good, "+force+" keeps what "+o.Source.Node+" has")
	case needsTarget && !o.Target.Seen:
		return away(o.Target, "")
	case step == undoing && !clone && onlyWholeCopy(t, o):
		return problem("SourceUnavailable", "node %s has a complete copy, which is kept while %s does not show its own; if that is gone for good, %s makes the copy live", o.Target.Node, o.Source.Node, force)
	case inDoubt(t, o):
		return problem(api.MoveInDoubt, "node %s has a sealed copy of %q, and %s has no trace of its move; if the volume has since been deleted or moved on, "+
			"`lvmplane operation cancel --discard %s` destroys that copy; if not, %s makes it live", o.Source.Node, lastMember(t).GetName(), o.Target.Node, op.GetId(), force)
	case needsSource && !o.Source.Seen && !uncommitted(t) && o.Source.Silent:
		return away(o.Source, "; if it is gone for good, "+force+" ends the move without it")
	case needsSource && !o.Source.Seen:
		return away(o.Source, "")
	case step == cleaning && keepsOldCopy(o) && o.Vanished:
		return problem("TargetUnconfirmed", "node %s no longer has the new copy, so the old one on %s is kept; %s makes that live again", o.Target.Node, o.Source.Node, force)
	case step == cleaning && keepsOldCopy(o):
		return problem("TargetUnconfirmed", "the old copy on %s is kept until the new one has been reported", o.Source.Node)
	case step == sealed && o.Source.Result.GetProblem().GetReason() == string(api.ReasonInUse):
		return problem(string(api.ReasonInUse), "waiting for %q to be unstaged on %s; stop what uses it", lastMember(t).GetName(), o.Source.Node)
	case o.Source.Result.GetProblem() != nil:
		return refusalOn(o.Source)
	case o.Target.Result.GetProblem() != nil:
		return refusalOn(o.Target)
	}
	return nil
}

func away(side Side, advice string) *agentv1.Problem {
	what := "the agent of node %s is not connected%s"
	switch {
	case side.Removed:
		what = "node %s, or its volume group, is not on record%s"
	case side.Silent:
		what = "node %s is Unreachable, or does not see the volume group%s"
	}
	return problem(string(api.ReasonNodeUnavailable), what, side.Node, advice)
}

// lastMember returns a transfer's volume or, if it has none, its latest snapshot.
func lastMember(t *storev1.Transfer) *storev1.TransferMember {
	return t.GetMembers()[len(t.GetMembers())-1]
}
