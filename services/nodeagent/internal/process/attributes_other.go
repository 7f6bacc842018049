//go:build !linux

package process

import "syscall"

// Attributes puts lvm2 in a process group of its own.
func Attributes(bool) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
