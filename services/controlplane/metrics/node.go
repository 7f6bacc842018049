package metrics

import (
	"math"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

func nodeGauges() []gauge[*v1.Node] {
	return []gauge[*v1.Node]{
		newGauge("node_state", "Always 1: the node's state as it stands.", []string{"node", "state", "reason"},
			func(n *v1.Node, emit emit) { emit(1, n.GetState(), n.GetReason()) }),
		newGauge("node_volumes", "Volumes and snapshots on the node.", []string{"node"},
			func(n *v1.Node, emit emit) { emit(float64(n.GetVolumeCount())) }),
	}
}

func groupGauges() []gauge[*v1.VolumeGroup] {
	// A node can hold two groups of one class, even of one name.
	labels := []string{"node", "device_class", "vg_uuid"}
	// measured leaves out the figures of a group that is not there to be measured.
	measured := func(g *v1.VolumeGroup) *v1.VolumeGroup {
		if g.GetUuid() == "" || g.GetState() == api.GroupForeign || g.GetState() == api.GroupAbsent {
			return nil
		}
		return g
	}
	metadata := func(name, help string, read func(*v1.VolumeGroup) int64) gauge[*v1.VolumeGroup] {
		return newGauge(name, help, labels, func(g *v1.VolumeGroup, emit emit) {
			if measured(g).GetMetadataSizeBytes() > 0 {
				emit(float64(read(g)))
			}
		})
	}
	pool := func(name, help string, read func(*v1.PoolStatus) int64) gauge[*v1.VolumeGroup] {
		return newGauge(name, help, labels, func(g *v1.VolumeGroup, emit emit) {
			if p := measured(g).GetThinPool(); p != nil {
				emit(float64(read(p)))
			}
		})
	}
	trend := func(name, help string, read func(*v1.PoolTrend) float64) gauge[*v1.VolumeGroup] {
		return newGauge(name, help, labels, func(g *v1.VolumeGroup, emit emit) {
			if t := measured(g).GetThinPool().GetTrend(); t != nil {
				emit(read(t))
			}
		})
	}
	raid := func(name, help string, read func(*v1.RaidStatus) float64) gauge[*v1.VolumeGroup] {
		return newGauge(name, help, labels, func(g *v1.VolumeGroup, emit emit) {
			if r := measured(g).GetRaid(); r != nil {
				emit(read(r))
			}
		})
	}
	return append(capacityGauges("vg", labels, func(g *v1.VolumeGroup) *v1.Capacity { return measured(g).GetCapacity() }),
		newGauge("vg_state", "Always 1: the volume group's state as it stands.", []string{"node", "device_class", "vg_uuid", "state"},
			func(g *v1.VolumeGroup, emit emit) { emit(1, g.GetState()) }),
		metadata("vg_metadata_size_bytes", "The size of lvm2's metadata area.", (*v1.VolumeGroup).GetMetadataSizeBytes),
		metadata("vg_metadata_free_bytes", "The room left in lvm2's metadata area.", (*v1.VolumeGroup).GetMetadataFreeBytes),
		pool("pool_size_bytes", "The size of the thin pool.", (*v1.PoolStatus).GetSizeBytes),
		pool("pool_used_bytes", "The part of the thin pool that holds data.", (*v1.PoolStatus).GetUsedBytes),
		pool("pool_metadata_size_bytes", "The size of the thin pool's metadata.", (*v1.PoolStatus).GetMetadataSizeBytes),
		pool("pool_metadata_used_bytes", "The part of the thin pool's metadata that is in use.", (*v1.PoolStatus).GetMetadataUsedBytes),
		trend("pool_growth_bytes_per_second", "How fast the thin pool's data has grown over the last hour.", func(t *v1.PoolTrend) float64 {
			return float64(t.GetBytesPerHour()) / time.Hour.Seconds()
		}),
		trend("pool_growth_established", "Whether the thin pool has kept growing for half an hour or more.", func(t *v1.PoolTrend) float64 { return number(t.GetEstablished()) }),
		trend("pool_time_until_full_seconds", "How long the thin pool takes to fill at that rate, with all that it can grow by.", func(t *v1.PoolTrend) float64 {
			if t.SecondsUntilFull == nil {
				return math.Inf(1)
			}
			return float64(t.GetSecondsUntilFull())
		}),
		raid("raid_degraded", "Whether some array has lost redundancy.", func(r *v1.RaidStatus) float64 { return number(r.GetDegraded()) }),
		raid("raid_sync_ratio", "How far the array that is least in sync has come, from 0 to 1.", func(r *v1.RaidStatus) float64 { return r.GetSyncPercent() / 100 }),
	)
}
