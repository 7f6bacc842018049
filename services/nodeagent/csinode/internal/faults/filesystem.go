package faults

import (
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/kernelfs"
)

const reasonShutDown = "FilesystemFailed"

// HasFailed reports whether a file system must be mounted again before a pod gets it. One
// with errors that is staged read-only cannot be checked, and is how its files are rescued.
func HasFailed(state kernelfs.State, readOnly bool) bool {
	return state > kernelfs.NeedsCheck || state == kernelfs.NeedsCheck && !readOnly
}

// Symptom completes "the file system".
func Symptom(state kernelfs.State) string {
	switch state {
	case kernelfs.ShutDown:
		return "has shut down after an I/O error"
	case kernelfs.ReadOnly:
		return "has become read-only after an error"
	}
	return "has errors"
}

// HealthOf returns the finding for a file system in a state, or nil if it is sound.
func HealthOf(state kernelfs.State) *v1.Health {
	message := "the file system " + Symptom(state) + ": restart the pods that use it"
	switch state {
	case kernelfs.ShutDown:
		return &v1.Health{State: api.HealthInaccessible, Reason: reasonShutDown, Message: message}
	case kernelfs.ReadOnly:
		return &v1.Health{State: api.HealthDegraded, Reason: "FilesystemReadOnly", Message: message}
	case kernelfs.NeedsCheck:
		return &v1.Health{State: api.HealthDegraded, Reason: "FilesystemErrors", Message: message}
	case kernelfs.Damaged:
		return &v1.Health{
			State: api.HealthDegraded, Reason: "FilesystemErrors",
			Message: "the kernel has found corruption in the file system: see the node's kernel log, then run xfs_repair or btrfs scrub, or restore a snapshot",
		}
	}
	return nil
}
