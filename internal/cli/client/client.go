// Package client connects the CLI to a control plane, and repeats the calls and
// watches that a failover interrupts.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"

	"github.com/lvmplane/lvmplane/gen/lvmplane/v1/lvmplanev1connect"
	"github.com/lvmplane/lvmplane/internal/cli/kubeconn"
	"github.com/lvmplane/lvmplane/internal/version"
)

// DefaultAddress is where a control plane on this machine listens unless told otherwise.
const DefaultAddress = "127.0.0.1:7420"

// Options say which control plane to talk to, and as whom.
type Options struct {
	// Server is HOST:PORT or a URL. Empty: Local if something listens there, or else the cluster in Kube.
	Server string
	Local  string
	Kube   kubeconn.Options

	CAFile, CertFile, KeyFile, ServerName, TokenFile string

	// Timeout bounds one call, with its retries. Zero: no bound.
	Timeout time.Duration
	// Patient keeps trying a server that has never answered, as if it were restarting.
	Patient bool
	// Notice, if set, is told why a call is being repeated.
	Notice func(string)
}

// Client is the services of one control plane.
type Client struct {
	Cluster lvmplanev1connect.ClusterServiceClient
	Nodes   lvmplanev1connect.NodeServiceClient
	Volumes lvmplanev1connect.VolumeServiceClient
	// An older control plane lacks these.
	Claims     lvmplanev1connect.ClaimServiceClient
	Operations lvmplanev1connect.OperationServiceClient
	IO         lvmplanev1connect.IoServiceClient
	Pools      lvmplanev1connect.PoolServiceClient
	Moves      lvmplanev1connect.MoveServiceClient
	Rollbacks  lvmplanev1connect.RollbackServiceClient
	Backups    lvmplanev1connect.BackupServiceClient
	// Target names the control plane for a person.
	Target string

	transport *http.Transport
	retry     *retrier
}

// route is one way to a control plane.
type route struct {
	target, url string
	transport   *http.Transport
	// token may be nil.
	token func(context.Context) (string, error)
}

// Connect chooses the control plane. A kubeconfig's credentials are used only when
// the control plane was found through that kubeconfig.
func Connect(ctx context.Context, o Options) (*Client, error) {
	if o.Server != "" || !o.UsesKube(ctx) {
		return connectDirect(cmp.Or(o.Server, o.Local), o)
	}
	c, err := connectKube(ctx, o)
	switch {
	case err == nil || o.Kube != kubeconn.Options{}:
		return c, err
	case errors.Is(err, kubeconn.ErrNoKubeconfig):
		return connectDirect(o.Local, o) // It may be starting. If not, the first call says what to do.
	}
	return nil, fmt.Errorf("nothing listens on %s, and the kubeconfig led nowhere: %w", o.Local, err)
}

// UsesKube reports whether the options ask for a Kubernetes cluster, or leave no other choice.
func (o Options) UsesKube(ctx context.Context) bool {
	return o.Kube != kubeconn.Options{} || o.Server == "" && !o.servesLocally(ctx)
}

// Close drops the client's connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

func newTransport() *http.Transport {
	return &http.Transport{
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 30 * time.Second,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: 20 * time.Second}, // So that a watch notices a dead peer.
	}
}

func newClient(r route, o Options) *Client {
	retry := &retrier{target: r.target, timeout: o.Timeout, patient: o.Patient, notice: o.Notice}
	interceptors := connect.WithInterceptors(connect.UnaryInterceptorFunc(retry.intercept))
	return &Client{
		Cluster:    lvmplanev1connect.NewClusterServiceClient(r, r.url, interceptors),
		Nodes:      lvmplanev1connect.NewNodeServiceClient(r, r.url, interceptors),
		Volumes:    lvmplanev1connect.NewVolumeServiceClient(r, r.url, interceptors),
		Claims:     lvmplanev1connect.NewClaimServiceClient(r, r.url, explainAbsence(r.target, "reports on claims"), interceptors),
		Operations: lvmplanev1connect.NewOperationServiceClient(r, r.url, explainAbsence(r.target, "operations"), interceptors),
		IO:         lvmplanev1connect.NewIoServiceClient(r, r.url, explainAbsence(r.target, "I/O figures"), interceptors),
		Pools:      lvmplanev1connect.NewPoolServiceClient(r, r.url, explainAbsence(r.target, "pool repair or trim"), interceptors),
		Moves:      lvmplanev1connect.NewMoveServiceClient(r, r.url, explainAbsence(r.target, "moves"), interceptors),
		Rollbacks:  lvmplanev1connect.NewRollbackServiceClient(r, r.url, explainAbsence(r.target, "rollbacks"), interceptors),
		Backups:    lvmplanev1connect.NewBackupServiceClient(r, r.url, explainAbsence(r.target, "backups"), interceptors),
		Target:     r.target,
		transport:  r.transport,
		retry:      retry,
	}
}

// Do sends one request with the caller's token. It follows no redirect, so the token goes nowhere else.
func (r route) Do(request *http.Request) (*http.Response, error) {
	request.Header.Set("User-Agent", "lvmplane/"+version.String())
	// A server that gives up a little before the client can still say what it was waiting for.
	const timeoutHeader = "Connect-Timeout-Ms"
	if ms, err := strconv.ParseInt(request.Header.Get(timeoutHeader), 10, 64); err == nil {
		request.Header.Set(timeoutHeader, strconv.FormatInt(ms-min(ms/10, 1000), 10))
	}
	if r.token != nil {
		token, err := r.token(request.Context())
		if err != nil {
			return nil, err
		}
		request.Header.Set("Authorization", "Bearer "+token)
	}
	return r.transport.RoundTrip(request)
}
