package orders

import (
	"cmp"
	"context"
	"errors"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/pools"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// rollBack puts a writable copy of a snapshot in a volume's place. It destroys nothing: the plan then
// makes a snapshot of the logical volume that was replaced.
func (q *Queue) rollBack(ctx context.Context, t *task, g *plan.Group) verdict {
	if instead, ready := q.prepareRollback(t, g, q.cfg.Usage.Staged); !ready {
		return instead
	}
	// The volume stays held through this scan, so that its next pod cannot come first.
	q.cfg.Scan(ctx, false)
	if err := cmp.Or(ctx.Err(), t.Context().Err(), q.inv.Err()); err != nil {
		return failed(err)
	}
	return q.inOwnGroup(ctx, t, q.replaceVolume)
}

// prepareRollback says what comes of an order instead, if its volume is not to be replaced now.
func (q *Queue) prepareRollback(t *task, g *plan.Group, inUse func(*inventory.Volume) *agentv1.Problem) (_ verdict, ready bool) {
	order := t.Order.GetRollBack()
	v := q.inv.VolumeIn(g, order.GetVolumeId())
	switch {
	case !tags.ValidID(t.Order.GetId()):
		return refuse(plan.Problem("BadOrder", "the order for %q has no valid id", t.Order.GetId())), false
	case q.inv.VolumeIn(g, t.Order.GetId()) != nil, v != nil && v.Tags.Rollback.SavedID == t.Order.GetId():
		return done(), false
	case order.GetCancel():
		return refuse(plan.Problem("Cancelled", "the rollback was cancelled")), false
	}
	if problem := q.cfg.Pools.Obstacle(g); problem != nil {
		return later(problem), false
	}
	if problem := q.checkRollback(g, order); problem != nil {
		return refuse(problem), false
	}
	if t.failure != nil {
		return refuse(plan.Problem("LVMFailed", "%v", t.failure)), false
	}
	if problem := inUse(v); problem != nil {
		return later(problem), false
	}
	return verdict{}, true
}

// checkRollback says why a volume cannot go back to a snapshot, or is nil.
func (q *Queue) checkRollback(g *plan.Group, order *agentv1.RollBackVolume) *agentv1.Problem {
	v, snapshot := q.inv.VolumeIn(g, order.GetVolumeId()), q.inv.VolumeIn(g, order.GetSnapshotId())
	switch {
	case v == nil || v.Deleting() || v.Tags.Identity.GetSnapshot():
		return plan.Problem(plan.NotFound, "volume %s is not in volume group %s", order.GetVolumeId(), g.VG.Name)
	case snapshot == nil || snapshot.Deleting() || !snapshot.Tags.Identity.GetSnapshot():
		return plan.Problem(plan.NotFound, "snapshot %s is not in volume group %s", order.GetSnapshotId(), g.VG.Name)
	case snapshot.Tags.Identity.GetSourceId() != v.ID() && v.Tags.Identity.GetSourceId() != snapshot.ID():
		return plan.Problem("BadOrder", "snapshot %s is of another volume than %s", snapshot.ID(), v.ID())
	case v.LV.Type != lvm.Thin || v.LV.Pool != snapshot.LV.Pool:
		return plan.Problem("NotThin", "volume %s is not in the thin pool of snapshot %s", v.ID(), snapshot.ID())
	case !neverUsed(v) && neverUsed(snapshot): // the volume would be formatted again, or never be staged
		return plan.Problem("SnapshotEmpty", "the snapshot was taken before the volume was first used; for an empty volume, make a new one")
	case v.LV.Entangled:
		return plan.Problem("ForeignSnapshot", "volume %s has a snapshot that lvmplane did not make; remove that first", v.ID())
	case g.Full() != nil:
		return plan.Problem(plan.NoSpace, "%s", g.Full().GetMessage())
	case len(g.Missing()) > 0:
		return plan.Problem("DiskMissing", "volume group %s is missing a disk, so lvm2 makes no volume in it", g.VG.Name)
	}
	if err := cmp.Or(q.cfg.Pools.Unusable(snapshot), q.cfg.Pools.Unusable(v)); err != nil {
		return plan.Problem("Unusable", "%v", err)
	}
	return nil
}

func neverUsed(v *inventory.Volume) bool {
	return v.Tags.Stage == agentv1.Stage_STAGE_FRESH || v.Tags.Stage == agentv1.Stage_STAGE_FORMATTING
}

// replaceVolume carries out a rollback up to the one edit that decides it. lvm2 has just been read.
func (q *Queue) replaceVolume(ctx context.Context, t *task, g *plan.Group) verdict {
	if instead, ready := q.prepareRollback(t, g, q.cfg.Usage.InUse); !ready {
		return instead
	}
	order, name := t.Order.GetRollBack(), "rollback-"+t.Order.GetId()
	v, snapshot := q.inv.VolumeIn(g, order.GetVolumeId()), q.inv.VolumeIn(g, order.GetSnapshotId())
	if g.VG.LV(name) != nil {
		return later(plan.Problem("RollingBack", "%s/%s is left from an earlier attempt, and is being removed", g.VG.Name, name))
	}
	if v.LV.Active {
		if err := q.exec.Deactivate(ctx, v); err != nil {
			return failed(err)
		}
	}
	own, commit := tags.ForReplacement(tags.Advance(v.LV.Tags, snapshot.Tags.Stage).Apply(v.LV.Tags),
		tags.Rollback{Replaces: v.LV.UUID, SavedID: t.Order.GetId(), SavedName: order.GetSavedName(), SavedAt: time.Now()})
	defer q.inv.Invalidate() // the plan finishes the rollback, or removes the copy
	next, err := q.cfg.Pools.Create(ctx, g, lvm.Create{VG: g.VG.Name, Name: name, Tags: own, Origin: snapshot.LV.Name, Pool: snapshot.LV.Pool, Size: snapshot.LV.Size})
	if errors.Is(err, pools.ErrStale) {
		return t.afterScan()
	}
	if err == nil && next.LV.Size < v.LV.Size {
		err = q.exec.Extend(ctx, next, v.LV.Size)
	}
	if err == nil {
		err = q.exec.Replace(ctx, v, next, commit)
	}
	if err != nil {
		return t.checkAfter(err)
	}
	t.failure = errors.New("lvchange succeeded, but the volume has not been replaced")
	return t.afterScan()
}

// describeRollback answers a query: with why a rollback would be refused, or else with why it would wait for its volume.
func (q *Queue) describeRollback(order *agentv1.RollBackVolume) (string, *agentv1.Problem) {
	v := q.inv.Volume(order.GetVolumeId())
	if v == nil {
		return "", plan.Problem(plan.NotFound, "volume %s is not on this node", order.GetVolumeId())
	}
	if problem := cmp.Or(q.cfg.Pools.Obstacle(v.Group), q.checkRollback(v.Group, order)); problem != nil {
		return "", problem
	}
	return q.cfg.Usage.InUse(v).GetMessage(), nil
}
