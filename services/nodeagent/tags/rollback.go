package tags

import (
	"slices"
	"strconv"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
)

// A rollback gives a volume's id to a writable copy of a snapshot, and the logical volume that had the id becomes a
// snapshot. lvm2 cannot edit two logical volumes in one commit, so the edit of the new one decides for both.

const (
	keyReplaces  = "replaces"
	keySavedID   = "saved-id"
	keySavedName = "saved-name"
	keySavedAt   = "saved-at"
)

func rollbackKeys() []string { return []string{keyReplaces, keySavedID, keySavedName, keySavedAt} }

// Rollback is what a volume's tags say of the last rollback that it has had here.
type Rollback struct {
	// Replaces is the UUID of the logical volume that had the id before. Whatever that one's tags say, it is not the volume.
	Replaces string
	// SavedID, SavedName and SavedAt describe the snapshot that it becomes.
	SavedID, SavedName string
	SavedAt            time.Time
}

func (r *Rollback) decode(key, value string) {
	switch key {
	case keyReplaces:
		setOnce(&r.Replaces, value)
	case keySavedID:
		setOnce(&r.SavedID, value)
	case keySavedName:
		r.SavedName = value
	case keySavedAt:
		r.SavedAt = time.Unix(number(value), 0)
	}
}

// ForReplacement returns the tags of the copy that is to replace a volume, and the edit after which it has.
// Until that edit it is abandoned, so a rollback that stops before it leaves nothing behind.
func ForReplacement(volume []string, r Rollback) (initial []string, commit Edit) {
	marks := pairs(keyReplaces, r.Replaces, keySavedID, r.SavedID, keySavedName, r.SavedName, keySavedAt, strconv.FormatInt(r.SavedAt.Unix(), 10))
	final := replace(volume, marks, rollbackKeys()...).Apply(volume)
	undo := Abandon(final)
	return undo.Apply(final), Edit{Add: undo.Delete, Delete: undo.Add}
}

// Save returns the edit that makes a snapshot of the logical volume that a rollback has replaced.
func Save(replaced []string, volume *agentv1.Identity, r Rollback) Edit {
	want := pairs(keyRole, string(RoleSnapshot), keyID, r.SavedID, keyName, r.SavedName,
		keySourceVolume, volume.GetId(), keyCreated, strconv.FormatInt(r.SavedAt.Unix(), 10))
	return replace(replaced, want, slices.Concat(rollbackKeys(), []string{
		keyRole, keyID, keyName, keySourceVolume, keySourceSnapshot, keyCreated, keyClaimNamespace, keyClaimName, keyLabel,
		keyReadIOPS, keyWriteIOPS, keyReadBytes, keyWriteBytes, keyTransfer, keyGeneration,
	})...)
}
