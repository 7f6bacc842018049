package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/trouble"
)

const (
	// NamedNodes is how many troubled nodes the status names, so that it fits one screen.
	NamedNodes = 3
	// fullPercent is the use from which a class's space counts as a problem.
	fullPercent = 85
	// heedWarning is the next step after a node's warning, whose message has the cure.
	heedWarning = "do that on the node; it is checked again by itself"
)

// Problem is one thing that is wrong, and the next step.
type Problem struct {
	What string `json:"what"`
	Next string `json:"next"`
}

// Problems lists what is wrong with the cluster, worst first. Nodes may be any part of the fleet.
func Problems(c *v1.Cluster, nodes []*v1.Node) []Problem {
	problems := []Problem{}
	add := func(next, what string) { problems = append(problems, Problem{what, next}) }
	s := c.GetStatus()
	edit := "lvmplane apply -f FILE"
	if c.GetSpecSource() != "" {
		edit = "edit " + c.GetSpecSource()
	}
	if s.GetRecovering() {
		add("start every node's agent and wait; nothing is deleted meanwhile", "the store is new or was rolled back, and volumes are being adopted from the disks")
	}
	for _, check := range s.GetPreconditions() {
		if !check.GetPassed() {
			add("put it right; it is checked again by itself", "precondition "+check.GetName()+" fails: "+check.GetMessage())
		}
	}
	switch degraded := Condition(c, api.Degraded); {
	case degraded.GetReason() == "SpecRejected":
		add(edit, "the new spec was rejected, and the last good one stands")
	case degraded.GetReason() == "ClaimsMismatched":
		add("lvmplane describe claim NAMESPACE/NAME", degraded.GetMessage())
	case degraded.GetReason() == "RolloutStalled":
		add("lvmplane get nodes -o wide", "the rollout has stopped making progress")
	case c.GetSpec() == nil:
		add(edit, "no spec has been applied, so no disk is in use")
	}
	problems = append(problems, fleetProblems(s.GetNodes(), nodes)...)
	for _, class := range s.GetDeviceClasses() {
		name, capacity := class.GetName(), class.GetCapacity()
		reserved := render.Percent(capacity.GetReservedBytes(), capacity.GetTotalBytes())
		used := render.Percent(capacity.GetUsedBytes(), capacity.GetPhysicalBytes())
		switch {
		case class.GetDesiredNodes() == 0 && Management(c) == api.Managed:
			add("compare its nodeSelector with lvmplane get nodes --all -o wide", fmt.Sprintf("class %s selects no node with a running agent", name))
		case max(reserved, used) >= fullPercent:
			add("add disks, or free space: lvmplane space --class "+name, fmt.Sprintf("class %s is %d%% reserved and %d%% used", name, reserved, used))
		}
	}
	problems = append(problems, pendingProblems(s.GetPendingClaims())...)
	v := s.GetVolumes()
	if n := v.GetMissing(); n > 0 {
		add("lvmplane get volumes --state Missing", render.Count(n, "volume")+" Missing: the logical volume has vanished from its node")
	}
	if n := v.GetLost(); n > 0 {
		add("bring the node back, or delete them: lvmplane get volumes --state Lost", render.Count(n, "volume")+" Lost with a removed node")
	}
	if n := v.GetUnhealthy(); n > 0 {
		add("find them with lvmplane get volumes, then lvmplane describe volume NAME", render.Count(n, "volume")+" unhealthy")
	}
	if n := v.GetUnconfirmedDeletes(); n > 0 {
		add("lvmplane get volumes --state Deleting, then lvmplane describe volume NAME", render.Count(n, "delete")+" stopped by a recovery, holding space until confirmed")
	}
	if n := v.GetUnclaimed(); n > 0 {
		add("lvmplane get volumes --unclaimed, then lvmplane volume delete --unclaimed", render.Count(n, "volume")+" unclaimed, holding space")
	}
	return append(problems, backupProblems(s)...)
}

// fleetProblems names a few troubled nodes, those that are not Ready first, and counts the rest.
func fleetProblems(counts *v1.NodeCounts, nodes []*v1.Node) (problems []Problem) {
	var down, ailing []Problem
	for _, n := range nodes {
		if found := NodeProblems(n); len(found) > 0 {
			p := Problem{"node " + n.GetName() + ": " + found[0].What, "lvmplane describe node " + n.GetName()}
			if more := len(found) - 1; more > 0 {
				p.What += " (and " + render.Count(more, "more problem") + ")"
			}
			if n.GetState() == api.NodeReady {
				ailing = append(ailing, p)
			} else {
				down = append(down, p)
			}
		}
	}
	total := max(int(counts.GetNotReady()+counts.GetUnreachable()), len(down)) + len(ailing)
	problems = append(down, ailing...)
	problems = problems[:min(len(problems), NamedNodes)]
	if more := total - len(problems); more > 0 {
		problems = append(problems, Problem{render.Count(more, "more node") + " in trouble", "lvmplane get nodes"})
	}
	return problems
}

// NodeProblems lists what is wrong with one node, worst first.
func NodeProblems(n *v1.Node) (problems []Problem) {
	add := func(next, what string) { problems = append(problems, Problem{what, next}) }
	name, why := n.GetName(), render.Join(": ", n.GetState(), cmp.Or(n.GetMessage(), n.GetReason()))
	if n.GetState() == api.NodeUnreachable {
		add("check the machine and its agent; if it is gone for good: lvmplane node remove "+name, why)
		return problems // The rest is only as it was last seen.
	}
	for _, check := range n.GetPreconditions() {
		if !check.GetPassed() {
			add("put it right on the node; it is checked again by itself", "precondition "+check.GetName()+" fails: "+check.GetMessage())
		}
	}
	for _, g := range n.GetVolumeGroups() {
		class, pool := "class "+g.GetDeviceClass(), g.GetThinPool()
		detail := cmp.Or(g.GetMessage(), g.GetReason())
		data, metadata := render.Percent(pool.GetUsedBytes(), pool.GetSizeBytes()), render.Percent(pool.GetMetadataUsedBytes(), pool.GetMetadataSizeBytes())
		switch trouble.Group(g) {
		case trouble.Foreign:
			add(fmt.Sprintf("if the disks have moved here for good: lvmplane node adopt %s %s", name, g.GetUuid()),
				fmt.Sprintf("volume group %s belongs to node %s, and is left alone", g.GetName(), g.GetOwner()))
		case trouble.Absent:
			next := "bring its disks back or, to give up its volumes: lvmplane node remove " + name
			if slices.ContainsFunc(n.GetWarnings(), func(w *v1.Warning) bool { return w.GetMessage() == detail }) {
				next = heedWarning // its disks are not gone
			}
			add(next, render.Join(": ", "the volume group of "+class+" is absent", detail))
		case trouble.LostRedundancy:
			add("lvmplane device replace "+name+" OLD NEW", render.Join(": ", class+" has lost redundancy", detail))
		case trouble.MissingDisk:
			add("put the disk back or, to give it up, delete its Inaccessible volumes and snapshots, and run lvmplane device evacuate "+name+" DISK", render.Join(": ", class+" takes no volumes", detail))
		case trouble.FaultyDisk:
			add("look at the disk, and in the node's dmesg: lvmplane get devices --node "+name, render.Join(": ", class+" takes no volumes", detail))
		case trouble.Failed:
			add("see why disks are left out: lvmplane get devices --node "+name, render.Join(": ", class+" failed", detail))
		case trouble.FillingPool:
			add(freeSpace(name), fmt.Sprintf("the thin pool of %s is %d%% full, and its metadata %d%%", class, data, metadata))
		case trouble.PoolFullSoon:
			add(freeSpace(name), "the thin pool of "+class+" is "+Trend(pool))
		case trouble.FillingMetadataArea:
			add("delete volumes or snapshots on this node", "lvm2's metadata area for "+class+" is nearly full")
		}
	}
	switch {
	case len(problems) > 0 || n.GetState() == api.NodeReady:
	case n.GetReason() == "VolumeGroupFailed":
		add("add the disk or correct the spec; see lvmplane get devices --node "+name, why)
	default:
		add("if it lasts, read the logs of the node's agent and registrar", why)
	}
	for _, warning := range n.GetWarnings() {
		add(heedWarning, "warning "+warning.GetReason()+": "+warning.GetMessage())
	}
	return problems
}

// VolumeProblems lists what is wrong with a volume.
func VolumeProblems(v *v1.Volume) []Problem {
	return append(deleteProblems("volume", v.GetId(), v.GetReason()),
		volumeProblems("volume", v.GetName(), v.GetNode(), v.GetState(), v.GetHealth(), v.GetUnclaimed())...)
}

// volumeProblems lists what is wrong with a volume or a snapshot; kind says which.
func volumeProblems(kind, name, node, state string, health *v1.Health, unclaimed bool) (problems []Problem) {
	add := func(next, what string) { problems = append(problems, Problem{what, next}) }
	remove := "lvmplane " + kind + " delete " + name
	switch state {
	case api.VolumeLost:
		add("bring the node back with its disks, or give the data up: "+remove, "its node "+node+" was removed; the data on its disks is untouched")
	case api.VolumeMissing:
		add("restore it from the node's LVM metadata backup, or forget it: "+remove, "node "+node+" no longer has the logical volume, and it is never made again empty")
	}
	if health != nil && len(problems) == 0 {
		add("lvmplane describe node "+node, render.Join(": ", health.GetState(), health.GetReason(), health.GetMessage()))
	}
	if unclaimed {
		add("bind it again with lvmplane volume manifests "+name+", or free its space: "+remove, "no PersistentVolume refers to it")
	}
	return problems
}

// deleteProblems says how to finish a delete that a recovery has stopped. Its name no longer finds it.
func deleteProblems(kind, id, reason string) []Problem {
	if reason != api.NeedsConfirming {
		return nil
	}
	return []Problem{{"its delete was stopped by a recovery, and does not go on by itself", "confirm it: lvmplane " + kind + " delete --by-id " + id}}
}

func writeProblems(b *strings.Builder, problems []Problem) {
	if len(problems) == 0 {
		return
	}
	b.WriteString("\nProblems:\n")
	for _, p := range problems {
		fmt.Fprintf(b, "  * %s\n    next: %s\n", render.Line(p.What), render.Line(p.Next))
	}
}
