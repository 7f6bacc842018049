package orders

import (
	"context"
	"errors"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// delete takes a volume one step towards its end. Unless a batch has removed the volume,
// the order is done only when a scan has not found the id.
func (q *Queue) delete(ctx context.Context, t *task, g *plan.Group) verdict {
	order, v := t.Order.GetDelete(), q.inv.VolumeIn(g, t.Order.GetId())
	if c := g.CopyOf(t.Order.GetId()); c != nil && lvm.Drops(t.Order, c.Tags) {
		return q.drop(ctx, t, g)
	}
	if instead, ready := q.awaitErasure(t); !ready {
		return instead
	}
	if q.deleteTogether(ctx, t, g) {
		return verdict{}
	}
	// lvm2 itself refuses to remove a volume that has become active. Before
	// anything is tagged or overwritten, though, the inventory must be fresh.
	if !t.scanned && (v == nil || v.LV.Type != lvm.Thin || v.LV.Active || t.failure != nil) {
		return t.afterScan()
	}
	obstacle := q.cfg.Pools.Obstacle(g)
	if v == nil && obstacle != nil && g.VG.LV(t.Order.GetId()) != nil { // a copy that the pool may turn out to have
		return later(obstacle)
	}
	if v == nil {
		delete(q.erasures, t.Order.GetId())
		return done()
	}
	if problem := q.cfg.Usage.InUse(v); problem != nil {
		// A leader withdraws a backup when it orders the delete, so that job is about to end.
		if order.GetAcknowledged() || v.Deleting() || q.cfg.Backups.Reads(v.ID()) {
			return later(problem)
		}
		return refuse(problem)
	}
	return q.destroy(ctx, t, v)
}

// awaitErasure has an order wait for the job of an earlier one with its id, and report why its own erasure has stopped.
func (q *Queue) awaitErasure(t *task) (_ verdict, ready bool) {
	if q.cfg.Jobs.Running(t.Order.GetId()) {
		return t.suspend(), false
	}
	if e := q.erasures[t.Order.GetId()]; e != nil && e.problem != nil {
		problem := e.problem
		e.problem = nil
		return later(problem), false
	}
	return verdict{}, true
}

// destroy erases a volume or a copy that nobody uses, if the order says so, and then removes it.
func (q *Queue) destroy(ctx context.Context, t *task, v *inventory.Volume) verdict {
	obstacle := q.cfg.Pools.Obstacle(v.Group)
	if (obstacle != nil || t.failure != nil) && v.LV.Type == lvm.Thin && v.Group.PoolLost() {
		return q.awaitLostPool(ctx, v)
	}
	if obstacle != nil {
		return later(obstacle)
	}
	if t.failure != nil {
		return failed(t.failure)
	}

	if lvm.Erases(t.Order) && v.LV.Type != lvm.Thin && q.erased(t, v) < v.LV.Size {
		return q.erase(ctx, t, v)
	}
	if v.LV.Active {
		if err := q.exec.Deactivate(ctx, v); err != nil {
			return t.checkAfter(err)
		}
	}
	if err := q.cfg.Pools.Remove(ctx, t.Order, v); err != nil {
		return t.checkAfter(err)
	}
	t.failure = errors.New("lvremove succeeded, but the volume is still there")
	return t.afterScan()
}

// awaitLostPool marks a volume that its pool cannot remove for want of a disk. It goes with the pool if that disk is given up.
func (q *Queue) awaitLostPool(ctx context.Context, v *inventory.Volume) verdict {
	if v.LV.Active {
		if err := q.exec.Deactivate(ctx, v); err != nil {
			return failed(err)
		}
	}
	if err := q.exec.Tag(ctx, v, tags.Advance(v.LV.Tags, agentv1.Stage_STAGE_DELETING)); err != nil {
		return failed(err)
	}
	return later(plan.Problem("DiskMissing", "the pool of volume %s lies on a missing disk, and the volume goes once that is back or has been evacuated", v.ID()))
}
