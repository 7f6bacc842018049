package api

// Kinds of operation.
const (
	KindEraseVolume    = "EraseVolume"
	KindEvacuateDevice = "EvacuateDevice"
	KindReplaceDevice  = "ReplaceDevice"
	KindRepairPool     = "RepairPool"
	KindRollBackVolume = "RollBackVolume"
)

// OperationKinds returns every kind of operation.
func OperationKinds() []string {
	return []string{
		KindEraseVolume, KindEvacuateDevice, KindReplaceDevice, KindRepairPool, KindMoveVolume, KindCopyVolume,
		KindBackUpVolume, KindRestoreBackup, KindVerifyBackup, KindDeleteBackup, KindRollBackVolume,
	}
}

// States of an operation. The last three are final.
const (
	OperationRunning    = "Running"
	OperationPaused     = "Paused"
	OperationCancelling = "Cancelling"
	OperationSucceeded  = "Succeeded"
	OperationFailed     = "Failed"
	OperationCancelled  = "Cancelled"
)

// Steps of an operation, and of the job that a node runs for it.
const (
	StepMoving      = "Moving"
	StepErasing     = "Erasing"
	StepRepairing   = "Repairing"
	StepRollingBack = "RollingBack"
)

// What an agent lists in its Hello, if it can do more than the first release.
const (
	// FeatureCancelRetirement says that the agent undoes a Retirement that leaves its config.
	FeatureCancelRetirement = "cancel-retirement"
	// FeatureRepairPool says that the agent carries out RepairPool.
	FeatureRepairPool = "repair-pool"
	// FeatureBackup says that the agent carries out BackUpVolume and RestoreVolume.
	FeatureBackup = "backup"
	// FeatureRollback says that the agent carries out RollBackVolume.
	FeatureRollback = "rollback"
	// FeatureSpace says that the agent measures its thin pools and trims their volumes.
	FeatureSpace = "space"
)
