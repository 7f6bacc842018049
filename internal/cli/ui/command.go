// Package ui is the lvmplane ui command: a read-only page on loopback, fed through the CLI's own connection.
package ui

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/ui/mirror"
	"github.com/lvmplane/lvmplane/internal/tlsconfig"
)

// Command returns the ui command.
func Command(a *command.App) *cobra.Command {
	var listen string
	cmd := &cobra.Command{
		Use: "ui", Short: "Show the cluster in a browser, live and read-only", Args: command.Takes,
		Long: `Serve a read-only page on loopback, and print its address. It shows what your own credentials may read.
The address holds a key that is new for each run. Whoever has it, and can reach the port, sees the page.`,
		Example: `  lvmplane ui
  lvmplane ui --listen 127.0.0.1:7430    # and from another machine: ssh -L 7430:127.0.0.1:7430 HOST`,
		RunE: func(cmd *cobra.Command, _ []string) error { return run(cmd.Context(), a, listen) },
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:0", "the page's `address`, on loopback; port 0 takes any free one")
	return cmd
}

func run(ctx context.Context, a *command.App, listen string) error {
	if _, _, err := net.SplitHostPort(listen); err != nil {
		return command.Usagef("--listen %s: give HOST:PORT, such as 127.0.0.1:7430", listen)
	}
	if !tlsconfig.IsLoopback(listen) {
		return command.Usagef("--listen %s: the page is plain text, so it needs a loopback address, such as 127.0.0.1:7430; reach it from another machine with ssh -L", listen)
	}
	// A wrong address or a missing right fails here, as it does for any command.
	if _, err := a.Cluster(ctx); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
	if err != nil {
		return fmt.Errorf("%w; choose another --listen", err)
	}
	m, key := mirror.New(a.Client), rand.Text()
	server := &http.Server{Handler: newHandler(m, key), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	// No browser is started, since other users can read its command line. A fragment is never sent, so no log has the key.
	a.Say("http://%s/#key=%s", listener.Addr(), key)
	a.Note("Open that address in a browser, and keep it to yourself. It shows %s. Ctrl-C stops it.", a.Client.Target)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Serve(listener) })
	group.Go(func() error {
		m.Run(ctx)
		return server.Close()
	})
	if err := group.Wait(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
