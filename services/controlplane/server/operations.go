package server

import (
	"context"

	"connectrpc.com/connect"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
)

// operationRouter implements OperationService, PoolService, MoveService and RollbackService, as Router does the other services.
type operationRouter struct{ router *Router }

func (o operationRouter) GetOperation(ctx context.Context, req *v1.GetOperationRequest) (*v1.GetOperationResponse, error) {
	return unary(ctx, o.router, req, (*leader.Leader).GetOperation, (*peer).GetOperation)
}

func (o operationRouter) ListOperations(ctx context.Context, req *v1.ListOperationsRequest) (*v1.ListOperationsResponse, error) {
	return unary(ctx, o.router, req, (*leader.Leader).ListOperations, (*peer).ListOperations)
}

func (o operationRouter) WatchOperations(ctx context.Context, req *v1.WatchOperationsRequest, stream *connect.ServerStream[v1.WatchOperationsResponse]) error {
	return watch(ctx, o.router, req, stream, (*leader.Leader).WatchOperations, (*peer).WatchOperations)
}

func (o operationRouter) CancelOperation(ctx context.Context, req *v1.CancelOperationRequest) (*v1.CancelOperationResponse, error) {
	return change(ctx, o.router, "CancelOperation", req, (*leader.Leader).CancelOperation, (*peer).CancelOperation)
}

func (o operationRouter) RepairPool(ctx context.Context, req *v1.RepairPoolRequest) (*v1.RepairPoolResponse, error) {
	return change(ctx, o.router, "RepairPool", req, (*leader.Leader).RepairPool, (*peer).RepairPool)
}

func (o operationRouter) TrimPool(ctx context.Context, req *v1.TrimPoolRequest) (*v1.TrimPoolResponse, error) {
	return change(ctx, o.router, "TrimPool", req, (*leader.Leader).TrimPool, (*peer).TrimPool)
}

func (o operationRouter) MoveVolumes(ctx context.Context, req *v1.MoveVolumesRequest) (*v1.MoveVolumesResponse, error) {
	return change(ctx, o.router, "MoveVolumes", req, (*leader.Leader).MoveVolumes, (*peer).MoveVolumes)
}

func (o operationRouter) EvacuateNode(ctx context.Context, req *v1.EvacuateNodeRequest) (*v1.EvacuateNodeResponse, error) {
	return change(ctx, o.router, "EvacuateNode", req, (*leader.Leader).EvacuateNode, (*peer).EvacuateNode)
}

func (o operationRouter) RollBackVolume(ctx context.Context, req *v1.RollBackVolumeRequest) (*v1.RollBackVolumeResponse, error) {
	return change(ctx, o.router, "RollBackVolume", req, (*leader.Leader).RollBackVolume, (*peer).RollBackVolume)
}
