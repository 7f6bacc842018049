// Package lvm speaks to lvm2. It holds the commands that the agent can give, as
// values, the model that a report is read into, and the one function that runs
// the program. Everything that can destroy data is in destroy.go.
package lvm

import (
	"slices"
	"strings"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
)

// Report is one reading of lvm2. Sizes are in bytes.
type Report struct {
	VGs []*VG
	// Orphans are physical volumes in no group that could be read.
	Orphans []*PV
	// Damaged holds the devices whose copy of their group's metadata fails its checksum.
	Damaged []string
	// DevFolders names the folders in /dev. lvm2 makes no group of such a name, and a group whose disks have died leaves one.
	DevFolders []string
	// Warnings say what is amiss with the host's own lvm2.
	Warnings []*v1.Warning
}

// VG is a volume group.
type VG struct {
	UUID, Name string
	Tags       []string
	SystemID   string
	// Sequence counts changes to the group's metadata.
	Sequence   int64
	ExtentSize int64
	// MetadataSize is the size of the smallest metadata area. One copy of the
	// metadata can fill half of it, and MetadataFree is what is left of that half.
	MetadataSize, MetadataFree int64
	Exported                   bool
	PVs                        []*PV
	LVs                        []*LV
}

// PV is a physical volume.
type PV struct {
	UUID string
	// Path is empty if the device was not found.
	Path string
	// Missing stays set on a device that has come back, if the group changed meanwhile.
	Missing bool
	// InUse is the mark in the label that says that the device is in some group.
	InUse       bool
	Allocatable bool
	// Unwritable means that lvm2's last write to the device has failed.
	Unwritable bool
	// Start is where the first extent lies on the device, and Size is all the extents.
	Start, Size, Free int64
	DeviceSize        int64
}

// The types of logical volume. RAID types go by lvm2's names, such as "raid5".
const (
	Linear   = "linear"
	Striped  = "striped"
	Thin     = "thin"
	ThinPool = "thin-pool"
	// Move is the temporary mirror of a pvmove.
	Move = "pvmove"
	// Other is any type that lvmplane does not make.
	Other = "other"
)

// Values of LV.Health.
const (
	HealthPartial          = "partial"
	HealthRefreshNeeded    = "refresh needed"
	HealthFailed           = "failed"
	HealthOutOfData        = "out_of_data"
	HealthMetadataReadOnly = "metadata_read_only"
)

// LV is a logical volume. The legs of an array are folded into the array, while a
// pool's data and metadata are hidden volumes of their own.
type LV struct {
	UUID, Name string
	Tags       []string
	Type       string
	Size       int64
	Hidden     bool
	// Parent names the pool that this is the data or the metadata of.
	Parent string
	// Pool names a thin volume's pool.
	Pool                   string
	Active, Open, ReadOnly bool
	// AutoActivates means that it lacks the activation skip flag.
	AutoActivates bool
	// Locked is set while a pvmove is moving it.
	Locked bool
	// Entangled marks a thick snapshot and an origin that others need: removing one harms another.
	Entangled bool
	// Stale means that the kernel maps it to a device that is gone.
	Stale  bool
	Health string
	// The percentages are known only while it is active. SyncPercent is for an array or a move.
	DataPercent, MetadataPercent, SyncPercent float64
	// MetadataSize, ChunkSize and Zeroes describe a pool.
	MetadataSize, ChunkSize int64
	Zeroes                  bool
	// Suspended means that the kernel holds back all of its I/O.
	Suspended bool
	// Transaction is the id that lvm2 expects a pool to be at, or that the pool was at before it made a thin volume.
	Transaction int64
	// ThinID is a thin volume's device in its pool. Absent is set if the pool is known to lack that device.
	ThinID int64
	Absent bool
	// Kernel is set for a pool that the kernel runs, if the host can ask it.
	Kernel *PoolState
	// Extents are the places that it occupies, in no order.
	Extents []Extent
	// Legs are the UUIDs of the volumes that were folded into it.
	Legs []string
	// Images are the legs of an array, in their order.
	Images []Image
}

// Extent is a run of bytes on a physical volume, counted from its first extent.
type Extent struct {
	PV          string
	Start, Size int64
}

// IsRAID reports whether a type of logical volume has redundancy.
func IsRAID(lvType string) bool { return strings.HasPrefix(lvType, "raid") }

// IsSpare reports whether this is the empty room for repairing a pool's metadata, which lvm2 adds when that grows.
func (lv *LV) IsSpare() bool { return lv.Hidden && strings.HasSuffix(lv.Name, "_pmspare") }

// BytesOn returns how much of a physical volume the logical volume occupies.
func (lv *LV) BytesOn(pvUUID string) int64 {
	var sum int64
	for _, extent := range lv.Extents {
		if extent.PV == pvUUID {
			sum += extent.Size
		}
	}
	return sum
}

// LV returns the logical volume with this name, or nil.
func (vg *VG) LV(name string) *LV {
	return find(vg.LVs, func(lv *LV) bool { return lv.Name == name })
}

// TagsOf returns a logical volume's tags. When lvm2 makes a pool of a volume, the
// tags stay with what becomes the pool's data, so those count as the pool's too.
func (vg *VG) TagsOf(lv *LV) []string {
	if lv.Type != ThinPool {
		return lv.Tags
	}
	all := slices.Clone(lv.Tags)
	if data := vg.LV(lv.Name + "_tdata"); data != nil {
		all = append(all, data.Tags...)
	}
	return slices.Compact(slices.Sorted(slices.Values(all)))
}

// PV returns the physical volume with this UUID, or nil.
func (vg *VG) PV(uuid string) *PV {
	return find(vg.PVs, func(pv *PV) bool { return pv.UUID == uuid })
}

// Moving returns the mirror of a pvmove that has not finished, or nil.
func (vg *VG) Moving() *LV {
	return find(vg.LVs, func(lv *LV) bool { return lv.Type == Move })
}

// VG returns the group with this UUID, or nil.
func (r *Report) VG(uuid string) *VG {
	return find(r.VGs, func(vg *VG) bool { return vg.UUID == uuid })
}

func find[T any](list []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i]
	}
	return nil
}

// DevicePath returns the path that a logical volume has while it is active.
func DevicePath(vg, lv string) string {
	return "/dev/mapper/" + strings.ReplaceAll(vg, "-", "--") + "-" + strings.ReplaceAll(lv, "-", "--")
}

// MapperUUID returns the UUID by which device-mapper knows a logical volume.
func MapperUUID(vgUUID, lvUUID string) string {
	return "LVM-" + strings.ReplaceAll(vgUUID+lvUUID, "-", "")
}

// Layout is how a logical volume is spread over disks. The zero value is linear.
type Layout struct {
	Type string
	// Stripes counts data stripes, and Mirrors extra copies.
	Stripes, Mirrors int
	StripeSize       int64
}

// DataStripes is at least 1.
func (l Layout) DataStripes() int64 { return int64(max(l.Stripes, 1)) }

// Legs returns how many disks the layout needs.
func (l Layout) Legs() int {
	stripes := int(l.DataStripes())
	switch l.Type {
	case "raid4", "raid5":
		return stripes + 1
	case "raid6":
		return stripes + 2
	default:
		return stripes * (l.Mirrors + 1)
	}
}

// Survives returns how many disks can be lost, whichever they are, without losing data.
func (l Layout) Survives() int {
	if l.Type == "raid10" {
		return l.Mirrors
	}
	return l.Legs() - int(l.DataStripes())
}
