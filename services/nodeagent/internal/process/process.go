// Package process isolates and stops an lvm2 process, and reads its complaint.
package process

import (
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"
)

// Grace is how long a process gets to finish, or to heed a signal.
const Grace = 5 * time.Second

// Stop waits a little after each signal for a process to end. One that does not is left
// running. It keeps its locks, so no later command sees its volume group half changed.
func Stop(pid int, done <-chan error, signals []syscall.Signal) {
	for _, signal := range signals {
		_ = syscall.Kill(-pid, signal) // it may have just ended
		select {
		case <-done: //nolint:errcheck // only its end is waited for
			return
		case <-time.After(Grace):
		}
	}
}

// Complaint makes one printable line of what lvm2 wrote to its standard error.
func Complaint(stderr string, exit error) string {
	const limit = 1000
	var lines, warnings []string
	for line := range strings.Lines(stderr) {
		switch line = strings.TrimSpace(line); {
		case line == "":
		case strings.HasPrefix(line, "WARNING:"):
			warnings = append(warnings, line)
		case !slices.Contains(lines, line):
			lines = append(lines, line)
		}
	}
	if len(lines) == 0 {
		lines = slices.Concat(warnings, []string{exit.Error()})
	}
	text := strings.Join(lines, " ")
	return strings.Map(func(c rune) rune {
		if !unicode.IsPrint(c) {
			return '?'
		}
		return c
	}, text[:min(len(text), limit)])
}
