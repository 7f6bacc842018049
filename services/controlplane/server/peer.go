package server

import (
	"net"
	"net/http"
	"time"

	"connectrpc.com/connect"

	rpc "github.com/lvmplane/lvmplane/gen/lvmplane/v1/lvmplanev1connect"
	"github.com/lvmplane/lvmplane/internal/tlsconfig"
	"github.com/lvmplane/lvmplane/services/controlplane/access"
	"github.com/lvmplane/lvmplane/services/controlplane/store"
)

// peer is the API of the replica that leads.
type peer struct {
	store.Candidate
	self   string
	agents *doorway
	rpc.ClusterServiceClient
	rpc.BackupServiceClient
	rpc.IoServiceClient
	rpc.ClaimServiceClient
	rpc.NodeServiceClient
	rpc.VolumeServiceClient
	rpc.OperationServiceClient
	rpc.PoolServiceClient
	rpc.RollbackServiceClient
	rpc.MoveServiceClient
}

// dialer reaches other replicas, with this one's certificate.
type dialer struct {
	self      string
	scheme    string
	transport *http.Transport
}

func newDialer(cfg Config) (*dialer, error) {
	d := &dialer{self: cfg.Self.Name, scheme: "http://", transport: &http.Transport{
		Protocols:           &http.Protocols{},
		DialContext:         (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
		TLSHandshakeTimeout: handshakeTimeout,
		IdleConnTimeout:     time.Minute,
		// All the watchers together, if none reads, must not fill the connection's window of 1 GiB.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second, MaxReceiveBufferPerStream: 256 << 10},
	}}
	if !cfg.TLS.Enabled() {
		d.transport.Protocols.SetUnencryptedHTTP2(true)
		return d, nil
	}
	d.transport.Protocols.SetHTTP2(true)
	d.scheme = "https://"
	var err error
	d.transport.TLSClientConfig, err = tlsconfig.Client(cfg.TLS, cfg.ServerName)
	return d, err
}

func (d *dialer) peer(leader store.Candidate) *peer {
	url, plain := d.scheme+leader.API, connect.WithAcceptCompression("gzip", nil, nil)
	return &peer{
		Candidate:              leader,
		self:                   d.self,
		agents:                 &doorway{address: leader.Agents},
		ClusterServiceClient:   rpc.NewClusterServiceClient(d, url, plain),
		BackupServiceClient:    rpc.NewBackupServiceClient(d, url, plain),
		IoServiceClient:        rpc.NewIoServiceClient(d, url, plain),
		ClaimServiceClient:     rpc.NewClaimServiceClient(d, url, plain),
		NodeServiceClient:      rpc.NewNodeServiceClient(d, url, plain),
		VolumeServiceClient:    rpc.NewVolumeServiceClient(d, url, plain),
		OperationServiceClient: rpc.NewOperationServiceClient(d, url, plain),
		RollbackServiceClient:  rpc.NewRollbackServiceClient(d, url, plain),
		PoolServiceClient:      rpc.NewPoolServiceClient(d, url, plain),
		MoveServiceClient:      rpc.NewMoveServiceClient(d, url, plain),
	}
}

// Do sends a request in the name of the caller that its context carries.
func (d *dialer) Do(request *http.Request) (*http.Response, error) {
	access.Forward(request.Header, access.CallerOf(request.Context()), d.self)
	return d.transport.RoundTrip(request)
}
