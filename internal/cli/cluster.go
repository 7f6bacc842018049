package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/apierr"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/view"
	"github.com/lvmplane/lvmplane/internal/spec"
)

func (a *app) applyCommand() *cobra.Command {
	var (
		file    string
		format  render.Format
		request v1.ApplyClusterRequest
	)
	cmd := &cobra.Command{
		Use: "apply -f FILE", Short: "Check a cluster spec and store it", Args: command.Takes,
		Long: `Check a cluster spec, in YAML or JSON, and store it. A spec that is refused changes nothing.
The output of "lvmplane get cluster -o yaml" is accepted too and, with --dry-run, so is a Helm values file.`,
		Example: `  lvmplane apply -f spec.yaml --dry-run    # which disks would be taken, and why not the others
  lvmplane apply -f spec.yaml`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			data, err := a.ReadInput(file)
			if err != nil {
				return err
			}
			if request.Spec, err = loadSpec(command.InputName(file), data, request.GetDryRun()); err != nil {
				return err
			}
			c, err := a.Connect(cmd.Context())
			if err != nil {
				return err
			}
			response, err := c.Cluster.ApplyCluster(cmd.Context(), &request)
			if err != nil {
				return err
			}
			switch cluster := response.GetCluster(); {
			case format.IsDocument():
				return render.Message(a.Out, format, response)
			case request.GetDryRun():
				return a.Print(view.Plans(response.GetPlans()) + "Nothing was changed (dry run).\n")
			case response.GetChanged():
				a.Say("cluster/%s configured (generation %d)", cluster.GetId(), cluster.GetGeneration())
			default:
				a.Say("cluster/%s unchanged", cluster.GetId())
			}
			return nil
		},
	}
	cmd.Flags().StringVarP(&file, "filename", "f", "", "the spec's `file`, or - for standard input")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "only list, node by node, the disks that would be taken or left out")
	cmd.Flags().StringVar(&request.Version, "if-version", "", "apply only over this `version` of the cluster, as get cluster -o yaml gives it")
	command.OutputFlag(cmd, &format, "json", "yaml")
	command.Require(cmd, "filename")
	return cmd
}

// loadSpec reads the input of apply. Only a dry run takes the chart's values.
func loadSpec(name string, data []byte, dryRun bool) (*v1.ClusterSpec, error) {
	load := spec.Load
	if dryRun {
		load = spec.LoadValues
	}
	loaded, err := load(data)
	if err == nil {
		return loaded, nil
	}
	// The two readers differ only over the chart's own keys.
	if _, asValues := spec.LoadValues(data); asValues == nil || asValues.Error() != err.Error() {
		return nil, fmt.Errorf("%s holds Helm values, and nothing was changed: give it to helm upgrade, or check it with --dry-run. As a spec it has:\n%w", name, err)
	}
	return nil, fmt.Errorf("%s is not a valid spec, and nothing was changed:\n%w", name, err)
}

func (a *app) deleteCommand() *cobra.Command {
	var (
		wait    bool
		timeout time.Duration
		hook    string
	)
	run := func(ctx context.Context) error {
		a.Options.Patient = a.Options.Server != "" // A hook's pod may start before its network does.
		c, err := a.Connect(ctx)
		if err != nil {
			return err
		}
		response, err := c.Cluster.DeleteCluster(ctx, &v1.DeleteClusterRequest{})
		switch id := response.GetCluster().GetId(); {
		case apierr.ReasonOf(err) == api.ReasonNoSpec:
			a.Say("the cluster has no spec, so there is nothing to delete")
		case err != nil:
			return err
		case !wait:
			a.Say("cluster/%s is being deleted", id)
		default:
			return a.awaitDeletion(ctx, c, timeout)
		}
		return nil
	}
	cluster := &cobra.Command{
		Use: "cluster", Short: "Remove the volume groups, the installed objects and the spec", Args: command.Takes,
		Long: `Remove the empty volume groups that lvmplane made, the objects that it installed, and then the spec.
It is refused, and changes nothing, while a volume or a snapshot exists.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if hook != "" {
				return a.asHelmHook(cmd.Context(), hook, run)
			}
			return run(cmd.Context())
		},
	}
	cluster.Flags().StringVar(&hook, "helm-hook", "", "run as the chart's pre-delete Job of this `name`")
	cluster.Flags().Lookup("helm-hook").Hidden = true
	cluster.Flags().BoolVar(&wait, "wait", true, "wait until everything is gone, saying for what")
	cluster.Flags().DurationVar(&timeout, "timeout", 0, "how long to wait; 0 is for ever")
	return command.Group("delete", "Delete the cluster, a volume or a snapshot", cluster,
		rename(a.volumeDeleteCommand(), "volume [NAME...]"), rename(a.snapshotDeleteCommand(), "snapshot NAME..."))
}

// rename lets a command also be reached in kubectl's word order.
func rename(cmd *cobra.Command, use string) *cobra.Command {
	cmd.Use = use
	cmd.Aliases = []string{cmd.Name() + "s"}
	return cmd
}

func (a *app) awaitDeletion(ctx context.Context, c *client.Client, timeout time.Duration) error {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	said := ""
	err := c.ClusterSource().Follow(ctx, func(changed, _ []*v1.Cluster) error {
		cluster := changed[len(changed)-1]
		switch {
		case cluster.GetDeleting():
			if message := view.Condition(cluster, api.Progressing).GetMessage(); message != said && message != "" {
				said = message
				a.Note("%s", message)
			}
			return nil
		case cluster.GetSpec() != nil:
			return errors.New("the deletion was called off: a spec has been applied since")
		}
		a.Say("cluster/%s deleted", cluster.GetId())
		return client.ErrDone
	})
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return errors.New(render.Join(": ", fmt.Sprintf("the cluster is still being deleted after %s", timeout), said))
	}
	return err
}
