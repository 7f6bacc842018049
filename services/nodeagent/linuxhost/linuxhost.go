// Package linuxhost is the real machine under an agent: its lvm2, its disks, its
// device-mapper and the preconditions that they must meet.
package linuxhost

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lvmplane/lvmplane/services/nodeagent/disks"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// pollInterval is how often the kernel is asked about pools and arrays. It takes no process.
const pollInterval = time.Second

// Options say how to use the machine.
type Options struct {
	LVM lvm.Options
	// Devices, if not empty, holds all the disks that may be seen.
	Devices []string
	// KubeletDir is checked if it is set.
	KubeletDir string
}

// Host implements engine.Host.
type Host struct {
	*lvm.Runner
	*disks.Scanner
	options Options
	watched atomic.Pointer[[]watched]
	pools   poolMemory
	// snapshotTurns holds a lock for each pool's metadata snapshot, by the pool's UUID.
	snapshotTurns sync.Map
	// deltaTrusted is set once thin_delta's version has been checked.
	deltaTrusted atomic.Bool
	measuring    background
}

// watched is an active pool or array, as it was at the last report.
type watched struct {
	uuid string
	pool bool
	seen mapperState
}

// New returns a Host. It does no I/O.
func New(options Options) *Host {
	options.LVM.Logger = cmp.Or(options.LVM.Logger, slog.New(slog.DiscardHandler))
	return &Host{
		Runner: lvm.NewRunner(options.LVM), options: options,
		Scanner: disks.New(disks.Options{Only: options.Devices, Logger: options.LVM.Logger}),
	}
}

// Report adds to lvm2's report what only the kernel knows: the state of each thin pool, and
// which volumes are mapped to devices that are gone.
func (h *Host) Report(ctx context.Context, devices []string) (*lvm.Report, error) {
	report, err := h.readPools(ctx, devices)
	if err != nil || h.options.LVM.NoActivation {
		return report, err
	}
	entries, _ := os.ReadDir("/dev") // without them, vgcreate says what is in its way
	for _, entry := range entries {
		if entry.IsDir() {
			report.DevFolders = append(report.DevFolders, entry.Name())
		}
	}
	m, err := openMapper()
	if err != nil {
		return report, nil // a precondition says so
	}
	defer m.close()
	var list []watched
	for _, vg := range report.VGs {
		if tags.DecodeGroup(vg.Tags).Cluster == "" && !slices.ContainsFunc(vg.LVs, func(lv *lvm.LV) bool { return tags.DecodeLV(lv.Tags).Cluster != "" }) {
			continue
		}
		for _, lv := range vg.LVs {
			if !lv.Active || lv.Type == lvm.Thin {
				continue
			}
			for _, uuid := range append([]string{lv.UUID}, lv.Legs...) {
				lv.Stale = lv.Stale || m.orphaned(m.find(vg.UUID, uuid))
			}
			w := watched{uuid: m.find(vg.UUID, lv.UUID), pool: lv.Type == lvm.ThinPool}
			if !w.pool && !lvm.IsRAID(lv.Type) {
				continue
			}
			if w.seen = parseStatus(m.status(w.uuid), w.pool); w.pool {
				// The plan is made from lvm2's figures, so a change counts from them.
				w.seen.data, w.seen.metadata = lv.DataPercent, lv.MetadataPercent
			}
			list = append(list, w)
		}
	}
	h.watched.Store(&list)
	return report, nil
}

// Watch implements engine.Host.
func (h *Host) Watch(ctx context.Context, disksChanged, stale func()) {
	events, err := h.Events(ctx)
	if err != nil {
		h.options.LVM.Logger.Warn("new disks will be noticed only by the periodic scan", "error", err)
	} else {
		disksChanged() // something may have happened before the socket was open
	}
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case _, open := <-events:
			if !open {
				return
			}
			disksChanged()
		case <-ticker.C:
			if list := h.watched.Load(); list != nil && drifted(*list) && h.watched.CompareAndSwap(list, nil) {
				stale()
			}
		case <-ctx.Done():
			if events != nil {
				for range events { // it is closed when its goroutine ends
					continue
				}
			}
			return
		}
	}
}

func drifted(list []watched) bool {
	if len(list) == 0 {
		return false
	}
	m, err := openMapper()
	if err != nil {
		return false
	}
	defer m.close()
	return slices.ContainsFunc(list, func(w watched) bool {
		status := m.status(w.uuid)
		return status != "" && parseStatus(status, w.pool).differs(w.seen)
	})
}

// mapperState is what matters of a pool's or an array's status line.
type mapperState struct {
	health         string
	data, metadata float64
}

// parseStatus reads a line as the kernel's dm-raid and thin-provisioning pages describe it.
func parseStatus(line string, pool bool) mapperState {
	fields := strings.Fields(line)
	switch {
	case !pool && len(fields) >= 3: // raid1 2 AA 8192/8192 idle ...
		return mapperState{health: strings.ToUpper(fields[2])} // lower case only means "syncing"
	case pool && len(fields) >= 5: // 1 20/2048 16/1600 - rw ...
		return mapperState{health: fields[4], metadata: percent(fields[1]), data: percent(fields[2])}
	}
	return mapperState{health: line}
}

func percent(fraction string) float64 {
	used, total, _ := strings.Cut(fraction, "/")
	a, _ := strconv.ParseFloat(used, 64) // what is no number counts as 0
	b, _ := strconv.ParseFloat(total, 64)
	return 100 * a / max(b, 1)
}

// differs reports whether a state has crossed a threshold of the plan, or moved far.
func (s mapperState) differs(seen mapperState) bool {
	moved := func(now, then float64, thresholds ...float64) bool {
		const rounding = 0.01 // lvm2 gives two decimals
		return math.Abs(now-then) >= 10 || math.Abs(now-then) > rounding && slices.ContainsFunc(thresholds, func(t float64) bool { return now >= t != (then >= t) })
	}
	return s.health != seen.health ||
		moved(s.data, seen.data, plan.GrowData, plan.FullData, 100) || moved(s.metadata, seen.metadata, plan.GrowMetadata, plan.FullMetadata)
}
