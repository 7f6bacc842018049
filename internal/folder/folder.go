// Package folder explains why one of lvmplane's own folders cannot be used, and sets one aside.
package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
)

// Explain returns err with the folder's role, such as "state folder", its path and
// the way out. It returns nil for nil.
func Explain(role, path string, err error) error {
	if err == nil {
		return nil
	}
	if advice := Advice(err); advice != "" {
		return fmt.Errorf("the %s %s cannot be used: %w; %s", role, path, err, advice)
	}
	return fmt.Errorf("the %s %s cannot be used: %w", role, path, err)
}

// Advice returns what to do about a file system's error, or "" if it is of no known kind.
func Advice(err error) string {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return "free some space on its file system"
	case errors.Is(err, syscall.EROFS):
		return "mount its file system read-write, or choose another folder"
	case errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.EISDIR), errors.Is(err, fs.ErrExist):
		return "something else is in the way at that path, so move it aside"
	case errors.Is(err, fs.ErrPermission):
		return "let this program's user write to it"
	case errors.Is(err, syscall.EIO):
		return "check its disk and the kernel's log"
	}
	return ""
}
