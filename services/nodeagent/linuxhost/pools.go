package linuxhost

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// poolMemory holds, by UUID, what the last report found of each running pool that was not in step.
type poolMemory struct {
	mu   sync.Mutex
	last map[string]poolReading
}

type poolReading struct {
	sequence int64
	state    lvm.PoolState
	// absent holds the names of the thin volumes that the pool lacks.
	absent []string
}

// readPools is Runner.Report with the state of each thin pool.
func (h *Host) readPools(ctx context.Context, devices []string) (*lvm.Report, error) {
	report, err := h.Runner.Report(ctx, devices)
	if err != nil || h.options.LVM.NoActivation {
		return report, err
	}
	m, err := openMapper()
	if err != nil {
		return report, nil //nolint:nilerr // a precondition says so
	}
	defer m.close()
	h.pools.mu.Lock()
	defer h.pools.mu.Unlock()
	// The kernel is asked after lvm2 has given up its lock, so a command of the host's can come
	// between the two. A pool is out of step only if it has stood still while lvm2 was read.
	for tries := 3; ; tries-- {
		moved, err := h.askPools(ctx, m, devices, report)
		if err != nil {
			return nil, err
		}
		if !moved || tries == 0 {
			return report, nil
		}
		if report, err = h.Runner.Report(ctx, devices); err != nil {
			return nil, err
		}
	}
}

// askPools reports whether some pool is not in step, and was otherwise the last time.
func (h *Host) askPools(ctx context.Context, m *mapper, devices []string, report *lvm.Report) (moved bool, _ error) {
	readings := map[string]poolReading{}
	for _, vg := range report.VGs {
		for _, pool := range vg.LVs {
			if pool.Type != lvm.ThinPool {
				continue
			}
			pool.Suspended = pool.Suspended || m.suspended(lvm.MapperUUID(vg.UUID, pool.UUID)+"-pool")
			transaction, err := m.transaction(vg, pool)
			if err != nil {
				markUnsent(vg, pool)
				continue
			}
			pool.Kernel = &lvm.PoolState{Transaction: transaction}
			h.releaseLeftSnapshot(m, vg, pool)
			if transaction == pool.Transaction {
				continue
			}
			reading, known := h.pools.last[pool.UUID]
			if !known || reading.sequence != vg.Sequence || reading.state.Transaction != transaction {
				moved = moved || transaction > pool.Transaction
				if reading, err = h.examine(ctx, m, devices, vg, pool); err != nil {
					return false, err
				}
			}
			readings[pool.UUID] = reading
			*pool.Kernel = reading.state
			for _, lv := range vg.Thins(pool) {
				lv.Absent = slices.Contains(reading.absent, lv.Name)
			}
		}
	}
	h.pools.last = readings
	return moved, nil
}

// examine finds out what a pool that is not in step lacks.
func (h *Host) examine(ctx context.Context, m *mapper, devices []string, vg *lvm.VG, pool *lvm.LV) (poolReading, error) {
	reading := poolReading{sequence: vg.Sequence, state: *pool.Kernel}
	if reading.state.Transaction+1 == pool.Transaction {
		var err error
		if reading.state.Queue, err = h.Queue(ctx, devices, vg, pool); err != nil {
			// The rest of the node must still be served. With no queue to explain it, the pool is out of step.
			h.options.LVM.Logger.Warn("cannot read a thin pool's queued messages", "pool", vg.Name+"/"+pool.Name, "error", err)
			reading.sequence = -1
		}
	}
	for _, lv := range vg.Thins(pool) {
		if lv.Transaction < reading.state.Transaction {
			continue
		}
		has := false
		if tags.DecodeLV(lv.Tags).Cluster != "" {
			var err error
			if has, err = m.hasThin(m.find(vg.UUID, pool.UUID), lv.ThinID); err != nil {
				// A pool that takes no messages does not answer. Nothing is concluded from that.
				reading.sequence, reading.state.Queue = -1, lvm.PoolQueue{}
				continue
			}
		}
		if !has {
			reading.absent = append(reading.absent, lv.Name)
		}
	}
	return reading, ctx.Err()
}

// markUnsent marks the newest thin volume of an inactive pool as absent, if the pool's metadata is from before it.
func markUnsent(vg *lvm.VG, pool *lvm.LV) {
	metadata, thins := vg.PoolMetadata(pool), vg.Thins(pool)
	newest := slices.IndexFunc(thins, func(lv *lvm.LV) bool { return lv.Transaction+1 == pool.Transaction })
	if pool.Active || metadata == nil || newest < 0 || tags.DecodeLV(thins[newest].Tags).Cluster == "" {
		return
	}
	// The report does not say which run of extents is the first, and a mirror has several.
	latest := int64(-1)
	for _, extent := range metadata.Extents {
		if pv := vg.PV(extent.PV); pv != nil && !pv.Missing {
			if block, err := readSuperblock(pv.Path, pv.Start+extent.Start); err == nil {
				latest = max(latest, block.transaction())
			}
		}
	}
	thins[newest].Absent = latest == thins[newest].Transaction
}

// transaction returns the transaction id of a pool that is running.
func (m *mapper) transaction(vg *lvm.VG, pool *lvm.LV) (int64, error) {
	status := m.status(m.find(vg.UUID, pool.UUID))
	first, _, _ := strings.Cut(status, " ")
	id, err := strconv.ParseInt(first, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("thin pool %s/%s is not running: its status is %q", vg.Name, pool.Name, status)
	}
	return id, nil
}

func withMapper[T int64 | bool](use func(*mapper) (T, error)) (T, error) {
	m, err := openMapper()
	if err != nil {
		var none T
		return none, err
	}
	defer m.close()
	return use(m)
}

// PoolTransaction returns the transaction id that the kernel has for a pool. It runs no process, like the next two.
func (h *Host) PoolTransaction(vg *lvm.VG, pool *lvm.LV) (int64, error) {
	return withMapper(func(m *mapper) (int64, error) { return m.transaction(vg, pool) })
}

// PoolHas reports whether a running pool has a thin device.
func (h *Host) PoolHas(vg *lvm.VG, pool *lvm.LV, id int64) (bool, error) {
	return withMapper(func(m *mapper) (bool, error) { return m.hasThin(m.find(vg.UUID, pool.UUID), id) })
}

// Suspended reports whether the kernel holds back a logical volume's I/O.
func (h *Host) Suspended(vg *lvm.VG, lv *lvm.LV) (bool, error) {
	return withMapper(func(m *mapper) (bool, error) { return m.suspended(lvm.MapperUUID(vg.UUID, lv.UUID)), nil })
}

// Do implements engine.LVM. Messages for a pool go to device-mapper, and all else to lvm2.
func (h *Host) Do(ctx context.Context, devices []string, command lvm.Command) error {
	if !besideMeasuring(command) {
		defer h.measuring.suspend(ctx)()
	}
	messages, ok := command.(lvm.PoolMessages)
	if !ok {
		return h.Runner.Do(ctx, devices, command)
	}
	m, err := openMapper()
	if err != nil {
		return err
	}
	defer m.close()
	vg, pool, want := messages.Target()
	for _, line := range messages.Lines() {
		now, err := m.transaction(vg, pool)
		if err != nil {
			return err
		}
		if now != want {
			return errors.New("the pool has just changed")
		}
		if err := m.tell(m.find(vg.UUID, pool.UUID), line); err != nil && !noSuchThin(err) {
			return err
		}
	}
	return nil
}
