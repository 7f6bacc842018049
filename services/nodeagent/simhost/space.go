package simhost

import (
	"cmp"
	"context"
	"errors"
	"slices"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/blocks"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// holding is the space that a logical volume has been said to hold.
type holding struct {
	use        blocks.ThinUse
	filesystem *v1.FilesystemUse
}

// SetSpace says what a volume or a snapshot holds, and reports whether there is one with this id. Absent exclusive
// bytes are all that it has mapped. With a file system a volume becomes active, and counts as mounted while it stays so.
// A pool then holds, beyond what FillPools has put there, all exclusive bytes and the most that each volume or its copies share.
func (h *Host) SetSpace(id string, space *v1.Space) bool {
	found := h.withVolume(id, func(_ *group, lv *logical) bool {
		exclusive := cmp.Or(space.ExclusiveBytes, new(space.GetMappedBytes()))
		lv.holding = holding{blocks.ThinUse{Mapped: space.GetMappedBytes(), Exclusive: *exclusive}, space.GetFilesystem()}
		lv.Active = lv.Active || lv.filesystem != nil && usable(lv)
		return true
	})
	return h.change(false, func() bool { return found })
}

// SetZeroing says whether the pools zero a chunk before a volume gets it, as lvchange --zero does.
func (h *Host) SetZeroing(on bool) {
	h.change(false, func() bool {
		for _, g := range h.groups {
			for _, lv := range g.lvs {
				lv.Zeroes = on && lv.Type == lvm.ThinPool
			}
		}
		return true
	})
}

// held returns how many bytes the thin volumes have in their pool.
func (g *group) held() (bytes int64) {
	shared := map[*logical]int64{}
	for _, lv := range g.lvs {
		if lv.Type != lvm.Thin || lv.use.Mapped == 0 {
			continue
		}
		first := lv
		for first.origin != nil {
			first = first.origin
		}
		bytes += lv.use.Exclusive
		shared[first] = max(shared[first], lv.use.Mapped-lv.use.Exclusive)
	}
	for _, most := range shared {
		bytes += most
	}
	return bytes
}

func (lv *logical) dataPercent() float64 {
	return min(100*float64(lv.use.Mapped)/float64(lv.Size), 100)
}

// MeasurePool returns what each thin device holds. It is no step, and fails with the message that FailCheck was given for "Measure".
func (h *Host) MeasurePool(_ context.Context, vg *lvm.VG, pool *lvm.LV) (map[int64]blocks.ThinUse, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, err := h.runningPool(vg, pool); err != nil {
		return nil, err
	}
	if message := h.failing["Measure"]; message != "" {
		return nil, errors.New(message)
	}
	uses := map[int64]blocks.ThinUse{}
	for _, lv := range h.groups[slices.IndexFunc(h.groups, func(g *group) bool { return g.uuid == vg.UUID })].lvs {
		if lv.Pool == pool.Name {
			uses[lv.ThinID] = lv.use
		}
	}
	return uses, nil
}

// FilesystemUse returns, by id, the file systems that SetSpace has given, with nil for a volume that is no longer active.
func (h *Host) FilesystemUse() map[string]*v1.FilesystemUse {
	h.mu.Lock()
	defer h.mu.Unlock()
	uses := map[string]*v1.FilesystemUse{}
	for _, g := range h.groups {
		for _, lv := range g.lvs {
			if lv.filesystem == nil {
				continue
			}
			id := tags.DecodeLV(lv.Tags).Identity.GetId()
			if uses[id] = nil; lv.Active {
				uses[id] = lv.filesystem
			}
		}
	}
	return uses
}

// Trim unmaps what a volume has beyond its file system's use, its exclusive bytes first. Its step is "fstrim".
func (h *Host) Trim(ctx context.Context, v csinode.Volume) error {
	var mounted *logical
	if !h.withVolume(v.LV.GetIdentity().GetId(), func(_ *group, lv *logical) bool {
		mounted = lv
		return lv.Active && lv.filesystem != nil
	}) {
		return csinode.ErrNothingToTrim
	}
	return h.step(ctx, Step{Name: "fstrim"}, func() error {
		freed := max(mounted.use.Mapped-mounted.filesystem.GetUsedBytes(), 0)
		mounted.use = blocks.ThinUse{Mapped: mounted.use.Mapped - freed, Exclusive: max(mounted.use.Exclusive-freed, 0)}
		return nil
	})
}
