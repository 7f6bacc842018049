package plan

import (
	"cmp"
	"slices"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/geometry"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

type retirement = agentv1.Retirement

// CheckRetirement says, with the numbers, why a disk cannot leave the group, or is nil.
func (g *Group) CheckRetirement(in Input, r *agentv1.Retirement) *agentv1.Problem {
	vg, pv := g.VG, g.VG.PV(r.GetPvUuid())
	switch {
	case pv == nil:
		return Problem(NotFound, "disk %s is not in volume group %s", r.GetDiskId(), vg.Name)
	case g.Existing || g.Foreign:
		return Problem("NotOurs", "volume group %s was not made by this node, so its disks are left as they are", vg.Name)
	case pv.Missing && r.GetReplacementDiskId() == "":
		if live := slices.DeleteFunc(g.lostWith(pv), deleting); len(live) > 0 {
			return Problem("DiskMissing", "disk %s is missing, so %s and the rest of the %s on it cannot be moved; put it back, replace it, or delete the volumes and snapshots on it",
				r.GetDiskId(), cmp.Or(tags.DecodeLV(live[0].Tags).Identity.GetName(), live[0].Name), quantity.Format(pv.Size-pv.Free))
		}
		return nil
	case in.Node.NoActivation && pv.Free < pv.Size:
		return Problem("NoActivation", "moving extents needs device-mapper, and the agent runs with --no-activation")
	case r.GetReplacementDiskId() != "":
		return g.checkReplacement(in, r, pv)
	case len(g.Missing()) > 0:
		return Problem("DiskMissing", "volume group %s is missing a disk; put it back or replace it first", vg.Name)
	case len(vg.PVs)-1 < g.Layout().Legs():
		return Problem("TooFewDisks", "without disk %s the class has %d disks, and its layout needs %d; add a disk first", r.GetDiskId(), len(vg.PVs)-1, g.Layout().Legs())
	}
	_, problem := movesOff(g.VG, pv)
	return problem
}

func deleting(lv *lvm.LV) bool { return tags.DecodeLV(lv.Tags).Stage == agentv1.Stage_STAGE_DELETING }

// lostWith returns the logical volumes that go with a missing disk. Our own pool stands for those that are in it.
func (g *Group) lostWith(pv *lvm.PV) []*lvm.LV {
	on := volumesOn(g.VG, pv)
	if !g.poolLostWith(pv) {
		return on
	}
	on = slices.DeleteFunc(on, func(lv *lvm.LV) bool { return lv.Parent == g.Pool.Name })
	for _, lv := range g.VG.LVs {
		if lv.Pool == g.Pool.Name {
			on = append(on, lv)
		}
	}
	return on
}

func (g *Group) poolLostWith(pv *lvm.PV) bool {
	return pv.Missing && g.ownPool && slices.ContainsFunc(g.poolParts(), func(lv *lvm.LV) bool { return lv.BytesOn(pv.UUID) > 0 && g.Severed(lv) })
}

// PoolLost reports whether our own pool lacks a disk that it cannot do without.
func (g *Group) PoolLost() bool { return slices.ContainsFunc(g.Missing(), g.poolLostWith) }

// GivenUp reports whether each missing disk that a logical volume lies on is being retired.
func (g *Group) GivenUp(lv *lvm.LV) bool {
	return !slices.ContainsFunc(g.Missing(), func(pv *lvm.PV) bool {
		return lv.BytesOn(pv.UUID) > 0 && !slices.ContainsFunc(g.Config.GetRetirements(), func(r *retirement) bool { return r.GetPvUuid() == pv.UUID })
	})
}

func (g *Group) checkReplacement(in Input, r *retirement, old *lvm.PV) *agentv1.Problem {
	switch missing := g.Missing(); {
	case g.VG.Moving() != nil && len(missing) == 0: // with a disk missing, the move is aborted
		return Problem("Moving", "extents are moving in volume group %s; wait for that to end", g.VG.Name)
	case !old.Missing && len(missing) > 0:
		return Problem("DiskMissing", "disk %s may hold the last good copy, since volume group %s is missing the disk with PV UUID %s; put that one back or replace it first",
			r.GetDiskId(), g.VG.Name, missing[0].UUID)
	}
	for _, lv := range volumesOn(g.VG, old) {
		if old.Missing && deleting(lv) {
			continue
		}
		if !lvm.IsRAID(lv.Type) {
			return Problem("NotRaid", "%s/%s on disk %s has no other copy to be rebuilt from; evacuate the disk instead", g.VG.Name, lv.Name, r.GetDiskId())
		}
		if g.Severed(lv) {
			return Problem("DiskMissing", "%s/%s has lost too many disks to be rebuilt", g.VG.Name, lv.Name)
		}
		if problem := checkSpared(g.VG, lv, old, r.GetDiskId()); problem != nil {
			return problem
		}
	}
	var free int64
	if pv := memberWithID(g.VG, in, r.GetReplacementDiskId()); pv != nil {
		free = pv.Free
	} else {
		disk, problem := addable(g.VG, in, r.GetReplacementDiskId())
		if problem != nil {
			return problem
		}
		free = (disk.GetSizeBytes() - geometry.MetadataArea(disk.GetSizeBytes())) / g.VG.ExtentSize * g.VG.ExtentSize
	}
	if used := old.Size - old.Free; used > free {
		return Problem(NoSpace, "disk %s holds %s, and its replacement %s has room for %s", r.GetDiskId(), quantity.Format(used), r.GetReplacementDiskId(), quantity.Format(free))
	}
	return nil
}

// volumesOn returns the logical volumes with data on a disk, whoever made them, largest first.
func volumesOn(vg *lvm.VG, pv *lvm.PV) []*lvm.LV {
	lvs := slices.DeleteFunc(slices.Clone(vg.LVs), func(lv *lvm.LV) bool { return lv.BytesOn(pv.UUID) == 0 || lv.IsSpare() || lv.Type == lvm.Move })
	slices.SortStableFunc(lvs, func(a, b *lvm.LV) int { return cmp.Compare(b.BytesOn(pv.UUID), a.BytesOn(pv.UUID)) })
	return lvs
}

// movesOff finds a place for everything on a disk. A leg never joins another leg of its volume.
func movesOff(vg *lvm.VG, from *lvm.PV) ([]lvm.MoveExtents, *agentv1.Problem) {
	var moves []lvm.MoveExtents
	taken := map[*lvm.PV]int64{}
	for _, lv := range volumesOn(vg, from) {
		move, need, free := lvm.MoveExtents{Name: lv.Name, From: from.Path}, lv.BytesOn(from.UUID), int64(0)
		for _, pv := range open(vg) {
			left := pv.Free - taken[pv]
			if pv == from || left == 0 || free >= need || lv.Type != lvm.Linear && lv.BytesOn(pv.UUID) > 0 {
				continue
			}
			taken[pv] += min(left, need-free)
			move.To, free = append(move.To, pv.Path), free+left
		}
		if free < need {
			return nil, Problem(NoSpace, "%s holds %s, which does not fit on the class's other disks: %s needs %s, and those that can take it have %s left; add a disk first",
				from.Path, quantity.Format(from.Size-from.Free), lv.Name, quantity.Format(need), quantity.Format(free))
		}
		moves = append(moves, move)
	}
	return moves, nil
}

func (g *Group) retirements(in Input) []Step {
	var steps []Step
	for _, r := range g.Config.GetRetirements() {
		if pv := g.VG.PV(r.GetPvUuid()); pv != nil && r.GetVgUuid() == g.VG.UUID && g.VG.Moving() == nil {
			for _, s := range g.retire(in, r, pv) {
				s.Member = pv.UUID
				steps = append(steps, s)
			}
		}
	}
	return steps
}

// retire returns what a retirement can do next: nothing, while it has to wait.
func (g *Group) retire(in Input, r *retirement, pv *lvm.PV) []Step {
	if problem := g.CheckRetirement(in, r); problem != nil {
		return []Step{{Name: "retire disk " + r.GetDiskId(), Problem: problem}}
	}
	replacement, on := memberWithID(g.VG, in, r.GetReplacementDiskId()), volumesOn(g.VG, pv)
	emptied := closedTag(g.VG, pv).For == tags.Emptied && len(on) == 0
	switch {
	case !emptied && closedTag(g.VG, pv) != asLeaving(g.VG, pv):
		return []Step{step("mark disk "+r.GetDiskId()+" as leaving", tagClosed(g.VG, asLeaving(g.VG, pv)))}
	case r.GetReplacementDiskId() != "" && replacement == nil:
		return []Step{addDisk(g.VG, in, r.GetReplacementDiskId())}
	case len(on) > 0 && replacement != nil && !pv.Missing:
		return g.replacePresent(r, pv, replacement)
	case pv.Allocatable && len(g.Missing()) == 0:
		return []Step{step("close "+pv.Path, lvm.CloseDisk{Path: pv.Path})}
	case len(on) > 0 && replacement != nil:
		return g.rebuild(r, pv, replacement)
	case g.poolLostWith(pv):
		commands, err := lvm.RemoveLostPool(r, g.VG, g.Pool)
		if err != nil {
			return []Step{{Name: "remove the lost pool", Problem: Problem("Refused", "%v", err)}}
		}
		return []Step{step("remove the lost pool", commands...)}
	case len(on) > 0 && pv.Missing:
		return nil // its volumes are being deleted
	case len(on) > 0 && cleaningUp(g.VG):
		return nil // the disks that it moves to are closed for now
	case len(on) > 0:
		moves, _ := movesOff(g.VG, pv) // CheckRetirement has found that they fit
		s := step("move " + moves[0].Name + " off " + pv.Path)
		if lv := on[0]; lvm.IsRAID(lv.Type) && !lv.Active {
			s.Commands = append(s.Commands, g.Activation(lv))
		}
		s.Commands = append(s.Commands, moves[0])
		return []Step{s}
	case pv.Missing:
	case !emptied && replacement != nil && g.unsyncedOn(replacement) > 0:
		return nil // until the arrays are whole, the old disk may be needed to rescue one
	case !emptied && g.erases():
		return []Step{step("mark disk "+r.GetDiskId()+" as emptied", tagClosed(g.VG, asEmptied(pv)))}
	case g.unerased(closedTag(g.VG, pv)):
		return nil // closedSteps erases it
	}
	return release(g.VG, r)
}

// release takes a disk that holds nothing out of the group.
func release(vg *lvm.VG, r *retirement) []Step {
	name := "release disk " + r.GetDiskId()
	commands, err := lvm.ReleaseDisk(r, vg)
	if err != nil {
		return []Step{{Name: name, Problem: Problem("Refused", "%v", err)}}
	}
	// The tag must be there before the disk is blank.
	if edit := tags.Retire(vg.Tags, r.GetDiskId()); !edit.Empty() {
		commands = slices.Insert(commands, 0, lvm.Command(lvm.TagGroup{VG: vg.Name, Edit: edit}))
	}
	return []Step{step(name, commands...)}
}

// rebuild returns a step for each array on a disk, so that one that cannot start holds up no other.
// An array is rebuilt only while it is active, and can spare a working leg only while it is in sync.
func (g *Group) rebuild(r *retirement, from, onto *lvm.PV) []Step {
	var steps []Step
	for _, array := range volumesOn(g.VG, from) {
		switch name := "rebuild " + array.Name + " on " + onto.Path; {
		case from.Missing && deleting(array): // it is erased through the disks that are left
		case !array.Active:
			steps = append(steps, step("activate "+array.Name, g.Activation(array)))
		case from.Missing || array.SyncPercent == 100:
			command, err := lvm.ReplaceLeg(r, g.VG, array, onto.Path)
			if err != nil {
				return []Step{{Name: name, Problem: Problem("Refused", "%v", err)}}
			}
			steps = append(steps, step(name, command))
		}
	}
	return steps
}
