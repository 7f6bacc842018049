// Package mounts reads and changes the mount table.
package mounts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
	mountutils "k8s.io/mount-utils"

	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/blockdev"
)

// Mount is a file system, or a block device's node, at a path.
type Mount struct {
	Path string
	// Device holds the file system, or is the one that the node stands for. It is
	// empty for a file system that is on no device.
	Device blockdev.Device
	// Node is set for a device node, and FSType for a file system.
	Node   bool
	FSType string
	// Flags are the mount's own, such as "ro" and "noatime".
	Flags []string
	// Subtree means that the mount shows less than its whole file system.
	Subtree bool
	// Halted means that the file system has stopped taking writes although this mount allows them.
	Halted bool
}

// ReadOnly reports whether the mount was made read-only.
func (m Mount) ReadOnly() bool { return slices.Contains(m.Flags, "ro") }

// IsAt reports whether the mount is at a path. Where a folder is visible at two
// paths, as kubelet's often is, the table has each of its mounts twice.
func (m Mount) IsAt(path string) bool {
	if m.Path == path {
		return true
	}
	if filepath.Base(m.Path) != filepath.Base(path) {
		return false
	}
	a, errA := os.Stat(filepath.Dir(m.Path))
	b, errB := os.Stat(filepath.Dir(path))
	return errA == nil && errB == nil && os.SameFile(a, b)
}

// Table is the mounts of this process, oldest first.
type Table []Mount

// Read returns the table. It touches no file system that is on a disk or a network.
func Read() (Table, error) {
	infos, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	table := make(Table, len(infos))
	for i, info := range infos {
		m := Mount{Path: info.Mountpoint, FSType: info.FSType, Flags: strings.Split(info.Options, ","), Subtree: info.Root != "/"}
		switch {
		case info.FSType == "btrfs": // It has device numbers of its own.
			m.Device = blockdev.At(info.Source)
		case info.Major != 0:
			m.Device = blockdev.Device(fmt.Sprintf("%d:%d", info.Major, info.Minor))
		case (info.FSType == "devtmpfs" || info.FSType == "tmpfs") && isNodeName(info.Root):
			m.Node, m.FSType = true, ""
			// A deleted node's number may be another device's by now.
			if !strings.HasSuffix(info.Root, "//deleted") {
				m.Device = blockdev.At(info.Mountpoint)
			}
		}
		shared := strings.Split(info.VFSOptions, ",")
		m.Halted = !m.ReadOnly() && (slices.Contains(shared, "ro") || slices.Contains(shared, "emergency_ro"))
		table[i] = m
	}
	return table, nil
}

func isNodeName(root string) bool {
	return strings.HasPrefix(root, "/dm-") || strings.HasPrefix(root, "/loop")
}

// At returns the mount that is visible at a path, which has no links in it.
func (t Table) At(path string) (Mount, bool) {
	for _, m := range slices.Backward(t) {
		if m.Path == path {
			return m, true
		}
	}
	return Mount{}, false
}

// Mounter mounts and unmounts. Its paths are absolute, so none is taken for an option.
type Mounter struct {
	// utils is made on first use, since making it runs a program.
	utils func() mountutils.Interface
}

// NewMounter returns a Mounter.
func NewMounter() *Mounter {
	return &Mounter{utils: sync.OnceValue(newUtils)}
}

// Mount mounts the file system on a device.
func (m *Mounter) Mount(device, path, fsType string, options []string) error {
	if err := checkContext(os.DirFS("/"), options); err != nil {
		return err
	}
	return m.utils().Mount(device, path, fsType, options)
}

// Bind makes a mount, or a device node, visible at a second path. Of the options,
// those that can differ between two mounts of one file system apply.
func (m *Mounter) Bind(source, path string, options []string) error {
	var flags []string
	for _, option := range options {
		if slices.Contains([]string{"ro", "nosuid", "nodev", "noexec", "noatime", "nodiratime"}, option) {
			flags = append(flags, option)
		}
	}
	if err := bindAtOnce(source, path, flags); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return m.utils().Mount(source, path, "", append(flags, "bind"))
}

// Unmount removes the mount that is visible at a path.
func (m *Mounter) Unmount(path string) error { return m.utils().Unmount(path) }

// ParseOptions splits mount options, and refuses those that would have mount(8) do
// anything but mount the one device at the one path.
func ParseOptions(given []string) ([]string, error) {
	refused := []string{
		"bind", "rbind", "move", "remount", "loop", "offset", "sizelimit", "helper", "uhelper", "nofail",
		"device", "logdev", "rtdev", "journal_dev", "journal_path", "source",
	}
	var options []string
	for _, text := range given {
		quoted := false // An SELinux context has commas in it.
		parts := strings.FieldsFunc(text, func(r rune) bool {
			quoted = quoted != (r == '"')
			return r == ',' && !quoted
		})
		if strings.Count(text, `"`)%2 != 0 {
			return nil, fmt.Errorf("mount option %q has an open quotation mark", text)
		}
		for _, option := range parts {
			option = strings.TrimSpace(option)
			name, _, _ := strings.Cut(strings.ToLower(option), "=")
			if slices.Contains(refused, name) || strings.HasPrefix(name, "x-mount.") ||
				strings.HasPrefix(name, "verity.") || strings.HasPrefix(name, "-") {
				return nil, fmt.Errorf("mount option %q is not allowed: it would change what is mounted, or where", option)
			}
			if option != "" {
				options = append(options, option)
			}
		}
	}
	return options, nil
}
