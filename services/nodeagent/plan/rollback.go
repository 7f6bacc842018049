package plan

import (
	"slices"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// surveyRollbacks leaves out each logical volume that a rollback has replaced, and that still has the volume's id in its tags.
func (g *Group) surveyRollbacks() {
	successors := map[string]*Volume{}
	for _, v := range g.Volumes {
		if r := v.Tags.Rollback; r.Replaces != "" && r.Replaces != v.LV.UUID && tags.ValidID(r.SavedID) {
			successors[r.Replaces] = v
		}
	}
	g.Volumes = slices.DeleteFunc(g.Volumes, func(old *Volume) bool {
		v := successors[old.LV.UUID]
		if v == nil || v.Tags.Identity.GetId() != old.Tags.Identity.GetId() {
			return false
		}
		v.Replaced = old.LV
		g.rolledBack = append(g.rolledBack, v)
		return true
	})
}

// RollbackObstacle says that a rollback has yet to be finished, or is nil. No order runs in the group meanwhile.
func (g *Group) RollbackObstacle() *agentv1.Problem {
	if len(g.rolledBack) == 0 {
		return nil
	}
	return Problem("RollingBack", "the rollback of volume %s is being finished", g.rolledBack[0].Tags.Identity.GetId())
}

// rollbackSteps makes a snapshot of each logical volume that has been replaced, and names both by their ids.
func (g *Group) rollbackSteps() []Step {
	var steps []Step
	for _, v := range g.rolledBack {
		id, old, vg := v.Tags.Identity.GetId(), v.Replaced, g.VG.Name
		s := step("finish the rollback of " + id)
		if old.Active {
			s.Commands = append(s.Commands, lvm.Deactivate{VG: vg, Name: old.Name})
		}
		oldName, savedID := old.Name, v.Tags.Rollback.SavedID
		// While a disk is missing lvm2 changes only tags, and the volume must not wait for more.
		if len(g.Missing()) == 0 {
			if !old.ReadOnly {
				s.Commands = append(s.Commands, lvm.Protect{VG: vg, Name: oldName})
			}
			if g.VG.LV(savedID) == nil {
				s.Commands = append(s.Commands, lvm.Rename{VG: vg, Name: oldName, To: savedID})
				oldName = savedID
			}
			if holder := g.VG.LV(id); holder == nil || holder == old && oldName != id {
				s.Commands = append(s.Commands, lvm.Rename{VG: vg, Name: v.LV.Name, To: id})
			}
		}
		// This comes last, since it ends the plan.
		s.Commands = append(s.Commands, lvm.Change{VG: vg, Name: oldName, Edit: tags.Save(old.Tags, v.Tags.Identity, v.Tags.Rollback)})
		steps = append(steps, s)
	}
	return steps
}
