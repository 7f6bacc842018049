package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/backupcmd"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/spacecmd"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

func (a *app) getCommand() *cobra.Command {
	cluster := command.Get(a.App, "cluster", "Show the cluster; with -o yaml, its spec", view.Clusters(),
		func(c *client.Client, _ string) client.Source[*v1.Cluster] { return c.ClusterSource() })

	var nodeFilter v1.NodeFilter
	nodes := command.Get(a.App, "node", "List nodes", view.Nodes(), func(c *client.Client, name string) client.Source[*v1.Node] {
		nodeFilter.Name, nodeFilter.IncludeUnselected = name, nodeFilter.GetIncludeUnselected() || name != ""
		return c.NodeSource(&nodeFilter)
	})
	nodes.ValidArgsFunction = a.Positions(command.NodeNames)
	a.ClassFlag(nodes, &nodeFilter.DeviceClass, "only nodes with this device class")
	command.SelectorFlag(nodes, &nodeFilter.LabelSelector)
	nodes.Flags().BoolVarP(&nodeFilter.IncludeUnselected, "all", "A", false, "also nodes that no class selects")

	var deviceFilter v1.DeviceFilter
	devices := command.Get(a.App, "device", "List disks, and why each is left out", view.Devices(), func(c *client.Client, name string) client.Source[*v1.Device] {
		filter := proto.CloneOf(&deviceFilter)
		filter.Device = name
		if node, id, _ := strings.Cut(name, "/"); node != "" && id != "" && (filter.GetNode() == "" || filter.GetNode() == node) {
			filter.Node, filter.Device = node, id
		}
		return c.DeviceSource(filter)
	})
	devices.Long = "List disks, and why each is left out. NAME is a disk's id or path, or NODE/ID."
	devices.Aliases = append(devices.Aliases, "disks", "disk")
	a.NodeFlag(devices, &deviceFilter.Node, "only this node's disks")
	a.ClassFlag(devices, &deviceFilter.DeviceClass, "only this device class's disks")

	var filter v1.VolumeFilter
	volumes := command.Get(a.App, "volume", "List volumes", view.Volumes(), func(c *client.Client, name string) client.Source[*v1.Volume] {
		filter.Name, filter.ById = name, a.ByID
		return c.VolumeSource(&filter)
	})
	volumes.Aliases, volumes.ValidArgsFunction = append(volumes.Aliases, "vol"), a.Positions(command.VolumeNames)
	snapshots := command.Get(a.App, "snapshot", "List snapshots", view.Snapshots(), func(c *client.Client, name string) client.Source[*v1.Snapshot] {
		filter.Name, filter.ById = name, a.ByID
		return c.SnapshotSource(&filter)
	})
	snapshots.Aliases, snapshots.ValidArgsFunction = append(snapshots.Aliases, "snap"), a.Positions(command.SnapshotNames)
	states := []string{api.VolumeCreating, api.VolumeReady, api.VolumeDeleting, api.VolumeLost, api.VolumeMissing, api.VolumeDeleteKept}
	for _, cmd := range []*cobra.Command{volumes, snapshots} {
		a.FilterFlags(cmd, &filter)
		a.ByIDFlag(cmd)
		cmd.Flags().StringSliceVar(&filter.States, "state", nil, "only those in these `states`: "+strings.Join(states, ", "))
		command.CompleteFlag(cmd, "state", command.OneOf(states...))
		cmd.PreRunE = func(*cobra.Command, []string) error {
			for i, state := range filter.GetStates() {
				known := slices.IndexFunc(states, func(s string) bool { return strings.EqualFold(s, state) })
				if known < 0 {
					return command.Usagef("--state %q: use one of %s", state, strings.Join(states, ", "))
				}
				filter.States[i] = states[known]
			}
			return nil
		}
	}
	volumes.Flags().BoolVar(&filter.Unclaimed, "unclaimed", false, "only volumes whose PersistentVolume is gone or never came")
	return command.Group("get", "List or watch the cluster, nodes, devices, pools, volumes, snapshots, backups or operations",
		cluster, nodes, devices, spacecmd.GetPools(a.App), volumes, snapshots, backupcmd.GetBackups(a.App), backupcmd.GetSchedules(a.App), a.getOperationsCommand())
}
