package mountpoint

import (
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

// named is how many users a message names.
const named = 5

// Users names the mounts below a path and the processes that have something open there, or returns "" if it finds none.
func Users(path string, table mounts.Table) string {
	within := func(other string) bool { return other == path || strings.HasPrefix(other, path+"/") }
	var users []string
	for _, m := range table {
		if m.Path != path && within(m.Path) {
			users = append(users, "the mount at "+m.Path)
		}
	}
	// A process may end at any moment, so what cannot be read is passed over.
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		open, _ := process.FileDescriptorTargets()
		folder, _ := process.Cwd()
		program, _ := process.Executable()
		if slices.ContainsFunc(append(open, folder, program), within) {
			name, _ := process.Comm()
			users = append(users, fmt.Sprintf("%q (process %d)", name, process.PID))
		}
	}
	if len(users) > named {
		users = append(users[:named], fmt.Sprintf("and %d more", len(users)-named))
	}
	return strings.Join(users, ", ")
}
