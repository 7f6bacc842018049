// Package mountpoint knows a directory that a volume is staged at: what is mounted there,
// what a mount would hide, and what keeps it busy.
package mountpoint

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

// Node returns where in a directory a block volume's node is bound.
func Node(dir string) string { return filepath.Join(dir, "device") }

// At returns the file system at a directory, or the device in it.
func At(table mounts.Table, dir string) (mounts.Mount, bool) {
	if m, ok := table.At(dir); ok {
		return m, true
	}
	return table.At(Node(dir))
}

// Of returns a mount's directory.
func Of(m mounts.Mount) string {
	if m.Node {
		return filepath.Dir(m.Path)
	}
	return m.Path
}

// Prepare makes a directory, checks that a mount there would hide nothing, and returns its path without links.
func Prepare(dir string, block, allowNonempty bool) (string, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	if block {
		// A reboot leaves the empty file that the device was bound to.
		if info, err := os.Lstat(Node(dir)); err == nil && (!info.Mode().IsRegular() || info.Size() > 0) {
			return "", fmt.Errorf("%s is in the way; move it aside", Node(dir))
		}
	} else if entries, _ := os.ReadDir(dir); len(entries) > 0 && !allowNonempty { // If it cannot be read, mount says so.
		return "", fmt.Errorf("%s has files, such as %q, which the mount would hide; move them, or give --allow-nonempty", dir, entries[0].Name())
	}
	return filepath.EvalSymlinks(dir)
}
