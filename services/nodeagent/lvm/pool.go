package lvm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/lvmplane/lvmplane/services/nodeagent/internal/lvmconf"
)

// lvm2 changes a thin pool in three steps. It commits its own metadata with the next
// transaction id and a queue of messages, sends those to the kernel, and commits again
// with an empty queue. A command that is cut short leaves the kernel one transaction behind.

// ErrPoolDamaged means that a pool's metadata has failed its check.
var ErrPoolDamaged = errors.New("the pool's metadata is damaged")

// PoolState is what the kernel says of a thin pool.
type PoolState struct {
	Transaction int64
	// Queue is read only while the kernel is one transaction behind lvm2.
	Queue PoolQueue
}

// PoolQueue holds the messages that lvm2 has recorded for a pool, and may not have sent.
type PoolQueue struct {
	// Creates holds names of thin volumes, and Deletes ids of devices.
	Creates []string
	Deletes []int64
}

// Empty reports whether no message is queued.
func (q PoolQueue) Empty() bool { return len(q.Creates) == 0 && len(q.Deletes) == 0 }

// Thins returns the thin volumes in a pool.
func (vg *VG) Thins(pool *LV) []*LV {
	var thins []*LV
	for _, lv := range vg.LVs {
		if lv.Type == Thin && lv.Pool == pool.Name {
			thins = append(thins, lv)
		}
	}
	return thins
}

// PoolMetadata returns the hidden volume that holds a pool's metadata, or nil.
func (vg *VG) PoolMetadata(pool *LV) *LV { return vg.LV(pool.Name + "_tmeta") }

func parseThinSegment(r row, lv *LV) {
	if lv.Type == ThinPool {
		lv.ChunkSize, lv.Zeroes = r.count("chunk_size"), r.flag("zero")
	}
	if _, asked := r.values["transaction_id"]; asked {
		lv.Transaction, lv.ThinID = r.count("transaction_id"), r.count("thin_id")
	}
}

// PoolCheck says how much of a pool's metadata lvm2 checks. It holds the volume group's lock meanwhile.
type PoolCheck int

// The extents of a check.
const (
	CheckAll PoolCheck = iota
	// CheckUnlocked is CheckAll without the lock. Only a check of lvm2's can write, and so clear the kernel's demand for one.
	CheckUnlocked
	CheckNothing
)

func (c PoolCheck) args() []string {
	switch c {
	case CheckUnlocked:
		// Debian's lvm2 does not pass that option by itself.
		return []string{"--nolocking", "--config", `global/thin_check_options=["-q","--clear-needs-check-flag"]`}
	case CheckNothing:
		return []string{"--config", `global/thin_check_executable=""`}
	default:
		return nil
	}
}

// StopPool is Deactivate for a thin pool, without the check that its next activation makes anyway.
type StopPool struct{ VG, Name string }

// Args implements Command.
func (c StopPool) Args() []string {
	return append(append([]string{"lvchange", "--activate", "n"}, CheckNothing.args()...), c.VG+"/"+c.Name)
}

// ActivatePart activates a hidden part of an inactive pool, read-only.
type ActivatePart struct{ VG, Name string }

// Args implements Command.
func (c ActivatePart) Args() []string {
	// lvm2 asks only whether read-only will do.
	return []string{"lvchange", "--activate", "y", "--yes", "--ignoreactivationskip", "--activationmode", "degraded", c.VG + "/" + c.Name}
}

// Queue returns a pool's queued messages. No report has them, so they are read from a copy of the metadata.
func (r *Runner) Queue(ctx context.Context, devices []string, vg *VG, pool *LV) (PoolQueue, error) {
	text, err := r.metadataText(ctx, devices, vg)
	if err != nil {
		return PoolQueue{}, err
	}
	return parseQueue(text, vg.Name, pool)
}

func (r *Runner) metadataText(ctx context.Context, devices []string, vg *VG) (string, error) {
	if err := r.Prepare(ctx); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(r.visible(r.options.Dir), "queue")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(dir) }() // what stays does no harm
	args := []string{"vgcfgbackup", "--file", filepath.Join(r.options.Dir, filepath.Base(dir), "text"), vg.Name}
	if _, err := r.run(ctx, call{args: args, devices: devices, interruptible: true}); err != nil {
		return "", err
	}
	text, err := os.ReadFile(filepath.Join(dir, "text"))
	return string(text), err
}

func parseQueue(text, vg string, pool *LV) (PoolQueue, error) {
	settings, segment := lvmconf.Parse(text), vg+"/logical_volumes/"+pool.Name+"/segment1/"
	if settings[segment+"transaction_id"] != strconv.FormatInt(pool.Transaction, 10) {
		return PoolQueue{}, errors.New("read a pool's queued messages: the pool has just changed")
	}
	var queue PoolQueue
	for n := 1; ; n++ {
		message := segment + "message" + strconv.Itoa(n)
		if name, ok := settings[message+"/create"]; ok {
			queue.Creates = append(queue.Creates, strings.Trim(name, `"`))
			continue
		}
		number, ok := settings[message+"/delete"]
		if !ok {
			return queue, nil
		}
		id, err := strconv.ParseInt(number, 10, 64)
		if err != nil {
			return PoolQueue{}, fmt.Errorf("read a pool's queued messages: %w", err)
		}
		queue.Deletes = append(queue.Deletes, id)
	}
}

// CheckCommand returns the program and the options with which lvm2 would check a pool's
// metadata, less those that write. It is empty if the host has turned the check off.
func (r *Runner) CheckCommand() ([]string, error) {
	text, err := os.ReadFile(r.visible(filepath.Join(r.options.Dir, "lvm.conf")))
	if err != nil {
		return nil, err
	}
	return lvmconf.Parse(string(text)).CheckCommand(), nil
}
