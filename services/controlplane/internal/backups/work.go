package backups

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/backup"
	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/agents"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/operations"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
)

const (
	succeeded = storev1.OperationState_OPERATION_STATE_SUCCEEDED
	failed    = storev1.OperationState_OPERATION_STATE_FAILED
	cancelled = storev1.OperationState_OPERATION_STATE_CANCELLED
)

// Why an operation ends early.
const (
	reasonVoid         = "NeedsConfirming"
	reasonCancelled    = "Cancelled"
	reasonStoreRemoved = "BackupStoreRemoved"
	reasonNodeRemoved  = "NodeRemoved"
	reasonSourceGone   = "SourceGone"
)

// retries spaces out the attempts at a task that has failed.
var retries = retry.Policy{First: time.Second, Limit: 5 * time.Minute}

// work is what this term knows of an unfinished operation.
type work struct {
	op *operations.Operation
	// ctx ends with the operation, and with it all that is done in the store for it.
	ctx context.Context
	end context.CancelFunc
	// busy is set while a task runs. After one has failed, failure says why and backoff when to try again.
	busy    bool
	failure *agentv1.Problem
	backoff retry.Backoff

	// waiting and progress are shown in the operation's view.
	waiting  *agentv1.Problem
	progress *v1.Progress

	// source is what an upload reads. It is kept, since a snapshot that the node refuses leaves no record.
	source *volumes.Volume
	// stall is the fault of a store that an upload waits for. It has made no progress from stalledSince on, unless that is zero.
	stall        *agentv1.Problem
	stalledSince time.Time
	// told is the stream that has been given an upload's order, and result is the latest answer on it.
	told   *agents.Session
	result *agentv1.Result
	// cutShort is why an upload was stopped before its node had answered.
	cutShort *agentv1.Problem
	// job answers the node's requests, from the store jobIn.
	job   *backup.Job
	jobIn *backup.Store
}

func (w *work) rec() *storev1.Operation { return w.op.Record() }

func (w *work) step() string { return w.rec().GetStep() }

func (w *work) what() *storev1.BackupWork {
	rec := w.rec()
	return cmp.Or(rec.GetBackUpVolume(), rec.GetRestoreBackup(), rec.GetVerifyBackup(), rec.GetDeleteBackup())
}

// orderID returns the id of the node's order. A restore's is the order that creates its volume.
func (w *work) orderID() string { return cmp.Or(w.rec().GetRestoreBackup().GetVolumeId(), w.op.ID()) }

func (t *Table) track(op *operations.Operation) *work {
	w := &work{op: op}
	w.ctx, w.end = t.Tasks.Context()
	t.works = append(t.works, w)
	t.byOrder[w.orderID()] = w
	return w
}

func (t *Table) start(tx *commit.Tx, draft *storev1.Operation) *work {
	t.progressed = true
	return t.track(t.Operations.Start(tx, draft))
}

// Unfinished counts the operations on backups.
func (t *Table) Unfinished() int { return len(t.works) }

// worksOn returns the unfinished operations on a backup.
func (t *Table) worksOn(b *Backup) []*work {
	return slices.DeleteFunc(slices.Clone(t.works), func(w *work) bool { return w.what().GetBackupId() != b.ID() })
}

func (t *Table) setStep(tx *commit.Tx, w *work, step string) {
	next := proto.CloneOf(w.rec())
	next.Step = step
	t.Operations.Update(tx, w.op, next)
	t.progressed = true
}

// finish ends an operation, stops what it does in the store, and withdraws its order.
func (t *Table) finish(tx *commit.Tx, w *work, state storev1.OperationState, reason, message string) {
	w.end()
	t.works = slices.DeleteFunc(t.works, func(other *work) bool { return other == w })
	delete(t.byOrder, w.orderID())
	t.withdraw(tx, w)
	next := proto.CloneOf(w.rec())
	next.State, next.Reason, next.Message, next.FinishTime = state, reason, message, timestamppb.Now()
	t.Operations.Update(tx, w.op, next)
	t.progressed = true
}

// run starts a task once the update is committed, unless one is running or has just failed. The task returns
// its error, or what is to be recorded. Nothing is recorded if the operation has finished meanwhile.
func (t *Table) run(tx *commit.Tx, w *work, task func(ctx context.Context) (func(tx *commit.Tx), error), onFailure func(tx *commit.Tx)) {
	if w.busy || time.Now().Before(w.backoff.Due()) {
		return
	}
	w.busy = true
	tx.AfterCommit(func(uint64) {
		t.Tasks.Go(func() {
			record, err := task(w.ctx)
			t.Pipeline.Update(func(tx *commit.Tx) {
				w.busy = false
				if w.ctx.Err() != nil {
					return
				}
				tx.Announce()
				w.failure = nil
				if err == nil {
					record(tx)
					return
				}
				w.failure = &agentv1.Problem{Reason: backup.Reason(err), Message: clip(err)}
				w.backoff.Postpone(time.Now(), retries)
				if onFailure != nil {
					onFailure(tx)
				}
			})
		})
	})
}

// fence returns a function that fails unless, at a commit after its call, this leader leads and the operation stands.
// That commit also holds what note changes.
func (t *Table) fence(w *work, note func(*commit.Tx)) func(context.Context) error {
	return func(ctx context.Context) error {
		return t.Pipeline.Do(ctx, func(tx *commit.Tx) error {
			if w.op.Finished() || t.void(w) {
				return call.New("operation", w.op.ID()).WrongState("it has been called off")
			}
			note(tx)
			return nil
		})
	}
}

// void reports whether an operation is from before a recovery.
func (t *Table) void(w *work) bool {
	return w.rec().GetIncarnation() != t.Cluster.History.Incarnation()
}

// Advance takes each operation as far as it can go. It is the same after any event, so it follows each batch and each tick.
func (t *Table) Advance(tx *commit.Tx) {
	t.Sync(tx)
	for t.progressed = len(t.works) > 0; t.progressed; {
		t.progressed = false
		running := t.tally()
		for _, w := range slices.Clone(t.works) {
			if !w.op.Finished() {
				tx.Separately(func() { t.advance(tx, w, running) })
			}
		}
	}
	t.tidy(tx)
}

// Sync follows the spec's stores. A call that needs a store begins with it.
func (t *Table) Sync(tx *commit.Tx) {
	if t.Stores.Sync(tx) {
		t.forgetRemovedStores(tx)
	}
}

func (t *Table) advance(tx *commit.Tx, w *work, running *load) {
	var waiting *agentv1.Problem
	switch b := t.byID[w.what().GetBackupId()]; {
	case w.rec().GetRestoreBackup() != nil:
		waiting = t.advanceRestore(tx, w, b)
	case b == nil:
		t.finish(tx, w, failed, reasonStoreRemoved, "the backup is no longer on record, as when its store has left the spec")
	case w.rec().GetBackUpVolume() != nil:
		waiting = t.advanceUpload(tx, w, b, running)
		t.noteStall(w)
	case w.rec().GetVerifyBackup() != nil:
		waiting = t.advanceVerify(tx, w, b, running)
	default:
		waiting = t.advanceDelete(tx, w, b, running)
	}
	if !w.op.Finished() && !proto.Equal(waiting, w.waiting) {
		w.waiting = waiting
		t.Operations.Update(tx, w.op, w.rec())
	}
}

// storeProblem says why a backup's store cannot be used at all, or returns nil.
func (t *Table) storeProblem(b *Backup) *agentv1.Problem {
	s := t.Stores.Get(b.rec.GetStore())
	if s.Handle() != nil {
		return nil
	}
	status := s.Status()
	return &agentv1.Problem{Reason: cmp.Or(status.GetReason(), status.GetState()), Message: "backup store " + s.Name() + ": " + cmp.Or(status.GetMessage(), "it is being checked")}
}

// nodeProblem says that an operation's node is not connected, or returns nil.
func (t *Table) nodeProblem(w *work) *agentv1.Problem {
	if t.session(w).Synced() {
		return nil
	}
	return &agentv1.Problem{Reason: string(api.ReasonNodeUnavailable), Message: "the agent of node " + w.rec().GetNode() + " is not connected"}
}

func (t *Table) session(w *work) *agents.Session {
	if n := t.Nodes.Get(w.rec().GetNode()); n != nil {
		return n.Session()
	}
	return nil
}

func (t *Table) setProgress(tx *commit.Tx, w *work, done, total int64) {
	if total > 0 && !w.op.Finished() {
		done = min(max(done, 0), total)
		if done > w.progress.GetDoneBytes() {
			w.stalledSince = time.Time{}
		}
		w.progress = &v1.Progress{DoneBytes: done, TotalBytes: total}
		t.Operations.Update(tx, w.op, w.rec())
	}
}

// driver is the table as the operations see it.
type driver struct{ *Table }

func (d driver) workOf(op *operations.Operation) *work {
	if op.Finished() {
		return nil
	}
	return d.byOrder[(&work{op: op}).orderID()]
}

// Describe implements operations.Driver.
func (d driver) Describe(op *operations.Operation, view *v1.Operation) {
	if w := d.workOf(op); w != nil {
		view.Reason, view.Message, view.Progress = w.waiting.GetReason(), w.waiting.GetMessage(), w.progress
		view.Cancellable = w.rec().GetDeleteBackup() == nil
		if d.void(w) {
			view.State = api.OperationPaused
		}
	}
}

// Cancel implements operations.Driver. It takes effect at once, since a node can do nothing in a store without the leader.
func (d driver) Cancel(tx *commit.Tx, c call.Call, op *operations.Operation, _ bool) error {
	w := d.workOf(op)
	switch b := d.byID[w.what().GetBackupId()]; {
	case w.rec().GetDeleteBackup() != nil:
		return c.WrongState("the delete of a backup cannot be cancelled")
	case w.rec().GetRestoreBackup() != nil:
		return d.cancelRestore(tx, c, w)
	case w.rec().GetBackUpVolume() != nil && b != nil:
		d.failUpload(tx, w, b, reasonCancelled, "it was cancelled")
	default:
		d.finish(tx, w, cancelled, reasonCancelled, "it was cancelled")
	}
	return nil
}

// NodeChanged implements operations.Driver.
func (d driver) NodeChanged(tx *commit.Tx, _ string) {
	if len(d.works) > 0 {
		tx.Announce()
	}
}

// VolumeChanged implements operations.Driver.
func (d driver) VolumeChanged(tx *commit.Tx, v *volumes.Volume) {
	if len(d.byVolume[v.ID()]) > 0 && (v.Dropped() || v.Phase() == volumes.Deleting) {
		d.bases.untidy[v.ID()] = true
		tx.Announce()
	}
}
