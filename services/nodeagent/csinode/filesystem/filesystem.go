// Package filesystem recognises, makes, checks and grows xfs, ext4 and btrfs. It
// does not decide whether a device may be formatted.
package filesystem

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/tool"
)

// Programs returns those that a file system needs, or an error if it is not supported.
func Programs(fsType string) ([]string, error) {
	switch fsType {
	case api.XFS:
		return []string{"mkfs.xfs", "xfs_growfs"}, nil
	case api.Ext4:
		return []string{"mkfs.ext4", "e2fsck", "resize2fs"}, nil
	case api.Btrfs:
		return []string{"mkfs.btrfs", "btrfs"}, nil
	}
	return nil, fmt.Errorf("file system %q is not supported: use xfs, ext4 or btrfs", fsType)
}

// CheckTools returns an error that names the programs that are missing for a file system.
func CheckTools(fsType string) error {
	programs, err := Programs(fsType)
	if err != nil {
		return err
	}
	var missing []string
	for _, program := range append(programs, "blkid", "wipefs", "mount", "umount") {
		if _, err := exec.LookPath(program); err != nil {
			missing = append(missing, program)
		}
	}
	if len(missing) > 0 {
		packages := map[string]string{api.XFS: "xfsprogs", api.Ext4: "e2fsprogs", api.Btrfs: "btrfs-progs"}
		return fmt.Errorf("%s needs %s: install %s and util-linux", fsType, strings.Join(missing, ", "), packages[fsType])
	}
	return nil
}

// Content is what a device's signature says.
type Content struct {
	// Type is empty if none was found, which a failed read can also cause.
	Type string
	UUID string
}

// Probe reads a device's signature.
func Probe(ctx context.Context, device string) (Content, error) {
	out, err := tool.Run(ctx, "blkid", "--probe", "--output", "export", "--", device)
	if tool.ExitCode(err) == 2 {
		return Content{}, nil
	} else if err != nil {
		return Content{}, err
	}
	var found Content
	for line := range strings.Lines(out) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "TYPE":
			found.Type = value
		case "UUID":
			found.UUID = value
		case "PTTYPE":
			if found.Type == "" {
				found.Type = value + " partition table"
			}
		}
	}
	return found, nil
}

// ClearSignatures erases every signature on a device that nothing has mounted or holds.
func ClearSignatures(ctx context.Context, device string) error {
	// wipefs needs --force for a partition table, and then makes no such check itself.
	claim, err := os.OpenFile(device, os.O_RDONLY|syscall.O_EXCL, 0)
	if err != nil {
		return fmt.Errorf("clear old signatures: %w", err)
	}
	_, err = tool.Run(ctx, "wipefs", "--all", "--force", "--quiet", "--", device)
	return errors.Join(err, claim.Close())
}

// Check makes the repairs that are safe without a person, and fails if more are needed.
// xfs and btrfs do that for themselves when they are mounted.
func Check(ctx context.Context, fsType, device string) error {
	if fsType != api.Ext4 {
		return nil
	}
	// Other statuses mean that it was repaired, or is still mounted in some container.
	const uncorrected = 4
	_, err := tool.Run(ctx, "e2fsck", "-p", device)
	if code := tool.ExitCode(err); err != nil && (code < 0 || code&uncorrected != 0) {
		return err
	}
	return nil
}

// MountOptions returns the options with which to mount, given the user's.
func MountOptions(fsType string, given []string) []string {
	if fsType == api.XFS {
		// A clone has its source's UUID, and either of them may be mounted first.
		return append([]string{"nouuid"}, given...)
	}
	return given
}

// Grow extends a file system, mounted writable at path, to fill its device. It
// does nothing to one that already does. The error is a syscall.ERANGE if the file
// system cannot have the size of its device.
func Grow(ctx context.Context, fsType, device, path string) error {
	if fills(fsType, device) {
		return nil
	}
	var err error
	switch fsType {
	case api.XFS:
		_, err = tool.Run(ctx, "xfs_growfs", "-d", path)
	case api.Ext4:
		_, err = tool.Run(ctx, "resize2fs", device)
	case api.Btrfs:
		err = growBtrfs(ctx, device, path)
	default:
		_, err = Programs(fsType)
	}
	return err
}
