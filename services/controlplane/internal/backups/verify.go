package backups

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/backup"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/operations"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/stores"
)

const progressEvery = 500 * time.Millisecond

// Verify returns the operation that reads and checks a backup, which it starts if need be.
func (t *Table) Verify(tx *commit.Tx, c call.Call, b *Backup) (*operations.Operation, error) {
	if b.Phase() != Ready && b.Phase() != Damaged {
		return nil, c.WrongState("it is %s", stateOf(b.rec))
	}
	for _, w := range t.worksOn(b) {
		if w.rec().GetVerifyBackup() != nil && !w.what().GetRecheck() {
			return w.op, nil
		}
	}
	if err := t.Stores.Get(b.rec.GetStore()).Require(c); err != nil {
		return nil, err
	}
	return t.startVerify(tx, b, &storev1.BackupWork{BackupId: b.ID()}), nil
}

func (t *Table) startVerify(tx *commit.Tx, b *Backup, what *storev1.BackupWork) *operations.Operation {
	return t.start(tx, &storev1.Operation{Subject: b.rec.GetName(), Kind: &storev1.Operation_VerifyBackup{VerifyBackup: what}}).op
}

// Rechecking reports whether some of a volume's Ready backups in a store may yet turn out to share another's damage.
func (t *Table) Rechecking(store, volumeID string) bool {
	return slices.ContainsFunc(t.works, func(w *work) bool {
		b := t.byID[w.what().GetBackupId()]
		return w.what().GetRecheck() && b != nil && b.series() == series{store, volumeID}
	})
}

// advanceVerify takes a check one step on, and returns why it waits. A new leader reads from the start.
func (t *Table) advanceVerify(tx *commit.Tx, w *work, b *Backup, running *load) *agentv1.Problem {
	if t.void(w) {
		t.finish(tx, w, failed, reasonVoid, "etcd was lost or restored while it ran; start it again")
		if w.what().GetRecheck() {
			t.startVerify(tx, b, proto.CloneOf(w.what()))
		}
		return nil
	}
	if why := t.storeProblem(b); why != nil {
		return why
	}
	if w.step() == api.BackupStepQueued {
		switch {
		case time.Now().Before(w.backoff.Due()):
			return w.failure
		case running.verifies >= maxVerifies:
			return queued("another backup to be verified")
		}
		t.setStep(tx, w, api.BackupStepReading)
		running.add(w, b, t.session(w))
	}
	if w.what().GetRecheck() {
		t.recheck(tx, w, b)
		return w.failure
	}
	store, ref := t.Stores.Get(b.rec.GetStore()).Handle(), b.ref()
	t.run(tx, w, func(ctx context.Context) (func(*commit.Tx), error) {
		seldom := rate.Sometimes{Interval: progressEvery}
		err := store.Verify(ctx, ref, func(done, total int64) {
			seldom.Do(func() { t.Pipeline.Update(func(tx *commit.Tx) { t.setProgress(tx, w, done, total) }) })
		})
		return func(tx *commit.Tx) { t.concludeVerify(tx, w, b, err) }, nil
	}, nil)
	return nil
}

// recheck reads what another backup's damage calls into question. Nobody would start it again, so it is queued again if its store fails.
func (t *Table) recheck(tx *commit.Tx, w *work, b *Backup) {
	store, ref, pack := t.Stores.Get(b.rec.GetStore()).Handle(), b.ref(), w.what().GetDamagedPack()
	t.run(tx, w, func(ctx context.Context) (func(*commit.Tx), error) {
		err := store.Recheck(ctx, ref, pack)
		switch reason := backup.Reason(err); {
		case err == nil:
			return func(tx *commit.Tx) {
				t.finish(tx, w, succeeded, "", "it does not share the damage that was found in another backup")
			}, nil
		case stores.OfBackup(reason):
			return func(tx *commit.Tx) {
				t.finish(tx, w, failed, reason, clip(err))
				t.markDamaged(tx, b, reason, clip(err))
			}, nil
		}
		return nil, err
	}, func(tx *commit.Tx) { t.setStep(tx, w, api.BackupStepQueued) })
}

func (t *Table) concludeVerify(tx *commit.Tx, w *work, b *Backup, err error) {
	switch {
	case err != nil:
		t.finish(tx, w, failed, backup.Reason(err), clip(err))
		t.noteFault(tx, b, backup.Reason(err), clip(err))
	case !b.dropped:
		t.finish(tx, w, succeeded, "", "every byte was read, and is as it was written")
		t.edit(tx, b, func(rec *storev1.Backup) {
			rec.VerifyTime = timestamppb.Now()
			if rec.GetPhase() == Damaged && rec.GetSnapshotTime() != nil {
				rec.Phase, rec.Reason, rec.Message = Ready, "", ""
			}
		})
	}
}

// noteFault takes in why a read of a backup has failed. If that is damage, no new backup builds on any that
// may share it, and the volume's other backups are checked for it, latest first.
func (t *Table) noteFault(tx *commit.Tx, b *Backup, reason, message string) {
	if b == nil || !stores.OfBackup(reason) || !t.markDamaged(tx, b, reason, message) {
		return
	}
	siblings := t.Of(b.rec.GetStore(), b.volumeID())
	if last := lastReady(siblings); last != nil {
		t.edit(tx, last, func(rec *storev1.Backup) { rec.Suspect = true })
	}
	for _, other := range slices.Backward(siblings) {
		what := &storev1.BackupWork{BackupId: other.ID(), Recheck: true, DamagedPack: backup.PackIn(message)}
		waiting := slices.ContainsFunc(t.worksOn(other), func(w *work) bool { return w.step() == api.BackupStepQueued && proto.Equal(w.what(), what) })
		if other.Phase() == Ready && other.rec.GetInstallation() == b.rec.GetInstallation() && !waiting {
			tx.Separately(func() { t.startVerify(tx, other, what) })
		}
	}
}

// markDamaged reports false for a backup that is going or gone.
func (t *Table) markDamaged(tx *commit.Tx, b *Backup, reason, message string) bool {
	if b.dropped || b.Phase() != Ready && b.Phase() != Damaged {
		return false
	}
	t.Log.Warn("a backup is damaged", "backup", b.ID(), "name", b.rec.GetName(), "store", b.rec.GetStore(), "error", message)
	t.edit(tx, b, func(rec *storev1.Backup) {
		rec.Phase, rec.Reason, rec.Message, rec.Suspect = Damaged, reason, message, true
	})
	return true
}
