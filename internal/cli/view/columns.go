// Package view turns the API's messages into the text that a person reads. It does no I/O.
package view

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// Columns is the table of one kind of resource.
type Columns[T any] struct {
	header, wide []string
	cells        func(T, time.Time) []string
	// Name is what -o name prints.
	Name func(T) string
}

// Header returns the titles.
func (c Columns[T]) Header(wide bool) []string {
	if wide {
		return append(append([]string{}, c.header...), c.wide...)
	}
	return c.header
}

// Row returns the cells for one item.
func (c Columns[T]) Row(item T, wide bool, now time.Time) []string {
	return c.cells(item, now)[:len(c.Header(wide))]
}

// Table returns the whole table for some items.
func (c Columns[T]) Table(items []T, wide bool, now time.Time) *render.Table {
	table := &render.Table{}
	table.Add(c.Header(wide)...)
	for _, item := range items {
		table.Add(c.Row(item, wide, now)...)
	}
	return table
}

// Clusters is the table of the cluster.
func Clusters() Columns[*v1.Cluster] {
	return Columns[*v1.Cluster]{
		header: strings.Fields("NAME MANAGEMENT AVAILABLE PROGRESSING DEGRADED NODES VOLUMES GENERATION"),
		wide:   strings.Fields("SNAPSHOTS CLASSES LEADER VERSION"),
		Name:   func(c *v1.Cluster) string { return "cluster/" + c.GetId() },
		cells: func(c *v1.Cluster, _ time.Time) []string {
			s := c.GetStatus()
			var classes []string
			for _, class := range s.GetDeviceClasses() {
				classes = append(classes, class.GetName())
			}
			n := s.GetNodes()
			return []string{
				c.GetId(), Management(c),
				Condition(c, api.Available).GetStatus(), Condition(c, api.Progressing).GetStatus(), Condition(c, api.Degraded).GetStatus(),
				fmt.Sprintf("%d/%d", n.GetReady(), n.GetReady()+n.GetNotReady()+n.GetUnreachable()),
				number(s.GetVolumes().GetVolumes()), number(c.GetGeneration()),
				number(s.GetVolumes().GetSnapshots()), strings.Join(classes, ","), s.GetLeader(), s.GetControlPlaneVersion(),
			}
		},
	}
}

// Nodes is the table of nodes.
func Nodes() Columns[*v1.Node] {
	return Columns[*v1.Node]{
		header: strings.Fields("NAME STATE CLASSES CAPACITY AVAILABLE VOLUMES SINCE REASON"),
		wide:   strings.Fields("RESERVED USED VERSION LABELS"),
		Name:   func(n *v1.Node) string { return "node/" + n.GetName() },
		cells: func(n *v1.Node, now time.Time) []string {
			var classes []string
			var total, available, reserved, used int64
			for _, g := range n.GetVolumeGroups() {
				if g.GetState() == api.GroupForeign {
					continue
				}
				c := g.GetCapacity()
				classes = append(classes, g.GetDeviceClass())
				total, available = total+c.GetTotalBytes(), available+c.GetAvailableBytes()
				reserved, used = reserved+c.GetReservedBytes(), used+c.GetUsedBytes()
			}
			return []string{
				n.GetName(), nodeState(n), strings.Join(classes, ","), quantity.Format(total), quantity.Format(available),
				number(n.GetVolumeCount()), render.Age(n.GetStateTime(), now), n.GetReason(),
				quantity.Format(reserved), quantity.Format(used), n.GetAgentVersion(), render.Labels(n.GetLabels()),
			}
		},
	}
}

// Devices is the table of disks.
func Devices() Columns[*v1.Device] {
	return Columns[*v1.Device]{
		header: strings.Fields("NODE PATH SIZE STATE CLASS REASON"),
		wide:   strings.Fields("ID TYPE ROTATIONAL MODEL SERIAL WWN"),
		Name:   func(d *v1.Device) string { return "device/" + d.GetNode() + "/" + d.GetDisk().GetId() },
		cells: func(d *v1.Device, _ time.Time) []string {
			disk := d.GetDisk()
			why := strings.Join(d.GetReasons(), "; ")
			if d.GetState() == api.DeviceEvacuating {
				why = render.Join("; ", quantity.Format(d.GetRemainingBytes())+" left to move", why)
			}
			return []string{
				d.GetNode(), DiskName(disk), quantity.Format(disk.GetSizeBytes()), d.GetState(), d.GetDeviceClass(), why,
				disk.GetId(), disk.GetType(), strconv.FormatBool(disk.GetRotational()), disk.GetModel(), disk.GetSerial(), disk.GetWwn(),
			}
		},
	}
}

// Volumes is the table of volumes.
func Volumes() Columns[*v1.Volume] {
	return Columns[*v1.Volume]{
		header: strings.Fields("NAME STATE SIZE CLASS NODE CLAIM AGE"),
		wide:   strings.Fields("ID USED FS SOURCE LV LABELS"),
		Name:   func(v *v1.Volume) string { return "volume/" + v.GetName() },
		cells: func(v *v1.Volume, now time.Time) []string {
			return []string{
				v.GetName(), volumeState(v), quantity.Format(v.GetSizeBytes()), v.GetDeviceClass(), v.GetNode(),
				ClaimName(v.GetClaim()), render.Age(v.GetCreateTime(), now),
				v.GetId(), Bytes(Mapped(v)), cmp.Or(v.GetFsType(), "block"),
				cmp.Or(v.GetSourceName(), v.GetSourceSnapshotId(), v.GetSourceVolumeId()), v.GetLogicalVolume(), render.Labels(v.GetLabels()),
			}
		},
	}
}

// Snapshots is the table of snapshots.
func Snapshots() Columns[*v1.Snapshot] {
	return Columns[*v1.Snapshot]{
		header: strings.Fields("NAME STATE SIZE CLASS NODE SOURCE AGE"),
		wide:   strings.Fields("ID CLAIM LV LABELS USED"),
		Name:   func(s *v1.Snapshot) string { return "snapshot/" + s.GetName() },
		cells: func(s *v1.Snapshot, now time.Time) []string {
			return []string{
				s.GetName(), render.Join(",", s.GetState(), s.GetHealth().GetState()), quantity.Format(s.GetSizeBytes()),
				s.GetDeviceClass(), s.GetNode(), cmp.Or(s.GetSourceName(), s.GetSourceVolumeId()), render.Age(s.GetCreateTime(), now),
				s.GetId(), ClaimName(s.GetClaim()), s.GetLogicalVolume(), render.Labels(s.GetLabels()), Bytes(SpaceOf(s).MappedBytes),
			}
		},
	}
}

// Condition returns the cluster's condition of a type, or nil.
func Condition(c *v1.Cluster, conditionType string) *v1.Condition {
	for _, condition := range c.GetStatus().GetConditions() {
		if condition.GetType() == conditionType {
			return condition
		}
	}
	return nil
}

// Management returns the management state, or "NoSpec" or "Deleting".
func Management(c *v1.Cluster) string {
	switch {
	case c.GetDeleting():
		return "Deleting"
	case c.GetSpec() == nil:
		return "NoSpec"
	}
	return cmp.Or(c.GetSpec().GetManagementState(), api.Managed)
}

// ClaimName returns "namespace/name", or "" for no claim.
func ClaimName(c *v1.Claim) string { return render.Join("/", c.GetNamespace(), c.GetName()) }

// DiskName returns a disk's path or, for one that is missing, its id.
func DiskName(d *v1.Disk) string { return cmp.Or(d.GetPath(), d.GetId()) }

func nodeState(n *v1.Node) string {
	return render.Join(",", n.GetState(), when(n.GetCordoned(), "Cordoned"), when(n.GetUnschedulable(), "SchedulingDisabled"),
		when(n.GetEvacuating(), "Evacuating"), when(!n.GetSelected(), "Unselected"), when(n.GetSimulated(), "Simulated"))
}

func volumeState(v *v1.Volume) string {
	return render.Join(",", v.GetState(), v.GetHealth().GetState(), when(v.GetUnclaimed(), "Unclaimed"))
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func number(n int64) string { return strconv.FormatInt(n, 10) }

// share writes "[##........]  20% 2Gi/10Gi".
func share(part, whole int64) string {
	return render.Bar(part, whole, 10) + " " + quantity.Format(part) + "/" + quantity.Format(whole)
}
