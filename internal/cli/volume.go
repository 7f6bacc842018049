package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/backupcmd"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/manifests"
	"github.com/lvmplane/lvmplane/internal/cli/movecmd"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/rollbackcmd"
	"github.com/lvmplane/lvmplane/internal/cli/view"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/internal/spec"
)

func (a *app) volumeCommand() *cobra.Command {
	cmd := command.Group("volume", "Create, expand, modify, move, roll back, adopt or delete volumes",
		a.volumeCreateCommand(), a.volumeExpandCommand(), a.volumeModifyCommand(), movecmd.Move(a.App), rollbackcmd.Command(a.App),
		a.volumeDeleteCommand(), a.volumeAdoptCommand(), a.manifestsCommand())
	cmd.Aliases = []string{"volumes", "vol"}
	return cmd
}

func placed(size int64, class, node string) string {
	return fmt.Sprintf("(%s, class %s, on %s)", quantity.Format(size), class, node)
}

func (a *app) volumeCreateCommand() *cobra.Command {
	var (
		request                         = v1.CreateVolumeRequest{IoLimits: &v1.IoLimits{}}
		fromSnapshot, fromVolume, claim string
		fromBackup                      string
		format                          render.Format
	)
	cmd := &cobra.Command{
		Use: "create NAME --size SIZE", Short: "Create a volume: empty, from a snapshot or a backup, or as a clone", Args: command.Takes, ValidArgsFunction: cobra.NoFileCompletions,
		Long: `Create a volume and wait until it exists. Repeating the command returns the same volume.
A copy is instant in its source's thin pool. On another node, in another class or from a thick volume, the data is copied.`,
		Example: `  lvmplane volume create db --size 10Gi --class fast
  lvmplane volume create db-copy --from-snapshot db-monday
  lvmplane volume create db-far --from-snapshot db-monday --node node-2`,
		PreRunE: func(cmd *cobra.Command, args []string) (err error) {
			request.Name = args[0]
			switch {
			case fromSnapshot != "" || fromVolume != "" || fromBackup != "":
			case cmd.Flags().Changed("from-snapshot") || cmd.Flags().Changed("from-volume") || cmd.Flags().Changed("from-backup"): // An unset shell variable must not give a blank volume.
				return command.Usagef("the source to copy is empty")
			case a.ByID:
				return command.Usagef("--by-id needs --from-snapshot, --from-volume or --from-backup")
			case request.GetSizeBytes() == 0:
				return command.Usagef("--size is missing, as in --size 10Gi")
			}
			if proto.Size(request.GetIoLimits()) == 0 {
				request.IoLimits = nil
			}
			request.Claim, err = manifests.ParseName(claim)
			return err
		},
		RunE: a.Connected(func(ctx context.Context, c *client.Client, _ []string) error {
			if fromBackup != "" {
				return backupcmd.Restore(ctx, a.App, c, fromBackup, &request, format)
			}
			if err := a.setSource(ctx, c, &request, fromSnapshot, fromVolume); err != nil {
				return err
			}
			response, err := movecmd.CreateVolume(ctx, a.App, c, &request)
			if err != nil {
				return err
			}
			v := response.GetVolume()
			return a.Result(format, v, "volume/"+v.GetName(), createdUnless(response.Existed)+placed(v.GetSizeBytes(), v.GetDeviceClass(), v.GetNode()))
		}),
	}
	flags := cmd.Flags()
	flags.Var(command.SizeFlag{Bytes: &request.SizeBytes}, "size", "the least size, such as 10Gi; a copy has its source's by default")
	a.ClassFlag(cmd, &request.DeviceClass, "the device class, if not the source's or the default one")
	flags.StringSliceVar(&request.Nodes, "node", nil, "the `nodes` that may hold it, best first; by default the one with the most room")
	flags.StringVar(&fromSnapshot, "from-snapshot", "", "start as a copy of this `snapshot`")
	flags.StringVar(&fromVolume, "from-volume", "", "start as a copy of this `volume`")
	flags.StringVar(&fromBackup, "from-backup", "", "start as a copy of this `backup`, on any node")
	flags.StringVar(&request.FsType, "fs-type", "", "xfs, ext4 or btrfs, if not the class's")
	flags.BoolVar(&request.Block, "block", false, "a raw block device, with no file system")
	flags.BoolVar(&request.Encrypted, "encrypted", false, "encrypt with LUKS2; the key comes from a CSI secret when it is mounted")
	flags.StringVar(&claim, "claim", "", "record it as made for the claim `NAMESPACE/NAME`")
	a.ByIDFlag(cmd)
	labelFlag(cmd, &request.Labels)
	limitFlags(cmd, request.GetIoLimits())
	command.OutputFlag(cmd, &format, "json", "yaml", "name")
	cmd.MarkFlagsMutuallyExclusive("from-snapshot", "from-volume", "from-backup")
	cmd.MarkFlagsMutuallyExclusive("fs-type", "block")
	command.CompleteFlag(cmd, "node", a.Names(command.NodeNames))
	command.CompleteFlag(cmd, "from-snapshot", a.Names(command.SnapshotNames))
	command.CompleteFlag(cmd, "from-volume", a.Names(command.VolumeNames))
	command.CompleteFlag(cmd, "from-backup", a.Names(backupcmd.Names))
	command.CompleteFlag(cmd, "fs-type", command.OneOf(api.XFS, api.Ext4, api.Btrfs))
	return cmd
}

func (a *app) setSource(ctx context.Context, c *client.Client, request *v1.CreateVolumeRequest, snapshot, volume string) (err error) {
	request.SourceById = a.ByID
	switch {
	case snapshot != "":
		snapshot, err = a.Resolve(ctx, c, "snapshot", snapshot)
		request.Source = &v1.CreateVolumeRequest_SourceSnapshot{SourceSnapshot: snapshot}
	case volume != "":
		volume, err = a.Resolve(ctx, c, "volume", volume)
		request.Source = &v1.CreateVolumeRequest_SourceVolume{SourceVolume: volume}
	}
	return err
}

func labelFlag(cmd *cobra.Command, labels *map[string]string) {
	cmd.Flags().StringToStringVar(labels, "label", nil, "a label, as `KEY=VALUE`; may be repeated")
	cmd.Flags().Lookup("label").DefValue = ""
}

func limitFlags(cmd *cobra.Command, limits *v1.IoLimits) {
	flags := cmd.Flags()
	flags.Int64Var(&limits.ReadIops, "read-iops", 0, "most reads a second; 0 is no limit")
	flags.Int64Var(&limits.WriteIops, "write-iops", 0, "most writes a second; 0 is no limit")
	flags.Var(command.SizeFlag{Bytes: &limits.ReadBytesPerSecond, AllowZero: true}, "read-bandwidth", "most bytes read a second, such as 100Mi; 0 is no limit")
	flags.Var(command.SizeFlag{Bytes: &limits.WriteBytesPerSecond, AllowZero: true}, "write-bandwidth", "most bytes written a second; 0 is no limit")
}

func (a *app) volumeExpandCommand() *cobra.Command {
	var (
		size   int64
		format render.Format
	)
	cmd := &cobra.Command{
		Use: "expand NAME --size SIZE", Short: "Grow a volume", Args: command.Takes, ValidArgsFunction: a.Positions(command.VolumeNames),
		Long: `Grow a volume to at least a size. Its file system grows when it is next mounted.
For a volume that has a claim, raise the claim's request instead: that grows both, in use.`,
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			before, err := a.GetVolume(ctx, c, args[0])
			if err != nil {
				return err
			}
			if err := a.refuseShrinking(ctx, before, size); err != nil {
				return err
			}
			response, err := c.Volumes.ExpandVolume(ctx, &v1.ExpandVolumeRequest{Volume: before.GetId(), ById: true, SizeBytes: size})
			if err != nil {
				return err
			}
			v, remark := response.GetVolume(), "expanded to "
			if v.GetSizeBytes() == before.GetSizeBytes() {
				remark = "unchanged: it is already "
			}
			return a.Result(format, v, "volume/"+v.GetName(), remark+quantity.Format(v.GetSizeBytes()))
		}),
	}
	cmd.Flags().Var(command.SizeFlag{Bytes: &size}, "size", "the new size, such as 20Gi")
	command.OutputFlag(cmd, &format, "json", "yaml", "name")
	a.ByIDFlag(cmd)
	command.Require(cmd, "size")
	return cmd
}

// refuseShrinking tells a wish for a smaller volume from a repeat of a request that was rounded up.
func (a *app) refuseShrinking(ctx context.Context, v *v1.Volume, size int64) error {
	const extent = 4 * quantity.Mi
	if size >= v.GetSizeBytes() {
		return nil
	}
	cluster, err := a.Cluster(ctx)
	if err != nil {
		return err
	}
	rounding := extent
	if class := spec.Resolve(cluster.GetSpec()).Class(v.GetDeviceClass()); class != nil {
		rounding *= max(int64(class.Layout.GetStripes()), 1)
	}
	if v.GetSizeBytes()-size < rounding {
		return nil
	}
	return fmt.Errorf("volume %q is %s, and a volume cannot shrink to %s", v.GetName(), quantity.Format(v.GetSizeBytes()), quantity.Format(size))
}

func (a *app) volumeModifyCommand() *cobra.Command {
	var (
		limits v1.IoLimits
		format render.Format
	)
	cmd := &cobra.Command{
		Use: "modify NAME", Short: "Change a volume's I/O limits", Args: command.Takes, ValidArgsFunction: a.Positions(command.VolumeNames),
		Long:    "Change a volume's I/O limits, also while it is in use. Those that you do not name stay as they are.",
		Example: "  lvmplane volume modify db --write-iops 500 --read-bandwidth 0",
	}
	cmd.RunE = a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
		v, err := a.GetVolume(ctx, c, args[0])
		if err != nil {
			return err
		}
		keep := func(flag string, limit *int64, old int64) {
			if !cmd.Flags().Changed(flag) {
				*limit = old
			}
		}
		old := v.GetIoLimits()
		keep("read-iops", &limits.ReadIops, old.GetReadIops())
		keep("write-iops", &limits.WriteIops, old.GetWriteIops())
		keep("read-bandwidth", &limits.ReadBytesPerSecond, old.GetReadBytesPerSecond())
		keep("write-bandwidth", &limits.WriteBytesPerSecond, old.GetWriteBytesPerSecond())
		response, err := c.Volumes.ModifyVolume(ctx, &v1.ModifyVolumeRequest{Volume: v.GetId(), ById: true, IoLimits: &limits, Version: v.GetVersion()})
		if err != nil {
			return err
		}
		v = response.GetVolume()
		now := view.Limits(v.GetIoLimits())
		if now == "" {
			now = "no limits"
		}
		return a.Result(format, v, "volume/"+v.GetName(), "modified ("+now+")")
	})
	limitFlags(cmd, &limits)
	a.ByIDFlag(cmd)
	command.OutputFlag(cmd, &format, "json", "yaml", "name")
	cmd.MarkFlagsOneRequired("read-iops", "write-iops", "read-bandwidth", "write-bandwidth")
	return cmd
}

func (a *app) snapshotCommand() *cobra.Command {
	var (
		request v1.CreateSnapshotRequest
		format  render.Format
	)
	create := &cobra.Command{
		Use: "create NAME --volume VOLUME", Short: "Snapshot a thin volume", Args: command.Takes, ValidArgsFunction: cobra.NoFileCompletions,
		Long: `Snapshot a thin volume. The snapshot outlives it. To restore: lvmplane volume create NEW --from-snapshot NAME
To go back in place: lvmplane volume rollback VOLUME --to NAME`,
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			source, err := a.Resolve(ctx, c, "volume", request.GetSourceVolume())
			if err != nil {
				return err
			}
			request.Name, request.SourceVolume, request.SourceById = args[0], source, a.ByID
			response, err := c.Volumes.CreateSnapshot(ctx, &request)
			if err != nil {
				return err
			}
			s := response.GetSnapshot()
			return a.Result(format, s, "snapshot/"+s.GetName(), createdUnless(response.Existed)+placed(s.GetSizeBytes(), s.GetDeviceClass(), s.GetNode()))
		}),
	}
	create.Flags().StringVar(&request.SourceVolume, "volume", "", "the volume to snapshot")
	a.ByIDFlag(create)
	labelFlag(create, &request.Labels)
	command.OutputFlag(create, &format, "json", "yaml", "name")
	command.CompleteFlag(create, "volume", a.Names(command.VolumeNames))
	command.Require(create, "volume")
	cmd := command.Group("snapshot", "Create or delete snapshots", create, a.snapshotDeleteCommand())
	cmd.Aliases = []string{"snapshots", "snap"}
	return cmd
}

// createdUnless words the answer to a create, which also succeeds when it is repeated.
func createdUnless(existed *bool) string {
	switch {
	case existed == nil: // an older control plane does not say
		return "is ready "
	case *existed:
		return "already exists "
	}
	return "created "
}
