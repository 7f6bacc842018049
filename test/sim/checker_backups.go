package sim

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/backup"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
)

// backupChecker checks promise 12: a backup that has been Ready gives the bytes of its instant, until somebody asks to delete it.
type backupChecker struct{ *world }

// savedVolume is all about one backup.
type savedVolume struct {
	ref  backup.Ref
	name string
	// snapshot is the id of the snapshot that holds its instant.
	snapshot string
	// ready is set once it has been so on record, and condemned once a call has asked to delete it.
	ready, condemned bool
}

func (b *savedVolume) String() string { return b.name + "#" + b.ref.ID[len(b.ref.ID)-4:] }

// recordsIn decodes those among some records whose keys have a prefix.
func recordsIn(values map[string][]byte, prefix string) *records.Set {
	var set records.Set
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if strings.HasPrefix(key, prefix) {
			_ = set.Add(key, values[key]) // store.apply has read it
		}
	}
	return &set
}

// recordBackups takes in the backups and the uploads of a commit, and describes them.
func (w backupChecker) recordBackups(ops []records.Op) (said []string) {
	written := map[string][]byte{}
	for _, op := range ops {
		if !op.Delete {
			written[op.Key] = op.Value
		}
	}
	for _, op := range recordsIn(written, records.OperationKey("")).Operations {
		if op.GetBackUpVolume() != nil && op.GetStep() == api.BackupStepUploading {
			w.model.committed[orderKey{op.GetId(), op.GetIncarnation(), 1}] = true
		}
	}
	for _, rec := range recordsIn(written, records.BackupKey("")).Backups {
		b := w.model.backups[rec.GetId()]
		if b == nil {
			ref := backup.Ref{Installation: rec.GetInstallation(), Volume: rec.GetVolume().GetId(), ID: rec.GetId()}
			b = &savedVolume{ref: ref, name: rec.GetName(), snapshot: rec.GetSnapshotId()}
			w.model.backups[rec.GetId()], w.model.saved = b, append(w.model.saved, b)
		}
		said = append(said, fmt.Sprintf("%s %s %s", b, strings.TrimPrefix(rec.GetPhase().String(), "BACKUP_PHASE_"), rec.GetMessage()))
		if rec.GetPhase() == storev1.BackupPhase_BACKUP_PHASE_READY && !b.ready {
			b.ready = true
			w.Counts["backup"]++
			if rec.GetIncremental() {
				w.Counts["incremental backup"]++
			}
			w.checkBackup(b, "when it became Ready")
		}
	}
	return said
}

// checkRemoval checks the backups that may have needed an object.
func (w backupChecker) checkRemoval(name string) {
	w.note("the bucket loses %s", name)
	w.Counts["removed object"]++
	for _, b := range w.model.saved {
		if strings.Contains(name, "/"+b.ref.Volume+"/") {
			w.checkBackup(b, "after "+name+" was removed")
		}
	}
}

// firstBlock keeps what a simulated volume can hold, which is all in its first block.
type firstBlock struct{ content string }

func (f *firstBlock) WriteAt(data []byte, offset int64) (int, error) {
	if offset == 0 {
		content, _, _ := bytes.Cut(data, []byte{0})
		f.content = string(content)
	}
	return len(data), nil
}

func (*firstBlock) Zero(context.Context, int64, int64) error { return nil }

// contentsOf returns what a backup may hold. A volume that has been moved to a thick class has no snapshot that fixes its instant.
func (w backupChecker) contentsOf(b *savedVolume) []string {
	if b.snapshot == "" {
		return w.model.volumes[b.ref.Volume].written
	}
	return []string{w.model.volumes[b.snapshot].content}
}

// checkBackup reads a backup as a cluster would that has only the bucket.
func (w backupChecker) checkBackup(b *savedVolume, when string) {
	if !b.ready || b.condemned {
		return
	}
	var got firstBlock
	err := theVault.store.Extract(context.WithValue(w.ctx, auditing{}, true), b.ref, &got, nil)
	if want := w.contentsOf(b); err != nil || !slices.Contains(want, got.content) {
		w.broken(12, "%s, backup %s of %q gives %q: %v", when, b, want, got.content, outcome(err))
	}
}

// checkRestored checks a volume that has been made from a backup.
func (w backupChecker) checkRestored(v *volume, lv *simhost.Volume) {
	b := w.model.backups[v.backup]
	w.Counts["restored backup"]++
	if want := w.contentsOf(b); !slices.Contains(want, lv.Content) || lv.Content != "" && lv.Stage < used {
		w.broken(12, "%s holds %q at %s, and its backup %s is of %q", v, lv.Content, lv.Stage, b, want)
	}
}

// unsaved says how the backups on record are not those of the bucket, or what work on them is left.
func (w backupChecker) unsaved() string {
	for _, op := range recordsIn(w.store.values, records.OperationKey("")).Operations {
		if op.GetFinishTime() == nil && cmp.Or(op.GetBackUpVolume(), op.GetRestoreBackup(), op.GetDeleteBackup()) != nil {
			return fmt.Sprintf("promise 12: an operation has not finished: %v", op)
		}
	}
	listed := map[string]storev1.BackupPhase{}
	for _, rec := range recordsIn(w.store.values, records.BackupKey("")).Backups {
		listed[rec.GetId()] = rec.GetPhase()
	}
	for _, b := range w.model.saved {
		if b.ready && !b.condemned && listed[b.ref.ID] != storev1.BackupPhase_BACKUP_PHASE_READY {
			return fmt.Sprintf("promise 12: backup %s is listed as %s", b, listed[b.ref.ID])
		}
		// Only a lost store can forget an upload, and so leave its objects.
		if _, kept := listed[b.ref.ID]; !kept && w.model.losses == 0 && w.inBucket(b) {
			return fmt.Sprintf("promise 12: backup %s is deleted, and its manifest is in the bucket", b)
		}
	}
	return ""
}

func (w backupChecker) inBucket(b *savedVolume) bool {
	refs, _ := theVault.store.List(context.WithValue(w.ctx, auditing{}, true)) // it cannot fail
	return slices.Contains(refs, b.ref)
}
