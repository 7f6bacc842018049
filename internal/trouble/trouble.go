// Package trouble says which nodes need a person's attention, so that the leader
// finds those that the CLI would name. Its thresholds are those of the chart's alerts.
package trouble

import (
	"slices"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// Node reports whether anything is wrong with a node.
func Node(n *v1.Node) bool {
	return n.GetState() != api.NodeReady || len(n.GetWarnings()) > 0 ||
		slices.ContainsFunc(n.GetPreconditions(), func(check *v1.Check) bool { return !check.GetPassed() }) ||
		slices.ContainsFunc(n.GetVolumeGroups(), func(g *v1.VolumeGroup) bool { return Group(g) != None })
}

// Cause is what is wrong with a volume group.
type Cause int

// The causes, gravest first.
const (
	None Cause = iota
	Foreign
	Absent
	LostRedundancy
	MissingDisk
	FaultyDisk
	Failed
	FillingPool
	FillingMetadataArea
	PoolFullSoon
)

// fullSoon is the time until full below which a pool that keeps growing is in trouble.
const fullSoon = 6 * time.Hour

// Group returns the gravest thing that is wrong with a volume group.
func Group(g *v1.VolumeGroup) Cause {
	switch {
	case g.GetState() == api.GroupForeign:
		return Foreign
	case g.GetState() == api.GroupAbsent:
		return Absent
	case g.GetRaid().GetDegraded():
		return LostRedundancy
	case g.GetReason() == api.DiskMissing:
		return MissingDisk
	case g.GetReason() == api.DiskFaulty:
		return FaultyDisk
	case g.GetState() == api.GroupFailed:
		return Failed
	case PoolFilling(g.GetThinPool()):
		return FillingPool
	case MetadataAreaFilling(g):
		return FillingMetadataArea
	case poolFullSoon(g.GetThinPool().GetTrend()):
		return PoolFullSoon
	}
	return None
}

// PoolFilling reports whether a thin pool's data or metadata is past the point at which it should have grown.
func PoolFilling(p *v1.PoolStatus) bool {
	return above(p.GetUsedBytes(), p.GetSizeBytes(), 0.82) || above(p.GetMetadataUsedBytes(), p.GetMetadataSizeBytes(), 0.7)
}

func poolFullSoon(t *v1.PoolTrend) bool {
	return t.GetEstablished() && t.SecondsUntilFull != nil && float64(t.GetSecondsUntilFull()) < fullSoon.Seconds()
}

// MetadataAreaFilling reports whether lvm2 has little room left to describe more volumes.
func MetadataAreaFilling(g *v1.VolumeGroup) bool {
	return above(g.GetMetadataSizeBytes()-g.GetMetadataFreeBytes(), g.GetMetadataSizeBytes(), 0.9)
}

func above(used, size int64, share float64) bool {
	return size > 0 && float64(used) > share*float64(size)
}
