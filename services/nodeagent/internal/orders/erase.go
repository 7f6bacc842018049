package orders

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/jobs"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

const (
	// eraseSlice is how much is zeroed before the progress is written to the tags.
	eraseSlice = 8 * quantity.Gi
	// maxErasures bounds the disk traffic that erasing takes from pods.
	maxErasures = 2
)

// erasure is the job that zeroes a thick volume. It outlives the stream that its order came
// on, since the volume is tagged as deleting and cannot be used again. Only an order removes the volume.
type erasure struct {
	order  *agentv1.Order
	lvUUID string
	// erased is how many bytes are zero. The tags say so too, but for the last slice.
	erased int64
	// problem is why the job has failed, until an order has reported it.
	problem *agentv1.Problem
	// short is set for a small volume, and ended is when the job did.
	short bool
	ended time.Time
}

// problemError is a problem that stops an erasure.
type problemError struct{ problem *agentv1.Problem }

func (e problemError) Error() string { return e.problem.GetMessage() }

// erased returns how many bytes of a volume are known to be zero.
func (q *Queue) erased(t *task, v *inventory.Volume) int64 {
	if e := q.erasures[t.Order.GetId()]; e != nil && e.order.GetVgUuid() == v.Group.VG.UUID && e.lvUUID == v.LV.UUID {
		return max(e.erased, v.Tags.Erased)
	}
	return v.Tags.Erased
}

// erase marks a thick volume as deleting, and starts the job that zeroes it.
func (q *Queue) erase(ctx context.Context, t *task, v *inventory.Volume) verdict {
	if !v.Deleting() {
		// The mark cannot be taken back. Only a deactivation proves that nobody has the volume open.
		if v.LV.Active {
			if err := q.exec.Deactivate(ctx, v); err != nil {
				return t.checkAfter(err)
			}
		}
		if err := q.exec.Tag(ctx, v, tags.Advance(v.LV.Tags, agentv1.Stage_STAGE_DELETING)); err != nil {
			return failed(err)
		}
	}
	return q.startErasure(t, v)
}

func (q *Queue) startErasure(t *task, v *inventory.Volume) verdict {
	e := &erasure{order: t.Order, lvUUID: v.LV.UUID, erased: q.erased(t, v), short: v.LV.Size <= shortErasure}
	q.erasures[t.Order.GetId()] = e
	if e.short {
		q.shortErasures++
	}
	q.cfg.Jobs.Start(jobs.Spec{
		ID: t.Order.GetId(),
		Wanted: func(order *agentv1.Order) bool {
			return lvm.Erases(order) && order.GetVgUuid() == e.order.GetVgUuid()
		},
		Work:   func(ctx context.Context, job *jobs.Job) error { return q.zero(ctx, job, e) },
		Finish: func(_ context.Context, err error) { q.erasureEnded(e, err) },
	})
	return t.suspend()
}

func (q *Queue) erasureEnded(e *erasure, err error) {
	e.ended = time.Now()
	if e.short {
		q.shortErasures--
	}
	stopped, isProblem := errors.AsType[problemError](err)
	switch {
	case errors.Is(err, jobs.ErrCancelled):
		delete(q.erasures, e.order.GetId())
	case isProblem:
		e.problem = stopped.problem
	case err != nil:
		e.problem = plan.Problem("EraseFailed", "%v", err)
	}
	q.resume(e.order.GetId())
}

// zero waits its turn, and then zeroes the rest of a volume, a slice at a time.
func (q *Queue) zero(ctx context.Context, job *jobs.Job, e *erasure) error {
	select {
	case q.erasureSlots <- struct{}{}:
		defer func() { <-q.erasureSlots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		var z lvm.Zeroing
		err := job.Locked(ctx, func(ctx context.Context) (err error) {
			z, err = q.nextSlice(ctx, e)
			return err
		})
		if err != nil {
			return err
		}
		_, lv := z.Target()
		from, to := z.Range()
		report := func(done int64) {
			progress := &agentv1.JobProgress{Id: e.order.GetId(), DoneBytes: done, TotalBytes: lv.Size}
			if e.order.GetDelete() == nil {
				progress.Step = "Erasing"
			}
			q.cfg.Jobs.Progress(progress)
		}
		report(from)
		if err := q.cfg.Host.Zero(ctx, z.Watched(report)); err != nil {
			return err
		}
		q.cfg.Metrics.Erased(to - from)
		err = job.Locked(ctx, func(ctx context.Context) error { return q.sliceEnded(ctx, e, z) })
		if err != nil || to == lv.Size {
			return err
		}
	}
}

// erasing returns the volume that is being erased, as lvm2 has it now.
func (q *Queue) erasing(ctx context.Context, e *erasure) (*inventory.Volume, error) {
	if q.inv.Stale() && q.inv.Err() == nil {
		q.cfg.Scan(ctx, true)
	}
	if err := cmp.Or(ctx.Err(), q.inv.Err()); err != nil {
		return nil, err
	}
	if g := q.inv.Group(e.order.GetVgUuid()); g != nil {
		if v := g.Find(e.lvUUID); v != nil {
			return &inventory.Volume{Volume: v, Group: g}, nil
		}
	}
	return nil, fmt.Errorf("volume %s can no longer be found", e.order.GetId())
}

// sliceEnded counts a slice as erased, if its zeros have reached every disk.
func (q *Queue) sliceEnded(ctx context.Context, e *erasure, z lvm.Zeroing) error {
	_, lv := z.Target()
	throughArray := !z.Direct() && lvm.IsRAID(lv.Type)
	if throughArray {
		q.inv.Invalidate() // an array drops a disk without failing a write
	}
	v, err := q.erasing(ctx, e)
	if err != nil {
		return err
	}
	if health := v.Group.Health(v.LV); throughArray && health != nil {
		return errors.New(health.GetMessage())
	}
	v.LV.Open = false // a scan may have seen it open for the erasure
	_, e.erased = z.Range()
	if e.erased == lv.Size {
		return nil
	}
	return q.exec.Tag(ctx, v, tags.SetErased(v.LV.Tags, e.erased))
}

// nextSlice says what to zero next, and makes it reachable.
func (q *Queue) nextSlice(ctx context.Context, e *erasure) (z lvm.Zeroing, err error) {
	v, err := q.erasing(ctx, e)
	if err != nil {
		return z, err
	}
	if problem := q.cfg.Usage.InUse(v); problem != nil {
		return z, problemError{problem}
	}
	g, lv, noActivation := v.Group, v.LV, q.inv.Node().NoActivation
	incomplete := g.Incomplete(lv) || noActivation && lv.Health == lvm.HealthPartial
	switch {
	case incomplete && !g.GivenUp(lv):
		// Were the disk to come back, the next volume would get the bytes on it.
		return z, problemError{plan.Problem("DiskMissing", "volume %s lies on a missing disk, and is erased once that is back or has been evacuated or replaced", cmp.Or(v.ID(), lv.Name))}
	case !incomplete && lvm.IsRAID(lv.Type) && g.Health(lv) != nil:
		return z, problemError{plan.Problem("ArrayDegraded", "volume %s is erased once all of its disks take writes again", cmp.Or(v.ID(), lv.Name))}
	case incomplete || noActivation:
		z, err = lvm.EraseDirect(e.order, g.VG, lv)
		if err == nil && lv.Active {
			err = q.exec.Deactivate(ctx, v)
		}
	default:
		z, err = lvm.Erase(e.order, g.VG, lv, e.erased, e.erased+eraseSlice)
		if err == nil && !lv.Active {
			err = q.exec.Activate(ctx, v, tags.Edit{})
		}
	}
	return z, err
}
