package simhost

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
)

const extent = lvm.ExtentSize

type physical struct {
	uuid string
	// disk is nil once the label has been wiped.
	disk        *disk
	group       *group
	start, size int64
	closed      bool
	// lost is set if the group changed while the disk was away.
	lost bool
}

type group struct {
	uuid, name string
	tags       []string
	sequence   int64
	pvs        []*physical
	lvs        []*logical
	// poolData and poolMetadata are the bytes that its pool holds.
	poolData, poolMetadata int64
}

// logical's slices are replaced, never changed, so that reports can share them.
type logical struct {
	lvm.LV
	layout  lvm.Layout
	content string
	// zeroed is how many bytes, from the start, have been zeroed since the last write.
	zeroed int64
	// thin is set for a pool and for a copy of its metadata, and origin for a thin copy.
	thin   *thinPool
	origin *logical
	load   load
	contents
	holding
}

func (h *Host) newUUID() string {
	h.serial++
	sum := sha256.Sum256(fmt.Append(nil, h.name, h.serial))
	return dashed(hex.EncodeToString(sum[:16]))
}

func dashed(s string) string {
	return strings.Join([]string{s[:6], s[6:10], s[10:14], s[14:18], s[18:22], s[22:26], s[26:]}, "-")
}

// scope says which disks a command sees.
type scope func(*disk) bool

func (h *Host) scope(devices []string) scope {
	return func(d *disk) bool {
		return d != nil && !d.pulled && slices.Contains(devices, d.info.GetPath()) && slices.Contains(h.disks, d)
	}
}

func (g *group) visible(sees scope) bool {
	return slices.ContainsFunc(g.pvs, func(pv *physical) bool { return sees(pv.disk) })
}

func (pv *physical) missing(sees scope) bool { return pv.lost || pv.disk == nil || !sees(pv.disk) }

func (g *group) lv(name string) *logical {
	for _, lv := range g.lvs {
		if lv.Name == name {
			return lv
		}
	}
	return nil
}

func (g *group) used(pv *physical) (sum int64) {
	for _, lv := range g.lvs {
		sum += lv.BytesOn(pv.uuid)
	}
	return sum
}

// lost counts the missing disks under a volume.
func (g *group) lost(lv *logical, sees scope) (count int) {
	for _, pv := range g.pvs {
		if pv.missing(sees) && lv.BytesOn(pv.uuid) > 0 {
			count++
		}
	}
	return count
}

func (g *group) metadataRoom() (size, free int64) {
	size = slices.MinFunc(g.pvs, func(a, b *physical) int { return cmp.Compare(a.start, b.start) }).start - 4096
	free = size/2 - 2048
	for _, lv := range g.lvs {
		free -= 350
		for _, tag := range lv.Tags {
			free -= int64(len(tag) + 4)
		}
	}
	return size, free
}

func (pv *physical) report(sees scope) *lvm.PV {
	r := &lvm.PV{UUID: pv.uuid, Missing: pv.missing(sees), Start: pv.start, Size: pv.size, Free: pv.size}
	if pv.disk != nil && sees(pv.disk) {
		r.Path, r.DeviceSize = pv.disk.info.GetPath(), pv.disk.info.GetSizeBytes()
	}
	if pv.group != nil {
		r.InUse, r.Allocatable, r.Free = true, !pv.closed, pv.size-pv.group.used(pv)
	}
	return r
}

func (g *group) report(sees scope) *lvm.VG {
	vg := &lvm.VG{UUID: g.uuid, Name: g.name, Tags: g.tags, Sequence: g.sequence, ExtentSize: extent, LVs: make([]*lvm.LV, 0, len(g.lvs))}
	vg.MetadataSize, vg.MetadataFree = g.metadataRoom()
	for _, pv := range g.pvs {
		vg.PVs = append(vg.PVs, pv.report(sees))
	}
	for _, lv := range g.lvs {
		r := lv.LV
		r.Open = r.Open || r.Active && lv.openers > 0
		if lv.Parent != "" {
			r.Active = lv.Active || g.lv(lv.Parent).Active
		}
		g.reportThin(lv, &r)
		if lvm.IsRAID(r.Type) && r.Active {
			r.SyncPercent = 100
		}
		if r.Type == lvm.Thin && r.Active {
			r.DataPercent = lv.dataPercent()
		}
		if r.Type == lvm.ThinPool && r.Active {
			r.DataPercent = min(100*float64(g.poolData+g.held())/float64(r.Size), 100)
			r.MetadataPercent = min(100*float64(g.poolMetadata)/float64(r.MetadataSize), 100)
		}
		if g.lost(lv, sees) > 0 {
			r.Health = lvm.HealthPartial
		}
		vg.LVs = append(vg.LVs, &r)
	}
	return vg
}

// Report implements engine.LVM.
func (h *Host) Report(ctx context.Context, devices []string) (*lvm.Report, error) {
	report := &lvm.Report{}
	err := h.step(ctx, Step{Name: "fullreport"}, func() error {
		sees := h.scope(devices)
		for _, g := range h.groups {
			if g.visible(sees) {
				report.VGs = append(report.VGs, g.report(sees))
			}
		}
		for _, d := range h.disks {
			if sees(d) && d.pv != nil && d.pv.group == nil {
				report.Orphans = append(report.Orphans, d.pv.report(sees))
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(report.VGs, func(a, b *lvm.VG) int { return cmp.Compare(a.UUID, b.UUID) })
	return report, nil
}

// Describe implements engine.LVM.
func (h *Host) Describe(context.Context, []string) map[string]string {
	var pvs, vgs, lvs strings.Builder
	for _, vg := range h.Groups() {
		fmt.Fprintln(&vgs, vg.Name, vg.UUID, strings.Join(vg.Tags, ","))
		for _, pv := range vg.PVs {
			fmt.Fprintln(&pvs, pv.Path, vg.Name, pv.Size, pv.Free)
		}
		for _, lv := range vg.LVs {
			fmt.Fprintln(&lvs, lv.Name, vg.Name, lv.Type, lv.Size, strings.Join(lv.Tags, ","))
		}
	}
	return map[string]string{"version": "simulated\n", "pvs": pvs.String(), "vgs": vgs.String(), "lvs": lvs.String()}
}

// take gives a volume bytes on one disk, first fit, and with them whatever lies there.
func (g *group) take(lv *logical, pv *physical, bytes int64) {
	var used []lvm.Extent
	for _, other := range g.lvs {
		for _, e := range other.Extents {
			if e.PV == pv.uuid {
				used = append(used, e)
			}
		}
	}
	slices.SortFunc(used, func(a, b lvm.Extent) int { return cmp.Compare(a.Start, b.Start) })
	var at int64
	for _, next := range append(used, lvm.Extent{Start: pv.size}) {
		if size := min(next.Start-at, bytes); size > 0 {
			lv.Extents, bytes = append(slices.Clip(lv.Extents), lvm.Extent{PV: pv.uuid, Start: at, Size: size}), bytes-size
			pv.disk.inherit(lv, at, at+size)
		}
		at = next.Start + next.Size
	}
}

// inherit hands the residue in a range over to the volume that now lies there.
func (d *disk) inherit(lv *logical, from, to int64) {
	var rest []residue
	for _, r := range d.residue {
		end := r.start + r.size
		if r.start < to && from < end && lv.content == "" {
			lv.content, lv.zeroed = r.content, 0
		}
		if r.start < from {
			rest = append(rest, residue{r.start, min(end, from) - r.start, r.content})
		}
		if end > to {
			rest = append(rest, residue{max(r.start, to), end - max(r.start, to), r.content})
		}
	}
	d.residue = rest
}

// allocate gives each leg of a volume more bytes, on disks of its own. It changes nothing if they do not fit.
func (g *group) allocate(lv *logical, each int64, sees scope, paths []string) bool {
	free := map[*physical]int64{}
	var pvs []*physical
	for _, pv := range g.pvs {
		if !pv.closed && !pv.missing(sees) && (len(paths) == 0 || slices.Contains(paths, pv.disk.info.GetPath())) {
			pvs, free[pv] = append(pvs, pv), pv.size-g.used(pv)
		}
	}
	slices.SortStableFunc(pvs, func(a, b *physical) int { return cmp.Compare(free[b], free[a]) })
	shares := map[*physical]int64{}
	for set := range slices.Chunk(pvs, lv.layout.Legs()) {
		if len(set) == lv.layout.Legs() {
			share := min(each, free[set[len(set)-1]])
			for _, pv := range set {
				shares[pv] = share
			}
			each -= share
		}
	}
	if each > 0 {
		return false
	}
	for _, pv := range pvs {
		g.take(lv, pv, shares[pv])
	}
	return true
}

func (g *group) remove(lv *logical) {
	for _, pv := range g.pvs {
		pv.keepResidue(lv)
	}
	g.lvs = slices.DeleteFunc(g.lvs, func(other *logical) bool { return other == lv || other.Parent == lv.Name })
	g.sequence++
}

// relocate moves what a volume has on one disk to others.
func (g *group) relocate(lv *logical, from *physical, sees scope, paths []string) bool {
	moved := &logical{}
	g.lvs = append(g.lvs, moved)
	fits := g.allocate(moved, lv.BytesOn(from.uuid), sees, paths)
	if g.lvs = g.lvs[:len(g.lvs)-1]; fits {
		from.keepResidue(lv)
		lv.Extents = append(slices.DeleteFunc(slices.Clone(lv.Extents), func(e lvm.Extent) bool { return e.PV == from.uuid }), moved.Extents...)
	}
	return fits
}
