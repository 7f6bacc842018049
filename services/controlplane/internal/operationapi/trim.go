package operationapi

import (
	"context"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodes"
)

// TrimPool implements PoolService. A trim loses nothing and can be repeated, so it needs no record.
func (s *Service) TrimPool(ctx context.Context, req *v1.TrimPoolRequest) (*v1.TrimPoolResponse, error) {
	c, class := call.New("trim the pools of node", req.GetNode()), req.GetDeviceClass()
	requests := nodes.Requests{Pipeline: s.pipeline, Nodes: s.nodes}
	err := requests.View(ctx, c, req.GetNode(), func(n *nodes.Node) error {
		if class != "" && s.cluster.Spec().Class(class) == nil {
			return c.NotFound("there is no device class %.64q", class)
		}
		return n.RequireFeature(c, api.FeatureSpace)
	})
	if err == nil {
		_, err = requests.Ask(ctx, c, req.GetNode(), &agentv1.Query{Question: &agentv1.Query_TrimClass{TrimClass: class}})
	}
	if err != nil {
		return nil, err
	}
	return &v1.TrimPoolResponse{}, nil
}
