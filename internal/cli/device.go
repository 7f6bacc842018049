package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

func (a *app) deviceCommand() *cobra.Command {
	cmd := command.Group("device", "Wipe, evacuate or replace disks", a.wipeCommand(), a.evacuateCommand(), a.replaceCommand())
	cmd.Aliases = []string{"devices", "disk"}
	return cmd
}

func (a *app) wipeCommand() *cobra.Command {
	var yes, dryRun bool
	cmd := &cobra.Command{
		Use: "wipe NODE DISK", Short: "Clear a disk's signatures so that it can be taken", Args: command.Takes, ValidArgsFunction: a.Positions(command.NodeNames, command.DiskNames),
		Long: `Show what is on a disk, ask, and clear its signatures, once. The order is bound to that disk and to
the signatures shown. A disk that is mounted, held, or in one of lvmplane's volume groups is refused.`,
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			node := command.TrimKind("node", args[0])
			found, err := c.Nodes.WipeDevice(ctx, &v1.WipeDeviceRequest{Node: node, Device: args[1], DryRun: true})
			if err != nil {
				return err
			}
			disk := found.GetDisk()
			name := view.DiskName(disk) + " on " + node
			if len(disk.GetSignatures()) == 0 {
				a.Say("%s has no signature, so there is nothing to wipe", name)
				return nil
			}
			if err := a.Print(view.DescribeDisk(node, disk)); err != nil {
				return err
			}
			if dryRun {
				return a.Print("\nIt can be wiped. Nothing was changed (dry run).\n")
			}
			if !yes {
				if err := a.Confirm(ctx, "Wipe "+name+"? What is on it will be lost."); err != nil {
					return err
				}
			}
			if _, err := c.Nodes.WipeDevice(ctx, &v1.WipeDeviceRequest{Node: node, Device: disk.GetId(), Signatures: disk.GetSignatures()}); err != nil {
				return err
			}
			a.Say("%s wiped", name)
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only show what is on it")
	return cmd
}

func (a *app) evacuateCommand() *cobra.Command {
	var wait, dryRun bool
	cmd := &cobra.Command{
		Use: "evacuate NODE DISK", Short: "Move a disk's data to the class's other disks, and release it", Args: command.Takes, ValidArgsFunction: a.Positions(command.NodeNames, command.DiskNames),
		Long: `Move a disk's data to the other disks of its class while pods keep writing. The disk is then released,
and not taken again. It is refused up front if the data would not fit.
Interrupting this command does not stop the move; repeat it to see the progress again.`,
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			response, err := c.Nodes.EvacuateDevice(ctx, &v1.EvacuateDeviceRequest{Node: command.TrimKind("node", args[0]), Device: args[1], DryRun: dryRun})
			if err != nil {
				return err
			}
			device := response.GetDevice()
			name := view.DiskName(device.GetDisk()) + " on " + device.GetNode()
			a.NoteOperation(response.GetOperationId())
			switch {
			case dryRun:
				a.Say("%s can be evacuated; nothing was changed (dry run)", name)
			case !wait:
				a.Say("%s is being evacuated; follow it with lvmplane get devices --node %s --watch", name, device.GetNode())
			case device.GetState() == api.DeviceMissing && response.GetOperationId() != "":
				// A missing disk is never listed as Retired, so only its operation can tell.
				if _, err := a.AwaitSuccess(ctx, c, "the evacuation", response.GetOperationId()); err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
				a.Say("%s was missing, and has left its volume group", name)
			default:
				if err := a.AwaitEvacuation(ctx, c, device, response.GetOperationId()); err != nil {
					a.NoteInterruption(ctx, "the evacuation", response.GetOperationId())
					return fmt.Errorf("%s: %w", name, err)
				}
				a.Say("%s evacuated; it can be pulled", name)
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&wait, "wait", true, "show the progress until the disk is released")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only check that the data would fit")
	return cmd
}

func (a *app) replaceCommand() *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use: "replace NODE OLD NEW", Short: "Repair a RAID class onto a blank disk", Args: command.Takes, ValidArgsFunction: a.Positions(command.NodeNames, command.DiskNames, command.DiskNames),
		Long: "Repair a RAID class onto the blank disk NEW, in place of OLD, which is missing or failing.\nOLD is a disk's id, path or PV UUID, as lvmplane get devices -o wide shows it.",
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			node := command.TrimKind("node", args[0])
			response, err := c.Nodes.ReplaceDevice(ctx, &v1.ReplaceDeviceRequest{Node: node, Device: args[1], Replacement: args[2], DryRun: dryRun})
			if err != nil {
				return err
			}
			a.NoteOperation(response.GetOperationId())
			if dryRun {
				a.Say("%s on %s can be replaced by %s; nothing was changed (dry run)", args[1], node, args[2])
			} else {
				a.Say("%s on %s is being replaced by %s; lvmplane describe node %s shows the sync", args[1], node, args[2], node)
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only check that it can be done")
	return cmd
}
