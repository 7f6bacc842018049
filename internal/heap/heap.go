// Package heap gives back the memory that an idle program has no use for.
package heap

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/lvmplane/lvmplane/internal/retry"
)

const (
	// The garbage of an idle program may be idlePercent of its live heap, or leastGarbage bytes.
	idlePercent  = 10
	leastGarbage = 512 << 10
	// idleInterval is the least time between two collections of a program that counts as idle.
	idleInterval = 5 * time.Second
)

// ShrinkWhenIdle keeps the heap close to what is live while the program allocates little, until
// ctx ends. Go lets a heap grow to twice that however slowly it fills. A busy program has GOGC
// as it was set, and so is no slower. It sets the whole process's collector: call it from main.
func ShrinkWhenIdle(ctx context.Context) { shrinkWhenIdle(ctx, idleInterval) }

func shrinkWhenIdle(ctx context.Context, interval time.Duration) {
	busyPercent := int(read("/gc/gogc:percent")) // Off is -1.
	for busyPercent > idlePercent && awaitIdle(ctx, interval) {
		debug.FreeOSMemory()
		debug.SetGCPercent(min(busyPercent, max(idlePercent, int(100*leastGarbage/live()))))
		awaitBusy(ctx, interval)
		debug.SetGCPercent(busyPercent)
	}
}

// awaitIdle waits for an interval that would have needed no collection of an idle program. It reports whether ctx is still live.
func awaitIdle(ctx context.Context, interval time.Duration) bool {
	const allocated = "/gc/heap/allocs:bytes"
	for {
		before := read(allocated)
		if retry.Sleep(ctx, interval) != nil {
			return false
		}
		if read(allocated)-before < max(live()*idlePercent/100, leastGarbage) {
			return true
		}
	}
}

// awaitBusy waits for two collections within an interval. A timer would notice a burst only after many.
func awaitBusy(ctx context.Context, interval time.Duration) {
	collected := make(chan struct{}, 1)
	for last := time.Now(); ; last = time.Now() {
		// Small objects without pointers are allocated together, and might outlive a collection.
		runtime.AddCleanup(new(*byte), func(c chan struct{}) { c <- struct{}{} }, collected)
		select {
		case <-ctx.Done():
			return
		case <-collected:
		}
		if time.Since(last) < interval {
			return
		}
	}
}

// live returns the bytes that the last collection kept.
func live() uint64 { return read("/gc/heap/live:bytes") }

func read(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
