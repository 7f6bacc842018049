// Command agnhost has the two commands of Kubernetes' agnhost that the storage tests use. It runs the one that it is called by.
package main

import (
	"os"
	"path/filepath"

	"k8s.io/kubernetes/test/images/agnhost/mounttest"
	"k8s.io/kubernetes/test/images/agnhost/pause"
)

func main() {
	command := mounttest.CmdMounttest
	if filepath.Base(os.Args[0]) == pause.CmdPause.Name() {
		command = pause.CmdPause
	}
	if command.Execute() != nil {
		os.Exit(1)
	}
}
