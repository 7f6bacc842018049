// Package dev is the lvmplane dev command: etcd, a control plane and some agents in
// one process, on loop devices or on simulated hosts, all gone when it ends.
package dev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/dev/sample"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/tlsconfig"
)

// The most nodes. A real one costs three loop devices, and any costs a few open files.
const (
	maxRealNodes      = 32
	maxSimulatedNodes = 1000
)

type options struct {
	dir, listen string
	secretsDir  string
	nodes       int
	simulate    bool
	sample      bool
	level       slog.Level
}

// Command returns the dev command.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use: "dev", Short: "Run a whole cluster in this process, until you stop it", Args: cobra.NoArgs,
		Long: `Run etcd, the control plane and some agents in this process, with a spec applied. The nodes' disks are
sparse loop files under real lvm2, which needs root; no other disk is touched. With --simulate they exist only in memory.
Every volume is destroyed on exit.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return o.run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.dir, "dir", os.TempDir(), "the `folder` in which to make a new one for the state, the disks and the sockets")
	flags.StringVar(&o.listen, "listen", client.DefaultAddress, "the API's `address`, on loopback")
	flags.IntVar(&o.nodes, "nodes", 3, "how many nodes")
	flags.BoolVar(&o.simulate, "simulate", false, "use simulated hosts, which need no root and no lvm2 and cannot mount")
	flags.BoolVar(&o.sample, "sample", false, "with --simulate: add volumes in use, snapshots, backups, work under way and sick nodes")
	flags.StringVar(&o.secretsDir, "secrets-dir", "", "the `folder` with the backup stores' secrets, as files SECRET/KEY")
	flags.TextVar(&o.level, "log-level", slog.LevelWarn, "the least `level` to log: debug, info, warn or error")
	cmd.MarkFlagsMutuallyExclusive("sample", "secrets-dir")
	return cmd
}

func (o options) run(ctx context.Context, out, logs io.Writer) (err error) {
	limit, k := maxSimulatedNodes, kernel{deviceMapper: true, thin: true}
	if !o.simulate {
		limit = maxRealNodes
	}
	switch {
	case o.nodes < 1 || o.nodes > limit:
		return fmt.Errorf("--nodes %d: use 1 to %d, or up to %d with --simulate", o.nodes, maxRealNodes, maxSimulatedNodes)
	case !tlsconfig.IsLoopback(o.listen):
		return fmt.Errorf("--listen %s: dev speaks plain text, so it needs a loopback address, such as %s", o.listen, client.DefaultAddress)
	case o.sample && !o.simulate:
		return errors.New("--sample needs --simulate, since it makes up its figures and its faults")
	case !o.simulate:
		if k, err = probeKernel(ctx); err != nil {
			return err
		}
	}
	// Ctrl-C also ends the reader of a pipe. Writing to it must not end this process before it has cleaned up.
	broken := make(chan os.Signal, 1)
	signal.Notify(broken, syscall.SIGPIPE)
	defer signal.Stop(broken)

	listener, err := net.Listen("tcp", o.listen)
	if err != nil {
		return fmt.Errorf("%w; if another control plane runs there, stop it or choose another --listen", err)
	}
	defer listener.Close()
	f, err := prepareFolder(o.dir, out)
	if err != nil {
		return err
	}

	s := newSystem(ctx, f, k, o.simulate, slog.New(slog.NewTextHandler(logs, &slog.HandlerOptions{Level: o.level})))
	defer func() {
		fmt.Fprintln(out, "Stopping, and destroying every volume.")
		if ctx.Err() != nil {
			err = nil // Being stopped is the ordinary end, also half-way up.
		}
		// A service that failed explains why the others gave up, so its error wins.
		if failed := s.stop(); failed != nil {
			err = failed
		}
		if failed := f.remove(); failed != nil {
			err = errors.Join(err, failed)
		} else {
			fmt.Fprintln(out, "Nothing is left.")
		}
	}()
	fmt.Fprintf(out, "Starting %s %s.\n", render.Count(o.nodes, "node"), describe(k, o.simulate))
	if o.sample {
		s.sample, o.secretsDir = sample.New(o.nodes), filepath.Join(f.path, "secrets")
	}
	if err := s.start(listener, o.nodes, o.secretsDir); err != nil {
		return err
	}
	if err := s.settle(out); err != nil {
		return err
	}
	if o.sample {
		if err := s.fill(out, o.secretsDir); err != nil {
			return fmt.Errorf("make the sample: %w", err)
		}
	}
	s.announce(out)
	<-s.ctx.Done()
	return nil
}

// prepareFolder clears up after any run in parent that was killed, and makes this run's folder.
func prepareFolder(parent string, out io.Writer) (_ *folder, err error) {
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return nil, err
	}
	// The kernel knows a loop device's file by its real path.
	if parent, err = filepath.Abs(parent); err == nil {
		parent, err = filepath.EvalSymlinks(parent)
	}
	if err != nil {
		return nil, err
	}
	for _, old := range abandoned(parent) {
		fmt.Fprintf(out, "Removing %s, which an earlier run left.\n", old.path)
		if err := old.remove(); err != nil {
			fmt.Fprintln(out, "warning:", err)
		}
	}
	return newFolder(parent)
}

// kernel is how much of LVM a kernel can do.
type kernel struct{ deviceMapper, thin bool }

func describe(k kernel, simulate bool) string {
	switch {
	case simulate:
		return "on simulated hosts: no disk is real, and volumes cannot be mounted"
	case !k.deviceMapper:
		return "on real lvm2 over loop files.\nThis kernel has no device-mapper, so volumes are thick only, and are allocated but cannot be mounted"
	case !k.thin:
		return "on real lvm2 over loop files.\nThis kernel has no thin pools, so volumes are thick only"
	}
	return "on real lvm2 over loop files"
}

func (s *system) announce(out io.Writer) {
	const shown = 5
	table := &render.Table{Prefix: "  "}
	table.Add("API", s.address)
	table.Add("Folder", s.folder.path)
	for _, socket := range s.sockets[:min(len(s.sockets), shown+1)] {
		table.Add("CSI "+socket.owner, "unix://"+socket.path)
	}
	if more := len(s.sockets) - shown - 1; more > 0 {
		table.Add(" ", fmt.Sprintf("and %d more beside them", more))
	}
	server := ""
	if s.address != client.DefaultAddress {
		server = "  export LVMPLANE_SERVER=" + s.address + "\n"
	}
	fmt.Fprintf(out, "\n%s\nReady. Ctrl-C stops it. In another terminal:\n%s  lvmplane status\n  lvmplane ui\n  lvmplane volume create db --size 1Gi\n\n", table, server)
}
