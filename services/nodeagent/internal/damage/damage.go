// Package damage finds in lvm2's messages the disks whose metadata is bad, and those that refuse writes.
package damage

import (
	"regexp"
	"slices"
	"sync"
)

var (
	// damageWarning is the only way in which lvm2 tells a bad copy from a disk that keeps none.
	damageWarning = regexp.MustCompile(`repair VG metadata on (/\S+) with vgck|bad metadata (?:text|header) on (/\S+) (?:in|at) `)
	writeError    = regexp.MustCompile(`Error writing device (/\S+) at `)
)

// Metadata returns, in order, the devices whose metadata lvm2 has complained of.
func Metadata(stderr string) (devices []string) {
	for _, match := range damageWarning.FindAllStringSubmatch(stderr, -1) {
		devices = append(devices, match[1]+match[2])
	}
	slices.Sort(devices)
	return slices.Compact(devices)
}

// Writes remembers the disks that lvm2 could not write to. A disk that still reads shows this in no report.
type Writes struct {
	mu sync.Mutex
	// sequence holds, by device, the sequence number of its volume group at the first report after the failure, and 0 until then.
	sequence map[string]int64
}

// NewWrites returns a Writes that knows of no failure.
func NewWrites() *Writes { return &Writes{sequence: map[string]int64{}} }

// Note records the disk, if any, that the message of a failed command names.
func (w *Writes) Note(message string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, match := range writeError.FindAllStringSubmatch(message, -1) {
		w.sequence[match[1]] = 0
	}
}

// Review lets visit ask about each disk of a new report, given its volume group's sequence number. A disk
// is unwritable until that group has been changed by anyone. One that is not asked about is forgotten.
func (w *Writes) Review(visit func(unwritable func(device string, sequence int64) bool)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	still := map[string]int64{}
	visit(func(device string, sequence int64) bool {
		if then, failed := w.sequence[device]; !failed || then != 0 && then != sequence {
			return false
		}
		still[device] = sequence
		return true
	})
	w.sequence = still
}
