package simhost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

var (
	errNoSpace = errors.New("insufficient free space")
	errPartial = errors.New("cannot change the volume group while physical volumes are missing")
)

// Do implements engine.LVM. A test may call it too, to make what a user would.
func (h *Host) Do(ctx context.Context, devices []string, command lvm.Command) error {
	name := command.Args()[0]
	return h.step(ctx, Step{Name: name, Command: command}, func() error {
		r := &run{h: h, sees: h.scope(devices)}
		if err := r.checkWritable(command); err != nil {
			return refusal(name, "%v", err)
		}
		if err := r.do(command); err != nil {
			return refusal(name, "%v", err)
		}
		if r.cut {
			return ErrCut
		}
		return nil
	})
}

// run is one command.
type run struct {
	h    *Host
	sees scope
	// cut is set once it has been stopped between two steps.
	cut bool
}

func (r *run) do(command lvm.Command) error {
	switch c := command.(type) {
	case lvm.LabelDisk:
		return r.label(c)
	case lvm.CreateGroup:
		return r.createGroup(c)
	case lvm.ExtendGroup:
		return r.inGroup(c.VG, func(g *group) error { return r.join(g, c.Path) })
	case lvm.GrowDisk:
		return r.onDisk(c.Path, func(g *group, pv *physical) error { pv.resize(); return r.whole(g) })
	case lvm.CloseDisk:
		return r.onDisk(c.Path, func(_ *group, pv *physical) error { pv.closed = true; return nil })
	case lvm.OpenDisk:
		return r.onDisk(c.Path, func(_ *group, pv *physical) error { pv.closed = false; return nil })
	case lvm.RestoreDisk:
		return r.onDisk(c.Path, func(_ *group, pv *physical) error { pv.lost = false; return nil })
	case lvm.TagGroup:
		return r.inGroup(c.VG, func(g *group) error { g.tags = c.Edit.Apply(g.tags); return nil })
	case lvm.Create:
		return r.inWholeGroup(c.VG, func(g *group) error { return r.create(g, c) })
	case lvm.Extend:
		return r.onVolume(c.VG+"/"+c.Name, true, func(g *group, lv *logical) error { return r.extend(g, lv, c) })
	case lvm.Change:
		return r.onVolume(c.VG+"/"+c.Name, !c.Edit.Empty(), func(g *group, lv *logical) error { return r.change(g, lv, c) })
	case lvm.Adopt:
		return r.onVolume(c.VG+"/"+c.Name, true, func(_ *group, lv *logical) error {
			if lv.UUID == c.UUID {
				lv.Tags = tags.Edit{Add: c.Tags}.Apply(lv.Tags)
			}
			return nil
		})
	case lvm.Deactivate:
		return r.onVolume(c.VG+"/"+c.Name, false, func(_ *group, lv *logical) error {
			if lv.Open || lv.Active && lv.openers > 0 {
				return errors.New("the logical volume is in use")
			}
			lv.Active, lv.Suspended = false, false
			return nil
		})
	case lvm.Protect:
		return r.onVolume(c.VG+"/"+c.Name, true, func(_ *group, lv *logical) error {
			if lv.ReadOnly {
				return errors.New("the logical volume is already read only")
			}
			lv.ReadOnly = true
			return nil
		})
	case lvm.Rename:
		return r.rename(c)
	case lvm.ActivatePart:
		return r.onVolume(c.VG+"/"+c.Name, false, func(_ *group, lv *logical) error { lv.Active = true; return nil })
	case lvm.PoolMessages:
		return r.tell(c)
	case lvm.StopPool:
		return r.do(lvm.Deactivate(c))
	case lvm.Refresh:
		return r.onVolume(c.VG+"/"+c.Name, false, func(_ *group, lv *logical) error {
			if lv.Hidden {
				return errors.New("not permitted on a hidden volume")
			}
			lv.Suspended = false
			return nil
		})
	case lvm.MoveExtents:
		return r.onDisk(c.From, func(g *group, pv *physical) error {
			if lv := g.lv(c.Name); lv == nil || !g.relocate(lv, pv, r.sees, c.To) {
				return errNoSpace
			}
			return nil
		})
	case lvm.Backup:
		_, err := r.group(c.VG)
		return err
	case lvm.ActivateAll:
		return r.activateAll(c)
	case lvm.Batch:
		return r.batch(c)
	case lvm.Destruction:
		return r.destroy(c.Args())
	}
	return fmt.Errorf("%T is not simulated", command)
}

func (r *run) disk(path string) (*disk, error) {
	for _, d := range r.h.disks {
		if d.info.GetPath() == path && r.sees(d) {
			return d, nil
		}
	}
	return nil, fmt.Errorf("no device found for %s", path)
}

func (r *run) group(name string) (found *group, _ error) {
	for _, g := range r.h.groups {
		if g.name == name && g.visible(r.sees) {
			if found != nil {
				return nil, fmt.Errorf("several volume groups are named %s", name)
			}
			found = g
		}
	}
	if found == nil {
		return nil, fmt.Errorf("volume group %s not found", name)
	}
	return found, nil
}

func (r *run) whole(g *group) error {
	if slices.ContainsFunc(g.pvs, func(pv *physical) bool { return pv.missing(r.sees) }) {
		return errPartial
	}
	return nil
}

// commit records a change, and with it which disks were missing.
func (r *run) commit(g *group, err error) error {
	if err == nil {
		g.sequence++
		for _, pv := range g.pvs {
			pv.lost = pv.missing(r.sees)
		}
	}
	return err
}

func (r *run) inGroup(name string, effect func(*group) error) error {
	g, err := r.group(name)
	if err != nil {
		return err
	}
	return r.commit(g, effect(g))
}

func (r *run) inWholeGroup(name string, effect func(*group) error) error {
	return r.inGroup(name, func(g *group) error {
		if err := r.whole(g); err != nil {
			return err
		}
		return effect(g)
	})
}

func (r *run) onDisk(path string, effect func(*group, *physical) error) error {
	d, err := r.disk(path)
	if err != nil || d.pv == nil || d.pv.group == nil {
		return cmp.Or(err, fmt.Errorf("%s is in no volume group", path))
	}
	g := d.pv.group
	return r.commit(g, effect(g, d.pv))
}

func (r *run) onVolume(path string, commits bool, effect func(*group, *logical) error) error {
	vg, name, _ := strings.Cut(path, "/")
	g, err := r.group(vg)
	if err != nil {
		return err
	}
	lv := g.lv(name)
	if lv == nil {
		return fmt.Errorf("failed to find logical volume %s", path)
	}
	if err = effect(g, lv); commits {
		return r.commit(g, err)
	}
	return err
}

func (r *run) label(c lvm.LabelDisk) error {
	d, err := r.disk(c.Path)
	switch {
	case err != nil:
		return err
	case d.pv != nil && d.pv.group != nil || len(d.info.GetSignatures()) > 0 || len(d.info.GetObstacles()) > 0:
		return fmt.Errorf("%s is not blank", c.Path)
	case d.info.GetSizeBytes() < c.MetadataSize+quantity.Mi:
		return fmt.Errorf("%s is too small for its metadata area", c.Path)
	}
	d.pv, d.residue = &physical{uuid: dashed(c.UUID), disk: d, start: c.MetadataSize + quantity.Mi}, nil
	d.pv.resize()
	return nil
}

func (pv *physical) resize() { pv.size = (pv.disk.info.GetSizeBytes() - pv.start) / extent * extent }

func (r *run) join(g *group, paths ...string) error {
	var pvs []*physical
	for _, path := range paths {
		d, err := r.disk(path)
		if err != nil || d.pv == nil || d.pv.group != nil {
			return cmp.Or(err, fmt.Errorf("%s is not a free physical volume", path))
		}
		pvs = append(pvs, d.pv)
	}
	for _, pv := range pvs {
		pv.group, pv.closed, g.pvs = g, false, append(g.pvs, pv)
	}
	return nil
}

func (r *run) createGroup(c lvm.CreateGroup) error {
	if _, err := r.group(c.Name); err == nil || len(c.Paths) == 0 {
		return fmt.Errorf("a volume group called %s exists already, or has no disks", c.Name)
	}
	g := &group{uuid: r.h.newUUID(), name: c.Name, tags: c.Tags, sequence: 1}
	if err := r.join(g, c.Paths...); err != nil {
		return err
	}
	r.h.groups = append(r.h.groups, g)
	return nil
}

func (r *run) create(g *group, c lvm.Create) error {
	lv := &logical{LV: lvm.LV{UUID: r.h.newUUID(), Name: c.Name, Tags: c.Tags, Type: lvm.Thin, Size: quantity.RoundUp(c.Size, extent), Pool: c.Pool}}
	_, room := g.metadataRoom()
	switch origin, pool := g.lv(c.Origin), g.lv(c.Pool); {
	case g.lv(c.Name) != nil:
		return fmt.Errorf("logical volume %s exists already", c.Name)
	case room < 1024:
		return errors.New("the metadata area is full")
	case c.Origin != "" && (origin == nil || origin.Type != lvm.Thin):
		return fmt.Errorf("%s is not a thin volume", c.Origin)
	case c.Origin != "":
		lv.Size, lv.Pool, lv.ReadOnly = origin.Size, origin.Pool, c.ReadOnly
		return r.createThin(g, lv, origin)
	case c.Pool != "" && (pool == nil || pool.Type != lvm.ThinPool):
		return fmt.Errorf("%s is not a thin pool", c.Pool)
	case c.Pool != "":
		return r.createThin(g, lv, nil)
	default:
		lv.Type, lv.layout, lv.Size = lvm.Linear, c.Layout, quantity.RoundUp(c.Size, extent*c.Layout.DataStripes())
		each := lv.Size / c.Layout.DataStripes()
		if c.Layout.Legs() > 1 {
			lv.Type = c.Layout.Type
		}
		if lvm.IsRAID(lv.Type) {
			lv.Legs, each = make([]string, 2*c.Layout.Legs()), each+extent
		}
		if !g.allocate(lv, each, r.sees, c.Paths) {
			return errNoSpace
		}
	}
	g.lvs = append(g.lvs, lv)
	return nil
}

func (r *run) extend(g *group, lv *logical, c lvm.Extend) error {
	if err := r.whole(g); err != nil {
		return err
	}
	part, size := lv, &lv.Size
	if c.PoolMetadata {
		part, size = g.lv(lv.Name+"_tmeta"), &lv.MetadataSize
	} else if lv.Type == lvm.ThinPool {
		part = g.lv(lv.Name + "_tdata")
	}
	stripes := part.layout.DataStripes()
	want := quantity.RoundUp(c.Size, extent*stripes)
	switch {
	case want <= part.Size:
		return errors.New("the new size is not larger")
	case part.Type != lvm.Thin && !g.allocate(part, (want-part.Size)/stripes, r.sees, nil):
		return errNoSpace
	}
	part.Size, *size = want, want
	return r.reload(lv)
}

func (r *run) change(g *group, lv *logical, c lvm.Change) error {
	if c.Activate {
		pool := cmp.Or(g.lv(lv.Pool), lv)
		for _, part := range g.lvs {
			spare := part.layout.Survives()
			if part != lv && !c.Partial {
				spare = 0
			}
			if (part == lv || part.Parent == pool.Name) && g.lost(part, r.sees) > spare {
				return errors.New("refusing to activate a partial volume")
			}
		}
		if pool.Type == lvm.ThinPool && !pool.Active {
			if err := r.startPool(g, pool, c.Check); err != nil || r.cut {
				return err
			}
		}
		if lv.Type == lvm.Thin && !g.has(lv) {
			return errors.New("the pool has no such device")
		}
		lv.Active = true
	}
	lv.Tags = c.Edit.Apply(lv.Tags)
	return nil
}

// destroy reads a Destruction's arguments, as lvm2 would.
func (r *run) destroy(args []string) error {
	last := args[len(args)-1]
	option := func(name string) string {
		if i := slices.Index(args, name); i >= 0 {
			return args[i+1]
		}
		return ""
	}
	// selected reports whether --select names nothing but these values.
	selected := func(values ...string) bool {
		for i, part := range strings.Split(option("--select"), `"`) {
			if i%2 == 1 && !slices.Contains(values, part) {
				return false
			}
		}
		return true
	}
	switch {
	case args[0] == "lvremove":
		return r.onVolume(last, true, func(g *group, lv *logical) error {
			switch {
			case !selected(append([]string{g.uuid, lv.UUID}, lv.Tags...)...):
			case lv.Active || slices.ContainsFunc(g.lvs, func(thin *logical) bool { return thin.Pool == lv.Name }):
				return errors.New("not removed: it is active, or holds thin volumes")
			case lv.Type == lvm.Thin:
				return r.removeThin(g, lv)
			default:
				g.remove(lv)
			}
			return nil
		})
	case args[0] == "vgremove":
		return r.inWholeGroup(last, func(g *group) error {
			if len(g.lvs) > 0 {
				return errors.New("not removed: it holds logical volumes")
			}
			if selected(g.uuid) {
				r.h.groups = slices.DeleteFunc(r.h.groups, func(other *group) bool { return other == g })
				return g.release(func(*physical) bool { return true })
			}
			return nil
		})
	case args[0] == "pvremove":
		d, err := r.disk(last)
		if err != nil || d.pv == nil || d.pv.group != nil {
			return cmp.Or(err, fmt.Errorf("%s is not a free physical volume", last))
		}
		d.pv = nil
		return nil
	case args[0] == "vgreduce" && option("--removemissing") != "":
		return r.inGroup(last, func(g *group) error { return g.release(func(pv *physical) bool { return pv.missing(r.sees) }) })
	case args[0] == "vgreduce":
		return r.onDisk(last, func(g *group, pv *physical) error { return g.release(func(p *physical) bool { return p == pv }) })
	case slices.Contains(args, "--swapmetadata"):
		_, rebuilt, _ := strings.Cut(option("--poolmetadata"), "/")
		return r.onVolume(last, true, func(g *group, pool *logical) error { return swapMetadata(g, pool, g.lv(rebuilt)) })
	case option("--poolmetadata") != "":
		chunk, _ := strconv.ParseInt(strings.TrimSuffix(option("--chunksize"), "b"), 10, 64) // absent is 0
		_, metadata, _ := strings.Cut(option("--poolmetadata"), "/")
		return r.onVolume(last, true, func(g *group, lv *logical) error {
			return r.formPool(g, lv, g.lv(metadata), cmp.Or(chunk, 64*quantity.Ki))
		})
	default: // lvconvert --repair or --replace
		return r.onVolume(args[len(args)-2], true, func(g *group, lv *logical) error {
			for _, pv := range g.pvs {
				drop := pv.missing(r.sees) || pv.disk.info.GetPath() == option("--replace")
				if drop && lv.BytesOn(pv.uuid) > 0 && !g.relocate(lv, pv, r.sees, []string{last}) {
					return errNoSpace
				}
			}
			return nil
		})
	}
}

func (g *group) release(which func(*physical) bool) error {
	if slices.ContainsFunc(g.pvs, func(pv *physical) bool { return which(pv) && g.used(pv) > 0 }) {
		return errors.New("a physical volume is still in use")
	}
	g.pvs = slices.DeleteFunc(g.pvs, func(pv *physical) bool {
		leaves := which(pv)
		if leaves {
			pv.group, pv.lost = nil, false
		}
		return leaves
	})
	return nil
}

func (r *run) formPool(g *group, data, metadata *logical, chunk int64) error {
	if metadata == nil {
		return errors.New("the metadata volume does not exist")
	}
	pool := &logical{thin: &thinPool{devices: map[int64]thinDevice{}}, LV: lvm.LV{
		UUID: r.h.newUUID(), Name: data.Name, Type: lvm.ThinPool, Size: data.Size,
		MetadataSize: metadata.Size, ChunkSize: chunk, Zeroes: true,
	}}
	for suffix, part := range map[string]*logical{"_tdata": data, "_tmeta": metadata} {
		part.Name, part.Parent, part.Hidden, part.Active, part.content = pool.Name+suffix, pool.Name, true, false, ""
	}
	g.lvs = append(g.lvs, pool)
	return nil
}
