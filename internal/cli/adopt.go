package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/manifests"
	"github.com/lvmplane/lvmplane/internal/cli/render"
)

func manifestFlags(cmd *cobra.Command, o *manifests.Options) {
	flags := cmd.Flags()
	flags.StringVar(&o.Claim, "claim", "", "the claim's `NAMESPACE/NAME`; by default the recorded one, or default/VOLUME")
	flags.StringVar(&o.StorageClass, "storage-class", "", "the StorageClass, if not the device class's first")
	flags.StringVar(&o.ReclaimPolicy, "reclaim-policy", "Retain", "Retain or Delete")
	flags.StringVar(&o.Secret, "secret", "", "the `NAMESPACE/NAME` of the Secret with an encrypted volume's passphrase")
	flags.StringVar(&o.FSType, "fs-type", "", "the file system on it, if not the recorded one")
	flags.BoolVar(&o.Block, "block", false, "give it to pods as a raw block device")
	cmd.MarkFlagsMutuallyExclusive("fs-type", "block")
	command.CompleteFlag(cmd, "reclaim-policy", command.OneOf("Retain", "Delete"))
	command.CompleteFlag(cmd, "fs-type", command.OneOf(api.XFS, api.Ext4, api.Btrfs))
}

func (a *app) volumeAdoptCommand() *cobra.Command {
	var (
		request v1.AdoptVolumeRequest
		options manifests.Options
		format  render.Format
	)
	cmd := &cobra.Command{
		Use: "adopt NODE VG/LV", Short: "Take over a logical volume that something else made", Args: command.Takes, ValidArgsFunction: a.Positions(command.NodeNames),
		Long: `Take over an existing logical volume in place, with no copying, and print a PersistentVolume
and a claim bound to it. Its volume group must serve a device class on that node.`,
		Example: `  lvmplane volume adopt node-1 myvg/data --claim shop/db --dry-run
  lvmplane volume adopt node-1 myvg/data --claim shop/db | kubectl create -f -`,
		PreRunE: func(*cobra.Command, []string) error { return options.Check() },
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			cluster, err := a.Cluster(ctx)
			if err != nil {
				return err
			}
			request.Node, request.LogicalVolume = command.TrimKind("node", args[0]), args[1]
			if request.Claim, err = manifests.ParseName(options.Claim); err != nil {
				return err
			}
			response, err := c.Volumes.AdoptVolume(ctx, &request)
			if err != nil {
				return err
			}
			v := response.GetVolume()
			name, where := "volume/"+v.GetName(), placed(v.GetSizeBytes(), v.GetDeviceClass(), v.GetNode())
			if request.GetDryRun() || format != render.Plain {
				return a.Result(format, v, name, "would be adopted "+where+"; nothing was changed (dry run)")
			}
			a.Note("%s adopted %s", name, where)
			text, err := manifests.For(v, cluster.GetSpec(), options)
			if err != nil {
				return fmt.Errorf("%w; then print its manifests with lvmplane volume manifests %s", err, v.GetId())
			}
			return a.Print(string(text))
		}),
	}
	cmd.Flags().StringVar(&request.Name, "name", "", "the volume's name, if not the logical volume's")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "only check that it can be adopted")
	labelFlag(cmd, &request.Labels)
	manifestFlags(cmd, &options)
	command.OutputFlag(cmd, &format, "json", "yaml", "name")
	return cmd
}

func (a *app) manifestsCommand() *cobra.Command {
	var (
		options manifests.Options
		filter  = v1.VolumeFilter{States: []string{api.VolumeReady}}
		all     bool
	)
	cmd := &cobra.Command{
		Use: "manifests [NAME...]", Short: "Print a PersistentVolume and a bound claim for volumes", Args: command.Takes, ValidArgsFunction: a.Names(command.VolumeNames),
		Long:    "Print a PersistentVolume and a claim bound to it, for a rebuilt Kubernetes cluster or after node adopt.",
		Example: "  lvmplane volume manifests --all | kubectl create -f -",
		PreRunE: func(_ *cobra.Command, args []string) error {
			if filtered := all || filter.GetNode()+filter.GetDeviceClass()+filter.GetLabelSelector() != ""; filtered == (len(args) > 0) {
				return command.Usagef("name volumes, or choose them with --all, --node, --class or --selector")
			}
			if options.Claim != "" && len(args) != 1 {
				return command.Usagef("--claim needs exactly one volume")
			}
			return options.Check()
		},
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			cluster, err := a.Cluster(ctx)
			if err != nil {
				return err
			}
			volumes, err := a.chooseVolumes(ctx, c, args, &filter)
			if err != nil {
				return err
			}
			if len(volumes) == 0 {
				a.Note("No volumes found.")
			}
			text, err := manifests.ForAll(volumes, cluster.GetSpec(), options)
			if err != nil {
				return err
			}
			return a.Print(string(text))
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "every Ready volume")
	a.ByIDFlag(cmd)
	a.NodeFlag(cmd, &filter.Node, "the Ready volumes on this node")
	a.ClassFlag(cmd, &filter.DeviceClass, "the Ready volumes of this device class")
	command.SelectorFlag(cmd, &filter.LabelSelector)
	manifestFlags(cmd, &options)
	return cmd
}

func (a *app) chooseVolumes(ctx context.Context, c *client.Client, names []string, filter *v1.VolumeFilter) (volumes []*v1.Volume, err error) {
	if len(names) == 0 {
		return c.VolumeSource(filter).List(ctx)
	}
	for _, name := range names {
		v, err := a.GetVolume(ctx, c, name)
		if err != nil {
			return nil, err
		}
		volumes = append(volumes, v)
	}
	return volumes, nil
}
