package cli

import (
	"context"

	"github.com/spf13/cobra"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/spacecmd"
)

type repairOptions struct {
	node, class       string
	yes, dryRun, wait bool
}

func (a *app) poolCommand() *cobra.Command {
	var o repairOptions
	repair := &cobra.Command{
		Use: "repair --node NODE [--class CLASS]", Short: "Repair a thin pool's metadata", Args: command.Takes, ValidArgsFunction: cobra.NoFileCompletions,
		Long: `Say what is wrong with a node's thin pool, ask, and repair its metadata. The damaged metadata is kept.
None of the pool's volumes may be in use. Interrupting this command does not stop the repair.`,
		PreRunE: func(*cobra.Command, []string) error {
			if o.node == "" {
				return command.Usagef("name the pool's node with --node")
			}
			return nil
		},
		RunE: a.Connected(func(ctx context.Context, c *client.Client, _ []string) error { return a.repairPool(ctx, c, o) }),
	}
	a.NodeFlag(repair, &o.node, "the node that has the pool")
	a.ClassFlag(repair, &o.class, "the pool's device class, if the node has more than one thin class")
	repair.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	repair.Flags().BoolVar(&o.dryRun, "dry-run", false, "only say what is wrong, and check that the repair can start")
	repair.Flags().BoolVar(&o.wait, "wait", true, "show the progress until the repair has finished")
	cmd := command.Group("pool", "Trim or repair thin pools", spacecmd.Trim(a.App), repair)
	cmd.Aliases = []string{"pools"}
	return cmd
}

func (a *app) repairPool(ctx context.Context, c *client.Client, o repairOptions) error {
	node := command.TrimKind("node", o.node)
	found, err := c.Pools.RepairPool(ctx, &v1.RepairPoolRequest{Node: node, DeviceClass: o.class, DryRun: true})
	if err != nil {
		return err
	}
	name := "the pool of class " + found.GetDeviceClass() + " on " + node
	if found.GetMessage() != "" {
		a.Say("%s", found.GetMessage())
	}
	if o.dryRun {
		a.Say("%s can be repaired; nothing was changed (dry run)", name)
		return nil
	}
	if !o.yes {
		if err := a.Confirm(ctx, "Repair "+name+"? Its volumes cannot be used meanwhile, and blocks that the damaged metadata no longer maps are lost."); err != nil {
			return err
		}
	}
	// The class is the one that was shown, even if the spec has changed since.
	started, err := c.Pools.RepairPool(ctx, &v1.RepairPoolRequest{Node: node, DeviceClass: found.GetDeviceClass()})
	if err != nil {
		return err
	}
	id := started.GetOperation().GetId()
	if !o.wait {
		a.Say("%s is being repaired; %s", name, command.HowToFollow(id))
		return nil
	}
	a.NoteOperation(id)
	operation, err := a.AwaitSuccess(ctx, c, "the repair", id)
	if err != nil {
		return err
	}
	a.Say("%s", render.Join(": ", name+" is repaired", operation.GetMessage()))
	return nil
}
