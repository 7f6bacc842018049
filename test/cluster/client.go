package cluster

import (
	"context"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	rpc "github.com/lvmplane/lvmplane/gen/lvmplane/v1/lvmplanev1connect"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/apierr"
	"github.com/lvmplane/lvmplane/internal/tlsconfig"
)

const retryPause = 50 * time.Millisecond

// Client has every method of the public API, over HTTP/2.
type Client struct {
	rpc.BackupServiceClient
	rpc.ClusterServiceClient
	rpc.MoveServiceClient
	rpc.NodeServiceClient
	rpc.OperationServiceClient
	rpc.RollbackServiceClient
	rpc.VolumeServiceClient
	// Header is added to each request.
	Header http.Header

	address   func() string
	transport *http.Transport
}

// Dial returns a client of one address. With no files it speaks plain text.
func (c *Cluster) Dial(address string, files tlsconfig.Files, options ...connect.ClientOption) *Client {
	return c.newClient(func() string { return address }, files, options...)
}

func (c *Cluster) newClient(address func() string, files tlsconfig.Files, options ...connect.ClientOption) *Client {
	client := &Client{Header: http.Header{}, address: address, transport: &http.Transport{Protocols: &http.Protocols{}}}
	c.t.Cleanup(client.transport.CloseIdleConnections)
	url := "http://localhost"
	client.transport.Protocols.SetHTTP2(files.Enabled())
	client.transport.Protocols.SetUnencryptedHTTP2(!files.Enabled())
	if files.Enabled() {
		config, err := tlsconfig.Client(files, "")
		c.must(err)
		url, client.transport.TLSClientConfig = "https://localhost", config
	}
	client.BackupServiceClient = rpc.NewBackupServiceClient(client, url, options...)
	client.ClusterServiceClient = rpc.NewClusterServiceClient(client, url, options...)
	client.MoveServiceClient = rpc.NewMoveServiceClient(client, url, options...)
	client.NodeServiceClient = rpc.NewNodeServiceClient(client, url, options...)
	client.OperationServiceClient = rpc.NewOperationServiceClient(client, url, options...)
	client.RollbackServiceClient = rpc.NewRollbackServiceClient(client, url, options...)
	client.VolumeServiceClient = rpc.NewVolumeServiceClient(client, url, options...)
	return client
}

// Do sends a request to the client's replica, whatever host its URL names.
func (c *Client) Do(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.URL.Host = c.address()
	for name, values := range c.Header {
		request.Header[name] = values
	}
	return c.transport.RoundTrip(request)
}

// DialSocket returns a connection to a CSI socket. Its calls wait for the socket to be served.
func (c *Cluster) DialSocket(path string) *grpc.ClientConn {
	return c.dialGRPC("unix://"+path, grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
}

func (c *Cluster) dialGRPC(target string, options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient(target, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: retryPause, Multiplier: 1, MaxDelay: retryPause}, MinConnectTimeout: Patience}))...)
	c.must(err)
	c.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Unsettled reports whether an error leaves it open what became of a call, which should then be repeated.
func Unsettled(err error) bool {
	switch connect.CodeOf(err) {
	case connect.CodeUnavailable, connect.CodeDeadlineExceeded, connect.CodeAborted, connect.CodeCanceled:
		return apierr.ReasonOf(err) != api.ReasonVersionConflict
	default:
		// A connection that is cut shows as any of several codes, but never with a reason.
		return err != nil && apierr.ReasonOf(err) == "" && !connect.IsWireError(err)
	}
}

// Retry repeats a call until its outcome is known or ctx ends.
func Retry[Req, Res any](ctx context.Context, call func(context.Context, *Req) (*Res, error), req *Req) (*Res, error) {
	for {
		callCtx, cancel := context.WithTimeout(ctx, Patience/4)
		res, err := call(callCtx, req)
		cancel()
		if !Unsettled(err) || !pause(ctx) {
			return res, err
		}
	}
}

// Call is Retry for a call that must succeed: cluster.Call(c, c.CreateVolume, &v1.CreateVolumeRequest{...}).
func Call[Req, Res any](c *Cluster, call func(context.Context, *Req) (*Res, error), req *Req) *Res {
	c.t.Helper()
	res, err := Retry(c.Context(), call, req)
	if err != nil {
		c.t.Fatalf("%T{%v}: %v", req, req, err)
	}
	return res
}

func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(retryPause):
		return true
	}
}
