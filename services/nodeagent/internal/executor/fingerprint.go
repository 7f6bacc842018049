package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/fingerprint"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// A new thick volume is tagged with a fingerprint of what its extents hold, by which its first
// stage tells old bytes from data. A volume in one piece is placed here and read through its disk
// beforehand, so that lvcreate writes the tag. Any other is activated to be read.

// reader is a Host whose disks hold bytes.
type reader interface {
	Fingerprint(ctx context.Context, device string, offset, size int64) (string, error)
}

func (x *Executor) fingerprints() bool {
	_, ok := x.cfg.Host.(reader)
	return ok
}

func (x *Executor) read(ctx context.Context, device string, offset, size int64) (string, error) {
	host, ok := x.cfg.Host.(reader)
	if !ok {
		return "", errors.ErrUnsupported
	}
	ctx, cancel := context.WithTimeout(ctx, x.cfg.Timeout)
	defer cancel()
	return host.Fingerprint(ctx, device, offset, size)
}

// largestFreeRun returns the longest run of extents that lvm2 may allocate. Its size is 0 if there is none.
func largestFreeRun(vg *lvm.VG) lvm.Extent {
	taken := map[string][]lvm.Extent{}
	for _, lv := range vg.LVs {
		for _, extent := range lv.Extents {
			taken[extent.PV] = append(taken[extent.PV], extent)
		}
	}
	var largest lvm.Extent
	for _, pv := range vg.PVs {
		if pv.Missing || !pv.Allocatable {
			continue
		}
		extents := append(taken[pv.UUID], lvm.Extent{Start: pv.Size}) //nolint:gocritic // the map is not read again
		slices.SortFunc(extents, func(a, b lvm.Extent) int { return cmp.Compare(a.Start, b.Start) })
		var start int64
		for _, extent := range extents {
			if size := extent.Start - start; size > largest.Size {
				largest = lvm.Extent{PV: pv.UUID, Start: start, Size: size}
			}
			start = extent.Start + extent.Size
		}
	}
	return largest
}

// createThick runs lvcreate. It returns the command that made the volume, and its extents if they are known.
func (x *Executor) createThick(ctx context.Context, g *plan.Group, c lvm.Create) (lvm.Create, []lvm.Extent, error) {
	if run := largestFreeRun(g.VG); c.Layout.Legs() == 1 && run.Size >= c.Size {
		if x.contested[g.VG.UUID] { // lvm2 takes from the start of a run, so another creator leaves its end alone
			run.Start += run.Size - c.Size
		}
		run.Size = c.Size
		placed, err := x.createAt(ctx, g, c, run)
		if err == nil {
			return placed, []lvm.Extent{run}, nil
		}
		// Someone else may have taken those extents since the last scan.
		if _, refused := errors.AsType[*lvm.Error](err); !refused {
			return c, nil, err
		}
		x.contested[g.VG.UUID] = true
	}
	if !x.inv.Node().NoActivation {
		c.Tags = tags.SetFingerprint(c.Tags, string(fingerprint.Pending)).Apply(c.Tags)
	}
	if c.Layout.Legs() == 1 {
		defer x.inv.Invalidate() // lvm2 chooses the extents
	}
	return c, nil, x.Run(ctx, g, c)
}

func (x *Executor) createAt(ctx context.Context, g *plan.Group, c lvm.Create, at lvm.Extent) (lvm.Create, error) {
	pv, extent := g.VG.PV(at.PV), g.VG.ExtentSize
	sum, err := x.read(ctx, pv.Path, pv.Start+at.Start, at.Size)
	if err != nil {
		x.cfg.Logger.Warn("cannot read the extents of a new volume", "volume", c.Name, "error", err)
	}
	c.Tags = tags.SetFingerprint(c.Tags, sum).Apply(c.Tags)
	c.Paths = []string{fmt.Sprintf("%s:%d-%d", strings.ReplaceAll(pv.Path, ":", `\:`), at.Start/extent, (at.Start+at.Size)/extent-1)}
	return c, x.Run(ctx, g, c)
}

// FinishCreate gives a volume the fingerprint that its create has left pending. It is called before
// anyone is given the volume. One that cannot be read goes without, which its first stage allows for.
func (x *Executor) FinishCreate(ctx context.Context, v *inventory.Volume) error {
	if tags.Fingerprint(v.LV.Tags) != string(fingerprint.Pending) {
		return nil
	}
	wasActive := v.LV.Active
	sum, err := x.readNew(ctx, v)
	if err != nil {
		x.cfg.Logger.Warn("cannot read a new volume", "volume", v.ID(), "error", err)
	}
	edit := tags.SetFingerprint(v.LV.Tags, sum)
	if wasActive || !v.LV.Active {
		return x.Tag(ctx, v, edit)
	}
	if err := x.Run(ctx, v.Group, tagAndDeactivate{VG: v.Group.VG.Name, Name: v.LV.Name, Edit: edit}); err != nil {
		return err
	}
	v.LV.Tags = edit.Apply(v.LV.Tags)
	v.LV.Active = false
	x.publish(v)
	return nil
}

func (x *Executor) readNew(ctx context.Context, v *inventory.Volume) (string, error) {
	if v.LV.Open || v.Tags.Stage != agentv1.Stage_STAGE_FRESH || x.inv.Node().NoActivation {
		return "", errors.New("it is in use, or cannot be activated")
	}
	if !v.LV.Active {
		if err := x.Activate(ctx, v, tags.Edit{}); err != nil {
			return "", err
		}
	}
	return x.read(ctx, lvm.DevicePath(v.Group.VG.Name, v.LV.Name), 0, v.LV.Size)
}

// tagAndDeactivate does both in one lvm process.
type tagAndDeactivate lvm.Change

// Args implements lvm.Command.
func (c tagAndDeactivate) Args() []string {
	return slices.Insert(lvm.Change(c).Args(), 1, "--activate", "n")
}
