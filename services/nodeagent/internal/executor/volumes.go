package executor

import (
	"context"
	"errors"
	"slices"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// Create runs lvcreate.
func (x *Executor) Create(ctx context.Context, g *plan.Group, c lvm.Create) (*inventory.Volume, error) {
	return x.CreateIf(ctx, g, c, func() error { return nil })
}

// CreateIf is Create with a check that must pass before the volume counts as made.
func (x *Executor) CreateIf(ctx context.Context, g *plan.Group, c lvm.Create, made func() error) (*inventory.Volume, error) {
	pvs, each := plan.Place(g.VG, c.Layout, c.Size)
	c.Paths = plan.Paths(pvs)
	var extents []lvm.Extent
	var err error
	if c.Pool == "" && x.fingerprints() {
		c, extents, err = x.createThick(ctx, g, c)
	} else {
		err = x.Run(ctx, g, c)
	}
	if err != nil {
		return nil, err
	}
	if err := made(); err != nil {
		x.inv.Invalidate()
		return nil, err
	}
	lv := &lvm.LV{Name: c.Name, Tags: c.Tags, Type: lvm.Linear, Size: c.Size, Pool: c.Pool, ReadOnly: c.ReadOnly, Extents: extents}
	if c.Pool != "" {
		lv.Type = lvm.Thin
	} else if c.Layout.Legs() > 1 {
		lv.Type = c.Layout.Type
	}
	for _, pv := range pvs {
		pv.Free -= each
	}
	if lv.Type != lvm.Thin && pvs == nil {
		g.Charge(c.Size + g.Room() - g.Largest()) // with an array's own metadata
	}
	v := x.inv.Add(g, lv)
	x.publish(v)
	if lvm.IsRAID(lv.Type) { // it is synced even if no pod comes for it
		x.inv.ScanSoon()
	}
	g.VG.MetadataFree -= g.MetadataCost(c.Tags)
	if g.Full() != nil || c.Layout.Legs() > 1 && pvs == nil {
		x.inv.Invalidate() // the estimates will not do for the next one
	}
	return v, nil
}

// Extend grows a volume to a size.
func (x *Executor) Extend(ctx context.Context, v *inventory.Volume, size int64) error {
	if lvm.IsRAID(v.LV.Type) && !v.LV.Active { // lvm2 grows an array only while it is active
		if err := x.Activate(ctx, v, tags.Edit{}); err != nil {
			return err
		}
	}
	if err := x.Run(ctx, v.Group, lvm.Extend{VG: v.Group.VG.Name, Name: v.LV.Name, Size: size}); err != nil {
		return err
	}
	if v.LV.Type != lvm.Thin {
		v.Group.Charge(size - v.LV.Size)
	}
	v.LV.Size = size
	if v.LV.Type != lvm.Thin && (v.LV.Type != lvm.Linear || x.fingerprints()) {
		x.inv.Invalidate() // lvm2 has chosen the extents
	}
	x.publish(v)
	return nil
}

// Tag edits a volume's tags.
func (x *Executor) Tag(ctx context.Context, v *inventory.Volume, edit tags.Edit) error {
	if edit.Empty() {
		return nil
	}
	return x.change(ctx, v, lvm.Change{VG: v.Group.VG.Name, Name: v.LV.Name, Edit: edit})
}

// Retag is Tag for an edit that changes a role. Until a scan has seen that, a volume that was live cannot be staged.
func (x *Executor) Retag(ctx context.Context, v *inventory.Volume, edit tags.Edit) error {
	x.cfg.Published.Withhold(v.ID(), errors.New("it is being sealed"))
	return x.Tag(ctx, v, edit)
}

// Replace makes the edit by which a copy takes a volume's place. Until a scan has seen that, the volume cannot be staged.
func (x *Executor) Replace(ctx context.Context, v, next *inventory.Volume, edit tags.Edit) error {
	x.cfg.Published.Withhold(v.ID(), errors.New("it is being rolled back"))
	return x.Run(ctx, v.Group, lvm.Change{VG: v.Group.VG.Name, Name: next.LV.Name, Edit: edit})
}

// Activate edits a volume's tags and activates it, with one lvm process where it can.
func (x *Executor) Activate(ctx context.Context, v *inventory.Volume, edit tags.Edit) error {
	c := v.Group.Activation(v.LV)
	if c.Partial {
		if err := x.Tag(ctx, v, edit); err != nil {
			return err
		}
	} else {
		c.Edit = tags.Edit{Add: slices.Concat(edit.Add, c.Edit.Add), Delete: slices.Concat(edit.Delete, c.Edit.Delete)}
	}
	return x.change(ctx, v, c)
}

func (x *Executor) change(ctx context.Context, v *inventory.Volume, c lvm.Change) error {
	if err := x.Run(ctx, v.Group, c); err != nil {
		if !c.Edit.Empty() {
			x.cfg.Published.Withhold(v.ID(), err)
		}
		return err
	}
	v.LV.Tags = c.Edit.Apply(v.LV.Tags)
	v.LV.Active = v.LV.Active || c.Activate
	v.Tags = tags.DecodeLV(v.LV.Tags)
	x.publish(v)
	return nil
}

// Deactivate takes a volume out of the kernel. It fails if the volume is open.
func (x *Executor) Deactivate(ctx context.Context, v *inventory.Volume) error {
	if err := x.Run(ctx, v.Group, lvm.Deactivate{VG: v.Group.VG.Name, Name: v.LV.Name}); err != nil {
		return err
	}
	v.LV.Active = false
	v.LV.Open = false
	return nil
}

// Remove removes the volume that an order deletes. Until a scan has seen it gone, it can be neither staged nor copied.
func (x *Executor) Remove(ctx context.Context, order *agentv1.Order, v *inventory.Volume) error {
	command, err := lvm.RemoveVolume(order, v.Group.VG, v.LV)
	if err != nil {
		return err
	}
	x.cfg.Published.Withhold(v.ID(), errDeleting)
	v.Tags.Stage = agentv1.Stage_STAGE_DELETING
	return x.Run(ctx, v.Group, command)
}

// publish makes a volume's state known, unless another volume group's volume stands for its id.
func (x *Executor) publish(v *inventory.Volume) {
	if known := x.inv.Volume(v.ID()); known != nil && known.Volume == v.Volume {
		x.cfg.Published.PutVolume(v)
	}
}
