// Package executor owns the lvm lock, and runs the lvm2 commands that change something.
//
// One goroutine at a time reads or changes lvm2: the one with the lock. Each change is
// applied to the inventory, and published, before the lock is given up.
package executor

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/metrics"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/published"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
)

const (
	backupInterval = 5 * time.Minute
	// priorityLimit is the longest that one command holds up bulk I/O.
	priorityLimit = 100 * time.Millisecond
)

// Host runs lvm2.
type Host interface {
	Do(ctx context.Context, devices []string, command lvm.Command) error
}

// Config is what an Executor needs.
type Config struct {
	Host      Host
	Inventory *inventory.Inventory
	Published *published.State
	// Timeout is how long one lvm process may take.
	Timeout time.Duration
	Logger  *slog.Logger
	Metrics *metrics.Metrics
}

// Executor is one node's. Only Lock, RunLong and Yield may be called without the lvm lock.
type Executor struct {
	cfg  Config
	inv  *inventory.Inventory
	life context.Context
	lock chan struct{}

	nextBackup time.Time
	// backedUp holds, by UUID, the sequence number of each volume group's last backup.
	backedUp map[string]int64
	// contested holds, by UUID, the volume groups in which someone else has taken extents that a create was to have.
	contested map[string]bool
	// priority is done once the last short command has ended, or has run for priorityLimit.
	priority atomic.Pointer[context.Context]
}

// New returns an Executor whose lock can be taken until life ends.
func New(life context.Context, cfg Config) *Executor {
	return &Executor{cfg: cfg, inv: cfg.Inventory, life: life, lock: make(chan struct{}, 1), backedUp: map[string]int64{}, contested: map[string]bool{}}
}

// Lock takes the lvm lock.
func (x *Executor) Lock(ctx context.Context) error {
	if err := cmp.Or(ctx.Err(), x.life.Err()); err != nil {
		return err
	}
	select {
	case x.lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-x.life.Done():
		return x.life.Err()
	}
}

// Unlock gives up the lvm lock.
func (x *Executor) Unlock() { <-x.lock }

// Run runs a command on a volume group. The caller patches or invalidates the inventory, unless the command fails.
func (x *Executor) Run(ctx context.Context, g *plan.Group, command lvm.Command) error {
	return x.RunOn(ctx, x.inv.Devices(g), command)
}

// RunOn is Run for some devices.
func (x *Executor) RunOn(ctx context.Context, devices []string, command lvm.Command) error {
	ctx, cancel := context.WithTimeout(ctx, x.cfg.Timeout)
	defer cancel()
	priority, end := context.WithTimeout(ctx, priorityLimit)
	defer end()
	x.priority.Store(&priority)
	err := x.RunLong(ctx, devices, command)
	x.inv.MarkPatched()
	if err != nil {
		x.inv.Invalidate()
	}
	return err
}

// Yield waits a moment for the short command that is running, if there is one. Bulk I/O calls it
// between blocks, so that the command's flushes do not queue behind it.
func (x *Executor) Yield() {
	if priority := x.priority.Load(); priority != nil {
		<-(*priority).Done()
	}
}

// RunLong runs a command with no time limit, and leaves the inventory alone. It is for a job, which does not have the lvm lock.
func (x *Executor) RunLong(ctx context.Context, devices []string, command lvm.Command) error {
	start := time.Now()
	err := x.cfg.Host.Do(ctx, devices, command)
	args := command.Args()
	x.cfg.Metrics.Ran(args[0], start, err)
	x.cfg.Logger.Debug("ran lvm", "args", args, "took", time.Since(start), "error", err)
	return err
}

// DelayBackup puts the next backup off by at most this long.
func (x *Executor) DelayBackup(limit time.Duration) {
	x.nextBackup = time.Now().Add(min(backupInterval, limit))
}

// Backup copies the metadata of one volume group that has changed, since no command does. It reports whether one was due.
func (x *Executor) Backup(ctx context.Context) bool {
	if time.Now().Before(x.nextBackup) {
		return false
	}
	for _, g := range x.inv.Groups() {
		if g.VG == nil || g.Foreign || x.inv.Unreadable(g.VG.UUID) != nil || x.backedUp[g.VG.UUID] == g.VG.Sequence {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, x.cfg.Timeout)
		err := x.RunLong(ctx, x.inv.Devices(g), lvm.Backup{VG: g.VG.Name, UUID: g.VG.UUID})
		cancel()
		if err != nil {
			x.cfg.Logger.Warn("cannot back up a volume group's metadata", "group", g.VG.Name, "error", err)
		}
		x.backedUp[g.VG.UUID] = g.VG.Sequence
		return true
	}
	x.DelayBackup(backupInterval)
	return false
}
