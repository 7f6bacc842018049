package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/helmhook"
)

// asHelmHook runs deleteCluster as the chart's pre-delete Job of that name.
func (a *app) asHelmHook(ctx context.Context, job string, deleteCluster func(context.Context) error) error {
	installation, err := helmhook.Find(ctx, a.Options.Kube.Kubeconfig, a.Options.Kube.Namespace, job)
	switch {
	case errors.Is(err, helmhook.ErrNotOurs):
		a.Say("%v, so nothing was changed", helmhook.ErrNotOurs)
		return nil
	case err != nil:
		return err
	case !installation.Started:
		a.Say("the control plane has installed nothing, so no disk is changed")
	default:
		err := deleteCluster(ctx)
		if _, down := errors.AsType[*client.UnreachableError](err); down {
			return fmt.Errorf("%s\nOnly `lvmplane delete cluster` gives the disks back. To remove the software and keep the data, run `helm uninstall --no-hooks`", err.Error())
		} else if err != nil {
			return err
		}
	}
	// The disks have been dealt with, so the uninstall goes on whatever happens here.
	if err := installation.ReleaseHostVolumes(ctx); err != nil {
		a.Note("warning: %v; install again only once the control plane's PersistentVolumes are gone", err)
	}
	return nil
}

// awaitPodsCommand is what the pods of the chart's pre-upgrade Job run.
func (a *app) awaitPodsCommand() *cobra.Command {
	var count int
	var timeout time.Duration
	cmd := &cobra.Command{
		Use: "await-pods SELECTOR", Short: "Wait until the pods of a Helm hook have all started", Args: cobra.ExactArgs(1), Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := helmhook.AwaitPods(cmd.Context(), a.Options.Kube.Kubeconfig, a.Options.Kube.Namespace, args[0], count, timeout); err != nil {
				return fmt.Errorf("there is no room for more replicas, so nothing was changed: %w", err)
			}
			return nil
		},
	}
	cmd.Flags().IntVar(&count, "count", 2, "how many pods there are")
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait")
	return cmd
}
