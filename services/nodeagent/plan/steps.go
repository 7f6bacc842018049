package plan

import (
	"cmp"
	"slices"
	"strconv"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/geometry"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// Step is a piece of work on a group, after which lvm2 is read again. A step that
// is cut short leaves a state from which the next plan goes on.
type Step struct {
	// Name says what it does, and is the same for the same work.
	Name     string
	Commands []lvm.Command
	// Take holds the disks that must first be probed again, and be as they were.
	Take []*v1.Disk
	// Zero, if set, runs as a job, and the commands only once it has succeeded.
	Zero *lvm.Zeroing
	// Member is the physical volume whose retirement the step serves.
	Member string
	// Problem is set, in place of commands, if the work cannot be done.
	Problem *agentv1.Problem
}

func step(name string, commands ...lvm.Command) Step { return Step{Name: name, Commands: commands} }

// Steps returns what could be done to the group now, most urgent first. None
// depends on another, so one that fails holds up no other.
func (g *Group) Steps(in Input) []Step {
	if g.Removing(in) && len(lvm.Occupants(g.VG)) == 0 {
		return g.closedSteps(in)
	}
	if g.Foreign || g.Unfit != nil {
		return nil
	}
	mode := in.Config.GetMode()
	build := mode == agentv1.Mode_MODE_MANAGE && !in.HeldBack && g.Primary
	if g.VG == nil {
		if !build {
			return nil
		}
		return g.create(in)
	}
	abort, finish := g.moveSteps(in)
	steps := slices.Concat(abort, g.upkeep(in), finish)
	if mode == agentv1.Mode_MODE_MANAGE || mode == agentv1.Mode_MODE_HOLD {
		steps = slices.Concat(steps, g.recordErases(), g.closedSteps(in))
	}
	whole := len(g.Missing()) == 0
	if whole && (mode == agentv1.Mode_MODE_MANAGE || mode == agentv1.Mode_MODE_HOLD) {
		steps = append(steps, g.rescuePool()...)
	}
	if mode == agentv1.Mode_MODE_MANAGE {
		steps = slices.Concat(steps, g.readmit(), g.retirements(in))
	}
	if build && whole && !g.Removing(in) {
		steps = slices.Concat(steps, g.grow(in), g.buildPool(in))
	}
	return slices.Concat(steps, g.retryWrite(in), g.keepInactive(in))
}

// Removing reports whether the config asks for the group's removal.
func (g *Group) Removing(in Input) bool {
	return g.VG != nil && !g.Foreign && !g.Existing && slices.Contains(in.Config.GetRemoveGroups(), g.VG.UUID)
}

func (g *Group) create(in Input) []Step {
	s := Step{Name: "create the volume group"}
	command := lvm.CreateGroup{
		Name: freeName(in, in.Node.VGPrefix+g.Class),
		Tags: tags.Group{Cluster: in.Node.Cluster, Node: in.Node.Name, Class: g.Class}.Encode(),
	}
	disks, problem := g.foundingDisks(in)
	for _, disk := range disks {
		s.Take = append(s.Take, disk)
		s.Commands = append(s.Commands, label(in, disk)...)
		command.Paths = append(command.Paths, disk.GetPath())
	}
	switch layout := g.Layout(); {
	case len(g.Config.GetTakeDisks()) == 0:
		return nil
	case len(s.Take) < layout.Legs():
		problem = cmp.Or(problem, Problem("TooFewDisks", "layout %s needs %d disks, and the class has %d", layout.Type, layout.Legs(), len(s.Take)))
		return []Step{{Name: s.Name, Problem: problem}}
	}
	if why := geometry.PoolShortfall(g.Config, g.Layout().Legs(), disks); why != "" {
		return []Step{{Name: s.Name, Problem: cmp.Or(problem, Problem(NoSpace, "the disks are too small: %s", why))}}
	}
	s.Commands = append(s.Commands, command)
	return []Step{s}
}

// freeName numbers a name that another group has, since two groups of one name
// would trip up the host's own use of lvm2. The kernel may also still map a group whose disks are gone.
func freeName(in Input, name string) string {
	free := name
	for n := 2; named(in, free) > 0 || slices.Contains(in.Report.DevFolders, free); n++ {
		free = name + "." + strconv.Itoa(n)
	}
	return free
}

func (g *Group) grow(in Input) []Step {
	if g.Existing {
		return nil
	}
	var steps []Step
	for _, id := range g.Config.GetTakeDisks() {
		if memberWithID(g.VG, in, id) == nil && !slices.Contains(g.retired, id) {
			steps = append(steps, addDisk(g.VG, in, id))
		}
	}
	for _, pv := range g.VG.PVs {
		if pv.Allocatable && pv.DeviceSize-pv.Start-pv.Size >= g.VG.ExtentSize {
			steps = append(steps, step("use the new space on "+pv.Path, lvm.GrowDisk{Path: pv.Path}))
		}
	}
	return steps
}

func addDisk(vg *lvm.VG, in Input, id string) Step {
	s := Step{Name: "add disk " + id}
	disk, problem := addable(vg, in, id)
	s.Problem = problem
	if problem == nil {
		s.Take = []*v1.Disk{disk}
		s.Commands = append(label(in, disk), lvm.ExtendGroup{VG: vg.Name, Path: disk.GetPath()})
	}
	return s
}

// upkeep keeps what exists usable. It needs no config.
func (g *Group) upkeep(in Input) []Step {
	var steps []Step
	vg, mayChange := g.VG, !g.Existing && in.Config.GetMode() != agentv1.Mode_MODE_UNMANAGED
	for _, pv := range g.Missing() {
		if pv.Path != "" && mayChange {
			steps = append(steps, step("take back "+pv.Path, lvm.RestoreDisk{VG: vg.Name, Path: pv.Path}))
		}
	}
	if in.Node.NoActivation {
		return steps
	}
	for _, lv := range g.allocated() {
		if lv.Active && lostDisks(g.VG, lv) == 0 && (lv.Stale || lv.Health == lvm.HealthRefreshNeeded) {
			steps = append(steps, step("refresh "+lv.Name, lvm.Refresh{VG: vg.Name, Name: cmp.Or(lv.Parent, lv.Name)}))
		}
	}
	steps = slices.Concat(g.resumeSteps(), steps, g.transactionSteps(), g.rollbackSteps(), g.leftoverSteps(in), g.runPool())
	return steps
}
