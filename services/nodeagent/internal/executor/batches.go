package executor

import (
	"context"
	"errors"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// MaxBatch is how many volumes share one lvm process, which has the lvm lock until it has done them all.
// If that fails, only the next scan shows what became of each.
const MaxBatch = 32

// ActivateAll activates volumes of one volume group.
func (x *Executor) ActivateAll(ctx context.Context, g *plan.Group, volumes []*inventory.Volume) error {
	command := lvm.ActivateAll{VG: g.VG.Name}
	for _, v := range volumes {
		command.Names = append(command.Names, v.LV.Name)
	}
	if err := x.Run(ctx, g, command); err != nil {
		return err
	}
	for _, v := range volumes {
		v.LV.Active = true
		x.publish(v)
	}
	return nil
}

// MarkAll tags the volumes that some orders erase as deleting, and activates them if asked.
func (x *Executor) MarkAll(ctx context.Context, g *plan.Group, members []lvm.Doomed, activate bool) error {
	command, err := lvm.MarkVolumes(g.VG, members, x.inv.Node().NoActivation, activate)
	if err != nil {
		return err
	}
	err = x.Run(ctx, g, command)
	for _, m := range members {
		v := x.inv.VolumeIn(g, m.Order.GetId())
		if err != nil {
			x.cfg.Published.Withhold(v.ID(), err)
			continue
		}
		v.LV.Tags = tags.Advance(v.LV.Tags, agentv1.Stage_STAGE_DELETING).Apply(v.LV.Tags)
		v.LV.Active = activate
		v.Tags = tags.DecodeLV(v.LV.Tags)
		x.publish(v)
	}
	return err
}

// RemoveAll removes the volumes that some orders delete. They are known to be gone with no scan, and
// the one that follows soon brings the volume group's figures up to date.
func (x *Executor) RemoveAll(ctx context.Context, g *plan.Group, members []lvm.Doomed) error {
	command, err := lvm.RemoveVolumes(g.VG, members, x.inv.Node().NoActivation)
	if err != nil {
		return err
	}
	for _, m := range members {
		x.cfg.Published.Withhold(m.Order.GetId(), errDeleting)
	}
	if err := x.Run(ctx, g, command); err != nil {
		return err
	}
	for _, m := range members {
		x.inv.Remove(x.inv.Volume(m.Order.GetId()))
		x.cfg.Published.DeleteVolume(m.Order.GetId())
	}
	x.inv.ScanSoon()
	return nil
}

var errDeleting = errors.New("it is being deleted")
