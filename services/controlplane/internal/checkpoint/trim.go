package checkpoint

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
	"github.com/lvmplane/lvmplane/services/controlplane/store"
)

// ErrTooLarge says that a copy cannot hold the records.
var ErrTooLarge = errors.New("use an external etcd")

// trim returns a backup of the store less the records that the next leader rebuilds when it lists the backup stores.
func trim(data []byte) ([]byte, error) {
	archive, err := store.ReadArchive(data)
	if err != nil {
		return nil, err
	}
	spare := rebuildable(archive.Set)
	archive.Records = slices.DeleteFunc(archive.Records, func(op records.Op) bool { return spare[op.Key] })
	var trimmed bytes.Buffer
	err = archive.Write(&trimmed)
	return trimmed.Bytes(), err
}

// rebuildable returns the keys of the Ready backups whose manifests say all that matters. That leaves out those that
// unfinished work needs, and each volume's latest, which decides what its next backup builds on and when that is due.
func rebuildable(set *records.Set) map[string]bool {
	needed, exists := map[string]bool{}, map[string]bool{}
	for _, op := range set.Operations {
		if op.GetFinishTime() == nil {
			needed[cmp.Or(op.GetBackUpVolume(), op.GetRestoreBackup(), op.GetVerifyBackup(), op.GetDeleteBackup()).GetBackupId()] = true
		}
	}
	for _, v := range set.Volumes {
		exists[v.GetIdentity().GetId()] = true
	}
	type series struct{ installation, store, volume, schedule string }
	latest := map[series]*storev1.Backup{}
	var ready []*storev1.Backup
	for _, b := range set.Backups {
		needed[b.GetParentId()] = true
		if b.GetPhase() != storev1.BackupPhase_BACKUP_PHASE_READY {
			continue
		}
		ready = append(ready, b)
		in := series{b.GetInstallation(), b.GetStore(), b.GetVolume().GetId(), b.GetSchedule()}
		if exists[in.volume] && !b.GetCreateTime().AsTime().Before(latest[in].GetCreateTime().AsTime()) {
			latest[in] = b
		}
	}
	for _, b := range latest {
		needed[b.GetId()] = true
	}
	spare := map[string]bool{}
	for _, b := range ready {
		spare[records.BackupKey(b.GetId())] = !needed[b.GetId()] && !b.GetSuspect()
	}
	return spare
}
