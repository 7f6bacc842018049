package lvm

import (
	"slices"
	"strconv"

	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// Command is one run of lvm2 that changes something. A group is named, and the
// devices that the command is run with tell two groups of one name apart.
//
// No command in this file is given --yes or --force where lvm2 could ask about
// somebody's data. Its question then reads end of file, which means no.
type Command interface {
	// Args returns the subcommand, then its arguments.
	Args() []string
}

// LabelDisk makes a blank disk a physical volume.
type LabelDisk struct {
	Path, UUID   string
	MetadataSize int64
}

// Args implements Command.
func (c LabelDisk) Args() []string {
	return []string{"pvcreate", "--uuid", c.UUID, "--norestorefile", "--metadatasize", size(c.MetadataSize), c.Path}
}

// GrowDisk makes a physical volume as large as its device.
type GrowDisk struct{ Path string }

// Args implements Command.
func (c GrowDisk) Args() []string { return []string{"pvresize", c.Path} }

// CloseDisk stops new extents from being taken from a physical volume.
type CloseDisk struct{ Path string }

// Args implements Command.
func (c CloseDisk) Args() []string { return []string{"pvchange", "--allocatable", "n", c.Path} }

// CreateGroup makes a volume group that the host does not activate at boot.
type CreateGroup struct {
	Name  string
	Tags  []string
	Paths []string
}

// Args implements Command.
func (c CreateGroup) Args() []string {
	return slices.Concat([]string{"vgcreate", "--setautoactivation", "n", "--physicalextentsize", size(ExtentSize)},
		edit(tags.Edit{Add: c.Tags}), []string{c.Name}, c.Paths)
}

// ExtentSize is the extent size of the groups that CreateGroup makes.
const ExtentSize = 4 << 20

// ExtendGroup adds a physical volume to a group.
type ExtendGroup struct{ VG, Path string }

// Args implements Command.
func (c ExtendGroup) Args() []string { return []string{"vgextend", c.VG, c.Path} }

// RestoreDisk takes back a physical volume that was missing while its group changed.
type RestoreDisk struct{ VG, Path string }

// Args implements Command.
func (c RestoreDisk) Args() []string { return []string{"vgextend", "--restoremissing", c.VG, c.Path} }

// TagGroup changes a group's tags.
type TagGroup struct {
	VG   string
	Edit tags.Edit
}

// Args implements Command.
func (c TagGroup) Args() []string {
	return slices.Concat([]string{"vgchange"}, edit(c.Edit), []string{c.VG})
}

// Create makes an inactive logical volume: thin if Pool is set, a thin copy if
// Origin is, and otherwise thick. It writes nothing to the volume's blocks.
type Create struct {
	VG, Name string
	Tags     []string
	// Size is ignored for a copy.
	Size         int64
	Pool, Origin string
	// ReadOnly makes a copy a snapshot.
	ReadOnly bool
	Layout   Layout
	// Paths are the disks that a thick volume may use. Empty: any.
	Paths []string
}

// Args implements Command.
func (c Create) Args() []string {
	args := slices.Concat([]string{"lvcreate", "--name", c.Name, "--activate", "n"}, edit(tags.Edit{Add: c.Tags}))
	// lvcreate refuses --setautoactivation for a thin volume and for an array; skipping keeps it inactive at boot too.
	switch {
	case c.Origin != "" && c.ReadOnly:
		return append(args, "--snapshot", "--permission", "r", "--setactivationskip", "y", c.VG+"/"+c.Origin)
	case c.Origin != "":
		return append(args, "--snapshot", "--permission", "rw", "--setactivationskip", "y", c.VG+"/"+c.Origin)
	case c.Pool != "":
		return append(args, "--setactivationskip", "y", "--type", "thin", "--virtualsize", size(c.Size), "--thinpool", c.Pool, c.VG)
	}
	args = append(args, "--setactivationskip", "y")
	if !IsRAID(c.Layout.Type) {
		args = append(args, "--setautoactivation", "n")
	}
	args = append(args, "--size", size(c.Size), "--zero", "n", "--wipesignatures", "n")
	if c.Layout.Legs() > 1 {
		args = append(args, "--type", c.Layout.Type)
	}
	if c.Layout.Stripes > 1 {
		args = append(args, "--stripes", strconv.Itoa(c.Layout.Stripes))
		if c.Layout.StripeSize > 0 {
			args = append(args, "--stripesize", size(c.Layout.StripeSize))
		}
	}
	if c.Layout.Mirrors > 0 {
		args = append(args, "--mirrors", strconv.Itoa(c.Layout.Mirrors))
	}
	return slices.Concat(args, []string{c.VG}, c.Paths)
}

// Extend grows a logical volume, or a pool's metadata, to a size. It cannot shrink one.
type Extend struct {
	VG, Name     string
	Size         int64
	PoolMetadata bool
}

// Args implements Command.
func (c Extend) Args() []string {
	flag := "--size"
	if c.PoolMetadata {
		flag = "--poolmetadatasize"
	}
	return []string{"lvextend", flag, size(c.Size), c.VG + "/" + c.Name}
}

// Change edits a logical volume's tags, activates it, or both in that order.
type Change struct {
	VG, Name string
	Edit     tags.Edit
	Activate bool
	// Partial activates a pool on degraded arrays, or a volume in one, which lvm2's mode
	// "degraded" refuses. It does not go with an Edit.
	Partial bool
	// Check is how much of a pool's metadata lvm2 checks as it activates the pool.
	Check PoolCheck
}

// Args implements Command.
func (c Change) Args() []string {
	args := append([]string{"lvchange"}, edit(c.Edit)...)
	switch {
	case c.Activate && len(args) > 1:
		args = append(args, activateWithEdit()...) // a Runner keeps the flag, by running the two parts in turn
	case c.Activate && c.Partial:
		args = append(args, "--activate", "y", "--ignoreactivationskip", "--activationmode", "partial")
	case c.Activate:
		args = append(args, "--activate", "y", "--ignoreactivationskip", "--activationmode", "degraded")
	}
	return slices.Concat(args, c.Check.args(), []string{c.VG + "/" + c.Name})
}

// activateWithEdit clears the skip flag, since lvchange takes no activation options with an edit.
func activateWithEdit() []string {
	return []string{"--setactivationskip", "n", "--setautoactivation", "n", "--activate", "y"}
}

// ActivateAll is Change for activating several logical volumes. lvm2 goes on after one that fails.
type ActivateAll struct {
	VG    string
	Names []string
}

// Args implements Command.
func (c ActivateAll) Args() []string {
	args := Change{VG: c.VG, Activate: true}.Args()
	args = args[:len(args)-1]
	for _, name := range c.Names {
		args = append(args, c.VG+"/"+name)
	}
	return args
}

// Adopt tags the logical volume with this name and UUID, and stops the host from
// activating it at boot.
type Adopt struct {
	VG, Name, UUID string
	Tags           []string
}

// Args implements Command.
func (c Adopt) Args() []string {
	return slices.Concat([]string{"lvchange", "--setautoactivation", "n", "--setactivationskip", "y", "--select", "lv_uuid=" + strconv.Quote(c.UUID)},
		edit(tags.Edit{Add: c.Tags}), []string{c.VG + "/" + c.Name})
}

// Deactivate takes a logical volume out of the kernel. It fails if the volume is open.
type Deactivate struct{ VG, Name string }

// Args implements Command.
func (c Deactivate) Args() []string {
	return []string{"lvchange", "--activate", "n", c.VG + "/" + c.Name}
}

// Refresh maps an active logical volume again, to the devices as they are now.
type Refresh struct{ VG, Name string }

// Args implements Command.
func (c Refresh) Args() []string { return []string{"lvchange", "--refresh", c.VG + "/" + c.Name} }

// MoveExtents moves a logical volume off a disk, and runs until that is done. With
// only From set it takes up a move that was interrupted.
type MoveExtents struct {
	Name, From string
	To         []string
}

// Args implements Command.
func (c MoveExtents) Args() []string {
	args := []string{"pvmove", "--interval", "1"}
	if c.Name != "" {
		args = append(args, "--name", c.Name)
	}
	return slices.Concat(args, []string{c.From}, c.To)
}

// Backup writes a copy of a group's metadata to a file in the private folder.
type Backup struct {
	VG, UUID string
	// dir is filled in by the Runner.
	dir string
}

// Args implements Command.
func (c Backup) Args() []string {
	return []string{"vgcfgbackup", "--file", c.dir + "/" + c.VG + "." + c.UUID, c.VG}
}

func size(bytes int64) string { return strconv.FormatInt(bytes, 10) + "b" }

func edit(e tags.Edit) []string {
	var args []string
	for _, tag := range e.Add {
		args = append(args, "--addtag", tag)
	}
	for _, tag := range e.Delete {
		args = append(args, "--deltag", tag)
	}
	return args
}
