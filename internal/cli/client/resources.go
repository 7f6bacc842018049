package client

import (
	"context"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
)

// pageSize keeps a page of the largest items well within a message.
const pageSize = 500

// Source is a filtered collection that can be listed and followed.
type Source[T proto.Message] struct {
	client *Client
	key    func(T) string
	page   func(ctx context.Context, token string) (items []T, next string, err error)
	watch  func(ctx context.Context, token string, each func(changed, removed []T, token string) error) error
}

// Key returns what tells an item from the others of its collection.
func (s Source[T]) Key(item T) string { return s.key(item) }

// ClusterSource is the collection that holds the one cluster.
func (c *Client) ClusterSource() Source[*v1.Cluster] {
	return Source[*v1.Cluster]{
		client: c,
		key:    func(*v1.Cluster) string { return "" },
		page: func(ctx context.Context, _ string) ([]*v1.Cluster, string, error) {
			r, err := c.Cluster.GetCluster(ctx, &v1.GetClusterRequest{})
			return []*v1.Cluster{r.GetCluster()}, "", err
		},
		watch: func(ctx context.Context, token string, each func(_, _ []*v1.Cluster, _ string) error) error {
			return receive(ctx, c.Cluster.WatchCluster, &v1.WatchClusterRequest{WatchToken: token}, func(r *v1.WatchClusterResponse) error {
				if r.GetCluster() == nil {
					return nil
				}
				return each([]*v1.Cluster{r.GetCluster()}, nil, r.GetWatchToken())
			})
		},
	}
}

// NodeSource is the nodes that match a filter.
func (c *Client) NodeSource(f *v1.NodeFilter) Source[*v1.Node] {
	return Source[*v1.Node]{
		client: c,
		key:    (*v1.Node).GetName,
		page: func(ctx context.Context, token string) ([]*v1.Node, string, error) {
			r, err := c.Nodes.ListNodes(ctx, &v1.ListNodesRequest{Filter: f, PageSize: pageSize, PageToken: token})
			return r.GetNodes(), r.GetNextPageToken(), err
		},
		watch: func(ctx context.Context, token string, each func(_, _ []*v1.Node, _ string) error) error {
			return receive(ctx, c.Nodes.WatchNodes, &v1.WatchNodesRequest{Filter: f, WatchToken: token}, func(r *v1.WatchNodesResponse) error {
				return each(r.GetNodes(), r.GetRemoved(), r.GetWatchToken())
			})
		},
	}
}

// DeviceSource is the disks that match a filter.
func (c *Client) DeviceSource(f *v1.DeviceFilter) Source[*v1.Device] {
	return Source[*v1.Device]{
		client: c,
		key:    func(d *v1.Device) string { return d.GetNode() + "/" + d.GetDisk().GetId() },
		page: func(ctx context.Context, token string) ([]*v1.Device, string, error) {
			r, err := c.Nodes.ListDevices(ctx, &v1.ListDevicesRequest{Filter: f, PageSize: pageSize, PageToken: token})
			return r.GetDevices(), r.GetNextPageToken(), err
		},
		watch: func(ctx context.Context, token string, each func(_, _ []*v1.Device, _ string) error) error {
			return receive(ctx, c.Nodes.WatchDevices, &v1.WatchDevicesRequest{Filter: f, WatchToken: token}, func(r *v1.WatchDevicesResponse) error {
				return each(r.GetDevices(), r.GetRemoved(), r.GetWatchToken())
			})
		},
	}
}

// VolumeSource is the volumes that match a filter.
func (c *Client) VolumeSource(f *v1.VolumeFilter) Source[*v1.Volume] {
	return Source[*v1.Volume]{
		client: c,
		key:    (*v1.Volume).GetId,
		page: func(ctx context.Context, token string) ([]*v1.Volume, string, error) {
			r, err := c.Volumes.ListVolumes(ctx, &v1.ListVolumesRequest{Filter: f, PageSize: pageSize, PageToken: token})
			return r.GetVolumes(), r.GetNextPageToken(), err
		},
		watch: func(ctx context.Context, token string, each func(_, _ []*v1.Volume, _ string) error) error {
			return receive(ctx, c.Volumes.WatchVolumes, &v1.WatchVolumesRequest{Filter: f, WatchToken: token}, func(r *v1.WatchVolumesResponse) error {
				return each(r.GetVolumes(), r.GetRemoved(), r.GetWatchToken())
			})
		},
	}
}

// SnapshotSource is the snapshots that match a filter.
func (c *Client) SnapshotSource(f *v1.VolumeFilter) Source[*v1.Snapshot] {
	return Source[*v1.Snapshot]{
		client: c,
		key:    (*v1.Snapshot).GetId,
		page: func(ctx context.Context, token string) ([]*v1.Snapshot, string, error) {
			r, err := c.Volumes.ListSnapshots(ctx, &v1.ListSnapshotsRequest{Filter: f, PageSize: pageSize, PageToken: token})
			return r.GetSnapshots(), r.GetNextPageToken(), err
		},
		watch: func(ctx context.Context, token string, each func(_, _ []*v1.Snapshot, _ string) error) error {
			return receive(ctx, c.Volumes.WatchSnapshots, &v1.WatchSnapshotsRequest{Filter: f, WatchToken: token}, func(r *v1.WatchSnapshotsResponse) error {
				return each(r.GetSnapshots(), r.GetRemoved(), r.GetWatchToken())
			})
		},
	}
}

// Backup hands each piece of a backup to write.
func (c *Client) Backup(ctx context.Context, write func([]byte) error) error {
	return receive(ctx, c.Cluster.Backup, &v1.BackupRequest{}, func(r *v1.BackupResponse) error { return write(r.GetData()) })
}

// receive opens a stream and hands on its messages until it ends or each fails.
func receive[Request, Response any](
	ctx context.Context, open func(context.Context, *Request) (*connect.ServerStreamForClient[Response], error),
	request *Request, each func(*Response) error,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := open(ctx, request)
	if err != nil {
		return err
	}
	defer func() {
		cancel() // First, or Close would wait for the rest of the stream.
		stream.Close()
	}()
	for stream.Receive() {
		if err := each(stream.Msg()); err != nil {
			return err
		}
	}
	return stream.Err()
}
