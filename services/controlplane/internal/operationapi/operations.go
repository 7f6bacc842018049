// Package operationapi serves OperationService, and PoolService, whose calls start operations.
package operationapi

import (
	"context"
	"slices"
	"strings"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodes"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/operations"
)

// Service implements both services for one term.
type Service struct {
	pipeline   *commit.Pipeline
	cluster    *cluster.State
	nodes      *nodes.Table
	operations *operations.Table
}

// New returns the service.
func New(pipeline *commit.Pipeline, state *cluster.State, table *nodes.Table, ops *operations.Table) *Service {
	return &Service{pipeline: pipeline, cluster: state, nodes: table, operations: ops}
}

// GetOperation implements OperationService.
func (s *Service) GetOperation(ctx context.Context, req *v1.GetOperationRequest) (*v1.GetOperationResponse, error) {
	resp := &v1.GetOperationResponse{}
	err := s.pipeline.View(ctx, func() error {
		op, err := s.require(call.New("get operation", req.GetId()))
		if err == nil {
			resp.Operation = s.operations.View(op)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return resp, nil
}

// require returns the operation whose id is a call's subject.
func (s *Service) require(c call.Call) (*operations.Operation, error) {
	if c.Subject == "" {
		return nil, c.Invalid("an id is required")
	}
	if op := s.operations.Get(c.Subject); op != nil {
		return op, nil
	}
	return nil, c.NotFound("there is no such operation; of the finished ones, the latest %d of each kind are kept. See `lvmplane get operations`", operations.HistoryLength)
}

// ListOperations implements OperationService.
func (s *Service) ListOperations(ctx context.Context, req *v1.ListOperationsRequest) (*v1.ListOperationsResponse, error) {
	if err := checkFilter(req.GetFilter()); err != nil {
		return nil, err
	}
	p, err := s.operations.Listing(req.GetFilter()).Page(ctx, req.GetPageSize(), req.GetPageToken())
	if err != nil {
		return nil, err
	}
	return &v1.ListOperationsResponse{Operations: p.Items, NextPageToken: p.NextToken, WatchToken: p.WatchToken}, nil
}

// WatchOperations implements OperationService.
func (s *Service) WatchOperations(ctx context.Context, req *v1.WatchOperationsRequest, send func(*v1.WatchOperationsResponse) error) error {
	if err := checkFilter(req.GetFilter()); err != nil {
		return err
	}
	return s.operations.Listing(req.GetFilter()).Watch(ctx, req.GetWatchToken(), func(changed, removed []*v1.Operation, token string) error {
		return send(&v1.WatchOperationsResponse{Operations: changed, Removed: removed, WatchToken: token})
	})
}

func checkFilter(f *v1.OperationFilter) error {
	kinds := api.OperationKinds()
	if f.GetKind() != "" && !slices.Contains(kinds, f.GetKind()) {
		return call.New("list", "").Invalid("filter.kind is %.64q; the kinds are %s", f.GetKind(), strings.Join(kinds, ", "))
	}
	return nil
}

// CancelOperation implements OperationService.
func (s *Service) CancelOperation(ctx context.Context, req *v1.CancelOperationRequest) (*v1.CancelOperationResponse, error) {
	c, resp := call.New("cancel operation", req.GetId()), &v1.CancelOperationResponse{}
	err := s.pipeline.Do(ctx, func(tx *commit.Tx) error {
		op, err := s.require(c)
		if err != nil {
			return err
		}
		switch {
		case req.GetDiscard() && req.GetForce():
			err = c.Invalid("force keeps a copy and discard destroys it; give one of them")
		case req.GetDiscard():
			err = s.operations.Discard(tx, c, op)
		default:
			err = s.operations.Cancel(tx, c, op, req.GetForce())
		}
		if err != nil {
			return err
		}
		tx.Settle()
		resp.Operation = s.operations.View(op)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return resp, nil
}
