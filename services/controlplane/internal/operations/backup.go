package operations

import (
	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// backupWork makes, restores, verifies or deletes a backup. A Driver decides its course.
type backupWork struct{ *storev1.Operation }

func (b backupWork) name() string {
	switch {
	case b.GetBackUpVolume() != nil:
		return api.KindBackUpVolume
	case b.GetRestoreBackup() != nil:
		return api.KindRestoreBackup
	case b.GetVerifyBackup() != nil:
		return api.KindVerifyBackup
	}
	return api.KindDeleteBackup
}

func (b backupWork) steps() []string {
	switch b.name() {
	case api.KindBackUpVolume:
		return []string{api.BackupStepSnapshotting, api.BackupStepQueued, api.BackupStepUploading, api.BackupStepFinishing}
	case api.KindRestoreBackup:
		return []string{api.BackupStepDownloading}
	case api.KindVerifyBackup:
		return []string{api.BackupStepQueued, api.BackupStepReading}
	}
	return []string{api.BackupStepQueued, api.BackupStepDeleting}
}

// holds leaves out a volume that is being restored, so that deleting it calls the restore off. An upload
// lets go of its source once the node has finished, so that a store which then fails holds up nothing, and costs no backup.
func (b backupWork) holds() []string {
	if upload := b.GetBackUpVolume(); upload != nil && b.GetStep() != api.BackupStepFinishing {
		return []string{HoldVolume(upload.GetVolumeId())}
	}
	return nil
}

// jobID is none that a node reports under, since the driver takes the reports.
func (b backupWork) jobID() string               { return "backup/" + b.GetId() }
func (backupWork) order(Observed) *agentv1.Order { return nil }
func (backupWork) void(Observed) bool            { return false }
func (backupWork) outcome(Observed) *outcome     { return nil }
func (backupWork) cancelFeature() string         { return "" }
