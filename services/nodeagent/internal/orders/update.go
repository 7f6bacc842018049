package orders

import (
	"context"

	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// update grows a volume, and sets its limits and its claim.
func (q *Queue) update(ctx context.Context, t *task, g *plan.Group) verdict {
	order, v := t.Order.GetUpdate(), q.inv.VolumeIn(g, t.Order.GetId())
	if v == nil || v.Deleting() {
		if !t.scanned {
			return t.afterScan()
		}
		return refuse(plan.Problem(plan.NotFound, "volume %s is not in volume group %s", t.Order.GetId(), g.VG.Name))
	}
	if size := quantity.RoundUp(order.GetSizeBytes(), g.Unit()); v.LV.Size < order.GetSizeBytes() {
		switch {
		case v.LV.Locked:
			return later(plan.Problem("Moving", "volume %s grows once it has been moved to another disk", t.Order.GetId()))
		case len(g.Missing()) > 0:
			return later(plan.Problem("DiskMissing", "volume %s cannot grow while volume group %s is missing a disk", t.Order.GetId(), g.VG.Name))
		case v.LV.Type != lvm.Thin && !q.inv.Patched() && size-v.LV.Size > g.Room():
			return refuse(g.NoRoom(size-v.LV.Size, g.Room()))
		case t.failure != nil && !lvm.IsRAID(v.LV.Type): // an array may only be busy
			return refuse(plan.Problem("LVMFailed", "%v", t.failure))
		case t.failure != nil:
			return failed(t.failure)
		}
		if err := q.exec.Extend(ctx, v, size); err != nil {
			return t.checkAfter(err)
		}
	}
	limits, claim := tags.SetLimits(v.LV.Tags, order.GetIoLimits()), tags.SetClaim(v.LV.Tags, order.GetClaim())
	if err := q.exec.Tag(ctx, v, tags.Edit{Add: append(limits.Add, claim.Add...), Delete: append(limits.Delete, claim.Delete...)}); err != nil {
		return failed(err)
	}
	if err := q.cfg.Usage.ApplyLimits(v); err != nil {
		return later(plan.Problem("LimitsFailed", "%v", err))
	}
	return done()
}
