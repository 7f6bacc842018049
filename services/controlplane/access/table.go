package access

import (
	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	rpc "github.com/lvmplane/lvmplane/gen/lvmplane/v1/lvmplanev1connect"
)

// JoinPath is where a replica takes the request of an empty etcd member to be let in.
const JoinPath = "/lvmplane.internal/etcd/join"

// Needs is the one table of who may call what. It returns the least role for a
// procedure, or "" for one that nobody may call.
func Needs(procedure string) Role {
	switch procedure {
	case rpc.ClusterServiceGetClusterProcedure,
		rpc.ClusterServiceWatchClusterProcedure,
		rpc.IoServiceSampleIoProcedure,
		rpc.NodeServiceGetNodeProcedure,
		rpc.NodeServiceListNodesProcedure,
		rpc.NodeServiceWatchNodesProcedure,
		rpc.NodeServiceGetNodeReportsProcedure,
		rpc.NodeServiceListDevicesProcedure,
		rpc.NodeServiceWatchDevicesProcedure,
		rpc.VolumeServiceGetVolumeProcedure,
		rpc.VolumeServiceListVolumesProcedure,
		rpc.VolumeServiceWatchVolumesProcedure,
		rpc.VolumeServiceGetCapacityProcedure,
		rpc.VolumeServiceGetSnapshotProcedure,
		rpc.VolumeServiceListSnapshotsProcedure,
		rpc.VolumeServiceWatchSnapshotsProcedure,
		rpc.ClaimServiceExplainClaimProcedure,
		rpc.OperationServiceGetOperationProcedure,
		rpc.OperationServiceListOperationsProcedure,
		rpc.OperationServiceWatchOperationsProcedure,
		rpc.BackupServiceGetBackupProcedure,
		rpc.BackupServiceListBackupsProcedure,
		rpc.BackupServiceWatchBackupsProcedure,
		rpc.BackupServiceListScheduledVolumesProcedure,
		"/grpc.health.v1.Health/Check",
		"/grpc.health.v1.Health/List",
		"/grpc.health.v1.Health/Watch",
		"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
		"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo":
		return Viewer
	case rpc.ClusterServiceApplyClusterProcedure,
		rpc.ClusterServiceDeleteClusterProcedure,
		rpc.ClusterServiceBackupProcedure,
		rpc.NodeServiceCordonNodeProcedure,
		rpc.NodeServiceRemoveNodeProcedure,
		rpc.NodeServiceAdoptVolumeGroupProcedure,
		rpc.NodeServiceWipeDeviceProcedure,
		rpc.NodeServiceEvacuateDeviceProcedure,
		rpc.NodeServiceReplaceDeviceProcedure,
		rpc.BackupServiceCreateBackupProcedure,
		rpc.BackupServiceRestoreBackupProcedure,
		rpc.BackupServiceVerifyBackupProcedure,
		rpc.BackupServiceDeleteBackupProcedure,
		rpc.BackupServiceRefreshBackupsProcedure,
		rpc.VolumeServiceCreateVolumeProcedure,
		rpc.VolumeServiceExpandVolumeProcedure,
		rpc.VolumeServiceModifyVolumeProcedure,
		rpc.VolumeServiceDeleteVolumeProcedure,
		rpc.VolumeServiceAdoptVolumeProcedure,
		rpc.VolumeServiceCreateSnapshotProcedure,
		rpc.VolumeServiceDeleteSnapshotProcedure,
		rpc.MoveServiceMoveVolumesProcedure,
		rpc.MoveServiceEvacuateNodeProcedure,
		rpc.RollbackServiceRollBackVolumeProcedure,
		rpc.OperationServiceCancelOperationProcedure,
		rpc.PoolServiceTrimPoolProcedure,
		rpc.PoolServiceRepairPoolProcedure:
		return Admin
	case agentv1.AgentService_Sync_FullMethodName:
		return Node
	case JoinPath:
		return Replica
	}
	return ""
}

// covers reports whether a caller with one role may do what needs another.
func covers(has, needs Role) bool {
	switch needs {
	case Viewer:
		return has == Viewer || has == Admin || has == Replica
	case Admin:
		return has == Admin || has == Replica
	}
	return has == needs && has != ""
}
