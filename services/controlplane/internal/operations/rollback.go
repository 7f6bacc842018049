package operations

import (
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
)

// rollback takes a volume back to a snapshot. Its order is in the record of the snapshot that saves the volume's
// present content, which is Observed.Volume. The node has that snapshot if, and only if, it has rolled the volume back.
type rollback struct{ *storev1.Operation }

func (rollback) name() string                  { return api.KindRollBackVolume }
func (rollback) steps() []string               { return []string{api.StepRollingBack} }
func (r rollback) jobID() string               { return r.GetRollBackVolume().GetSavedId() }
func (rollback) order(Observed) *agentv1.Order { return nil }
func (r rollback) void(o Observed) bool        { return r.GetIncarnation() != o.Incarnation }
func (rollback) cancelFeature() string         { return api.FeatureRollback }

func (r rollback) holds() []string {
	what := r.GetRollBackVolume()
	return []string{HoldVolume(what.GetVolumeId()), HoldSource(what.GetSnapshotId()), HoldVolume(what.GetSavedId())}
}

func (r rollback) outcome(o Observed) *outcome {
	saved := r.GetRollBackVolume().GetSavedName()
	unknown := "; the volume has been rolled back only if snapshot " + saved + " is listed once its node has reported"
	switch {
	case o.Volume != nil && o.Volume.GetPhase() != volumes.Creating:
		return &outcome{state: succeeded, message: "what it held before is saved as snapshot " + saved}
	case o.Recorded == nil:
		end := groupGone()
		end.message += unknown
		return end
	case r.void(o) && !o.Recovering:
		return &outcome{failed, "NeedsConfirming", "the store was lost or restored while it ran, so it is not resumed" + unknown}
	case o.Volume != nil, r.void(o):
		return nil
	case r.GetState() == cancelling:
		return &outcome{state: cancelled}
	}
	problem := o.Result.GetProblem()
	return &outcome{failed, problem.GetReason(), problem.GetMessage() + "; the volume is as it was"}
}

// savedBy returns the snapshot that a rollback has yet to make, or nil.
func (t *Table) savedBy(op *Operation) *volumes.Volume {
	if v := t.volumeOf(op); v != nil && v.Record().GetRollback() != nil {
		return v
	}
	return nil
}

// SetRollbackObstacle says why the platform cannot have a rollback's volume unstaged or, with nil, that it can. It lasts for this term.
func (t *Table) SetRollbackObstacle(tx *commit.Tx, id string, problem *agentv1.Problem) {
	if op := t.Get(id); op != nil && !proto.Equal(op.platformObstacle, problem) {
		op.platformObstacle = problem
		t.enqueue(tx, op)
	}
}

// describeRollback completes the view of a rollback that waits for its volume to be unstaged.
func describeRollback(op *Operation, view *v1.Operation) {
	if view.GetRollback() == nil || view.GetReason() != string(api.ReasonInUse) {
		return
	}
	view.Rollback = proto.CloneOf(view.GetRollback())
	view.Rollback.InUse = true
	if problem := op.platformObstacle; problem != nil {
		view.Reason, view.Message = problem.GetReason(), problem.GetMessage()
	}
}

// rollsBack reports whether an operation rolls back the volume with an id or a name.
func rollsBack(op *v1.Operation, volume string) bool {
	return op.GetRollback() != nil && (op.GetRollback().GetVolumeId() == volume || op.GetSubject() == volume)
}
