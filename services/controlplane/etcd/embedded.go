package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"github.com/lvmplane/lvmplane/internal/folder"
	"github.com/lvmplane/lvmplane/internal/tlsconfig"
)

// A lone member must have a name and an address, though nothing listens on it or dials it.
const loneName, loneAddress = "lvmplane", "127.0.0.1:1"

const defaultQuota = 2 << 30

// NotAloneError says that a member has been given no peers, though its data is that of one among several.
type NotAloneError struct {
	Dir     string
	Members int
}

func (e *NotAloneError) Error() string {
	return fmt.Sprintf("%s holds one of %d etcd members: set --etcd-peers, or restore a backup into an empty folder", e.Dir, e.Members)
}

func (e *Etcd) start(ctx context.Context) error {
	if e.member.Dir == "" {
		return errors.New("the embedded etcd needs --data-dir; or name another with --etcd-endpoints")
	}
	if err := e.checkPeers(); err != nil {
		return err
	}
	if err := os.MkdirAll(e.dir(), 0o700); err != nil {
		return folder.Explain("data folder", e.member.Dir, err)
	}
	var err error
	e.lock, err = fileutil.TryLockFile(filepath.Join(e.member.Dir, "lock"), os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return fmt.Errorf("lock %s, which another control plane may be using: %w", e.member.Dir, err)
	}
	if err != nil {
		return folder.Explain("data folder", e.member.Dir, err)
	}
	if err := checkDatabase(e.dir(), e.lone()); err != nil {
		return e.explain(err)
	}
	cfg := e.embedConfig()
	if !e.lone() && !wal.Exist(datadir.ToWALDir(cfg.Dir)) {
		e.embedded, err = e.join(ctx, cfg)
		if err != nil {
			return fmt.Errorf("start etcd in %s: %w", cfg.Dir, err)
		}
	} else {
		e.embedded, err = e.startEmbedded(cfg)
		if err != nil {
			return e.explain(err)
		}
	}
	if err := e.awaitQuorum(ctx); err != nil {
		return err
	}
	e.Client = v3client.New(e.embedded.Server)
	return e.publishPeerURL(ctx)
}

func (e *Etcd) dir() string { return filepath.Join(e.member.Dir, "etcd") }

func (e *Etcd) lone() bool { return len(e.cfg.Peers) == 0 }

func (e *Etcd) peerListen() string { return cmp.Or(e.cfg.PeerListen, e.cfg.Peers[e.member.Name]) }

func (e *Etcd) url(address string) *url.URL {
	if e.member.TLS.Enabled() {
		return &url.URL{Scheme: "https", Host: address}
	}
	return &url.URL{Scheme: "http", Host: address}
}

func (e *Etcd) checkPeers() error {
	if e.lone() {
		return nil
	}
	if e.cfg.Peers[e.member.Name] == "" {
		return fmt.Errorf("--etcd-peers does not list this replica, %q: set --name to one that it does", e.member.Name)
	}
	var addresses []string
	for name, address := range e.cfg.Peers {
		if _, _, err := net.SplitHostPort(address); err != nil || slices.Contains(addresses, address) {
			return fmt.Errorf("--etcd-peers: %s=%s is not a HOST:PORT of its own", name, address)
		}
		addresses = append(addresses, address)
	}
	if _, err := netip.ParseAddrPort(e.peerListen()); err != nil {
		return fmt.Errorf("etcd cannot listen for its peers on %q: set --etcd-peer-listen to an IP:PORT", e.peerListen())
	}
	for _, address := range append(addresses, e.peerListen()) {
		if !e.member.TLS.Enabled() && !tlsconfig.IsLoopback(address) {
			return fmt.Errorf("etcd's peer address %s is off loopback, so it needs TLS: set --cert-file, --key-file and --ca-file", address)
		}
	}
	return nil
}

func (e *Etcd) embedConfig() *embed.Config {
	cfg := embed.NewConfig()
	cfg.Dir = e.dir()
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zapLogger(e.logger).WithOptions(zap.WithPanicHook(fatalHook{e}), zap.WithFatalHook(fatalHook{e})))
	cfg.QuotaBackendBytes = cmp.Or(e.cfg.QuotaBytes, defaultQuota)
	cfg.InitialClusterToken = "lvmplane"
	// A failover waits for raft's election and then for the lease, so the first is half of etcd's default.
	cfg.TickMs, cfg.ElectionMs = 50, 500
	// The only client is in this process. The client URL tells a joining member where to ask.
	cfg.ListenClientUrls, cfg.ListenPeerUrls = nil, nil
	cfg.AdvertiseClientUrls = []url.URL{*e.url(cmp.Or(e.member.APIAddress, loneAddress))}
	if e.lone() {
		// It has no rival, but still waits out an election time-out at each start.
		cfg.Name, cfg.TickMs, cfg.ElectionMs = loneName, 25, 125
		cfg.AdvertisePeerUrls = []url.URL{*e.url(loneAddress)}
		cfg.InitialCluster = cfg.InitialClusterFromName(loneName)
		return cfg
	}
	cfg.Name = e.member.Name
	cfg.ListenPeerUrls = []url.URL{*e.url(e.peerListen())}
	cfg.AdvertisePeerUrls = []url.URL{*e.url(e.cfg.Peers[e.member.Name])}
	cfg.InitialCluster = e.initialCluster(func(string) bool { return true })
	if files := e.member.TLS; files.Enabled() {
		cfg.PeerTLSInfo = transport.TLSInfo{
			CertFile: files.Cert, KeyFile: files.Key, TrustedCAFile: files.CA, ClientCertAuth: true,
			// The same authority certifies nodes and viewers: only this name makes a peer.
			ServerName: e.member.ServerName, AllowedHostnames: []string{e.member.ServerName}, SkipClientSANVerify: true,
		}
	}
	return cfg
}

func (e *Etcd) awaitQuorum(ctx context.Context) error {
	server := e.embedded.Server
	for {
		if members := len(server.Cluster().Members()); e.lone() && members > 1 {
			return &NotAloneError{Dir: e.member.Dir, Members: members}
		}
		select {
		case <-server.ReadyNotify():
			return nil
		case <-server.StopNotify():
			return e.stopped()
		case err := <-e.fatal:
			e.embedded = nil // Stopping it would wait for the goroutine that has failed.
			return e.explain(err)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5 * time.Second):
			e.logger.Info("waiting for a majority of etcd's members")
		}
	}
}

func (e *Etcd) stopped() error {
	return fmt.Errorf("the embedded etcd has stopped; if this member was replaced, empty %s and start it again", e.member.Dir)
}

// publishPeerURL lets a member that ran alone, or at another address, be found by its peers.
func (e *Etcd) publishPeerURL(ctx context.Context) error {
	if e.lone() {
		return nil
	}
	server := e.embedded.Server
	want := []string{e.url(e.cfg.Peers[e.member.Name]).String()}
	if self := server.Cluster().Member(server.MemberID()); self == nil || slices.Equal(self.PeerURLs, want) {
		return nil
	}
	if _, err := e.Client.MemberUpdate(ctx, uint64(server.MemberID()), want); err != nil {
		return fmt.Errorf("publish etcd's peer address: %w", err)
	}
	return nil
}
