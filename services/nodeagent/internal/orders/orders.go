// Package orders carries out the leader's orders and answers its queries, oldest first.
package orders

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/backups"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/copier"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/executor"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/jobs"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/metrics"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/pools"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/session"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/transfers"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/usage"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
)

// scanEvery is how many orders may pass a task that waits for a scan. Deletes
// that come together share their scans.
const scanEvery = 32

// Host is what orders and queries need of the machine, apart from lvm2's commands.
type Host interface {
	Describe(ctx context.Context, devices []string) map[string]string
	Wipeable(ctx context.Context, id string) (*v1.Disk, error)
	Wipe(ctx context.Context, id string, signatures []*v1.Signature) error
	Zero(ctx context.Context, z lvm.Zeroing) error
	Identify(ctx context.Context, vg *lvm.VG, lv *lvm.LV) (string, error)
}

// Config is what a Queue needs.
type Config struct {
	Host      Host
	Inventory *inventory.Inventory
	Executor  *executor.Executor
	Backups   *backups.Manager
	Usage     *usage.Tracker
	Jobs      *jobs.Runner
	Pools     *pools.Manager
	Copier    *copier.Copier
	Transfers *transfers.Manager
	// Trim queues the trims of a device class's thin volumes, or of all, or says why it cannot.
	Trim func(class string) *agentv1.Problem
	// Scan reads lvm2, and the disks if asked, and brings all that depends on the inventory up to date.
	Scan                  func(ctx context.Context, withDisks bool)
	ScanInterval, Timeout time.Duration
	Logger                *slog.Logger
	Metrics               *metrics.Metrics
}

// Queue holds the unfinished orders and queries. Its methods need the lvm lock.
type Queue struct {
	cfg  Config
	inv  *inventory.Inventory
	exec *executor.Executor

	tasks []*task
	// sinceScan counts the orders finished since the last scan.
	sinceScan int
	// erasures holds, by the id of the order, those that are running or whose end no order has seen yet.
	erasures     map[string]*erasure
	erasureSlots chan struct{}
	// shortErasures counts the running erasures of small volumes.
	shortErasures int
}

// New returns an empty Queue.
func New(cfg Config) *Queue {
	return &Queue{cfg: cfg, inv: cfg.Inventory, exec: cfg.Executor, erasures: map[string]*erasure{}, erasureSlots: make(chan struct{}, maxErasures)}
}

// Add queues new requests, and forgets those that have ended.
func (q *Queue) Add(requests []*session.Request) {
	q.tasks = slices.DeleteFunc(q.tasks, (*task).ended)
	for _, r := range requests {
		q.tasks = append(q.tasks, &task{Request: r})
	}
}

// Scanned is called after each scan that has succeeded.
func (q *Queue) Scanned() {
	q.sinceScan = 0
	for _, t := range q.tasks {
		t.scanned = true
	}
}

// RetryAll ends the back-off of every task, since its obstacle may be gone.
func (q *Queue) RetryAll() {
	for _, t := range q.tasks {
		t.retryNow()
	}
}

// Retry ends the back-off of the order for one volume.
func (q *Queue) Retry(id string) {
	for _, t := range q.tasks {
		if t.Order.GetId() == id || t.Order.GetRollBack().GetVolumeId() == id || slices.Contains(t.Order.GetSend().GetMembers(), id) {
			t.retryNow()
		}
	}
}

// Stall tells the leader that nothing can be done while lvm2 cannot be read.
func (q *Queue) Stall(err error) {
	problem := plan.Problem("LVMFailed", "the node's storage cannot be read: %v", err)
	for _, t := range q.tasks {
		switch {
		case t.ended():
		case t.Order != nil:
			q.report(t, later(problem))
		default:
			t.Answer(&agentv1.Answer{Problem: problem})
		}
	}
}

// Serve runs one task, or the scan that tasks wait for. If there is nothing to do, it says when there may be: the zero time for never.
func (q *Queue) Serve(ctx context.Context) (next time.Time, worked bool) {
	now, wantsScan := time.Now(), false
	for _, t := range q.tasks {
		if wantsScan && q.sinceScan >= scanEvery {
			break
		}
		due := t.backoff.Due()
		if linger := q.lingerUntil(t); linger.After(due) {
			due = linger
		}
		switch {
		case t.ended() || t.suspended:
		case now.Before(due):
			if next.IsZero() || due.Before(next) {
				next = due
			}
		case t.wantsScan && !t.scanned:
			wantsScan = true
		case t.Order.GetDelete() != nil && q.copying(t.Order.GetId()):
		default:
			if release, ok := q.cfg.Usage.TryHold(t.ids()...); ok {
				q.run(ctx, t)
				release()
				return now, true
			}
		}
	}
	if wantsScan {
		q.cfg.Scan(ctx, false)
		return now, true
	}
	return next, false
}

// background suspends a task while some work runs without the lvm lock. Then finish runs under that lock,
// and the task runs again. The work's context ends with the task's request.
func (q *Queue) background(t *task, work func(context.Context) error, finish func(error)) verdict {
	q.cfg.Jobs.Go(
		func(context.Context) error { return work(t.Context()) },
		func(_ context.Context, err error) {
			t.suspended = false
			finish(err)
		})
	return t.suspend()
}

// resume lets the order for an id run again, once its job has ended.
func (q *Queue) resume(id string) {
	for _, t := range q.tasks {
		if t.Order.GetId() == id {
			t.suspended = false
		}
	}
}

// copying reports whether an order is waiting to copy a volume.
func (q *Queue) copying(id string) bool {
	return slices.ContainsFunc(q.tasks, func(t *task) bool { return t.Order.GetCreate().GetIdentity().GetSourceId() == id && !t.ended() })
}

func (q *Queue) run(ctx context.Context, t *task) {
	t.wantsScan = false
	if t.Query != nil {
		q.runQuery(ctx, t)
		return
	}
	v := q.runOrder(ctx, t)
	q.conclude(ctx, t, v)
}

func (q *Queue) runOrder(ctx context.Context, t *task) verdict {
	switch t.Order.GetAction().(type) {
	case *agentv1.Order_Create:
		return q.inOwnGroup(ctx, t, q.create)
	case *agentv1.Order_BackUp:
		return q.inOwnGroup(ctx, t, q.runBackupJob)
	case *agentv1.Order_Restore:
		return q.inOwnGroup(ctx, t, q.restore)
	case *agentv1.Order_Update:
		return q.inOwnGroup(ctx, t, q.update)
	case *agentv1.Order_Delete:
		return q.inOwnGroup(ctx, t, q.delete)
	case *agentv1.Order_Adopt:
		return q.inOwnGroup(ctx, t, q.adopt)
	case *agentv1.Order_AdoptGroup:
		return q.inGroup(ctx, t, q.adoptGroup)
	case *agentv1.Order_RepairPool:
		return q.inOwnGroup(ctx, t, q.repairPool)
	case *agentv1.Order_Send:
		return q.inOwnGroup(ctx, t, q.send)
	case *agentv1.Order_Receive:
		return q.inOwnGroup(ctx, t, q.receive)
	case *agentv1.Order_RollBack:
		return q.inOwnGroup(ctx, t, q.rollBack)
	case *agentv1.Order_Wipe:
		return q.wipe(ctx, t)
	default:
		return refuse(plan.Problem("Unsupported", "this agent does not know the order; upgrade it"))
	}
}

// handler makes one attempt at an order in its volume group.
type handler func(context.Context, *task, *plan.Group) verdict

// inGroup has an order wait until its volume group is there and can be read.
func (q *Queue) inGroup(ctx context.Context, t *task, handle handler) verdict {
	uuid := t.Order.GetVgUuid()
	if problem := q.inv.Unreadable(uuid); problem != nil {
		return later(problem)
	}
	g := q.inv.Group(uuid)
	if g == nil {
		return later(plan.Problem("GroupAbsent", "volume group %s is not on this node now", uuid))
	}
	if problem := cmp.Or(moving(g, t.Order.GetId()), g.RollbackObstacle()); problem != nil {
		return later(problem)
	}
	return handle(ctx, t, g)
}

// inOwnGroup is inGroup for an order that also waits while the volume group is another node's.
func (q *Queue) inOwnGroup(ctx context.Context, t *task, handle handler) verdict {
	if g := q.inv.Group(t.Order.GetVgUuid()); g != nil && g.Foreign {
		return later(plan.Problem("GroupForeign", "volume group %s belongs to node %s", g.VG.Name, g.Owner))
	}
	return q.inGroup(ctx, t, handle)
}

func (q *Queue) conclude(ctx context.Context, t *task, v verdict) {
	switch v.outcome {
	case agentv1.Outcome_OUTCOME_UNSPECIFIED:
		return
	case agentv1.Outcome_OUTCOME_RETRYING:
		t.backoff.Postpone(time.Now(), retry.Policy{First: 250 * time.Millisecond, Limit: q.cfg.ScanInterval / 2})
		t.scanned = false
		t.failure = nil
		t.flushed = false
	default:
		q.sinceScan++
	}
	if ctx.Err() != nil {
		return
	}
	if v.outcome == agentv1.Outcome_OUTCOME_DONE {
		q.cfg.Logger.Info("carried out an order", "action", action(t.Order), "id", t.Order.GetId())
		q.report(t, v)
	} else if q.report(t, v) {
		q.cfg.Logger.Warn("an order has failed", "action", action(t.Order), "id", t.Order.GetId(), "outcome", v.outcome, "problem", v.problem.GetMessage())
	}
}

// report sends a verdict, unless it repeats the last one. It reports whether it did.
func (q *Queue) report(t *task, v verdict) (sent bool) {
	final := v.outcome != agentv1.Outcome_OUTCOME_RETRYING
	if final { // first, so that whoever has the result finds it counted
		q.cfg.Metrics.Answered(action(t.Order), v.outcome)
	}
	if sent = t.Report(v.outcome, v.problem, v.message); sent && !final {
		q.cfg.Metrics.Answered(action(t.Order), v.outcome)
	}
	return sent
}

func action(order *agentv1.Order) string {
	m := order.ProtoReflect()
	if field := m.WhichOneof(m.Descriptor().Oneofs().ByName("action")); field != nil {
		return string(field.Name())
	}
	return "unknown"
}
