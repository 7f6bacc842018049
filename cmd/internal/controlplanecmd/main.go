// Package controlplanecmd is the flags and the main function of lvmplane-controlplane.
package controlplanecmd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/lvmplane/lvmplane/internal/heap"
	"github.com/lvmplane/lvmplane/internal/socket"
	"github.com/lvmplane/lvmplane/internal/version"
	"github.com/lvmplane/lvmplane/services/controlplane"
)

const program = "lvmplane-controlplane"

// Invoked reports whether this process was started under the control plane's name.
func Invoked() bool { return filepath.Base(os.Args[0]) == program }

// Main runs one replica, and exits the process if that fails.
func Main() {
	opts, err := parseFlags(os.Args[1:])
	switch {
	case errors.Is(err, pflag.ErrHelp):
	case err != nil:
		fmt.Fprintf(os.Stderr, "%s: %v\nRun %s --help for its flags.\n", program, err, program)
		os.Exit(2)
	case opts.version:
		fmt.Println(program, version.String())
	default:
		if err := run(opts); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", program, err)
			os.Exit(1)
		}
	}
}

func run(opts *options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	go heap.ShrinkWhenIdle(ctx)

	cfg := opts.Config
	err := opts.kubernetes.attach(ctx, &cfg)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	for {
		serving, end := untilNewAuthority(ctx, cfg)
		err := serve(serving, opts, cfg)
		if end(nil); err != nil || ctx.Err() != nil || !errors.Is(context.Cause(serving), errNewAuthority) {
			return err
		}
		cfg.Logger.Info("starting again", "reason", errNewAuthority)
	}
}

// serve opens the listeners, and runs the replica until ctx ends.
func serve(ctx context.Context, opts *options, cfg controlplane.Config) (err error) {
	// The end of ctx is not a failure to listen.
	listen := func(address string) (net.Listener, error) {
		return new(net.ListenConfig).Listen(context.WithoutCancel(ctx), "tcp", address)
	}
	if cfg.API, err = listen(opts.listen); err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	if cfg.Agents, err = listen(opts.agentListen); err != nil {
		return fmt.Errorf("--agent-listen: %w", err)
	}
	if opts.httpEndpoint != "" {
		if cfg.HTTP, err = listen(opts.httpEndpoint); err != nil {
			return fmt.Errorf("--http-endpoint: %w", err)
		}
	}
	if opts.csiSocket != "" {
		if cfg.CSI, err = socket.Listen(opts.csiSocket); err != nil {
			return fmt.Errorf("--csi-socket: %w", err)
		}
	}
	return controlplane.Run(ctx, cfg)
}
