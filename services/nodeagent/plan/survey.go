// Package plan decides, from a node's config and what it observes, whose each
// volume group is, what state it is in and what to do to it next. It has no I/O,
// clock or goroutine.
package plan

import (
	"cmp"
	"fmt"
	"slices"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// The reasons of the problems that the leader tells from the rest.
const (
	NoSpace  = "NoSpace"
	InUse    = "InUse"
	NotFound = "NotFound"
)

// Problem returns a problem whose message is formatted as by fmt.Sprintf.
func Problem(reason, format string, args ...any) *agentv1.Problem {
	return &agentv1.Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Node says whose agent this is.
type Node struct {
	Cluster, Name string
	// VGPrefix goes before a class's name to make its group's.
	VGPrefix string
	// NoActivation is set if nothing can be activated.
	NoActivation bool
}

// Input is all that a plan depends on.
type Input struct {
	Node Node
	// Config is nil if the node has never had one.
	Config *agentv1.Config
	Report *lvm.Report
	Disks  []*v1.Disk
	// HeldBack is set while a precondition fails.
	HeldBack bool
	// Nonce is random. New physical volumes get their UUIDs from it.
	Nonce string
	// StoppedPools says, by the UUID of its volume group, why a thin pool is not running.
	StoppedPools map[string]*v1.Health
}

// Group is a volume group that concerns this cluster, or a class that has none yet.
type Group struct {
	// VG is nil if the class has no group.
	VG    *lvm.VG
	Class string
	// Config is nil if the node's config does not list the class.
	Config *agentv1.GroupConfig
	// Primary marks the group that the config means. Another of the same class, on
	// a disk that was moved here or has come back, is served but not built on.
	Primary bool
	// Owner is the node in the tags, and Foreign is set if that is not this node.
	Owner   string
	Foreign bool
	// Existing is set if the user made the group.
	Existing bool
	// Pool is the class's thin pool, once it is one.
	Pool *lvm.LV
	// Volumes are our volumes and snapshots. A foreign group has none.
	Volumes []*Volume
	// Copies are those that are not live, and Scratch the snapshots that transfers are read from.
	Copies, Scratch []*Volume
	// Unfit says why the group cannot serve its class.
	Unfit *agentv1.Problem

	// faults are those of its disks, and damage has a message for each that has a bad copy of the metadata.
	faults []fault
	damage []string

	retired []string
	// poolData and poolMetadata are the parts of a pool that has not been formed yet.
	poolData, poolMetadata *lvm.LV
	ownPool                bool
	// node names this node in advice, and poolStopped says why the pool is not running.
	node         string
	poolStopped  *v1.Health
	unmadeCopies []*lvm.LV
	rolledBack   []*Volume
}

// Volume is a volume or a snapshot of ours.
type Volume struct {
	LV   *lvm.LV
	Tags tags.LV
	// Replaced is the logical volume whose place it has taken, until that rollback has been finished.
	Replaced *lvm.LV
}

// Key tells groups apart, also before they exist.
func (g *Group) Key() string {
	if g.VG == nil {
		return "class " + g.Class
	}
	return g.VG.UUID
}

// Layout returns how the group's thick volumes, or its pool, are spread over disks.
func (g *Group) Layout() lvm.Layout {
	l := g.Config.GetLayout()
	return lvm.Layout{Type: l.GetType(), Stripes: int(l.GetStripes()), Mirrors: int(l.GetMirrors()), StripeSize: l.GetStripeBytes()}
}

// Thin reports whether the group's volumes are thin.
func (g *Group) Thin() bool { return g.Pool != nil || g.Config.GetThinPool() != nil }

// NodeTag returns the node for the tags of a new logical volume: none in a group whose own tags say it.
func (g *Group) NodeTag(node Node) string {
	if g.Existing {
		return node.Name
	}
	return ""
}

// Survey returns the groups that concern this cluster, those that exist first.
func Survey(in Input) []*Group {
	var groups []*Group
	for _, vg := range in.Report.VGs {
		if g := examine(in, vg); g != nil {
			groups = append(groups, g)
		}
	}
	for _, config := range in.Config.GetGroups() {
		class := config.GetDeviceClass()
		var primary *Group
		for _, g := range groups {
			if g.Class != class || g.Foreign {
				continue
			}
			g.Config = config
			if g.VG.UUID == config.GetVgUuid() || config.GetVgUuid() == "" && primary == nil && serves(g, config) {
				primary = g
			}
		}
		switch {
		case primary != nil:
			primary.Primary = true
		case config.GetVgUuid() == "":
			groups = append(groups, &Group{Class: class, Config: config, Primary: true, Unfit: unbuildable(in, config)})
		}
	}
	for _, g := range groups {
		if g.VG != nil && !g.Foreign {
			g.findPool()
			g.surveyPool(in)
			g.surveyRollbacks()
			g.Unfit = g.unfit()
		}
	}
	return groups
}

func serves(g *Group, config *agentv1.GroupConfig) bool {
	if name := config.GetExistingGroup(); name != "" {
		return g.VG.Name == name
	}
	return !g.Existing
}

// examine returns nil for a group that is none of this cluster's business.
func examine(in Input, vg *lvm.VG) *Group {
	own := tags.DecodeGroup(vg.Tags)
	if own.Cluster != "" && own.Cluster != in.Node.Cluster {
		return nil
	}
	g := &Group{VG: vg, Class: own.Class, Owner: own.Node, Existing: own.Cluster == "", retired: withPresentIDs(in, own.Retired)}
	if g.Existing {
		g.Class, g.Owner = namedBy(in, vg), in.Node.Name
	}
	for _, lv := range vg.LVs {
		t := tags.DecodeLV(vg.TagsOf(lv))
		if t.Cluster != in.Node.Cluster || lv.Hidden {
			continue
		}
		switch {
		case g.Add(&Volume{LV: lv, Tags: t}):
		case t.Role == tags.RolePool && lv.Type == lvm.ThinPool:
			g.Pool, g.ownPool = lv, true
		case t.Role == tags.RolePool:
			g.poolData = lv
		case t.Role == tags.RolePoolMetadata:
			g.poolMetadata = lv
		}
		if g.Existing && t.Node != in.Node.Name {
			g.Owner = t.Node
		}
		if g.Existing && (t.Identity != nil || t.Copy != nil) {
			g.Class = cmp.Or(g.Class, t.Class)
		}
	}
	if g.Existing && g.Class == "" {
		return nil
	}
	if g.Foreign = g.Owner != in.Node.Name; g.Foreign {
		g.Volumes, g.Copies, g.Scratch, g.Pool = nil, nil, nil, nil
	}
	g.examineDisks(in)
	return g
}

// namedBy returns the class whose config names a group that the user made.
func namedBy(in Input, vg *lvm.VG) string {
	for _, config := range in.Config.GetGroups() {
		if config.GetExistingGroup() == "" {
			continue
		}
		if config.GetVgUuid() == vg.UUID || config.GetVgUuid() == "" && config.GetExistingGroup() == vg.Name && named(in, vg.Name) == 1 {
			return config.GetDeviceClass()
		}
	}
	return ""
}

func named(in Input, name string) (count int) {
	for _, vg := range in.Report.VGs {
		if vg.Name == name {
			count++
		}
	}
	return count
}

// unbuildable says why a class that names the user's group has none.
func unbuildable(in Input, config *agentv1.GroupConfig) *agentv1.Problem {
	name := config.GetExistingGroup()
	switch count := named(in, name); {
	case name == "":
		return nil
	case count == 0:
		return Problem("GroupNotFound", "volume group %q does not exist on this node", name)
	case count > 1:
		return Problem("GroupAmbiguous", "%d volume groups are named %q; rename one with vgrename", count, name)
	default:
		return Problem("GroupTaken", "volume group %q belongs to another cluster, node or device class", name)
	}
}

func (g *Group) findPool() {
	name := g.Config.GetThinPool().GetExistingPool()
	if g.Config == nil && g.Pool == nil {
		for _, v := range g.Held() {
			name = cmp.Or(name, v.LV.Pool)
		}
	}
	if name == "" {
		return
	}
	g.Pool, g.ownPool = nil, false
	if lv := g.VG.LV(name); lv != nil && lv.Type == lvm.ThinPool {
		g.Pool = lv
	}
}

func (g *Group) unfit() *agentv1.Problem {
	pool := g.Config.GetThinPool()
	switch {
	case g.VG.Exported:
		return Problem("GroupExported", "volume group %s is exported; run vgimport", g.VG.Name)
	case pool.GetExistingPool() != "" && g.Pool == nil:
		return Problem("PoolNotFound", "volume group %s has no thin pool named %q", g.VG.Name, pool.GetExistingPool())
	case g.Config != nil && pool == nil && g.Pool != nil:
		return Problem("WrongKind", "the class is thick, but its volume group %s has a thin pool", g.VG.Name)
	case pool != nil && g.Pool == nil && len(g.Held()) > 0:
		return Problem("WrongKind", "the class is thin, but its volume group %s has volumes and no pool", g.VG.Name)
	}
	return nil
}

// Missing returns the group's physical volumes that are not there.
func (g *Group) Missing() []*lvm.PV {
	return slices.DeleteFunc(slices.Clone(g.VG.PVs), func(pv *lvm.PV) bool { return !pv.Missing })
}

// Arrays returns the RAID volumes that hold our data.
func (g *Group) Arrays() []*lvm.LV {
	return slices.DeleteFunc(g.allocated(), func(lv *lvm.LV) bool { return !lvm.IsRAID(lv.Type) })
}

// allocated returns the logical volumes whose extents hold our data.
func (g *Group) allocated() []*lvm.LV {
	list := g.poolParts()
	for _, v := range g.Held() {
		if v.LV.Type != lvm.Thin {
			list = append(list, v.LV)
		}
	}
	return list
}

func (g *Group) poolParts() []*lvm.LV {
	var parts []*lvm.LV
	if g.Pool != nil {
		for _, lv := range g.VG.LVs {
			if lv.Parent == g.Pool.Name {
				parts = append(parts, lv)
			}
		}
	}
	return parts
}
