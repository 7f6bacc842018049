package sim

import (
	"slices"
	"strings"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// This file checks each step on a host, by what it did to the disks.

const (
	used     = agentv1.Stage_STAGE_USED
	deleting = agentv1.Stage_STAGE_DELETING
)

func (w *world) ranLVM(n *node, command lvm.Command, err error) {
	args := command.Args()
	subject := args[len(args)-1]
	if create, ok := command.(lvm.Create); ok {
		subject = create.VG + "/" + create.Name
	}
	group, name, _ := strings.Cut(subject, "/")
	w.note("%s runs %s %s/%s: %v", n.name, args[0], group, w.label(name), outcome(err))
	w.Counts[args[0]]++
	w.checkVolumes(n)
	w.checkGroups(n)
	if args[0] == "pvcreate" || args[0] == "pvremove" {
		w.checkDisks(n)
	}
}

func outcome(err error) string {
	if err != nil {
		return err.Error()
	}
	return "ok"
}

func (w *world) checkVolumes(n *node) {
	now := map[string]*simhost.Volume{}
	live := n.host.Volumes()
	w.moveChecks.checkRoles(n, live)
	for _, lv := range live {
		switch v := w.model.volumes[lv.ID]; {
		case lv.VGName == movedDisk:
		case v == nil || v.node != n.name || now[lv.ID] != nil:
			w.broken(4, "%s has a volume %s that was never ordered there, or has it twice", n.name, lv.ID)
		default:
			now[lv.ID] = &lv
		}
	}
	for _, v := range w.model.order {
		switch before, after := v.disk, now[v.id]; {
		case v.node != n.name || before == nil && after == nil:
			continue
		case before == nil:
			w.checkMade(v, after)
		case after == nil:
			w.checkDestroyed(v, "removed")
			if !v.thin && before.Content != "" {
				w.broken(9, "%s was removed with a tenant's bytes on its extents", v)
			}
		case after.Stage < before.Stage || after.Size < before.Size || after.LVUUID != before.LVUUID:
			w.broken(3, "%s has gone back, from %+v to %+v", v, *before, *after)
		case after.Stage == deleting && before.Stage != deleting:
			w.checkDestroyed(v, "marked as deleting")
		}
		v.disk = now[v.id]
	}
}

func (w *world) checkMade(v *volume, lv *simhost.Volume) {
	source := w.model.volumes[v.source]
	switch {
	case v.made && !w.model.blind && v.recordedAfter == w.model.losses:
		w.broken(3, "%s has been made a second time", v)
	case v.made && !w.model.blind && v.given > 0:
		w.broken(3, "%s, which a caller had been given, has been made again", v)
	case v.backup != "":
		w.backupChecks.checkRestored(v, lv)
	case source == nil && lv.Content != "":
		w.broken(9, "new volume %s holds %q", v, lv.Content)
	case v.filled:
		w.moveChecks.checkFilled(v, lv)
	case v.source != "" && (source.disk == nil || lv.Content != source.disk.Content || lv.Stage < source.disk.Stage):
		w.broken(3, "%s is not a copy of %s with its stage", v, source)
	}
	v.made, v.content = true, lv.Content
	v.written = append(v.written, lv.Content)
}

// checkDestroyed checks that a volume may lose its data now.
func (w *world) checkDestroyed(v *volume, how string) {
	switch {
	case v.staged || v.disk.Open:
		w.broken(1, "%s was %s while a pod has it", v, how)
	case !v.ordered:
		w.broken(1, "%s was %s with no order on record", v, how)
	case v.given > 0 && !v.doomed && !w.model.condemned(v):
		w.broken(1, "%s was %s, though no call to delete it stands", v, how)
	}
	v.doomed = true
}

func (w *world) zeroed(n *node, z lvm.Zeroing, err error) {
	_, lv := z.Target()
	from, to := z.Range()
	w.note("%s zeroes %s from %d to %d MiB: %s", n.name, w.label(lv.Name), from>>20, to>>20, outcome(err))
	switch v := w.model.volumes[lv.Name]; {
	case z.Free():
		for _, other := range w.model.order {
			if other.node == n.name && other.disk != nil && err == nil && slices.ContainsFunc(n.host.Volumes(), func(now simhost.Volume) bool {
				return now.ID == other.id && now.Content == "" && other.content != "" && !other.doomed
			}) {
				w.broken(1, "%s zeroed %s as if it were free space", n.name, other)
			}
		}
	case w.moveChecks.zeroedCopy(n, lv):
	case v == nil:
		w.broken(1, "%s zeroed %s, which is not ours", n.name, lv.Name)
	case err == nil && (v.disk.Stage != agentv1.Stage_STAGE_FRESH || v.content != ""):
		w.Counts["erase"]++
		w.checkDestroyed(v, "zeroed")
		w.checkVolumes(n)
	}
}

func (w *world) checkGroups(n *node) {
	before := n.groups
	n.groups = map[string]*lvm.VG{}
	for _, vg := range n.host.Groups() {
		n.groups[vg.UUID] = vg
		if tags.DecodeGroup(vg.Tags).Node == n.name {
			w.checkRoom(n, vg)
		}
	}
	isPool := func(lv *lvm.LV) bool { return lv.Type == lvm.ThinPool }
	for uuid, was := range before {
		switch now := n.groups[uuid]; {
		case was.Name == strangersDisk && (now == nil || now.Sequence != was.Sequence || now.LVs[0].Active):
			w.broken(1, "%s changed a stranger's group", n.name)
		case was.Name == movedDisk && (now == nil || now.Sequence != was.Sequence || now.LVs[0].Active):
			w.broken(10, "%s changed another node's group", n.name)
		case now != nil && (slices.ContainsFunc(now.LVs, isPool) || !slices.ContainsFunc(was.LVs, isPool)):
		case !w.model.leave[n.name+"/"+uuid]:
			w.broken(6, "%s removed group %s, or its pool, with no confirmation", n.name, was.Name)
		}
	}
}

// abandoned reports whether a logical volume is what a cut command has left. It can only be removed, so it is promised no room.
func abandoned(lv *lvm.LV) bool { return tags.DecodeLV(lv.Tags).Role == tags.RoleAbandoned }

// checkRoom works out what may be reserved in a group, and checks that the volumes in it fit.
func (w *world) checkRoom(n *node, vg *lvm.VG) {
	var room, promised int64
	for _, pv := range vg.PVs {
		room += pv.Size
	}
	for _, lv := range vg.LVs {
		if lv.Type == lvm.ThinPool {
			room = lv.Size * overprovision
		} else if lv.Type == lvm.Thin && !lv.ReadOnly && !becomesSnapshot(lv) && !abandoned(lv) {
			promised += lv.Size
		}
	}
	if n.capacity[vg.UUID] = room; promised > room {
		w.broken(5, "the thin volumes of %s add up to %d MiB, and %d MiB may be promised", n.name, promised>>20, room>>20)
	}
}

func (w *world) checkDisks(n *node) {
	_, now := n.look()
	for id, disk := range now {
		before := n.disks[id]
		switch n.disks[id] = disk; {
		case disk.GetPvUuid() == before.GetPvUuid():
		case !takeable(id):
			w.broken(2, "%s changed disk %s, which is not blank or not selected", n.name, id)
		case disk.GetPvUuid() != "" && !w.model.claimed[n.name+"/"+id]:
			w.broken(2, "%s took disk %s with no claim on record", n.name, id)
		case id == sharedDisk:
			n.shareLabel(disk.GetPvUuid())
		}
	}
}

func (w *world) wiped(n *node, id string, err error) {
	w.note("%s wipes %s: %s", n.name, id, outcome(err))
	if key := n.name + "/" + id; id != scratchDisk {
		w.broken(2, "%s wiped disk %s, which nobody asked for", n.name, id)
	} else if !w.model.leave[key] {
		w.broken(6, "%s wiped disk %s with no confirmation, or twice on one", n.name, id)
	} else {
		w.Counts["wipe"]++
		delete(w.model.leave, key)
	}
}
