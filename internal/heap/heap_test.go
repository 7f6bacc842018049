package heap

import (
	"context"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"time"
)

var garbage []byte

func percent() int { return int(read("/gc/gogc:percent")) }

func TestTheCollectorIsEagerOnlyWhileTheProgramIsIdle(t *testing.T) {
	const busyPercent = 150
	defer debug.SetGCPercent(debug.SetGCPercent(busyPercent))
	defer runtime.KeepAlive(make([]byte, 16<<20))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var running sync.WaitGroup
	running.Go(func() { shrinkWhenIdle(ctx, 100*time.Millisecond) })
	await := func(want int, meanwhile func()) {
		t.Helper()
		for percent() != want && ctx.Err() == nil {
			meanwhile()
		}
		if ctx.Err() != nil {
			t.Errorf("GOGC did not become %d", want)
		}
	}
	rest := func() { time.Sleep(10 * time.Millisecond) }

	await(idlePercent, rest)
	await(busyPercent, func() { garbage = make([]byte, 64<<10) })
	await(idlePercent, rest)
	cancel()
	running.Wait()
	if percent() != busyPercent {
		t.Errorf("GOGC was left at %d", percent())
	}
}

func TestACollectorThatIsOffStaysOff(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if shrinkWhenIdle(ctx, time.Millisecond); ctx.Err() != nil || percent() != -1 {
		t.Errorf("it ran on (%v), and left GOGC at %d", ctx.Err(), percent())
	}
}
