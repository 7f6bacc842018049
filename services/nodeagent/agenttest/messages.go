package agenttest

import (
	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
)

// Thick returns the config of a linear, thick class on some disks.
func Thick(class string, diskIDs ...string) *agentv1.GroupConfig {
	return &agentv1.GroupConfig{DeviceClass: class, TakeDisks: diskIDs, FsType: "ext4", Erase: true, Layout: &agentv1.LayoutConfig{Type: "linear", Stripes: 1}}
}

// Thin is Thick with a pool of a share of the group.
func Thin(class string, percent int32, diskIDs ...string) *agentv1.GroupConfig {
	config := Thick(class, diskIDs...)
	config.ThinPool = &agentv1.PoolConfig{SizePercent: percent}
	return config
}

// Laid gives a class a layout.
func Laid(config *agentv1.GroupConfig, layout string, stripes, mirrors int32) *agentv1.GroupConfig {
	config.Layout = &agentv1.LayoutConfig{Type: layout, Stripes: stripes, Mirrors: mirrors, StripeBytes: 64 << 10}
	return config
}

// Create returns an order for a new block volume.
func Create(g *agentv1.Group, id string, size int64) *agentv1.Order {
	identity := &agentv1.Identity{Id: id, Name: "name of " + id, DeviceClass: g.GetDeviceClass()}
	return &agentv1.Order{Id: id, VgUuid: g.GetUuid(), Action: &agentv1.Order_Create{Create: &agentv1.CreateVolume{Identity: identity, SizeBytes: size}}}
}

// Copy returns an order for a clone of a source or, with no size, for a snapshot.
func Copy(g *agentv1.Group, id, source string, size int64) *agentv1.Order {
	order := Create(g, id, size)
	identity := order.GetCreate().GetIdentity()
	identity.SourceId, identity.Snapshot = source, size == 0
	return order
}

// Grow returns an order to expand a volume.
func Grow(g *agentv1.Group, id string, size int64) *agentv1.Order {
	return &agentv1.Order{Id: id, VgUuid: g.GetUuid(), Action: &agentv1.Order_Update{Update: &agentv1.UpdateVolume{SizeBytes: size}}}
}

// RollBack returns an order to take a volume back to a snapshot, and to save its content under an id.
func RollBack(g *agentv1.Group, volume, snapshot, saved string) *agentv1.Order {
	what := &agentv1.RollBackVolume{VolumeId: volume, SnapshotId: snapshot, SavedName: "name of " + saved}
	return &agentv1.Order{Id: saved, VgUuid: g.GetUuid(), Action: &agentv1.Order_RollBack{RollBack: what}}
}

// Delete returns an order to erase and delete a volume.
func Delete(g *agentv1.Group, id string) *agentv1.Order {
	return &agentv1.Order{Id: id, VgUuid: g.GetUuid(), Action: &agentv1.Order_Delete{Delete: &agentv1.DeleteVolume{Erase: true}}}
}

// Adopt returns an order to adopt, under an id, what a query has described.
func Adopt(lv *agentv1.LogicalVolume, id string) *agentv1.Order {
	lv.Identity.Id = id
	return &agentv1.Order{Id: id, VgUuid: lv.GetVgUuid(), Action: &agentv1.Order_Adopt{Adopt: &agentv1.AdoptVolume{Identity: lv.GetIdentity(), LvUuid: lv.GetLvUuid()}}}
}

// AdoptGroup returns an order to take over another node's group.
func AdoptGroup(g *agentv1.Group) *agentv1.Order {
	return &agentv1.Order{Id: "adoption", VgUuid: g.GetUuid(), Action: &agentv1.Order_AdoptGroup{AdoptGroup: &agentv1.AdoptGroup{}}}
}

// Adoptable returns the query that describes "group/volume".
func Adoptable(path string) *agentv1.Query {
	return &agentv1.Query{Question: &agentv1.Query_AdoptableVolume{AdoptableVolume: path}}
}

// Wipeable returns the query that probes a disk before a wipe.
func Wipeable(diskID string) *agentv1.Query {
	return &agentv1.Query{Question: &agentv1.Query_WipeableDisk{WipeableDisk: diskID}}
}

// Wipe returns an order to wipe the signatures that a disk was seen to have.
func Wipe(id string, disk *v1.Disk) *agentv1.Order {
	return &agentv1.Order{Id: id, Action: &agentv1.Order_Wipe{Wipe: &agentv1.WipeDisk{DiskId: disk.GetId(), Signatures: disk.GetSignatures()}}}
}

// Retire returns the retirement of a group's disk, with a replacement unless that is empty.
func Retire(g *agentv1.Group, diskID, replacement string) *agentv1.Retirement {
	r := &agentv1.Retirement{VgUuid: g.GetUuid(), DiskId: diskID, ReplacementDiskId: replacement}
	for _, member := range g.GetMembers() {
		if member.GetDiskId() == diskID {
			r.PvUuid = member.GetPvUuid()
		}
	}
	return r
}

// Retirable returns the query that checks a retirement.
func Retirable(r *agentv1.Retirement) *agentv1.Query {
	return &agentv1.Query{Question: &agentv1.Query_Retirement{Retirement: r}}
}
