package plan

import (
	"slices"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// A repair builds a second copy of a pool's metadata, so a pool never grows into the room for one.

// repairSpace is a volume group as a repair of its pool would find it.
type repairSpace struct {
	vg             *lvm.VG
	data, metadata lvm.Layout
	// spare is the empty volume that lvm2 adds for a repair when a pool's metadata grows, or nil.
	// In the user's volume group it may be there for another pool, and so does not count.
	spare *lvm.LV
}

func (g *Group) repairSpace() repairSpace {
	r := repairSpace{vg: g.VG, data: g.Layout(), metadata: g.metadataLayout()}
	if i := slices.IndexFunc(g.VG.LVs, (*lvm.LV).IsSpare); i >= 0 && !g.Existing {
		r.spare = g.VG.LVs[i]
	}
	return r
}

// freed returns the volume group's disks as they would be without the spare and without a repair's unfinished work.
func (r repairSpace) freed() *lvm.VG {
	vg := &lvm.VG{ExtentSize: r.vg.ExtentSize}
	for _, pv := range r.vg.PVs {
		vg.PVs = append(vg.PVs, new(*pv))
	}
	for _, lv := range r.vg.LVs {
		if lv == r.spare || lv.Unfinished() {
			for _, pv := range vg.PVs {
				pv.Free += lv.BytesOn(pv.UUID)
			}
		}
	}
	return vg
}

// room returns the size of the largest metadata that a repair could build now.
func (r repairSpace) room() int64 {
	free := room(r.freed(), r.metadata)
	if lvm.IsRAID(r.metadata.Type) {
		free -= r.vg.ExtentSize
	}
	return max(free, 0)
}

// forMetadata returns how many bytes the pool's data must leave free, so that this much metadata still fits.
func (r repairSpace) forMetadata(size int64) int64 {
	if lvm.IsRAID(r.data.Type) {
		return (size + r.vg.ExtentSize) * r.data.DataStripes()
	}
	if r.spare != nil {
		size -= r.spare.Size
	}
	return max(size, 0)
}

// largestMetadata returns the size that the pool's metadata can grow to and still be repaired.
// A pool that has no room for a repair as it is has nothing to lose, and may take what there is.
func (r repairSpace) largestMetadata(pool *lvm.LV) int64 {
	size, repair := pool.MetadataSize, r.room()
	largest := size + room(r.vg, r.metadata)
	if repair >= size {
		largest = min(largest, (size+repair)/2/r.vg.ExtentSize*r.vg.ExtentSize)
	}
	return min(largest, maxPoolMetadata)
}

// PlanRepair returns the volume in which the repair with this id builds the pool's new metadata, and
// the spare that must first be removed, if any. It does not look at whether the pool is in use.
func (g *Group) PlanRepair(node Node, id string) (create lvm.Create, spare *lvm.LV, _ *agentv1.Problem) {
	vg, pool := g.VG, g.Pool
	switch {
	case pool == nil || vg.PoolMetadata(pool) == nil:
		return create, nil, Problem(NotFound, "volume group %s has no thin pool", vg.Name)
	case !g.ownPool:
		return create, nil, Problem("NotOurs", "thin pool %s/%s is not repaired: %s", vg.Name, pool.Name, g.RepairAdvice())
	case len(g.Missing()) > 0:
		return create, nil, Problem("DiskMissing", "thin pool %s/%s is not repaired while a disk is missing; put the disk back or replace it first", vg.Name, pool.Name)
	case vg.Moving() != nil:
		return create, nil, Problem("Moving", "thin pool %s/%s is not repaired while extents are being moved; wait for that to end", vg.Name, pool.Name)
	case g.repairSpace().room() < pool.MetadataSize:
		wayOut := "add a disk to the class"
		for _, lv := range vg.LVs {
			if !lv.Hidden && !lv.Unfinished() && tags.DecodeLV(lv.Tags).Role == tags.RolePoolMetadata {
				wayOut = "add a disk to the class, or remove the metadata that an earlier repair has kept with `lvremove " + vg.Name + "/" + lv.Name + "` on the node"
			}
		}
		return create, nil, Problem(NoSpace, "the repair of thin pool %s/%s needs %s for new metadata, and %s is free; %s",
			vg.Name, pool.Name, quantity.Format(pool.MetadataSize), quantity.Format(g.repairSpace().room()), wayOut)
	}
	own := tags.LV{Cluster: node.Cluster, Node: g.NodeTag(node), Class: g.Class, Role: tags.RolePoolMetadata, Repair: id}
	pvs, _ := Place(g.repairSpace().freed(), g.metadataLayout(), pool.MetadataSize)
	create = lvm.Create{VG: vg.Name, Name: lvm.RepairName(pool, id), Tags: own.Encode(), Size: pool.MetadataSize, Layout: g.metadataLayout(), Paths: Paths(pvs)}
	return create, g.repairSpace().spare, nil
}
