package plan

import (
	"slices"
	"strings"

	"github.com/lvmplane/lvmplane/internal/geometry"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

const maxPoolMetadata = geometry.MaxPoolMetadata

// runPool keeps the pool active: only then is its use known, and a create would
// otherwise start and stop it, checking its metadata both times.
func (g *Group) runPool() []Step {
	pool, vg := g.Pool, g.VG
	if pool == nil || slices.ContainsFunc(g.poolParts(), g.Severed) {
		return nil
	}
	if !pool.Active {
		return []Step{step("activate the pool", g.Activation(pool))}
	}
	// The kernel keeps a pool failed, or read-only, after its disk has come back.
	if poolBroken(g.Pool) && g.ownPool && !slices.ContainsFunc(vg.LVs, func(lv *lvm.LV) bool { return lv.Pool == pool.Name && lv.Active }) {
		return []Step{step("restart the pool", lvm.StopPool{VG: vg.Name, Name: pool.Name}, g.Activation(pool))}
	}
	return nil
}

// metadataLayout mirrors a pool's metadata so that it outlives as many disks as the data does.
func (g *Group) metadataLayout() lvm.Layout {
	if n := g.Layout().Survives(); n > 0 {
		return lvm.Layout{Type: "raid1", Mirrors: n}
	}
	return lvm.Layout{}
}

// buildPool makes the pool, a part at a time, and grows it to what the config says.
func (g *Group) buildPool(in Input) []Step {
	config, vg := g.Config.GetThinPool(), g.VG
	if config == nil || config.GetExistingPool() != "" {
		return nil
	}
	// Two groups of one name can meet on a node, and device-mapper must tell their pools apart.
	name := "pool-" + strings.ToLower(vg.UUID[:min(6, len(vg.UUID))])
	part := func(name string, role tags.Role, layout lvm.Layout, size int64) []Step {
		s := Step{Name: "create " + name}
		if size < g.stripe() || size > room(vg, layout) || size > g.Largest() {
			s.Problem = Problem(NoSpace, "volume group %s is too small for its thin pool: %s needs %s, and %s is free in this layout, with %s to be left spare",
				vg.Name, name, quantity.Format(max(size, g.stripe())), quantity.Format(g.Largest()), quantity.Format(g.Config.GetSpareBytes()))
			return []Step{s}
		}
		pvs, _ := Place(vg, layout, size)
		t := tags.LV{Cluster: in.Node.Cluster, Node: g.NodeTag(in.Node), Class: g.Class, Role: role}
		s.Commands = []lvm.Command{lvm.Create{VG: vg.Name, Name: name, Tags: t.Encode(), Size: size, Layout: layout, Paths: Paths(pvs)}}
		return []Step{s}
	}
	free := g.Largest() - g.Config.GetSpareBytes()
	switch {
	case g.Pool == nil && g.poolMetadata == nil:
		size := quantity.RoundUp(geometry.PoolMetadata(config, free), g.stripe())
		if g.poolData == nil && size*(g.Layout().DataStripes()+1) > g.Largest()-g.unused(size) {
			return []Step{{Name: "create the pool", Problem: Problem(NoSpace, "volume group %s is too small for a thin pool with %s of metadata and room for its repair: %s is free in this layout, with %s to be left spare",
				vg.Name, quantity.Format(size), quantity.Format(g.Largest()), quantity.Format(g.Config.GetSpareBytes()))}}
		}
		return part(name+"-meta", tags.RolePoolMetadata, g.metadataLayout(), size)
	case g.Pool == nil && g.poolData == nil:
		return part(name, tags.RolePool, g.Layout(), g.whole(min(g.share(free+g.poolMetadata.Size), g.Largest()-g.unused(g.poolMetadata.Size))))
	case g.Pool == nil:
		command, err := lvm.FormPool(vg, g.poolData, g.poolMetadata, config.GetChunkBytes())
		if err != nil {
			return []Step{{Name: "form the pool", Problem: Problem("PoolFailed", "%v", err)}}
		}
		return []Step{step("form the pool", command)}
	}

	pool := g.Pool
	if !g.growable() {
		return nil
	}
	var steps []Step
	if want := quantity.RoundUp(min(config.GetMetadataBytes(), maxPoolMetadata), vg.ExtentSize); want > max(pool.MetadataSize, g.repairSpace().largestMetadata(pool)) {
		steps = []Step{{Name: "grow the pool's metadata", Problem: Problem(NoSpace, "the metadata of thin pool %s/%s cannot grow to %s: with room for its repair, it can have %s; add a disk",
			vg.Name, pool.Name, quantity.Format(want), quantity.Format(g.repairSpace().largestMetadata(pool)))}}
	} else {
		steps = g.extendMetadata(want)
	}
	free = g.Room() - g.Config.GetSpareBytes()
	target := g.share(pool.Size + pool.MetadataSize + free - g.overhead())
	return append(steps, g.extendData(min(target-pool.Size, g.Room()-g.unused(pool.MetadataSize)))...)
}

// unused returns how many bytes the pool's data leaves free: the spare space, which may be the room for repairing this much metadata.
func (g *Group) unused(metadata int64) int64 {
	return max(g.Config.GetSpareBytes(), g.repairSpace().forMetadata(metadata))
}

// growable reports whether lvm2 can grow the pool without checking it, or sending it queued messages.
func (g *Group) growable() bool { return g.Pool.Active && g.PoolObstacle() == nil }

func (g *Group) share(bytes int64) int64 {
	return bytes * int64(g.Config.GetThinPool().GetSizePercent()) / 100
}

func (g *Group) whole(bytes int64) int64 { return bytes / g.stripe() * g.stripe() }

// rescuePool grows a pool that nears full. Metadata comes first and may use the
// spare space, since a pool whose metadata fills needs repair offline.
func (g *Group) rescuePool() []Step {
	pool := g.Pool
	if pool == nil || !g.ownPool || g.Config == nil || !g.growable() {
		return nil
	}
	var steps []Step
	if pool.MetadataPercent >= GrowMetadata {
		steps = g.extendMetadata(min(2*pool.MetadataSize, g.repairSpace().largestMetadata(pool)))
	}
	if pool.DataPercent >= GrowData {
		steps = append(steps, g.extendData(min(max(pool.Size/4, g.stripe()), g.rescueRoom()))...)
	}
	return steps
}

// rescueRoom is how far a filling pool can grow. Its metadata must be able to double, and then to be repaired.
func (g *Group) rescueRoom() int64 {
	metadata := g.Pool.MetadataSize
	return g.Room() - max(g.Config.GetSpareBytes()+metadata*g.Layout().DataStripes(), g.repairSpace().forMetadata(3*metadata))
}

// PoolHeadroom returns how much can be written to the pool before it is FullData percent full, with all that it would grow by.
func (g *Group) PoolHeadroom() int64 {
	return Share(g.poolLimit(), FullData) - Share(g.Pool.Size, g.Pool.DataPercent)
}

// poolLimit returns the size that the pool grows to as it fills.
func (g *Group) poolLimit() int64 {
	if g.ownPool && g.Config != nil && g.growable() {
		return g.Pool.Size + g.whole(max(g.rescueRoom(), 0))
	}
	return g.Pool.Size
}

func (g *Group) extendData(by int64) []Step {
	if by = g.whole(by); by <= 0 || g.VG.Moving() != nil || g.retiring() {
		return nil
	}
	size := g.Pool.Size + by
	return []Step{step("grow the pool from "+quantity.Format(g.Pool.Size), lvm.Extend{VG: g.VG.Name, Name: g.Pool.Name, Size: size})}
}

// retiring reports whether a disk's extents still need the group's free space.
func (g *Group) retiring() bool {
	return slices.ContainsFunc(g.Config.GetRetirements(), func(r *retirement) bool { return g.VG.PV(r.GetPvUuid()) != nil })
}

func (g *Group) extendMetadata(size int64) []Step {
	if size <= g.Pool.MetadataSize {
		return nil
	}
	return []Step{step("grow the pool's metadata from "+quantity.Format(g.Pool.MetadataSize), lvm.Extend{VG: g.VG.Name, Name: g.Pool.Name, Size: size, PoolMetadata: true})}
}
