package server

import (
	"context"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
)

// claimRouter implements ClaimService.
type claimRouter struct{ router *Router }

func (c claimRouter) ExplainClaim(ctx context.Context, req *v1.ExplainClaimRequest) (*v1.ExplainClaimResponse, error) {
	return unary(ctx, c.router, req, (*leader.Leader).ExplainClaim, (*peer).ExplainClaim)
}
