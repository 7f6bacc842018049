package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// Ready reports whether the group can hold volumes.
func (g *Group) Ready() bool {
	return g.VG != nil && !g.Foreign && g.Unfit == nil && (g.Pool != nil || !g.Thin())
}

// Status describes the group for the leader. The problem is what, if anything, keeps its plan from advancing.
func (g *Group) Status(in Input, problem *agentv1.Problem) *agentv1.Group {
	s := &agentv1.Group{DeviceClass: g.Class, Problem: cmp.Or(g.Unfit, problem), Owner: g.Owner, Existing: g.Config.GetExistingGroup() != ""}
	switch {
	case g.Foreign:
		s.State = agentv1.GroupState_GROUP_STATE_FOREIGN
	case g.Ready():
		s.State = agentv1.GroupState_GROUP_STATE_READY
	case s.Problem != nil:
		s.State = agentv1.GroupState_GROUP_STATE_FAILED
	default:
		s.State = agentv1.GroupState_GROUP_STATE_BUILDING
	}
	vg := g.VG
	if vg == nil {
		return s
	}
	s.Name, s.Uuid, s.Existing, s.RetiredDisks = vg.Name, vg.UUID, g.Existing, g.retired
	s.MetadataSizeBytes, s.MetadataFreeBytes = vg.MetadataSize/2, vg.MetadataFree
	for _, pv := range vg.PVs {
		s.Members = append(s.Members, &agentv1.Member{PvUuid: pv.UUID, DiskId: diskOf(in.Disks, pv).GetId(), UsedBytes: remaining(vg, pv), Leaving: g.leaving(pv)})
	}
	slices.SortFunc(s.Members, func(a, b *agentv1.Member) int { return cmp.Compare(a.GetPvUuid(), b.GetPvUuid()) })
	if !g.Ready() {
		return s
	}
	s.UsableBytes, s.AllocationUnitBytes, s.Full, s.Health, s.Raid = g.usable(), g.Unit(), g.Full(), g.health(), g.raid()
	pool := g.Pool
	if pool == nil {
		s.VolumeOverheadBytes = g.overhead()
		return s
	}
	s.ThinPool = &v1.PoolStatus{
		Name: pool.Name, ChunkBytes: pool.ChunkSize, SizeBytes: pool.Size, UsedBytes: Share(pool.Size, pool.DataPercent),
		MetadataSizeBytes: pool.MetadataSize, MetadataUsedBytes: Share(pool.MetadataSize, pool.MetadataPercent), MaxSizeBytes: g.poolLimit(),
	}
	for _, lv := range vg.LVs {
		if lv.Type == lvm.Thin && lv.Pool == pool.Name && !tags.DecodeLV(lv.Tags).Role.OfPool() && !slices.Contains(g.unmadeCopies, lv) {
			s.ForeignThinBytes += lv.Size
		}
	}
	for _, v := range g.Held() {
		if v.LV.Pool == pool.Name {
			s.ForeignThinBytes -= v.LV.Size
		}
	}
	return s
}

// Share returns a percentage of a size.
func Share(size int64, percent float64) int64 { return int64(float64(size) * percent / 100) }

// remaining returns the bytes on a disk, less those that a running move has copied off it.
func remaining(vg *lvm.VG, pv *lvm.PV) int64 {
	used := pv.Size - pv.Free
	if move := vg.Moving(); move != nil && !pv.Allocatable {
		used -= Share(move.BytesOn(pv.UUID), move.SyncPercent)
	}
	return used
}

func (g *Group) raid() *v1.RaidStatus {
	arrays := g.Arrays()
	if len(arrays) == 0 && !lvm.IsRAID(g.Layout().Type) {
		return nil
	}
	s := &v1.RaidStatus{SyncPercent: 100}
	for _, array := range arrays {
		s.Degraded = s.Degraded || lostDisks(g.VG, array) > 0 || array.Health == lvm.HealthRefreshNeeded
		if array.Active {
			s.SyncPercent = min(s.SyncPercent, array.SyncPercent)
		} else if tags.DecodeLV(array.Tags).Unsynced {
			s.SyncPercent = 0
		}
	}
	return s
}

// Busy reports whether an array is syncing or extents are moving, so that the status soon goes stale.
func (g *Group) Busy() bool {
	if !g.Ready() {
		return false
	}
	return g.VG.Moving() != nil || slices.ContainsFunc(g.Arrays(), Syncing)
}

// lostDisks counts the missing disks that a logical volume has extents on.
func lostDisks(vg *lvm.VG, lv *lvm.LV) (count int) {
	for _, pv := range vg.PVs {
		if pv.Missing && lv.BytesOn(pv.UUID) > 0 {
			count++
		}
	}
	return count
}

// Incomplete reports whether a logical volume has extents on a disk that is missing.
func (g *Group) Incomplete(lv *lvm.LV) bool { return lostDisks(g.VG, lv) > 0 }

// faulty reports whether the kernel has given up a leg of an array.
func faulty(lv *lvm.LV) bool {
	return lvm.IsRAID(lv.Type) && (lv.Health == lvm.HealthRefreshNeeded || lv.Stale)
}

func health(state, reason, format string, args ...any) *v1.Health {
	return &v1.Health{State: state, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Health says what is wrong with the extents of one logical volume, or is nil.
// What is wrong with a thin volume is wrong with its group.
func (g *Group) Health(lv *lvm.LV) *v1.Health {
	name, lost := g.VG.Name+"/"+lv.Name, lostDisks(g.VG, lv)
	failed := failedDisks(g.VG, lv)
	present := g.presentHealth(lv)
	switch {
	case g.Severed(lv) && len(failed) > 0:
		return health(api.HealthInaccessible, "ArrayFailed", "%s has too few working disks to be read: %s failed, %d missing", name, strings.Join(failed, ", "), lost)
	case g.Severed(lv):
		return health(api.HealthInaccessible, api.DiskMissing, "%s lies on a disk that is missing", name)
	case lost > 0:
		return health(api.HealthDegraded, "ArrayDegraded", "%s has lost %d of its disks; put them back or replace them", name, lost)
	case len(failed) > 0:
		return health(api.HealthDegraded, "ArrayDegraded", "%s has had errors on %s; if this lasts, run `lvmplane device replace`", name, strings.Join(failed, ", "))
	case present != nil && !lv.Stale:
		return present
	case faulty(lv):
		return health(api.HealthDegraded, "ArrayDegraded", "a disk of %s has had errors; replace it if this lasts", name)
	case lv.Stale:
		return health(api.HealthInaccessible, api.DiskMissing, "%s is mapped to a device that is gone", name)
	}
	return g.mappingHealth(lv)
}

func (g *Group) health() *v1.Health {
	var degraded *v1.Health
	if pool := g.Pool; pool != nil {
		for _, part := range g.poolParts() {
			h := g.Health(part)
			if h.GetState() == api.HealthInaccessible {
				return h
			}
			degraded = cmp.Or(degraded, h)
		}
		name := g.VG.Name + "/" + pool.Name
		switch {
		case pool.Health == lvm.HealthFailed:
			return health(api.HealthInaccessible, "PoolFailed", "thin pool %s has failed; it is restarted once none of its volumes is in use", name)
		case pool.Health == lvm.HealthMetadataReadOnly:
			return health(api.HealthInaccessible, "PoolReadOnly", "thin pool %s is read-only: its metadata is full or has had errors; if that lasts, %s", name, g.RepairAdvice())
		case g.poolFault() != nil:
			return g.poolFault()
		case pool.Health == lvm.HealthOutOfData || pool.DataPercent >= 100:
			return health(api.HealthDegraded, "PoolFull", "thin pool %s is full, so writes to new blocks wait and then fail", name)
		}
	}
	if missing := len(g.Missing()); missing > 0 && degraded == nil {
		reason := api.DiskMissing
		if lvm.IsRAID(g.Layout().Type) {
			reason = "ArrayDegraded"
		}
		return health(api.HealthDegraded, reason, "volume group %s is missing %d of its %d disks", g.VG.Name, missing, len(g.VG.PVs))
	}
	return cmp.Or(degraded, g.presentGroupHealth())
}
