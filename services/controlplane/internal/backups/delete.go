package backups

import (
	"cmp"
	"context"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/backup"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

// Delete makes it certain that a backup goes, and returns the operation that removes it, or "" if it is gone.
func (t *Table) Delete(tx *commit.Tx, c call.Call, b *Backup) (operationID string, err error) {
	if err := t.Cluster.Admit(c, cluster.AcknowledgeDelete); err != nil {
		return "", err
	}
	works := t.worksOn(b)
	for _, w := range works {
		if w.rec().GetRestoreBackup() != nil {
			return "", c.Busy("operation %s is restoring it to volume %q; try again when that has finished", w.op.ID(), w.rec().GetSubject())
		}
	}
	for _, w := range works {
		if w.rec().GetBackUpVolume() != nil {
			t.failUpload(tx, w, b, reasonCancelled, "the backup was deleted")
		} else if w.rec().GetVerifyBackup() != nil {
			t.finish(tx, w, cancelled, reasonCancelled, "the backup was deleted")
		}
	}
	unfinished := b.rec.GetLeftovers() || b.Phase() == Failed && b.rec.GetReason() == reasonVoid
	if b.Phase() == Failed && !unfinished {
		t.drop(tx, b)
		return "", nil
	}
	if b.Phase() != Deleting {
		t.edit(tx, b, func(rec *storev1.Backup) {
			rec.Phase, rec.Reason, rec.Message, rec.Leftovers = Deleting, "", "", unfinished
		})
	}
	if b.rec.GetOperationId() == "" {
		t.startDelete(tx, b)
	}
	return b.rec.GetOperationId(), nil
}

// startDelete has a backup's objects removed. The record goes with them if it is Deleting by then.
func (t *Table) startDelete(tx *commit.Tx, b *Backup) {
	t.Cluster.History.RaiseFormat(tx, records.ExtendedFormat)
	w := t.start(tx, &storev1.Operation{Subject: b.rec.GetName(), Kind: &storev1.Operation_DeleteBackup{DeleteBackup: &storev1.BackupWork{BackupId: b.ID()}}})
	t.edit(tx, b, func(rec *storev1.Backup) { rec.OperationId = w.op.ID() })
}

// advanceDelete takes a delete one step on, and returns why it waits. One that
// fails is queued again, so that it keeps no other work on the volume's backups waiting.
func (t *Table) advanceDelete(tx *commit.Tx, w *work, b *Backup, running *load) *agentv1.Problem {
	if t.void(w) {
		t.voidDelete(tx, w, b)
		return nil
	}
	if why := t.storeProblem(b); why != nil {
		return why
	}
	if w.step() == api.BackupStepQueued {
		switch {
		case time.Now().Before(w.backoff.Due()):
			return w.failure
		case running.writing[b.series()]:
			return queued("another backup of the volume to be uploaded or deleted")
		case running.deletes >= maxDeletes:
			return cmp.Or(w.failure, queued("other deletes"))
		}
		t.setStep(tx, w, api.BackupStepDeleting)
		running.add(w, b, t.session(w))
	}
	if !w.busy {
		t.removeObjects(tx, w, b)
	}
	return w.failure
}

func (t *Table) removeObjects(tx *commit.Tx, w *work, b *Backup) {
	store := t.Stores.Get(b.rec.GetStore()).Handle()
	deletion := backup.Deletion{Ref: b.ref(), Tombstone: b.rec.GetLeftovers() || b.rec.GetManifestWrites() != 1, Fence: t.fence(w, func(*commit.Tx) {})}
	for _, other := range t.Of(b.rec.GetStore(), b.volumeID()) {
		if other.Phase() == Ready && other.rec.GetInstallation() == b.rec.GetInstallation() {
			deletion.Keep = append(deletion.Keep, other.ID())
		}
	}
	t.run(tx, w, func(ctx context.Context) (func(*commit.Tx), error) {
		freed, err := store.Delete(ctx, deletion)
		return func(tx *commit.Tx) {
			t.finish(tx, w, succeeded, "", "freed "+quantity.Format(freed))
			switch {
			case b.dropped:
			case b.Phase() == Deleting:
				t.drop(tx, b)
			default:
				t.edit(tx, b, func(rec *storev1.Backup) { rec.OperationId, rec.Leftovers = "", false })
			}
		}, err
	}, func(tx *commit.Tx) { t.setStep(tx, w, api.BackupStepQueued) })
}

// voidDelete ends a delete from before a recovery. A manifest is the first object to go, so a backup that its store still lists is whole.
func (t *Table) voidDelete(tx *commit.Tx, w *work, b *Backup) {
	const message = "etcd was lost or restored while it was being deleted; delete it again"
	t.finish(tx, w, failed, reasonVoid, message)
	t.edit(tx, b, func(rec *storev1.Backup) {
		rec.OperationId = ""
		switch {
		case rec.GetLeftovers():
			rec.Phase = Failed
		default:
			rec.Phase, rec.Reason, rec.Message = Missing, reasonVoid, message
		}
	})
	t.Stores.Get(b.rec.GetStore()).Distrust()
}
