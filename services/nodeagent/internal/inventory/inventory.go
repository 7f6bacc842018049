// Package inventory caches what the node's disks and lvm2 show. It reads both, and changes neither.
//
// The executor patches the cached state after each command, so a create needs no
// second scan. After a command that fails, the state is invalidated, and lvm2 is
// read again before anything is decided.
package inventory

import (
	"context"
	"crypto/rand"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/metrics"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// busyScanInterval applies while an array syncs or extents move.
const busyScanInterval = 3 * time.Second

// Host is what an Inventory reads.
type Host interface {
	Scan(ctx context.Context) ([]*v1.Disk, error)
	Report(ctx context.Context, devices []string) (*lvm.Report, error)
	Check(ctx context.Context, classes []*agentv1.GroupConfig) []*v1.Check
	Watch(ctx context.Context, disks, report func())
}

// Config is what an Inventory needs.
type Config struct {
	Node                  plan.Node
	Host                  Host
	ScanInterval, Timeout time.Duration
	// Wake tells the engine that a scan is due. It must not block.
	Wake    func()
	Logger  *slog.Logger
	Metrics *metrics.Metrics
}

// Inventory is one node's cached state. Only RequestScan and Watch may be called without the lvm lock.
type Inventory struct {
	cfg           Config
	scanRequested atomic.Bool
	// lastDisks is in.Disks, for Watch.
	lastDisks atomic.Pointer[[]*v1.Disk]

	in      plan.Input
	groups  []*plan.Group
	volumes map[string]*Volume
	// unreadable says, by UUID, why lvm2's word on a volume group cannot be taken.
	unreadable     map[string]*agentv1.Problem
	checks         []*v1.Check
	stale, patched bool
	scanErr        error
	scanRetry      retry.Backoff
	nextScan       time.Time
}

// Volume is a volume of ours, with its volume group.
type Volume struct {
	*plan.Volume
	Group *plan.Group
	// Twin is another volume group that holds the same id, as a cloned one does.
	Twin *plan.Group
}

// ID returns the volume's id, or "" if it is not live.
func (v *Volume) ID() string { return v.Tags.Identity.GetId() }

// Deleting reports whether the volume is certain to go.
func (v *Volume) Deleting() bool { return v.Tags.Stage == agentv1.Stage_STAGE_DELETING }

// New returns an Inventory that has read nothing yet.
func New(cfg Config) *Inventory {
	inv := &Inventory{cfg: cfg, in: plan.Input{Node: cfg.Node, Report: &lvm.Report{}, Nonce: rand.Text()}}
	inv.lastDisks.Store(new([]*v1.Disk))
	return inv
}

// Node says whose agent this is.
func (inv *Inventory) Node() plan.Node { return inv.cfg.Node }

// Input returns all that a plan depends on.
func (inv *Inventory) Input() plan.Input { return inv.in }

// SetConfig sets the config for Input, and for the next Survey.
func (inv *Inventory) SetConfig(config *agentv1.Config) { inv.in.Config = config }

// RenewNonce gives a disk that is taken again another UUID.
func (inv *Inventory) RenewNonce() { inv.in.Nonce += "+" }

// SetPoolStopped records why a volume group's thin pool is not running, or with nil that nothing is known against it.
func (inv *Inventory) SetPoolStopped(uuid string, health *v1.Health) {
	if inv.in.StoppedPools == nil {
		inv.in.StoppedPools = map[string]*v1.Health{}
	}
	inv.in.StoppedPools[uuid] = health
	inv.Invalidate()
}

// Checks returns the node's preconditions.
func (inv *Inventory) Checks() []*v1.Check { return inv.checks }

// Groups returns the volume groups that concern this cluster.
func (inv *Inventory) Groups() []*plan.Group { return inv.groups }

// Group returns the volume group with this UUID, if it is there and can be read.
func (inv *Inventory) Group(uuid string) *plan.Group {
	for _, g := range inv.groups {
		if g.VG != nil && g.VG.UUID == uuid && inv.unreadable[uuid] == nil {
			return g
		}
	}
	return nil
}

// Unreadable says why a volume group is kept from an earlier scan and must not be changed, or is nil.
func (inv *Inventory) Unreadable(uuid string) *agentv1.Problem { return inv.unreadable[uuid] }

// Devices returns the paths that lvm2 must see to change a volume group.
func (inv *Inventory) Devices(g *plan.Group) []string { return plan.Devices(g.VG, inv.in.Disks) }

// Volumes returns our volumes by id. The caller must not change the map.
func (inv *Inventory) Volumes() map[string]*Volume { return inv.volumes }

// Volume returns the volume with this id, or nil.
func (inv *Inventory) Volume(id string) *Volume { return inv.volumes[id] }

// VolumeIn returns a volume group's volume with this id, or nil.
func (inv *Inventory) VolumeIn(g *plan.Group, id string) *Volume {
	v := inv.volumes[id]
	if v == nil || v.Group == g {
		return v
	}
	for _, v := range g.Volumes {
		if v.Tags.Identity.GetId() == id {
			return &Volume{Volume: v, Group: g}
		}
	}
	return nil
}

// Add puts a logical volume that has just been made into the cached state.
func (inv *Inventory) Add(g *plan.Group, lv *lvm.LV) *Volume {
	v := &Volume{Volume: &plan.Volume{LV: lv, Tags: tags.DecodeLV(lv.Tags)}, Group: g}
	g.VG.LVs = append(g.VG.LVs, lv)
	if g.Add(v.Volume); v.Tags.Identity != nil {
		inv.volumes[v.ID()] = v
	}
	return v
}

// Remove takes a thick volume that has just been removed out of the cached state. Its extents must be known.
func (inv *Inventory) Remove(v *Volume) {
	g := v.Group
	for _, extent := range v.LV.Extents {
		g.VG.PV(extent.PV).Free += extent.Size
	}
	g.VG.LVs = slices.DeleteFunc(slices.Clone(g.VG.LVs), func(lv *lvm.LV) bool { return lv == v.LV })
	g.Volumes = slices.DeleteFunc(slices.Clone(g.Volumes), func(other *plan.Volume) bool { return other == v.Volume })
	delete(inv.volumes, v.ID())
}

// Err returns why the last scan failed, or nil.
func (inv *Inventory) Err() error { return inv.scanErr }

// Stale reports whether the cached state may be wrong.
func (inv *Inventory) Stale() bool { return inv.stale }

// Invalidate has the disks and lvm2 read again before anything else is decided.
func (inv *Inventory) Invalidate() {
	inv.stale = true
	inv.nextScan = time.Time{}
	inv.cfg.Wake()
}

// Patched reports whether a command has run since the last scan.
func (inv *Inventory) Patched() bool { return inv.patched }

// MarkPatched notes that a command has run.
func (inv *Inventory) MarkPatched() { inv.patched = true }

// RequestScan asks for a scan, and leaves the cached state in use until then.
func (inv *Inventory) RequestScan() {
	inv.scanRequested.Store(true)
	inv.cfg.Wake()
}

// TakeScanRequest reports whether a scan has been asked for since it was last called.
func (inv *Inventory) TakeScanRequest() bool { return inv.scanRequested.Swap(false) }

// NextScan returns when the next scan is due.
func (inv *Inventory) NextScan() time.Time { return inv.nextScan }

// ScanBy brings the next scan forward to a time.
func (inv *Inventory) ScanBy(t time.Time) {
	if t.Before(inv.nextScan) {
		inv.nextScan = t
	}
}

// ScanSoon has the next scan come within a few seconds.
func (inv *Inventory) ScanSoon() { inv.ScanBy(time.Now().Add(busyScanInterval)) }
