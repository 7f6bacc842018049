package server

import (
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"slices"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"

	rpc "github.com/lvmplane/lvmplane/gen/lvmplane/v1/lvmplanev1connect"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/apierr"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/controlplane/access"
)

// compressFrom is the size of the smallest answer that is worth compressing.
const compressFrom = 32 << 10

func services() []string {
	return []string{
		rpc.IoServiceName,
		rpc.ClusterServiceName, rpc.NodeServiceName, rpc.VolumeServiceName, rpc.OperationServiceName, rpc.PoolServiceName, rpc.MoveServiceName, rpc.BackupServiceName,
		rpc.RollbackServiceName,
		rpc.ClaimServiceName,
	}
}

// apiHandler serves Connect, gRPC and gRPC-Web, to callers whom the guard admits.
func (s *Server) apiHandler() http.Handler {
	limits := connect.WithHandlerOptions(connect.WithReadMaxBytes(api.MaxMessageBytes), connect.WithCompressMinBytes(compressFrom), strictJSON())
	options := connect.WithHandlerOptions(limits, quickGzip(), connect.WithInterceptors(s.cfg.Metrics.connectInterceptor()))
	reflector := grpcreflect.NewStaticReflector(append(services(), grpchealth.HealthV1ServiceName)...)

	mux := http.NewServeMux()
	mux.Handle(rpc.NewClusterServiceHandler(s.Router, options))
	mux.Handle(rpc.NewIoServiceHandler(ioRouter{s.Router}, options))
	mux.Handle(rpc.NewNodeServiceHandler(s.Router, options))
	mux.Handle(rpc.NewVolumeServiceHandler(s.Router, options))
	mux.Handle(rpc.NewClaimServiceHandler(claimRouter{s.Router}, options))
	mux.Handle(rpc.NewOperationServiceHandler(operationRouter{s.Router}, options))
	mux.Handle(rpc.NewPoolServiceHandler(operationRouter{s.Router}, options))
	mux.Handle(rpc.NewMoveServiceHandler(operationRouter{s.Router}, options))
	mux.Handle(rpc.NewRollbackServiceHandler(operationRouter{s.Router}, options))
	mux.Handle(rpc.NewBackupServiceHandler(backupRouter{s.Router}, options))
	mux.Handle(grpchealth.NewHandler(health{s}, limits))
	mux.Handle(grpcreflect.NewHandlerV1(reflector, limits))
	mux.Handle(grpcreflect.NewHandlerV1Alpha(reflector, limits))
	mux.Handle("POST "+access.JoinPath, s.cfg.Join)

	refuser := connect.NewErrorWriter()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		growStack()
		// Nothing of the body is read before the caller is known.
		caller, err := s.guard.Admit(r.Context(), access.Call{Procedure: r.URL.Path, Host: r.Host, Header: r.Header, TLS: r.TLS})
		if err == nil && r.ContentLength > api.MaxMessageBytes {
			err = apierr.New(connect.CodeResourceExhausted, api.ReasonLimitExceeded,
				"the request has %s and the limit is %s (sent by %.300q)", quantity.Format(r.ContentLength), quantity.Format(api.MaxMessageBytes), caller.Name)
		}
		if err == nil {
			err = checkQuery(r)
		}
		if err != nil {
			s.refused(r.URL.Path, r.RemoteAddr, err)
			_ = refuser.Write(w, r, err)
			return
		}
		mux.ServeHTTP(w, r.WithContext(access.WithCaller(r.Context(), caller)))
	})
}

// quickGzip replaces Connect's gzip, whose level makes compressing a page take longer than making it.
func quickGzip() connect.HandlerOption {
	return connect.WithCompression("gzip", func() connect.Decompressor { return &gzip.Reader{} }, func() connect.Compressor {
		writer, _ := gzip.NewWriterLevel(io.Discard, gzip.BestSpeed) // only a bad level fails
		return writer
	})
}

// refused counts a refusal, and logs as many as a reader could use.
func (s *Server) refused(procedure, from string, err error) {
	s.cfg.Metrics.refusals.WithLabelValues(codeOf(err)).Inc()
	if s.refusalLog.Allow() {
		s.cfg.Logger.Warn("refused a call", "call", clip(procedure), "from", from, "error", clip(err.Error()))
	}
}

// health answers gRPC's health checks: a replica serves while it can reach etcd.
type health struct{ server *Server }

func (h health) Check(ctx context.Context, req *grpchealth.CheckRequest) (*grpchealth.CheckResponse, error) {
	if req.Service != "" && !slices.Contains(services(), req.Service) {
		return nil, apierr.New(connect.CodeNotFound, api.ReasonNotFound, "there is no service %.100q", req.Service)
	}
	status := grpchealth.StatusServing
	if h.server.cfg.Store.Ping(ctx) != nil {
		status = grpchealth.StatusNotServing
	}
	return &grpchealth.CheckResponse{Status: status}, nil
}
