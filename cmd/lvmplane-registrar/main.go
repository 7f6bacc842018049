// Command lvmplane-registrar keeps a CSI driver registered with kubelet. It takes
// the main flags of node-driver-registrar.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/lvmplane/lvmplane/internal/heap"
	"github.com/lvmplane/lvmplane/internal/version"
	"github.com/lvmplane/lvmplane/services/registrar"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "lvmplane-registrar:", err)
		os.Exit(1)
	}
}

func addFlags(flags *flag.FlagSet, cfg *registrar.Config) (endpoint *string, showVersion *bool) {
	flags.StringVar(&cfg.CSIAddress, "csi-address", "/run/csi/socket", "`path` of the CSI driver's socket, as this process sees it")
	flags.StringVar(&cfg.KubeletRegistrationPath, "kubelet-registration-path", "", "`path` of the CSI driver's socket, as kubelet sees it (required)")
	flags.StringVar(&cfg.PluginRegistrationDir, "plugin-registration-path", "/registration", "kubelet's plugins_registry `folder`, as this process sees it")
	flags.DurationVar(&cfg.DriverTimeout, "timeout", 5*time.Second, "how long the driver has to answer a call")
	flags.DurationVar(&cfg.ConfirmTimeout, "confirm-timeout", 30*time.Second, "how long kubelet has to confirm before the socket is made anew")
	endpoint = flags.String("http-endpoint", "", "`address` that serves /readyz, /healthz and /metrics (default: none)")
	_ = flags.Int("v", 0, "accepted as node-driver-registrar's log `level`, and ignored")
	showVersion = flags.Bool("version", false, "print the version and exit")
	return endpoint, showVersion
}

func run() error {
	var cfg registrar.Config
	endpoint, showVersion := addFlags(flag.CommandLine, &cfg)
	flag.Parse()
	if *showVersion {
		fmt.Println("lvmplane-registrar", version.String())
		return nil
	}
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; see --help", flag.Arg(0))
	}
	if cfg.KubeletRegistrationPath == "" {
		return errors.New("--kubelet-registration-path is required")
	}

	cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
	cfg.Registry = prometheus.NewRegistry()
	cfg.Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if *endpoint != "" {
		var err error
		if cfg.HTTP, err = net.Listen("tcp", *endpoint); err != nil {
			return fmt.Errorf("--http-endpoint: %w", err)
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	go heap.ShrinkWhenIdle(ctx)
	return registrar.Run(ctx, cfg)
}
