package linuxhost

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/lvmplane/lvmplane/services/nodeagent/internal/blocks"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
)

// stopPatience bounds the wait for a measurement to end. One that is stuck on a suspended device may need the very command that waits.
const stopPatience = 15 * time.Second

// MeasurePool returns what each device of a running pool holds. It keeps the pool's metadata open and has its one
// metadata snapshot, so it gives way to any work that may need either, and then fails with context.Canceled.
func (h *Host) MeasurePool(ctx context.Context, vg *lvm.VG, pool *lvm.LV) (map[int64]blocks.ThinUse, error) {
	var output []byte
	err := h.measuring.run(ctx, func(ctx context.Context) error {
		return h.withMetadataSnapshot(ctx, vg, pool, func() (err error) {
			output, err = h.RunTool(ctx, "thin_ls", "--metadata-snap", "--no-headers", "--format", "DEV,MAPPED_BLOCKS,EXCLUSIVE_BLOCKS",
				lvm.DevicePath(vg.Name, vg.PoolMetadata(pool).Name))
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return parseThins(string(output), pool.ChunkSize)
}

func parseThins(output string, chunk int64) (map[int64]blocks.ThinUse, error) {
	uses := map[int64]blocks.ThinUse{}
	for line := range strings.Lines(output) {
		if strings.TrimSpace(line) == "" {
			continue
		}
		var id, mapped, exclusive int64
		if _, err := fmt.Sscanln(line, &id, &mapped, &exclusive); err != nil || exclusive < 0 || exclusive > mapped {
			return nil, fmt.Errorf("thin_ls has printed %.80q, which is not a device with its mapped and exclusive blocks", line)
		}
		uses[id] = blocks.ThinUse{Mapped: mapped * chunk, Exclusive: exclusive * chunk}
	}
	return uses, nil
}

// besideMeasuring reports whether a command can run while a pool is measured: it neither stops nor reloads one, and frees nothing.
func besideMeasuring(command lvm.Command) bool {
	switch command.(type) {
	case lvm.Create, lvm.Change, lvm.ActivateAll, lvm.Deactivate, lvm.Protect, lvm.Backup:
		return true
	}
	return false
}

// background runs one piece of work at a time, which other work can stop and keep from starting.
type background struct {
	mu          sync.Mutex
	suspensions int
	// cancel and ended are set while work runs.
	cancel context.CancelFunc
	ended  chan struct{}
}

func (b *background) run(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	b.mu.Lock()
	if b.suspensions > 0 || b.ended != nil {
		b.mu.Unlock()
		return context.Canceled
	}
	b.cancel, b.ended = cancel, make(chan struct{})
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		close(b.ended)
		b.cancel, b.ended = nil, nil
	}()
	return work(ctx)
}

// suspend stops the work, and waits a while for its end. None starts until resume is called.
func (b *background) suspend(ctx context.Context) (resume func()) {
	b.mu.Lock()
	b.suspensions++
	cancel, ended := b.cancel, b.ended
	b.mu.Unlock()
	if ended != nil {
		cancel()
		select {
		case <-ended:
		case <-time.After(stopPatience):
		case <-ctx.Done():
		}
	}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.suspensions--
	}
}
