// Package nodeagent is the service that runs on each node. It builds volume
// groups and volumes as the control plane says, reports what exists, and serves
// CSI Node, which works without the control plane.
package nodeagent

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/folder"
	"github.com/lvmplane/lvmplane/internal/tlsconfig"
	"github.com/lvmplane/lvmplane/internal/version"
	"github.com/lvmplane/lvmplane/services/nodeagent/engine"
	"github.com/lvmplane/lvmplane/services/nodeagent/linuxhost"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/uplink"
)

// DefaultVGPrefix goes before a class's name to make its volume group's.
const DefaultVGPrefix = "lvmplane-"

// Config is what an agent needs. Only NodeName, ControlPlane, and one of StateDir and Host are required.
type Config struct {
	NodeName string
	// ClusterID is api.DefaultClusterID if empty.
	ClusterID string
	Labels    map[string]string
	// VGPrefix is DefaultVGPrefix if empty.
	VGPrefix string
	// StateDir holds the agent's state, its lvm2 configuration and its metadata backups.
	StateDir string

	// ControlPlane holds the addresses of any of the replicas.
	ControlPlane []string
	// TLS, or a token, is needed off loopback.
	TLS        tlsconfig.Files
	ServerName string
	TokenFile  string
	// Dial replaces gRPC, and so the three fields above.
	Dial uplink.Dialer
	// StoreTransport replaces the network for the requests to backup stores.
	StoreTransport http.RoundTripper

	// Host replaces the machine that the agent runs on, which is then reported as
	// simulated. With no StateDir, a Host that is also a Store keeps the state.
	Host engine.Host
	// Devices, if not empty, holds all the disks that the agent may see.
	Devices []string
	// NoActivation allocates thick volumes in lvm2's metadata without device-mapper.
	NoActivation bool
	// HostLVM runs the host's lvm2, in the namespaces of process 1.
	HostLVM bool
	// KubeletDir, if set, must be kubelet's folder, on a shared mount.
	KubeletDir string

	// CSI, if nil, is not served, and is reported as if it were. Run closes the listeners.
	CSI net.Listener
	// HTTP serves /healthz, /readyz and /metrics, and with Pprof /debug/pprof.
	HTTP  net.Listener
	Pprof bool
	// Peer serves the agents that volumes are moved or cloned to. Without it the node neither sends nor takes.
	Peer net.Listener
	// PeerAddress is where they reach it: HOST:PORT, or HOST for the listener's port. Empty: the listener's address.
	PeerAddress string
	// PeerDial replaces TCP.
	PeerDial func(ctx context.Context, address string) (net.Conn, error)
	// RegistrarEndpoint is the address of the registrar's /readyz.
	RegistrarEndpoint string

	// ScanInterval is how often lvm2 is read when nothing calls for it. Zero: a minute.
	ScanInterval time.Duration
	// LVMTimeout is how long one lvm process may take. Zero: two minutes.
	LVMTimeout time.Duration
	// Seed, unless it is zero, makes the back-off's jitter repeatable.
	Seed   uint64
	Logger *slog.Logger
	// Metrics may be nil.
	Metrics *prometheus.Registry
	// VolumeMetrics adds the I/O of each active volume to them.
	VolumeMetrics bool
}

func (c *Config) validate() error {
	switch {
	case c.NodeName == "":
		return errors.New("the node needs a name")
	case len(c.ControlPlane) == 0:
		return errors.New("the control plane's address is missing")
	case c.StateDir == "" && c.Host == nil:
		return errors.New("a state folder is needed")
	case c.VGPrefix != "" && !regexp.MustCompile(`^[A-Za-z0-9_+][A-Za-z0-9_+.-]{0,19}$`).MatchString(c.VGPrefix):
		return fmt.Errorf("volume group prefix %q: use at most 20 letters, digits and _+.- and start with neither . nor -", c.VGPrefix)
	}
	return api.CheckNodeLabels(c.Labels)
}

func (c *Config) dialer() (uplink.Dialer, error) {
	if c.Dial != nil {
		return c.Dial, nil
	}
	var config *tls.Config
	var errs []error
	for _, address := range c.ControlPlane {
		_, _, err := net.SplitHostPort(address)
		if err == nil && !c.TLS.Enabled() {
			err = uplink.CheckPlainText(address)
		}
		errs = append(errs, err)
	}
	if c.TLS.Enabled() {
		var err error
		config, err = tlsconfig.Client(c.TLS, c.ServerName)
		errs = append(errs, err)
	}
	return uplink.GRPC(config, c.TokenFile), errors.Join(errs...)
}

func (c *Config) peers() (engine.Peers, error) {
	if c.Peer == nil && c.PeerAddress != "" {
		return engine.Peers{}, errors.New("--peer-advertise needs --peer-listen")
	} else if c.Peer == nil {
		return engine.Peers{}, nil
	}
	address := cmp.Or(c.PeerAddress, c.Peer.Addr().String())
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
		_, port, _ = net.SplitHostPort(c.Peer.Addr().String()) // without one the address is refused below
	}
	ip := net.ParseIP(host)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || ip.IsUnspecified() || ip == nil && !regexp.MustCompile(`^[\w.-]+$`).MatchString(host) {
		return engine.Peers{}, fmt.Errorf("other nodes cannot connect to %q; set --peer-advertise to this node's address, as HOST or HOST:PORT", address)
	}
	return engine.Peers{Listener: c.Peer, Address: net.JoinHostPort(host, port), Dial: c.PeerDial}, nil
}

func (c *Config) node() plan.Node {
	return plan.Node{
		Cluster: cmp.Or(c.ClusterID, api.DefaultClusterID), Name: c.NodeName,
		VGPrefix: cmp.Or(c.VGPrefix, DefaultVGPrefix), NoActivation: c.NoActivation,
	}
}

// Run runs an agent until ctx ends, and returns when its goroutines have. Volumes stay mounted.
func Run(ctx context.Context, cfg Config) error {
	for _, listener := range []net.Listener{cfg.CSI, cfg.HTTP, cfg.Peer} {
		if listener != nil {
			defer func() { _ = listener.Close() }() // a server may have closed it
		}
	}
	if err := cfg.validate(); err != nil {
		return err
	}
	dial, err := cfg.dialer()
	if err != nil {
		return err
	}
	peers, err := cfg.peers()
	if err != nil {
		return err
	}
	log, node := cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)), cfg.node()

	host := cfg.Host
	store, _ := host.(Store)
	if cfg.StateDir != "" {
		lock, err := lockStateDir(ctx, &cfg, log)
		if ctx.Err() != nil && err != nil {
			return nil
		} else if err != nil {
			return err
		}
		defer func() { _ = lock.Close() }() // nothing was written to it
		if store = dirStore(cfg.StateDir); host == nil {
			machine := linuxhost.New(linuxhost.Options{
				Devices: cfg.Devices, KubeletDir: cfg.KubeletDir,
				LVM: lvm.Options{Dir: filepath.Join(cfg.StateDir, "lvm"), Node: node.Name, Lock: lock, OnHost: cfg.HostLVM, NoActivation: cfg.NoActivation, Logger: log},
			})
			defer machine.Drain()
			host = machine
		}
	}
	state := loadState(store, node.Cluster, node.Name, log)

	settings := engine.Config{
		Node: node, Host: host, Peers: peers, ScanInterval: cfg.ScanInterval, Timeout: cfg.LVMTimeout, Logger: log,
		Standing: state.config, Applied: state.applied, Remember: state.setConfig, StoreTransport: cfg.StoreTransport,
	}
	if cfg.Metrics != nil {
		settings.Metrics, settings.VolumeMetrics = cfg.Metrics, cfg.VolumeMetrics
	}
	e := engine.New(settings)
	e.SetCSIServing(true) // a listener takes connections before it is served
	link := uplink.Config{
		Addresses: cfg.ControlPlane, Dial: dial, Seed: cfg.Seed, Logger: log, Remember: state.setPosition,
		Attach: func(newStore bool) uplink.Session { return e.Attach(newStore) },
		Hello: &agentv1.Hello{
			Node: node.Name, ClusterId: node.Cluster, AgentVersion: version.String(), Labels: cfg.Labels,
			Position: state.position, Simulated: cfg.Host != nil,
			Features: []string{
				api.FeatureBackup, api.FeatureCancelRetirement, api.FeatureGrowFilesystem, api.FeatureRepairPool,
				api.FeatureRollback, api.FeatureSampleIO, api.FeatureSetClaim, api.FeatureSpace,
			},
		},
	}
	if e.CanTransfer() {
		link.Hello.Features, link.Hello.Peer = append(link.Hello.Features, api.FeatureTransfer), e.PeerEndpoint()
	}

	group, ctx := errgroup.WithContext(ctx)
	spawn := func(run func()) { group.Go(func() error { run(); return nil }) }
	var mounts engine.Mounts
	if cfg.CSI != nil || cfg.Host == nil {
		// Volumes may be mounted from an earlier run, so a real node is asked even with no socket.
		csi := newCSI(node.Name, cfg.StateDir, e, log)
		mounts = csi
		group.Go(func() error { return serveCSI(ctx, cfg.CSI, csi, log) })
	}
	if cfg.RegistrarEndpoint != "" {
		e.SetRegistration(agentv1.Registration_REGISTRATION_PENDING)
		spawn(func() { followRegistrar(ctx, cfg.RegistrarEndpoint, e.SetRegistration) })
	}
	if cfg.HTTP != nil {
		group.Go(func() error { return serveHTTP(ctx, cfg, e) })
	}
	if store != nil {
		defer state.flush()
		spawn(func() { state.run(ctx, e.SetStateWarning) })
	}
	spawn(func() { e.Run(ctx, mounts) })
	spawn(func() { uplink.Run(ctx, link) })
	return group.Wait()
}

func lockStateDir(ctx context.Context, cfg *Config, log *slog.Logger) (_ *lvm.Lock, err error) {
	if cfg.StateDir, err = filepath.Abs(cfg.StateDir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(cfg.StateDir, 0o700); err != nil {
		return nil, folder.Explain("state folder", cfg.StateDir, err)
	}
	lock, err := lvm.Acquire(ctx, filepath.Join(cfg.StateDir, "lock"), func() {
		log.Warn("waiting for another agent with this state folder, or an lvm process that it started, to end", "folder", cfg.StateDir)
	})
	return lock, folder.Explain("state folder", cfg.StateDir, err)
}
