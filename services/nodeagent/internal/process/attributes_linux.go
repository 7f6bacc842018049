package process

import "syscall"

// Attributes puts lvm2 in a process group of its own, so that a signal
// meant for the agent does not stop a change halfway.
func Attributes(interruptible bool) *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Setpgid: true}
	if interruptible {
		attributes.Pdeathsig = syscall.SIGTERM
	}
	return attributes
}
