// Command lvmplane-nodeagent runs lvmplane's agent on one node.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/pflag"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/heap"
	"github.com/lvmplane/lvmplane/internal/socket"
	"github.com/lvmplane/lvmplane/internal/tlsconfig"
	"github.com/lvmplane/lvmplane/internal/version"
	"github.com/lvmplane/lvmplane/services/nodeagent"
	"github.com/lvmplane/lvmplane/services/nodeagent/engine"
)

const usage = `Usage:
  lvmplane-nodeagent --node-name NAME --control-plane ADDR[,ADDR] --csi-socket PATH --state-dir DIR [flags]
  lvmplane-nodeagent inspect [ID|NAME|NAMESPACE/CLAIM] [flags]
  lvmplane-nodeagent mount NAME DIR [flags]
  lvmplane-nodeagent unmount NAME|DIR|NAME DIR [flags]

The first form runs the agent. The others need no control plane: inspect shows this node's volumes,
and mount and unmount have the running agent put one at a directory, or take it away.

Flags:
`

// usageError is a mistake on the command line.
type usageError struct{ error }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err == nil || errors.Is(err, pflag.ErrHelp) {
		return
	}
	fmt.Fprintln(os.Stderr, "lvmplane-nodeagent:", err)
	if _, ok := errors.AsType[usageError](err); ok {
		fmt.Fprintln(os.Stderr, "Run lvmplane-nodeagent --help for usage.")
		os.Exit(2)
	}
	os.Exit(1)
}

func parse(flags *pflag.FlagSet, args []string, positional int) error {
	flags.SortFlags = false
	flags.Usage = func() { fmt.Print(usage, flags.FlagUsages()) }
	switch err := flags.Parse(args); {
	case errors.Is(err, pflag.ErrHelp):
		return err
	case err != nil:
		return usageError{err}
	case flags.NArg() > positional:
		return usageError{fmt.Errorf("unexpected argument %q", flags.Arg(positional))}
	}
	return nil
}

// hostFlags are those that say how to reach the node's storage.
func hostFlags(flags *pflag.FlagSet, cfg *nodeagent.Config) {
	flags.StringSliceVar(&cfg.Devices, "devices", nil, "all the disks that the agent may see (default every disk)")
	flags.BoolVar(&cfg.NoActivation, "no-activation", false, "for development: allocate thick volumes on a kernel without device-mapper")
	flags.BoolVar(&cfg.HostLVM, "host-lvm", false, "from a container with the host's PID namespace, run the host's lvm2 in place of the bundled one")
	flags.DurationVar(&cfg.LVMTimeout, "lvm-timeout", engine.DefaultTimeout, "how long one lvm process may take")
}

// options are the flags that have no field in nodeagent.Config.
type options struct {
	csiSocket, httpEndpoint string
	peerListen              string
	logLevel, logFormat     string
	version                 bool
}

func agentFlags(cfg *nodeagent.Config, o *options) *pflag.FlagSet {
	flags := pflag.NewFlagSet("lvmplane-nodeagent", pflag.ContinueOnError)
	flags.StringVar(&cfg.NodeName, "node-name", "", "this node's name (required)")
	flags.StringSliceVar(&cfg.ControlPlane, "control-plane", nil, "the agent addresses of the control plane, HOST:PORT (required)")
	flags.StringVar(&o.csiSocket, "csi-socket", "", "the unix socket on which to serve CSI (required)")
	flags.StringVar(&cfg.StateDir, "state-dir", "", "the folder for the agent's state and its metadata backups (required)")
	flags.StringVar(&cfg.ClusterID, "cluster-id", api.DefaultClusterID, "the id that volume groups are tagged with; the same as the control plane's")
	flags.StringToStringVar(&cfg.Labels, "label", nil, "a label of this node, K=V; under Kubernetes the Node's are used")
	flags.StringVar(&cfg.VGPrefix, "vg-prefix", nodeagent.DefaultVGPrefix, "what goes before a class's name to make its volume group's")
	hostFlags(flags, cfg)
	flags.DurationVar(&cfg.ScanInterval, "scan-interval", engine.DefaultScanInterval, "how often to read lvm2 when nothing calls for it")
	flags.StringVar(&cfg.KubeletDir, "kubelet-dir", "", "kubelet's root folder, to check that it is right and on a shared mount")
	flags.StringVar(&cfg.RegistrarEndpoint, "registrar-endpoint", "", "the registrar's HTTP address; the node is not Ready until it has registered")
	flags.StringVar(&cfg.TLS.CA, "ca-file", "", "the authority of the control plane's certificate; needed off loopback")
	flags.StringVar(&cfg.TLS.Cert, "cert-file", "", "this node's certificate")
	flags.StringVar(&cfg.TLS.Key, "key-file", "", "this node's key")
	flags.StringVar(&cfg.ServerName, "tls-server-name", tlsconfig.ServerName, "the name in the control plane's certificate")
	flags.StringVar(&cfg.TokenFile, "token-file", "", "a bearer token, read again for each connection")
	flags.StringVar(&o.peerListen, "peer-listen", "", "the address on which to send volumes to other agents; without it no volume moves to or from this node")
	flags.StringVar(&cfg.PeerAddress, "peer-advertise", "", "where other agents reach that, HOST or HOST:PORT (default the address of --peer-listen)")
	flags.StringVar(&o.httpEndpoint, "http-endpoint", "", "the address on which to serve /healthz, /readyz and /metrics")
	flags.BoolVar(&cfg.Pprof, "pprof", false, "also serve /debug/pprof there")
	flags.BoolVar(&cfg.VolumeMetrics, "volume-metrics", false, "add the I/O of each volume in use to /metrics")
	flags.StringVar(&o.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&o.logFormat, "log-format", "text", "text or json")
	flags.BoolVar(&o.version, "version", false, "print the version")
	return flags
}

func run(ctx context.Context, args []string) (err error) {
	commands := map[string]func(context.Context, []string) error{"inspect": inspect, "mount": mount, "unmount": unmount, "umount": unmount}
	if len(args) > 0 && commands[args[0]] != nil {
		return commands[args[0]](ctx, args[1:])
	}
	var cfg nodeagent.Config
	var o options
	flags := agentFlags(&cfg, &o)
	if err := parse(flags, args, 0); err != nil {
		return err
	}
	if o.version {
		fmt.Println("lvmplane-nodeagent", version.String())
		return nil
	}
	for _, name := range []string{"node-name", "control-plane", "csi-socket", "state-dir"} {
		if value := flags.Lookup(name).Value.String(); value == "" || value == "[]" {
			return usageError{fmt.Errorf("--%s is required", name)}
		}
	}
	if cfg.ScanInterval <= 0 || cfg.LVMTimeout <= 0 {
		return usageError{errors.New("--scan-interval and --lvm-timeout must be above zero")}
	}
	if flags.Changed("devices") && len(cfg.Devices) == 0 {
		return usageError{errors.New("--devices is empty; leave it out to let the agent see every disk")}
	}
	if cfg.VolumeMetrics && o.httpEndpoint == "" {
		return usageError{errors.New("--volume-metrics needs --http-endpoint")}
	}
	if cfg.Logger, err = newLogger(o.logLevel, o.logFormat); err != nil {
		return usageError{err}
	}

	if o.httpEndpoint != "" {
		if cfg.HTTP, err = new(net.ListenConfig).Listen(ctx, "tcp", o.httpEndpoint); err != nil {
			return err
		}
		cfg.Metrics = prometheus.NewRegistry()
		cfg.Metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	}
	if o.peerListen != "" {
		if cfg.Peer, err = new(net.ListenConfig).Listen(ctx, "tcp", o.peerListen); err != nil {
			return fmt.Errorf("--peer-listen: %w", err)
		}
	}
	if cfg.CSI, err = socket.Listen(o.csiSocket); err != nil {
		return err
	}
	cfg.Logger.Info("starting", "version", version.String(), "node", cfg.NodeName)
	go heap.ShrinkWhenIdle(ctx)
	return nodeagent.Run(ctx, cfg)
}

func newLogger(levelName, format string) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(levelName)); err != nil {
		return nil, fmt.Errorf("--log-level is %q; use debug, info, warn or error", levelName)
	}
	options := &slog.HandlerOptions{Level: level}
	switch format {
	case "text":
		return slog.New(slog.NewTextHandler(os.Stderr, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(os.Stderr, options)), nil
	}
	return nil, fmt.Errorf("--log-format is %q; use text or json", format)
}
