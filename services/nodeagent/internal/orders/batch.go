package orders

import (
	"context"
	"time"

	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/executor"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
)

// The deletes of thick volumes that are at the same step share one lvm process, and need no scan.
// Whatever is out of the ordinary is left to delete, which takes one volume at a time, between scans.

const (
	// A volume up to this size is erased in moments. It is activated as it is marked, and the removal of others waits for it.
	shortErasure = quantity.Gi
	// maxLinger is the longest that an erased volume waits to be removed together with others.
	maxLinger = time.Second
	// maxBatchFailures is how often a delete tries a batch. The scan after the first failure mostly shows which member was at fault.
	maxBatchFailures = 2
)

// batchStep is what a batch does.
type batchStep int

const (
	noBatch batchStep = iota
	mark
	markAndActivate
	remove
)

// batchStepOf returns the batch that a delete can join now.
func (q *Queue) batchStepOf(t *task, g *plan.Group) batchStep {
	id := t.Order.GetId()
	v, direct := q.inv.Volume(id), q.inv.Node().NoActivation
	switch {
	case t.Order.GetDelete() == nil || t.Order.GetVgUuid() != g.VG.UUID || t.failure != nil || t.batchFailures >= maxBatchFailures:
		return noBatch
	case v == nil || v.Group != g || v.Twin != nil || g.CopyOf(id) != nil || !lvm.Batchable(g.VG, v.LV, direct):
		return noBatch
	case q.cfg.Jobs.Running(id) || q.erasures[id] != nil && q.erasures[id].problem != nil || q.cfg.Usage.InUse(v) != nil:
		return noBatch
	case !lvm.Erases(t.Order) || v.Deleting() && q.erased(t, v) >= v.LV.Size:
		return remove
	case v.Deleting():
		return noBatch
	case !direct && v.LV.Size <= shortErasure:
		return markAndActivate
	}
	return mark
}

// steady reports whether nothing is amiss with a thick volume group, and its plan waits for no volume to go.
func steady(g *plan.Group) bool {
	return g.Ready() && !g.Thin() && g.Config != nil && len(g.Config.GetRetirements()) == 0 && g.Full() == nil && g.VG.Moving() == nil
}

// deleteTogether takes a delete one step on, with the others that are at that step. It reports whether the delete could join a batch.
func (q *Queue) deleteTogether(ctx context.Context, first *task, g *plan.Group) bool {
	step := q.batchStepOf(first, g)
	if step == noBatch || !steady(g) {
		return false
	}
	tasks, now := []*task{first}, time.Now()
	for _, t := range q.tasks {
		if len(tasks) == executor.MaxBatch {
			break
		}
		waits := t.ended() || t.suspended || now.Before(t.backoff.Due()) || t.wantsScan && !t.scanned
		if t == first || waits || q.batchStepOf(t, g) != step || q.copying(t.Order.GetId()) {
			continue
		}
		if release, ok := q.cfg.Usage.TryHold(t.ids()...); ok {
			defer release()
			t.wantsScan = false
			tasks = append(tasks, t)
		}
	}
	err := q.runBatch(ctx, g, step, tasks)
	if err != nil && ctx.Err() == nil {
		q.cfg.Logger.Info("some deletes will be tried again once lvm2 has been read", "volumes", len(tasks), "reason", err)
	}
	for _, t := range tasks {
		switch {
		case err != nil:
			t.batchFailures++
			t.afterScan()
		case step == remove:
			delete(q.erasures, t.Order.GetId())
			q.conclude(ctx, t, done())
		default:
			q.startErasure(t, q.inv.Volume(t.Order.GetId()))
		}
	}
	return true
}

func (q *Queue) runBatch(ctx context.Context, g *plan.Group, step batchStep, tasks []*task) error {
	var members []lvm.Doomed
	for _, t := range tasks {
		v := q.inv.Volume(t.Order.GetId())
		members = append(members, lvm.Doomed{Order: t.Order, LV: v.LV, Erased: q.erased(t, v)})
	}
	if step == remove {
		return q.exec.RemoveAll(ctx, g, members)
	}
	return q.exec.MarkAll(ctx, g, members, step == markAndActivate)
}

// lingerUntil returns until when a delete whose erasure has ended waits for short ones that have not, or the zero time.
func (q *Queue) lingerUntil(t *task) time.Time {
	e := q.erasures[t.Order.GetId()]
	if e == nil || e.ended.IsZero() || e.problem != nil || q.shortErasures == 0 || t.Order.GetDelete() == nil {
		return time.Time{}
	}
	return e.ended.Add(maxLinger)
}
