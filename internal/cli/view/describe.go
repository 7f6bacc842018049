package view

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// DescribeNode says what state a node is in and why. Volumes may be only the first of many.
func DescribeNode(n *v1.Node, devices []*v1.Device, volumes []*v1.Volume, now time.Time) string {
	var b strings.Builder
	fields(&b, "",
		"Name", n.GetName(),
		"State", render.Join(" for ", nodeState(n), render.Age(n.GetStateTime(), now)),
		"Reason", n.GetReason(),
		"Message", n.GetMessage(),
		"New volumes", render.Join("; ", when(n.GetCordoned(), "none while it is cordoned: lvmplane node uncordon "+n.GetName()),
			when(n.GetEvacuating(), "none while its Node has the annotation lvmplane.io/evacuate"),
			when(n.GetUnschedulable(), "none for pods while its Node is cordoned: kubectl uncordon "+n.GetName()),
			when(!n.GetSelected(), "none, since no device class selects it")),
		"Last heartbeat", moment(n.GetLastHeartbeatTime(), now),
		"Spec generation", number(n.GetObservedGeneration()),
		"Agent", n.GetAgentVersion(),
		"Labels", strings.ReplaceAll(render.Labels(n.GetLabels()), ",", "\n"))
	writeProblems(&b, NodeProblems(n))

	if len(n.GetPreconditions()) > 0 {
		table := &render.Table{}
		table.Add("NAME", "PASSED", "MESSAGE")
		for _, check := range n.GetPreconditions() {
			table.Add(check.GetName(), fmt.Sprint(check.GetPassed()), check.GetMessage())
		}
		section(&b, "Preconditions", table)
	}
	for _, g := range n.GetVolumeGroups() {
		describeGroup(&b, g, now)
	}
	if len(devices) > 0 {
		section(&b, "Disks", Devices().Table(devices, false, now))
	}
	if len(volumes) > 0 {
		const shown = 10
		section(&b, "Volumes", Volumes().Table(volumes[:min(len(volumes), shown)], false, now))
		if len(volumes) > shown {
			fmt.Fprintf(&b, "  and more: lvmplane get volumes --node %s\n", render.Line(n.GetName()))
		}
	}
	return b.String()
}

func describeGroup(b *strings.Builder, g *v1.VolumeGroup, now time.Time) {
	room, pool, raid := g.GetCapacity(), g.GetThinPool(), g.GetRaid()
	fmt.Fprintf(b, "\nClass %s:\n", render.Line(g.GetDeviceClass()))
	fields(b, "  ",
		"Volume group", render.Join(", ", g.GetName(), g.GetUuid(), when(g.GetExisting(), "made by the user")),
		"State", render.Join(": ", g.GetState(), g.GetReason(), g.GetMessage()),
		"Owner", g.GetOwner(),
		"Reserved", when(room != nil, share(room.GetReservedBytes(), room.GetTotalBytes())),
		"Used", when(room != nil, share(room.GetUsedBytes(), room.GetPhysicalBytes())),
		"Available", when(room != nil, quantity.Format(room.GetAvailableBytes())+", at most "+quantity.Format(g.GetMaxVolumeBytes())+" in one volume"),
		"Pool data", when(pool != nil, share(pool.GetUsedBytes(), pool.GetSizeBytes())),
		"Pool metadata", when(pool != nil, share(pool.GetMetadataUsedBytes(), pool.GetMetadataSizeBytes())),
		"Pool trend", when(pool != nil, Trend(pool)),
		"Pool measured", moment(pool.GetMeasureTime(), now),
		"Pool trimmed", moment(pool.GetTrimTime(), now),
		"Pool warning", poolWarnings(pool),
		"RAID", when(raid != nil, Sync(raid)),
		"LVM metadata", when(g.GetMetadataSizeBytes() > 0, quantity.Format(g.GetMetadataFreeBytes())+" free of "+quantity.Format(g.GetMetadataSizeBytes())))
}

// Sync says how safe a volume group's arrays are. It reads "100% in sync" only if they are whole:
// lvm2 gives that figure for an array that has lost a leg too.
func Sync(raid *v1.RaidStatus) string {
	percent := int(raid.GetSyncPercent())
	return render.Join(", ", when(raid.GetDegraded(), "degraded"), when(!raid.GetDegraded() || percent < 100, fmt.Sprintf("%d%% in sync", percent)))
}

// DescribeVolume says what state a volume is in and why. Node is nil if it has been removed.
func DescribeVolume(v *v1.Volume, node *v1.Node, snapshots []*v1.Snapshot, now time.Time) string {
	var b strings.Builder
	fields(&b, "",
		"Name", v.GetName(),
		"ID", v.GetId(),
		"State", volumeState(v),
		"Reason", v.GetReason(),
		"Message", cmp.Or(v.GetMessage(), explainState(v.GetState())),
		"Size", quantity.Format(v.GetSizeBytes())+when(v.GetThin(), ", thin"),
		"In the pool", when(v.GetThin(), inPool(Mapped(v), SpaceOf(v).ExclusiveBytes)),
		"File system", cmp.Or(v.GetFsType(), "none (block)"),
		"File system use", filesystemUse(v),
		"Encryption", when(v.GetEncrypted(), "LUKS2"),
		"I/O limits", Limits(v.GetIoLimits()),
		"Class", v.GetDeviceClass(),
		"Node", nodeLine(v.GetNode(), node),
		"Logical volume", v.GetLogicalVolume(),
		"Claim", ClaimName(v.GetClaim()),
		"Restored from", source(v.GetSourceName(), v.GetSourceSnapshotId()),
		"Cloned from", source(v.GetSourceName(), v.GetSourceVolumeId()),
		"Labels", render.Labels(v.GetLabels()),
		"Created", moment(v.GetCreateTime(), now),
		"Record", when(v.GetRecovered(), "rebuilt from the tags on the disk"))
	writeProblems(&b, VolumeProblems(v))
	if len(snapshots) > 0 {
		section(&b, "Snapshots", Snapshots().Table(snapshots, false, now))
	}
	return b.String()
}

// DescribeSnapshot is DescribeVolume for a snapshot.
func DescribeSnapshot(s *v1.Snapshot, node *v1.Node, now time.Time) string {
	var b strings.Builder
	fields(&b, "",
		"Name", s.GetName(),
		"ID", s.GetId(),
		"State", render.Join(",", s.GetState(), s.GetHealth().GetState()),
		"Reason", s.GetReason(),
		"Message", cmp.Or(s.GetMessage(), explainState(s.GetState())),
		"Size", quantity.Format(s.GetSizeBytes()),
		"In the pool", inPool(SpaceOf(s).MappedBytes, SpaceOf(s).ExclusiveBytes),
		"Source volume", source(s.GetSourceName(), s.GetSourceVolumeId()),
		"Class", s.GetDeviceClass(),
		"Node", nodeLine(s.GetNode(), node),
		"Logical volume", s.GetLogicalVolume(),
		"Claim", ClaimName(s.GetClaim()),
		"Labels", render.Labels(s.GetLabels()),
		"Created", moment(s.GetCreateTime(), now),
		"Record", when(s.GetRecovered(), "rebuilt from the tags on the disk"))
	writeProblems(&b, append(deleteProblems("snapshot", s.GetId(), s.GetReason()),
		volumeProblems("snapshot", s.GetName(), s.GetNode(), s.GetState(), s.GetHealth(), false)...))
	return b.String()
}

// DescribeDisk shows what a person needs to recognise a disk, and what is on it.
func DescribeDisk(node string, d *v1.Disk) string {
	var b strings.Builder
	fields(&b, "",
		"Node", node,
		"Disk", DiskName(d),
		"ID", d.GetId(),
		"Size", quantity.Format(d.GetSizeBytes()),
		"Model", render.Join(" ", d.GetVendor(), d.GetModel()),
		"Serial", d.GetSerial(),
		"WWN", d.GetWwn(),
		"Volume group", d.GetVgName())
	if len(d.GetSignatures()) > 0 {
		table := &render.Table{}
		table.Add("TYPE", "OFFSET", "UUID", "LABEL")
		for _, s := range d.GetSignatures() {
			table.Add(s.GetType(), fmt.Sprintf("%#x", s.GetOffset()), s.GetUuid(), s.GetLabel())
		}
		section(&b, "Signatures", table)
	}
	return b.String()
}

// Plans lists, node by node, the disks that a spec would take or leave out, and why.
func Plans(plans []*v1.NodePlan) string {
	var b strings.Builder
	taken, troubled := 0, 0
	for _, plan := range plans {
		classes := cmp.Or(strings.Join(plan.GetDeviceClasses(), ", "), "no class selects it")
		fmt.Fprintf(&b, "Node %s\n", render.Line(plan.GetNode()+": "+classes))
		table := &render.Table{Prefix: "  "}
		if len(plan.GetDevices()) > 0 {
			table.Add("DISK", "SIZE", "ACTION", "CLASS", "WHY")
		}
		for _, d := range plan.GetDevices() {
			action, why := "leave out", strings.Join(d.GetReasons(), "; ")
			switch d.GetState() {
			case api.DeviceSelected:
				action, why, taken = "take", cmp.Or(why, "blank and selected"), taken+1
			case api.DeviceInUse:
				action, why = "keep", cmp.Or(why, "already in use")
			case api.DeviceAvailable:
				why = cmp.Or(why, "no rule selects it")
			case api.DeviceEvacuating, api.DeviceMissing:
				action, why = "keep", render.Join(": ", d.GetState(), why)
			}
			table.Add(DiskName(d.GetDisk()), quantity.Format(d.GetDisk().GetSizeBytes()), action, d.GetDeviceClass(), cmp.Or(why, d.GetState()))
		}
		b.WriteString(table.String())
		for _, group := range plan.GetRemovedVolumeGroups() {
			fmt.Fprintf(&b, "  volume group %s would be removed, once it is empty\n", render.Line(group))
		}
		for _, problem := range plan.GetProblems() {
			fmt.Fprintf(&b, "  problem: %s\n", render.Line(problem))
		}
		troubled += min(len(plan.GetProblems()), 1)
		b.WriteByte('\n')
	}
	if len(plans) == 0 {
		return "The spec is valid. No node has connected, so there are no disks to show.\n"
	}
	fmt.Fprintf(&b, "The spec is valid, and would take %s.\n", render.Count(taken, "disk"))
	if troubled > 0 {
		fmt.Fprintf(&b, "It would not work in full on %s: see the lines that start with \"problem\".\n", render.Count(troubled, "node"))
	}
	return b.String()
}

// Limits writes a volume's I/O limits, or "" if it has none.
func Limits(l *v1.IoLimits) string {
	return render.Join(", ",
		when(l.GetReadIops() > 0, number(l.GetReadIops())+" read IOPS"),
		when(l.GetWriteIops() > 0, number(l.GetWriteIops())+" write IOPS"),
		when(l.GetReadBytesPerSecond() > 0, quantity.Format(l.GetReadBytesPerSecond())+"/s read"),
		when(l.GetWriteBytesPerSecond() > 0, quantity.Format(l.GetWriteBytesPerSecond())+"/s write"))
}

func explainState(state string) string {
	switch state {
	case api.VolumeCreating:
		return "it is recorded, and its node has yet to confirm it"
	case api.VolumeDeleting:
		return "its node is removing it; a thick volume keeps its space until it is erased"
	}
	return ""
}

func nodeLine(name string, n *v1.Node) string {
	if n == nil {
		return name + " (removed)"
	}
	return name + " (" + render.Join(": ", nodeState(n), when(n.GetState() != api.NodeReady, n.GetMessage())) + ")"
}

func moment(t *timestamppb.Timestamp, now time.Time) string {
	return when(t != nil, t.AsTime().Format(time.RFC3339)+" ("+render.Age(t, now)+" ago)")
}

// fields writes pairs of a title and a value, leaving out those with no value.
func fields(b *strings.Builder, prefix string, pairs ...string) {
	table := &render.Table{Prefix: prefix}
	for i := 0; i+1 < len(pairs); i += 2 {
		title := pairs[i] + ":"
		for line := range strings.Lines(pairs[i+1]) {
			table.Add(title, line)
			title = " "
		}
	}
	b.WriteString(table.String())
}

func section(b *strings.Builder, title string, table *render.Table) {
	table.Prefix = "  "
	b.WriteString("\n" + title + ":\n" + table.String())
}

// source names what a copy was made from. The id is given too, since the name may have passed to another.
func source(name, id string) string {
	if name == "" || id == "" {
		return id
	}
	return name + " (" + id + ")"
}
