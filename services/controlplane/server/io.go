package server

import (
	"context"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
)

// ioRouter implements IoService.
type ioRouter struct{ router *Router }

func (o ioRouter) SampleIo(ctx context.Context, req *v1.SampleIoRequest) (*v1.SampleIoResponse, error) {
	return unary(ctx, o.router, req, (*leader.Leader).SampleIo, (*peer).SampleIo)
}
