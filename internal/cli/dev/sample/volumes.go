package sample

import (
	"context"
	"fmt"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
)

const (
	// fillingBytes puts a pool of dev's past the point at which it needs attention, even once it has grown.
	fillingBytes = 26*quantity.Gi + 256*quantity.Mi
	// mostAtFirst leaves a pool that has yet to grow the room to take volumes.
	mostAtFirst  = 25*quantity.Gi + 512*quantity.Mi
	poolMetadata = 7 * quantity.Mi
	// smallFleet is the most nodes that each run every app. In a larger fleet, each runs the first few.
	smallFleet, fewApps = 24, 5
)

// app is a StatefulSet with a claim on each node.
type app struct {
	namespace, name, class string
	// weight is its share of a pool's data, against the others'.
	weight    float64
	snapshots []string
}

// apps starts with the one that grows.
func apps() []app {
	return []app{
		{"shop", "postgres", thin, 5, []string{"nightly", "before-upgrade"}},
		{"search", "opensearch", thin, 3, nil},
		{"streams", "kafka", thick, 0, nil},
		{"monitoring", "prometheus", thin, 3, nil},
		{"ci", "build-cache", thin, 1.5, nil},
		{"shop", "redis", thin, 0.7, []string{"nightly"}},
		{"monitoring", "loki", thin, 2, nil},
		{"search", "qdrant", thin, 1, nil},
		{"streams", "nats", thick, 0, nil},
	}
}

type volume struct {
	app
	id           string
	size, mapped int64
	snapshotIDs  []string
}

// fill makes a node's volumes and snapshots.
func (n *node) fill(ctx context.Context, c *client.Client, fleet int) error {
	running := apps()
	if fleet > smallFleet {
		running = running[:fewApps]
	}
	var weights float64
	for i := range running {
		running[i].weight *= 0.6 + 0.8*n.random.Float64()
		weights += running[i].weight * (1 + snapshotShare*float64(len(running[i].snapshots)))
	}
	for _, a := range running {
		v := &volume{app: a, mapped: quantity.RoundUp(int64(float64(n.data)*a.weight/weights), quantity.Mi)}
		if v.size = quantity.RoundUp(int64(float64(v.mapped)*(1.3+2*n.random.Float64())), 2*quantity.Gi); a.class == thick {
			v.size = (1 + n.random.Int64N(3)) * quantity.Gi
			v.mapped = v.size
		}
		if err := n.create(ctx, c, v); err != nil {
			return err
		}
		n.volumes = append(n.volumes, v)
	}
	return nil
}

func (n *node) create(ctx context.Context, c *client.Client, v *volume) error {
	created, err := c.Volumes.CreateVolume(ctx, &v1.CreateVolumeRequest{
		Name: fmt.Sprintf("pvc-%016x", n.random.Uint64()), SizeBytes: v.size, DeviceClass: v.class, Nodes: []string{n.name},
		Claim: &v1.Claim{Namespace: v.namespace, Name: fmt.Sprintf("%s-%d", v.name, n.index)}, Labels: map[string]string{"app": v.name},
	})
	if err != nil {
		return err
	}
	v.id = created.GetVolume().GetId()
	n.host.Write(v.id, v.name)
	for _, why := range v.snapshots {
		snapshot, err := c.Volumes.CreateSnapshot(ctx, &v1.CreateSnapshotRequest{Name: fmt.Sprintf("%s-%d-%s", v.name, n.index, why), SourceVolume: v.id})
		if err != nil {
			return err
		}
		v.snapshotIDs = append(v.snapshotIDs, snapshot.GetSnapshot().GetId())
	}
	return nil
}

// backUp makes a backup of each volume that has snapshots.
func (n *node) backUp(ctx context.Context, c *client.Client) error {
	for _, v := range n.volumes {
		if len(v.snapshots) == 0 {
			continue
		}
		created, err := c.Backups.CreateBackup(ctx, &v1.CreateBackupRequest{Name: fmt.Sprintf("%s-%d-weekly", v.name, n.index), Volume: v.id})
		if err != nil {
			return err
		}
		if err := await(ctx, c, &v1.OperationFilter{Id: created.GetBackup().GetOperationId()}); err != nil {
			return err
		}
	}
	return nil
}

// Of what a volume with snapshots has mapped, it shares sharedShare with them. Each of them also holds snapshotShare alone.
const sharedShare, snapshotShare = 0.6, 0.15

// report tells the host what the volume and its snapshots hold.
func (v *volume) report(host *simhost.Host) {
	part := func(share float64) int64 { return quantity.RoundUp(int64(float64(v.mapped)*share), quantity.Mi) }
	files, shared := part(0.95), int64(0)
	if v.class == thick {
		files = part(0.55)
	}
	for _, id := range v.snapshotIDs {
		shared = part(sharedShare)
		host.SetSpace(id, &v1.Space{MappedBytes: new(shared + part(snapshotShare)), ExclusiveBytes: new(part(snapshotShare))})
	}
	host.SetSpace(v.id, &v1.Space{
		MappedBytes: new(v.mapped), ExclusiveBytes: new(v.mapped - shared),
		Filesystem: &v1.FilesystemUse{SizeBytes: v.size, UsedBytes: files, AvailableBytes: v.size - files},
	})
}

func (n *node) traffic() *v1.IoRate {
	iops := 2000 * n.random.Float64() * n.random.Float64()
	return &v1.IoRate{Iops: iops, BytesPerSecond: iops * float64(4*quantity.Ki<<n.random.IntN(5)), LatencySeconds: 0.0001 + 0.002*n.random.Float64()}
}
