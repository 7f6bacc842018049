package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/view"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// A name is turned into an id before the delete, so that a retry cannot hit a newer volume of that name.

func (a *app) volumeDeleteCommand() *cobra.Command {
	var (
		filter              v1.VolumeFilter
		yes, ignoreNotFound bool
	)
	cmd := &cobra.Command{
		Use: "delete [NAME...]", Short: "Destroy volumes and their data", Args: command.Takes, ValidArgsFunction: a.Names(command.VolumeNames),
		Long: `Destroy volumes and their data. A volume that is in use is refused.
At a terminal it asks first if the volume belongs to a Kubernetes claim.
With --unclaimed, list the volumes whose PersistentVolume is gone, ask, and destroy those.`,
		PreRunE: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) == 0 && !filter.GetUnclaimed():
				return command.Usagef("name the volumes to delete, or pass --unclaimed")
			case len(args) > 0 && proto.Size(&filter) > 0:
				return command.Usagef("names cannot be mixed with --unclaimed or its filters")
			}
			return nil
		},
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			if filter.GetUnclaimed() {
				return a.deleteUnclaimed(ctx, c, &filter, yes)
			}
			return a.ForEachResolved(ctx, c, "volume", args, func(name string) error {
				response, err := c.Volumes.GetVolume(ctx, &v1.GetVolumeRequest{Volume: name, ById: a.ByID})
				if err != nil {
					return command.UnlessNotFound(ignoreNotFound, err)
				}
				if err := a.confirmClaimed(ctx, response.GetVolume(), yes); err != nil {
					return err
				}
				return a.deleteVolume(ctx, c, response.GetVolume())
			})
		}),
	}
	cmd.Flags().BoolVar(&filter.Unclaimed, "unclaimed", false, "delete the volumes whose PersistentVolume is gone or never came")
	a.FilterFlags(cmd, &filter)
	a.ByIDFlag(cmd)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&ignoreNotFound, "ignore-not-found", false, "succeed if there is no such volume")
	return cmd
}

// confirmClaimed asks a person before a claim's volume is destroyed. A script is not asked, and its input is not read.
func (a *app) confirmClaimed(ctx context.Context, v *v1.Volume, yes bool) error {
	if yes || !render.IsTerminal(a.Env.In) || v.GetClaim().GetName() == "" || v.GetUnclaimed() {
		return nil
	}
	return a.Confirm(ctx, fmt.Sprintf("Volume %s belongs to the claim %s. Destroy it, with all its data?", v.GetName(), view.ClaimName(v.GetClaim())))
}

func (a *app) deleteVolume(ctx context.Context, c *client.Client, v *v1.Volume) error {
	if _, err := c.Volumes.DeleteVolume(ctx, &v1.DeleteVolumeRequest{Volume: v.GetId(), ById: true}); err != nil {
		return err
	}
	a.Say("volume/%s deleted", v.GetName())
	return nil
}

func (a *app) deleteUnclaimed(ctx context.Context, c *client.Client, filter *v1.VolumeFilter, yes bool) error {
	volumes, err := c.VolumeSource(filter).List(ctx)
	if err != nil {
		return err
	}
	if len(volumes) == 0 {
		a.Note("No unclaimed volumes found.")
		return nil
	}
	var ids []string
	var total int64
	for _, v := range volumes {
		ids, total = append(ids, v.GetId()), total+v.GetSizeBytes()
	}
	if !yes {
		if err := view.Volumes().Table(volumes, false, time.Now()).Flush(a.Out); err != nil {
			return err
		}
		if err := a.Confirm(ctx, fmt.Sprintf("Destroy %s, %s in all, with all data?", render.Count(len(ids), "volume"), quantity.Format(total))); err != nil {
			return err
		}
	}
	return command.Each(ctx, ids, func(id string) error {
		response, err := c.Volumes.GetVolume(ctx, &v1.GetVolumeRequest{Volume: id, ById: true}) // The question may have stood for a long time.
		if err != nil {
			return command.UnlessNotFound(true, err)
		}
		v := response.GetVolume()
		if !v.GetUnclaimed() {
			a.Say("volume/%s kept: it has been claimed meanwhile", v.GetName())
			return nil
		}
		return a.deleteVolume(ctx, c, v)
	})
}

func (a *app) snapshotDeleteCommand() *cobra.Command {
	var ignoreNotFound bool
	cmd := &cobra.Command{
		Use: "delete NAME...", Short: "Destroy snapshots", Args: command.Takes, ValidArgsFunction: a.Names(command.SnapshotNames),
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			return a.ForEachResolved(ctx, c, "snapshot", args, func(name string) error {
				response, err := c.Volumes.GetSnapshot(ctx, &v1.GetSnapshotRequest{Snapshot: name, ById: a.ByID})
				if err != nil {
					return command.UnlessNotFound(ignoreNotFound, err)
				}
				if _, err := c.Volumes.DeleteSnapshot(ctx, &v1.DeleteSnapshotRequest{Snapshot: response.GetSnapshot().GetId(), ById: true}); err != nil {
					return err
				}
				a.Say("snapshot/%s deleted", response.GetSnapshot().GetName())
				return nil
			})
		}),
	}
	cmd.Flags().BoolVar(&ignoreNotFound, "ignore-not-found", false, "succeed if there is no such snapshot")
	a.ByIDFlag(cmd)
	return cmd
}
