// Package cli is the lvmplane command: its verbs, flags and messages. It imports no
// service; the program adds the dev command, which does.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/spacecmd"
	"github.com/lvmplane/lvmplane/internal/cli/topcmd"
	"github.com/lvmplane/lvmplane/internal/cli/ui"
	"github.com/lvmplane/lvmplane/internal/version"
)

// Env is the world that one run of the command sees.
type Env = command.Env

// app has the commands of this package as its methods.
type app struct{ *command.App }

// Exit codes.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// Run runs one command line, with any extra commands, and returns its exit code.
func Run(ctx context.Context, env Env, args []string, extra ...*cobra.Command) int {
	a := &app{command.New(env)}
	defer a.Close()
	root, started := a.root(extra), false
	root.SetArgs(append([]string{}, args...))
	markStart(root, &started)
	cmd, err := root.ExecuteContextC(ctx)
	_, misuse := errors.AsType[command.UsageError](err)
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		return exitInterrupted
	case misuse || !started:
		fmt.Fprintf(a.Err, "error: %s\nSee '%s --help'.\n", strings.TrimSpace(err.Error()), cmd.CommandPath())
		return exitUsage
	}
	a.Report(err)
	return exitFailure
}

// markStart has each command set started when it gets past cobra's checks of the command line.
func markStart(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, child := range cmd.Commands() {
		markStart(child, started)
	}
}

func (a *app) root(extra []*cobra.Command) *cobra.Command {
	root := &cobra.Command{
		Use:   "lvmplane",
		Short: "LVM volumes for Kubernetes nodes, run from one control plane",
		Long: `lvmplane turns the spare disks of Kubernetes nodes into LVM volumes for pods.

With no --server it talks to a control plane on ` + a.Env.Local + ` if there is one,
and otherwise to the one in your kubeconfig's cluster. To try it: lvmplane dev --simulate`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.Env.In)
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	a.ConnectionFlags(root)
	add := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	add("Look:", a.statusCommand(), a.getCommand(), a.describeCommand(), spacecmd.Space(a.App), topcmd.Command(a.App), a.waitCommand(), ui.Command(a.App))
	add("Change:", a.applyCommand(), a.deleteCommand(), a.volumeCommand(), a.snapshotCommand(), a.nodeCommand(), a.deviceCommand(),
		a.poolCommand(), a.operationCommand())
	add("Set up and look after:", append(extra, a.certsCommand(), a.convertCommand(), a.stateCommand(), a.backupCommand(), a.bundleCommand())...)
	root.AddCommand(a.versionCommand(), a.awaitPodsCommand())
	return root
}

func (a *app) versionCommand() *cobra.Command {
	var clientOnly bool
	cmd := &cobra.Command{
		Use: "version", Short: "Print the versions of this program and of the control plane", Args: command.Takes,
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.Say("Client: %s", version.String())
			if clientOnly {
				return nil
			}
			if !cmd.Flags().Changed("request-timeout") {
				a.Options.Timeout = 5 * time.Second
			}
			cluster, err := a.Cluster(cmd.Context())
			switch {
			case err == nil:
				a.Say("Server: %s, at %s", cmp.Or(cluster.GetStatus().GetControlPlaneVersion(), "unknown"), a.Client.Target)
			case a.Options.Server == "": // No server was asked for, so none is no failure.
				a.Note("Server: unknown: %v", err)
				return nil
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&clientOnly, "client", false, "do not ask the control plane")
	return cmd
}
