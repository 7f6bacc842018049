package leader

import (
	"context"
	"errors"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
)

// ObservePendingClaims replaces the claims that the status shows as fitting nowhere. It lasts for this term.
func (l *Leader) ObservePendingClaims(pending *v1.PendingClaims) {
	l.pipeline.Update(func(tx *commit.Tx) {
		if !proto.Equal(l.platform.claims.pending, pending) {
			l.platform.claims.pending = pending
			l.cluster.Stale.MarkStatus(tx)
		}
	})
}

// SetClaimExplainer gives the function that serves ExplainClaim. It returns nil for a claim that does not exist.
func (l *Leader) SetClaimExplainer(explain func(context.Context, *v1.Claim) (*v1.ClaimExplanation, error)) {
	l.pipeline.Locked(func() { l.platform.claims.explain = explain })
}

// ExplainClaim implements ClaimService.
func (l *Leader) ExplainClaim(ctx context.Context, req *v1.ExplainClaimRequest) (*v1.ExplainClaimResponse, error) {
	claim := req.GetClaim()
	c := call.New("explain claim", claim.GetNamespace()+"/"+claim.GetName())
	if len(validation.IsDNS1123Label(claim.GetNamespace())) > 0 || len(validation.IsDNS1123Subdomain(claim.GetName())) > 0 {
		return nil, c.Invalid("give a namespace and a name, as Kubernetes writes them")
	}
	if !l.cfg.Platform {
		return nil, c.WrongState("this control plane does not run under Kubernetes, so it has no claims; see `lvmplane describe volume`")
	}
	explain := func(context.Context, *v1.Claim) (*v1.ClaimExplanation, error) {
		return nil, errors.New("the leader is starting")
	}
	l.pipeline.Locked(func() {
		if set := l.platform.claims.explain; set != nil {
			explain = set
		}
	})
	explanation, err := explain(ctx, claim)
	switch {
	case err != nil:
		return nil, c.Fail(connect.CodeUnavailable, api.ReasonBusy, "%w", err)
	case explanation == nil:
		return nil, c.NotFound("there is no such claim; see `kubectl get pvc --all-namespaces`")
	}
	return &v1.ExplainClaimResponse{Explanation: explanation}, nil
}
