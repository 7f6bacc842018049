package spacecmd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// Trim returns the command that trims a node's thin volumes now.
func Trim(a *command.App) *cobra.Command {
	var (
		request v1.TrimPoolRequest
		wait    bool
	)
	cmd := &cobra.Command{
		Use: "trim --node NODE [--class CLASS]", Short: "Give the space of deleted files back to a node's thin pools", Args: command.Takes, ValidArgsFunction: cobra.NoFileCompletions,
		Long: `Trim the mounted file systems of a node's thin volumes now, one at a time, whatever their schedule.
Block volumes are left alone. Interrupting this command does not stop the trims.`,
		PreRunE: func(*cobra.Command, []string) error {
			if request.Node = command.TrimKind("node", request.GetNode()); request.GetNode() == "" {
				return command.Usagef("name the pool's node with --node")
			}
			return nil
		},
		RunE: a.Connected(func(ctx context.Context, c *client.Client, _ []string) error { return trim(ctx, a, c, &request, wait) }),
	}
	a.NodeFlag(cmd, &request.Node, "the node that has the pools")
	a.ClassFlag(cmd, &request.DeviceClass, "only this device class's pool")
	cmd.Flags().BoolVar(&wait, "wait", true, "wait until every volume has been trimmed")
	return cmd
}

func trim(ctx context.Context, a *command.App, c *client.Client, request *v1.TrimPoolRequest, wait bool) error {
	found, err := c.Nodes.GetNode(ctx, &v1.GetNodeRequest{Name: request.GetNode()})
	if err != nil {
		return err
	}
	before := poolsOf(found.GetNode(), request.GetDeviceClass())
	if _, err := c.Pools.TrimPool(ctx, request); err != nil {
		return err
	}
	if !wait {
		a.Say("the thin volumes on %s are being trimmed", request.GetNode())
		return nil
	}
	after, err := awaitTrims(ctx, c, request)
	if err != nil {
		return err
	}
	var failures []error
	for _, p := range after {
		was := p
		if i := slices.IndexFunc(before, func(b pool) bool { return b.class == p.class }); i >= 0 {
			was = before[i]
		}
		a.Say("%s held %s, and now holds %s", p.String(), quantity.Format(was.GetUsedBytes()), quantity.Format(p.GetUsedBytes()))
		for _, w := range p.GetWarnings() {
			if w.GetReason() == api.PoolTrimFailed {
				failures = append(failures, fmt.Errorf("%s: %s", p.String(), w.GetMessage()))
			}
		}
	}
	return errors.Join(failures...)
}

// awaitTrims returns the pools once no trim is pending.
func awaitTrims(ctx context.Context, c *client.Client, request *v1.TrimPoolRequest) (after []pool, _ error) {
	err := c.NodeSource(&v1.NodeFilter{Name: request.GetNode(), IncludeUnselected: true}).Follow(ctx, func(changed, removed []*v1.Node) error {
		for _, n := range slices.Concat(removed, changed) {
			if len(removed) > 0 || n.GetState() == api.NodeUnreachable {
				return fmt.Errorf("node %s went away before its trims had ended", n.GetName())
			}
			after = poolsOf(n, request.GetDeviceClass())
			// A new leader shows no pool until the node has reported.
			if len(after) > 0 && !slices.ContainsFunc(after, func(p pool) bool { return p.GetTrimsPending() > 0 }) {
				return client.ErrDone
			}
		}
		return nil
	})
	return after, err
}
