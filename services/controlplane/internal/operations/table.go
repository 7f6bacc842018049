// Package operations owns the records of long work: work that has an id, steps
// and progress, and that outlives its caller, its stream, its agent and its leader.
//
// Each kind is a set of pure functions (next.go). The table feeds them what is
// observed whenever a node, a volume or a job changes.
package operations

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/feed"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodes"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

// HistoryLength is how many finished operations of each kind are kept.
const HistoryLength = 100

// Operation is a piece of long work. Other packages can only read it.
type Operation struct {
	// rec is replaced, never changed.
	rec  *storev1.Operation
	kind kind
	// key orders operations by age.
	key string
	// job and result are the latest that the node has said, in this term.
	job    *agentv1.JobProgress
	result *agentv1.Result
	// platformObstacle is why the platform cannot do its part, in this term.
	platformObstacle *agentv1.Problem
	// told is set while the node's stream has the order.
	told            bool
	dropped, queued bool
	announced       *v1.Operation
}

// ID returns the operation's id, or "" for nil.
func (op *Operation) ID() string {
	if op == nil {
		return ""
	}
	return op.rec.GetId()
}

// Table holds all operations.
type Table struct {
	index
	log     *slog.Logger
	cluster *cluster.State
	volumes *volumes.Table
	nodes   *nodes.Table
	feed    *feed.Feed[v1.Operation]
	// queue has the operations that the next batch announces.
	queue []*Operation
	// drivers has each once, and driverOf finds them by the name of a kind.
	drivers  []Driver
	driverOf map[string]Driver
}

// Load takes over the stored records, and follows the volumes and the nodes from then on.
func Load(tx *commit.Tx, state *cluster.State, vols *volumes.Table, table *nodes.Table, hub *feed.Hub, log *slog.Logger, stored []*storev1.Operation) *Table {
	t := &Table{index: indexOf(stored), log: log, cluster: state, volumes: vols, nodes: table, feed: feed.New[v1.Operation](hub, "o", 1<<14)}
	t.driverOf = map[string]Driver{}
	for _, op := range t.byID {
		op.announced = t.View(op)
	}
	vols.Follow(t)
	table.Follow(t)
	t.AdvanceAll(tx)
	return t
}

// Start records a new operation. The draft has its node, volume group, subject and kind.
func (t *Table) Start(tx *commit.Tx, draft *storev1.Operation) *Operation {
	draft.Id = "op-" + cluster.RandomID()[:16]
	draft.State = running
	draft.Step = cmp.Or(draft.GetStep(), kindOf(draft).steps()[0])
	draft.Incarnation = t.cluster.History.Incarnation()
	draft.CreateTime = timestamppb.Now()
	op := newOperation(draft)
	t.displaceFor(tx, op)
	t.insert(op)
	t.save(tx, op)
	t.nodes.RecordsChanged(tx, draft.GetNode()) // its holds may change what the node offers
	return op
}

// Cancel withdraws an operation's order. A repeat does nothing.
func (t *Table) Cancel(tx *commit.Tx, c call.Call, op *Operation, force bool) error {
	if d := t.driverOf[op.kindName()]; d != nil && !finished(op.rec) {
		return d.Cancel(tx, c, op, force)
	}
	if state := op.rec.GetState(); state == cancelling || state == cancelled {
		return nil
	}
	if err := t.checkCancellable(c, op); err != nil {
		return err
	}
	op.rec = proto.CloneOf(op.rec)
	op.rec.State = cancelling
	t.save(tx, op)
	if r := op.rec.GetRetireDevice(); r != nil {
		t.nodes.Unretire(tx, t.nodes.Get(op.rec.GetNode()), r)
	}
	if saved := t.savedBy(op); saved != nil {
		t.volumes.Apply(tx, saved, volumes.CancelRollback{})
	}
	return nil
}

func (t *Table) checkCancellable(c call.Call, op *Operation) error {
	switch {
	case finished(op.rec):
		return c.WrongState("it has already finished")
	case op.kind == nil || op.kind.cancelFeature() == "":
		return c.WrongState("an operation of kind %s cannot be cancelled, since stopping it half way is not safe", op.kindName())
	}
	return t.nodes.Get(op.rec.GetNode()).RequireFeature(c, op.kind.cancelFeature())
}

// advance takes an operation as far as what is observed allows.
func (t *Table) advance(tx *commit.Tx, op *Operation) {
	t.Update(tx, op, Next(op.rec, t.observe(op), time.Now()))
}

// Update replaces the record of an unfinished operation, whose node stays the same. Given the
// record that the operation has, it only tells the watchers of any change in the view.
func (t *Table) Update(tx *commit.Tx, op *Operation, next *storev1.Operation) {
	t.enqueue(tx, op)
	if next == op.rec {
		return
	}
	t.release(op)
	op.rec, op.kind = next, kindOf(next)
	if !finished(next) {
		t.hold(op)
	}
	t.save(tx, op)
	if !finished(next) {
		return
	}
	t.log.Info("an operation has finished", "id", op.ID(), "kind", op.kindName(), "node", next.GetNode(), "subject", next.GetSubject(),
		"state", stateWord(next), "message", next.GetMessage())
	t.nodes.RecordsChanged(tx, next.GetNode())
	for _, old := range t.finish(op) {
		old.dropped = true
		t.enqueue(tx, old)
		tx.Separately(func() { tx.Delete(records.OperationKey(old.ID())) })
	}
	if saved := t.savedBy(op); saved != nil { // its order must not outlive the rollback
		t.volumes.Apply(tx, saved, volumes.Forget{})
	}
}

func (t *Table) observe(op *Operation) Observed {
	rec, history := op.rec, t.cluster.History
	o := Observed{Incarnation: history.Incarnation(), Recovering: history.Recovering(), Job: op.job, Result: op.result}
	if n := t.nodes.Get(rec.GetNode()); n != nil {
		o.Node = n.Record()
		o.Recorded = n.Recorded(rec.GetVgUuid())
		o.Reported = n.Reported(rec.GetVgUuid())
	}
	if v := t.volumeOf(op); v != nil {
		o.Volume = v.Record()
	}
	return o
}

func (t *Table) volumeOf(op *Operation) *volumes.Volume {
	if rollback := op.rec.GetRollBackVolume(); rollback != nil {
		return t.volumes.WithID(volumes.KindSnapshot, rollback.GetSavedId())
	}
	return t.volumes.WithID(volumes.KindVolume, op.rec.GetEraseVolume().GetVolumeId())
}

func (t *Table) save(tx *commit.Tx, op *Operation) {
	op.rec.Version++
	tx.Put(records.OperationKey(op.ID()), op.rec)
	t.enqueue(tx, op)
}

func (t *Table) enqueue(tx *commit.Tx, op *Operation) {
	if !op.queued {
		op.queued = true
		t.queue = append(t.queue, op)
		tx.Announce()
	}
}

// AdvanceAll looks at every unfinished operation again, as when a recovery begins or ends.
func (t *Table) AdvanceAll(tx *commit.Tx) {
	for _, node := range slices.Collect(maps.Keys(t.active)) {
		t.advanceOn(tx, node)
	}
}

func (t *Table) advanceOn(tx *commit.Tx, node string) {
	for _, op := range t.active[node].byJob {
		tx.Separately(func() { t.advance(tx, op) })
	}
}

// VolumeChanged implements volumes.Follower. An erasure begins and ends in the same change as its volume's phase.
func (t *Table) VolumeChanged(tx *commit.Tx, v *volumes.Volume) {
	for _, d := range t.drivers {
		d.VolumeChanged(tx, v)
	}
	if v.Record().GetGeneration() > 0 { // it may have left an erasure on the node that it moved from
		for _, left := range slices.Clone(t.byHold[holdOn(v.Node(), HoldVolume(v.ID()))]) {
			if left.rec.GetEraseVolume() != nil && left.rec.GetNode() != v.Node() {
				t.advance(tx, left)
			}
		}
	}
	op := t.Working(v.Node(), v.ID())
	if op != nil {
		if v.Dropped() { // the node's reason goes with the record
			op.result = v.Refusal(v.Record().GetSerial())
		}
		t.advance(tx, op)
		return
	}
	if draft := erasureOf(v.Record(), t.cluster.History.Incarnation()); draft != nil && !v.Dropped() && !t.volumes.Lost(v) {
		t.Start(tx, draft)
	}
}

// NodeChanged implements nodes.Follower. It also starts the operation of each
// retirement that has none, whether that was just ordered or a release without operations wrote it.
func (t *Table) NodeChanged(tx *commit.Tx, node string) {
	for _, d := range t.drivers {
		d.NodeChanged(tx, node)
	}
	t.advanceOn(tx, node)
	n := t.nodes.Get(node)
	if n == nil {
		return
	}
	for _, r := range n.Record().GetRetirements() {
		if t.Working(node, r.GetPvUuid()) == nil && n.Recorded(r.GetVgUuid()) != nil {
			tx.Separately(func() { t.Start(tx, retirementOf(node, r)) })
		}
	}
}

// GroupHolder implements nodes.Follower.
func (t *Table) GroupHolder(node, vgUUID string) string {
	if len(t.active[node].byJob) == 0 {
		return ""
	}
	return t.Holder(node, HoldVolumeGroup(vgUUID)).describe()
}

// CheckFree fails a call while an operation holds one of some things on a node, unless it is stalled: Start and Displace end such a one.
func (t *Table) CheckFree(c call.Call, node string, things ...string) error {
	for _, thing := range things {
		for _, op := range t.byHold[holdOn(node, thing)] {
			if t.stalled(op) == nil {
				return c.Busy("%s holds %s; try again when it has finished", op.describe(), thing)
			}
		}
	}
	return nil
}

// ApplyReport takes in what a node says of its jobs. First is set for the first report on a stream.
func (t *Table) ApplyReport(tx *commit.Tx, node string, report *agentv1.Report, first bool) {
	if first {
		for _, op := range t.active[node].byJob {
			op.told, op.result = false, nil
			t.enqueue(tx, op)
		}
	}
	for _, job := range report.GetJobs() {
		if op := t.Working(node, job.GetId()); op != nil {
			op.job = job
			tx.Separately(func() { t.advance(tx, op) })
		}
	}
	for _, result := range report.GetResults() {
		if op := t.Working(node, result.GetId()); op != nil && op.told {
			op.result = result
			tx.Separately(func() { t.advance(tx, op) })
		}
	}
}

// Announce adds the orders and the events of the operations that have changed to a batch.
func (t *Table) Announce(b *commit.Batch) {
	for _, op := range t.queue {
		op.queued = false
		t.tell(b, op)
		var view *v1.Operation
		if !op.dropped {
			view = t.View(op)
		}
		if !proto.Equal(view, op.announced) {
			t.feed.Add(feed.Event[v1.Operation]{Key: op.key, Before: op.announced, Now: view})
			op.announced = view
		}
	}
	t.queue = nil
}

func (t *Table) tell(b *commit.Batch, op *Operation) {
	n := t.nodes.Get(op.rec.GetNode())
	if n == nil || !n.Session().Synced() || op.kind == nil {
		return
	}
	var order *agentv1.Order
	if op.rec.GetState() == running {
		order = op.kind.order(t.observe(op))
	}
	switch {
	case order != nil && !op.told:
		n.Session().TellOrder(b, order)
	case order == nil && op.told:
		n.Session().TellSettled(b, op.ID())
	}
	op.told = order != nil
}
