package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

func (a *app) statusCommand() *cobra.Command {
	var format render.Format
	cmd := &cobra.Command{
		Use: "status", Short: "Say whether the cluster is healthy, how full it is, and what to do next", Args: command.Takes,
		RunE: a.Connected(func(ctx context.Context, c *client.Client, _ []string) error {
			cluster, err := a.Cluster(ctx)
			if err != nil {
				return err
			}
			// One page of troubled nodes, and more only while there are some still to name.
			status, counts := view.Status{Cluster: cluster, Wide: format == render.Wide}, cluster.GetStatus().GetNodes()
			wanted := min(int(counts.GetNotReady()+counts.GetUnreachable()), view.NamedNodes)
			for page, err := range c.NodeSource(&v1.NodeFilter{Troubled: true}).Pages(ctx) {
				if err != nil {
					return err
				}
				status.Nodes = append(status.Nodes, page...)
				for _, node := range page {
					if len(view.NodeProblems(node)) > 0 {
						wanted--
					}
				}
				if wanted <= 0 {
					break
				}
			}
			if !format.IsDocument() {
				return a.Print(status.Text(time.Now()))
			}
			document, err := status.JSON()
			if err != nil {
				return err
			}
			return render.Document(a.Out, format, document)
		}),
	}
	command.OutputFlag(cmd, &format, "wide", "json", "yaml")
	return cmd
}

func (a *app) describeCommand() *cobra.Command {
	describe := func(kind string, names command.Lister, text func(context.Context, *client.Client, string) (string, error)) *cobra.Command {
		hasID := kind == "volume" || kind == "snapshot"
		cmd := &cobra.Command{
			Use: kind + " NAME...", Aliases: []string{kind + "s"}, Short: fmt.Sprintf("Say what state a %s is in, and why", kind),
			Args: command.Takes, ValidArgsFunction: a.Names(names),
			RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
				separator := ""
				one := func(name string) error {
					described, err := text(ctx, c, name)
					if err != nil {
						return err
					}
					described, separator = separator+described, "\n\n"
					return a.Print(described)
				}
				if hasID {
					return a.ForEachResolved(ctx, c, kind, args, one)
				}
				return command.ForEach(ctx, kind, args, one)
			}),
		}
		if hasID {
			a.ByIDFlag(cmd)
		}
		return cmd
	}
	operation := describe("operation", operationIDs, describeOperation)
	operation.Use = "operation ID..."
	operation.Short = "Say how far an operation has come, and why it waits"
	return command.Group("describe", "Say why a node, a claim, a volume, a snapshot or an operation is in its state", a.describeClaimCommand(),
		describe("node", command.NodeNames, describeNode), describe("volume", command.VolumeNames, a.describeVolume), describe("snapshot", command.SnapshotNames, a.describeSnapshot), operation)
}

func describeNode(ctx context.Context, c *client.Client, name string) (string, error) {
	node, err := c.Nodes.GetNode(ctx, &v1.GetNodeRequest{Name: name})
	if err != nil {
		return "", err
	}
	devices, err := c.DeviceSource(&v1.DeviceFilter{Node: name}).List(ctx)
	if err != nil {
		return "", err
	}
	volumes, err := c.Volumes.ListVolumes(ctx, &v1.ListVolumesRequest{Filter: &v1.VolumeFilter{Node: name}, PageSize: 20})
	return view.DescribeNode(node.GetNode(), devices, volumes.GetVolumes(), time.Now()), err
}

func (a *app) describeVolume(ctx context.Context, c *client.Client, name string) (string, error) {
	response, err := c.Volumes.GetVolume(ctx, &v1.GetVolumeRequest{Volume: name, ById: a.ByID})
	return describeFound(ctx, response.GetVolume(), err, c.VolumeSource(&v1.VolumeFilter{Name: name, ById: a.ByID}), func(volume *v1.Volume) (string, error) {
		node, err := nodeIfAny(ctx, c, volume.GetNode())
		if err != nil {
			return "", err
		}
		snapshots, err := c.SnapshotSource(&v1.VolumeFilter{Node: volume.GetNode(), SourceId: volume.GetId()}).List(ctx)
		return view.DescribeVolume(volume, node, snapshots, time.Now()), err
	})
}

func (a *app) describeSnapshot(ctx context.Context, c *client.Client, name string) (string, error) {
	response, err := c.Volumes.GetSnapshot(ctx, &v1.GetSnapshotRequest{Snapshot: name, ById: a.ByID})
	return describeFound(ctx, response.GetSnapshot(), err, c.SnapshotSource(&v1.VolumeFilter{Name: name, ById: a.ByID}), func(snapshot *v1.Snapshot) (string, error) {
		node, err := nodeIfAny(ctx, c, snapshot.GetNode())
		return view.DescribeSnapshot(snapshot, node, time.Now()), err
	})
}

// describeFound describes what a lookup has found, or else all that a list has under that name.
// What is being deleted has given up its name, so only the list finds it.
func describeFound[T proto.Message](ctx context.Context, found T, lookupErr error, named client.Source[T], describe func(T) (string, error)) (string, error) {
	if lookupErr == nil {
		return describe(found)
	} else if connect.CodeOf(lookupErr) != connect.CodeNotFound {
		return "", lookupErr
	}
	items, err := named.List(ctx)
	if err != nil || len(items) == 0 {
		return "", cmp.Or(err, lookupErr)
	}
	texts := make([]string, len(items))
	for i, item := range items {
		if texts[i], err = describe(item); err != nil {
			return "", err
		}
	}
	return strings.Join(texts, "\n\n"), nil
}

func nodeIfAny(ctx context.Context, c *client.Client, name string) (*v1.Node, error) {
	response, err := c.Nodes.GetNode(ctx, &v1.GetNodeRequest{Name: name})
	if connect.CodeOf(err) == connect.CodeNotFound {
		return nil, nil
	}
	return response.GetNode(), err
}
