package report

import (
	"cmp"
	"slices"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/ui/mirror"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

// drawnVolumes is how many of a volume group's volumes and snapshots are drawn one by one.
const drawnVolumes = 40

// Node is one node, from its disks up to its volumes.
type Node struct {
	Name     string    `json:"name"`
	State    Badge     `json:"state"`
	Since    int64     `json:"since"`
	Agent    string    `json:"agent"`
	Labels   []string  `json:"labels"`
	Problems []Problem `json:"problems"`
	Groups   []Group   `json:"groups"`
	// Spare are the disks that are in none of the groups.
	Spare      []Disk      `json:"spare"`
	Operations []Operation `json:"operations"`
}

// Group is a volume group.
type Group struct {
	Room
	Name      string `json:"name"`
	State     Badge  `json:"state"`
	Message   string `json:"message"`
	Available int64  `json:"available"`
	Disks     []Disk `json:"disks"`
	// Pool is nil for a thick class.
	Pool *Pool `json:"pool"`
	// Largest are the volumes and snapshots that hold the most. Rest and RestBytes sum up the others.
	Largest   []Row `json:"largest"`
	Rest      int   `json:"rest"`
	RestBytes int64 `json:"restBytes"`
}

// Pool is a thin pool.
type Pool struct {
	Name     string `json:"name"`
	Data     Share  `json:"data"`
	Metadata Share  `json:"metadata"`
	// PerHour is how fast its data grows, or nil until that is known. UntilFull is in seconds, and nil if it is not filling.
	PerHour   *int64 `json:"perHour"`
	UntilFull *int64 `json:"untilFull"`
}

// Disk is a block device, and what lvmplane does with it.
type Disk struct {
	Name  string `json:"name"`
	Size  int64  `json:"size"`
	Model string `json:"model"`
	State Badge  `json:"state"`
	Why   string `json:"why"`
}

// NewNode describes a node, or returns nil if there is none of that name.
func NewNode(s *mirror.State, name string) *Node {
	n := s.Nodes.Items[name]
	if n == nil {
		return nil
	}
	devices := slices.SortedFunc(where(s.Devices, func(d *v1.Device) bool { return d.GetNode() == name }), func(a, b *v1.Device) int {
		return compareNames(view.DiskName(a.GetDisk()), view.DiskName(b.GetDisk()))
	})
	held := heldOn(s, name)
	node := &Node{
		Name: name, State: nodeBadge(n), Since: millis(n.GetStateTime()), Agent: n.GetAgentVersion(), Labels: labels(n.GetLabels()),
		Problems: problems(view.NodeProblems(n)),
		Operations: latestOperations(s, func(o *v1.Operation) bool {
			return !view.Finished(o) && (o.GetNode() == name || o.GetMove().GetTargetNode() == name)
		}),
	}
	node.Groups = each(n.GetVolumeGroups(), func(g *v1.VolumeGroup) Group {
		group := groupOf(g, held)
		devices = slices.DeleteFunc(devices, func(d *v1.Device) bool {
			member := isMember(d, g)
			if member {
				group.Disks = append(group.Disks, diskOf(d))
			}
			return member
		})
		return group
	})
	node.Spare = each(devices, diskOf)
	return node
}

// heldOn returns a node's volumes and snapshots, those that hold the most first.
func heldOn(s *mirror.State, node string) (rows []Row) {
	for v := range where(s.Volumes, func(v *v1.Volume) bool { return v.GetNode() == node }) {
		rows = append(rows, volumeRow(v))
	}
	for snapshot := range where(s.Snapshots, func(snapshot *v1.Snapshot) bool { return snapshot.GetNode() == node }) {
		rows = append(rows, snapshotRow(s, snapshot))
	}
	slices.SortFunc(rows, func(a, b Row) int { return cmp.Or(cmp.Compare(b.Held, a.Held), byName(&a, &b)) })
	return rows
}

func groupOf(g *v1.VolumeGroup, held []Row) Group {
	group := Group{
		Room: roomOf(g), Name: g.GetName(), State: badge(g.GetState()), Message: cmp.Or(g.GetMessage(), g.GetReason()),
		Available: g.GetCapacity().GetAvailableBytes(), Disks: []Disk{}, Pool: poolOf(g), Largest: []Row{},
	}
	if raid := g.GetRaid(); raid != nil {
		group.Message = render.Join("; ", "RAID, "+view.Sync(raid), group.Message)
		if raid.GetDegraded() && group.State.Tone == Good {
			group.State = badge(api.HealthDegraded)
		}
	}
	for _, row := range held {
		switch {
		case row.Class != g.GetDeviceClass() || g.GetState() == api.GroupForeign:
		case len(group.Largest) < drawnVolumes:
			group.Largest = append(group.Largest, row)
		default:
			group.Rest++
			group.RestBytes += row.Held
		}
	}
	return group
}

func poolOf(g *v1.VolumeGroup) *Pool {
	p := g.GetThinPool()
	if p == nil {
		return nil
	}
	pool := &Pool{Name: p.GetName(), Data: Share{p.GetUsedBytes(), p.GetSizeBytes()}, Metadata: Share{p.GetMetadataUsedBytes(), p.GetMetadataSizeBytes()}}
	if trend := p.GetTrend(); trend != nil {
		pool.PerHour, pool.UntilFull = new(trend.GetBytesPerHour()), trend.SecondsUntilFull
	}
	return pool
}

// isMember goes by the class for a disk that is missing, or that has yet to be taken.
func isMember(d *v1.Device, g *v1.VolumeGroup) bool {
	if uuid := d.GetDisk().GetVgUuid(); uuid != "" {
		return uuid == g.GetUuid()
	}
	return g.GetState() != api.GroupForeign && d.GetDeviceClass() == g.GetDeviceClass() &&
		d.GetState() != api.DeviceExcluded && d.GetState() != api.DeviceRetired
}

func diskOf(d *v1.Device) Disk {
	disk := d.GetDisk()
	described := Disk{
		Name: view.DiskName(disk), Size: disk.GetSizeBytes(), Model: render.Join(" ", disk.GetVendor(), disk.GetModel()),
		State: badge(d.GetState()), Why: render.Join("; ", d.GetReasons()...),
	}
	if disk.GetFault() != "" && d.GetState() == api.DeviceInUse {
		described.State, described.Why = Badge{"Faulty", Bad}, cmp.Or(described.Why, disk.GetFault())
	}
	return described
}
