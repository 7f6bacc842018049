package controlplanecmd

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"time"

	"github.com/spf13/pflag"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/spec"
	"github.com/lvmplane/lvmplane/internal/tlsconfig"
	"github.com/lvmplane/lvmplane/services/controlplane"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
	"github.com/lvmplane/lvmplane/services/controlplane/store"
)

type options struct {
	controlplane.Config
	listen, agentListen, csiSocket, httpEndpoint string
	kubernetes                                   kubernetesOptions
	version                                      bool
	peers                                        []string
	quota, logFormat                             string
	logLevel                                     slog.Level
}

func (o *options) flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet(program, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.Usage = func() {
		fmt.Printf("Runs one replica of lvmplane's control plane.\n\nUsage: %s --data-dir DIR [flags]\n\n%s", program, flags.FlagUsagesWrapped(120))
	}
	flags.StringVar(&o.DataDir, "data-dir", "", "`folder` for the embedded etcd")
	flags.StringVar(&o.listen, "listen", "127.0.0.1:7420", "`address` of the API; off loopback it needs TLS")
	flags.StringVar(&o.agentListen, "agent-listen", "127.0.0.1:7421", "`address` that agents dial; off loopback it needs TLS")
	flags.StringVar(&o.csiSocket, "csi-socket", "", "`path` of the CSI controller's socket")
	flags.StringVar(&o.httpEndpoint, "http-endpoint", "", "`address` for /healthz, /readyz and /metrics")
	flags.BoolVar(&o.Pprof, "pprof", false, "also serve /debug/pprof/ on --http-endpoint")
	flags.StringVar(&o.SecretsDir, "secrets-dir", "", "`folder` with the backup stores' secrets, as files SECRET/KEY, in place of Kubernetes Secrets")
	flags.StringVar(&o.ClusterID, "cluster-id", api.DefaultClusterID, "`id` that volume groups are tagged with; the agents must have the same")
	flags.StringVar(&o.Name, "name", "", "this replica's `name` (default: the host's)")
	flags.StringVar(&o.AdvertiseHost, "advertise-host", "", "`host` at which agents and other replicas reach this one (default: that of --listen, or the host's name)")

	flags.DurationVar(&o.NodeTimeout, "node-timeout", leader.DefaultNodeTimeout, "silence after which a node is Unreachable")
	flags.DurationVar(&o.NodeExpiry, "node-expiry", leader.DefaultNodeExpiry, "silence after which a node is removed, without Kubernetes")
	flags.DurationVar(&o.KeptDeleteExpiry, "kept-delete-expiry", leader.DefaultKeptDeleteExpiry, "how long a delete waits for a removed node or volume group to return")
	flags.DurationVar(&o.DegradedAfter, "degraded-after", leader.DefaultDegradedAfter, "how long nodes may be unavailable before the cluster is Degraded")
	flags.DurationVar(&o.Grace, "grace", leader.DefaultGrace, "how long a new leader waits for the nodes to report")
	flags.DurationVar(&o.Lease, "lease", store.DefaultLease, "the longest that a leader that has died keeps the others waiting, in whole seconds")

	flags.StringVar(&o.TLS.Cert, "cert-file", "", "the control plane's certificate `file`; all three files are reloaded when they change")
	flags.StringVar(&o.TLS.Key, "key-file", "", "its key `file`")
	flags.StringVar(&o.TLS.CA, "ca-file", "", "`file` of the authority that certifies callers, agents and replicas")
	flags.StringVar(&o.ServerName, "tls-server-name", tlsconfig.ServerName, "the DNS `name` in every replica's certificate")

	flags.StringSliceVar(&o.Etcd.Endpoints, "etcd-endpoints", nil, "`URLs` of an external etcd, in place of the embedded one")
	flags.StringVar(&o.Etcd.TLS.CA, "etcd-ca-file", "", "`file` of the external etcd's authority")
	flags.StringVar(&o.Etcd.TLS.Cert, "etcd-cert-file", "", "client certificate `file` for the external etcd")
	flags.StringVar(&o.Etcd.TLS.Key, "etcd-key-file", "", "its key `file`")
	flags.StringVar(&o.EtcdPrefix, "etcd-prefix", store.DefaultPrefix, "`prefix` of every key")
	flags.DurationVar(&o.Etcd.CompactInterval, "etcd-compact-interval", 5*time.Minute, "how much of etcd's history to keep, under any prefix; 0 leaves compaction to someone else")
	flags.StringSliceVar(&o.peers, "etcd-peers", nil, "`NAME=HOST:PORT` of each member of an embedded etcd, the same on every replica")
	flags.StringVar(&o.Etcd.PeerListen, "etcd-peer-listen", "", "`IP:PORT` at which this member listens for the others (default: its entry in --etcd-peers)")
	flags.StringVar(&o.quota, "etcd-quota", "2Gi", "greatest `size` of the embedded etcd's database")
	flags.StringVar(&o.Restore, "restore", "", "fill an empty store from a `file` that lvmplane backup wrote")

	o.kubernetes.addFlags(flags)
	flags.TextVar(&o.logLevel, "log-level", slog.LevelInfo, "`level`: debug, info, warn or error")
	flags.StringVar(&o.logFormat, "log-format", "text", "`format`: text or json")
	flags.BoolVar(&o.version, "version", false, "print the version")
	return flags
}

func parseFlags(args []string) (*options, error) {
	o := &options{}
	flags := o.flags()
	err := flags.Parse(args)
	if err != nil || o.version {
		return o, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if o.Etcd.QuotaBytes, err = spec.ParseSize(o.quota); err != nil {
		return nil, fmt.Errorf("--etcd-quota: %w", err)
	}
	if o.Etcd.Peers, err = parsePeers(o.peers); err != nil {
		return nil, err
	}
	if o.Etcd.CompactInterval == 0 {
		o.Etcd.CompactInterval = -1
	}
	switch handling := (&slog.HandlerOptions{Level: o.logLevel}); o.logFormat {
	case "text":
		o.Logger = slog.New(slog.NewTextHandler(os.Stderr, handling))
	case "json":
		o.Logger = slog.New(slog.NewJSONHandler(os.Stderr, handling))
	default:
		return nil, fmt.Errorf("--log-format is text or json, not %q", o.logFormat)
	}
	return o, o.check()
}

func parsePeers(entries []string) (map[string]string, error) {
	peers, form := map[string]string{}, regexp.MustCompile(`^([^=]+)=([^=/]+)$`)
	for _, entry := range entries {
		parts := form.FindStringSubmatch(entry)
		if parts == nil || peers[parts[1]] != "" {
			return nil, fmt.Errorf("--etcd-peers: %q is not NAME=HOST:PORT with a name of its own", entry)
		}
		peers[parts[1]] = parts[2]
	}
	return peers, nil
}

func (o *options) check() error {
	// Zero would be read as "the default", so the least delay that can be asked for is 1ns.
	o.DegradedAfter, o.Grace = zeroIsLeast(o.DegradedAfter), zeroIsLeast(o.Grace)
	switch {
	case o.DataDir == "" && len(o.Etcd.Endpoints) == 0:
		return errors.New("give --data-dir for an embedded etcd, or --etcd-endpoints for an external one")
	case o.NodeTimeout <= 0 || o.NodeExpiry <= 0:
		return errors.New("--node-timeout and --node-expiry must be above zero")
	case o.KeptDeleteExpiry <= 0:
		return errors.New("--kept-delete-expiry must be above zero")
	case o.DegradedAfter < 0 || o.Grace < 0:
		return errors.New("--degraded-after and --grace cannot be negative")
	case o.Lease < time.Second || o.Lease%time.Second != 0:
		return fmt.Errorf("--lease is a whole number of seconds, not %s", o.Lease)
	case o.Pprof && o.httpEndpoint == "":
		return errors.New("--pprof needs --http-endpoint")
	case o.Etcd.TLS.Enabled() && len(o.Etcd.Endpoints) == 0:
		return errors.New("--etcd-ca-file, --etcd-cert-file and --etcd-key-file are for --etcd-endpoints")
	case !regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`).MatchString(o.ClusterID):
		return fmt.Errorf("--cluster-id is 1 to 63 letters, digits and _.- that start with a letter or digit, not %q", o.ClusterID)
	}
	return nil
}

func zeroIsLeast(d time.Duration) time.Duration {
	if d == 0 {
		return time.Nanosecond
	}
	return d
}
