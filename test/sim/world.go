// Package sim runs the real leader, CSI controller and node agent over simulated
// hosts, in fake time, under random traffic and faults that a seed decides, and
// checks the promises after each step.
//
// The stage is in world.go, store.go, replica.go, network.go and node.go, with the
// disks and the specs in hardware.go. On it,
// traffic*.go asks for things and faults.go breaks things. model.go holds what is
// true and what callers were told, and checker*.go says what must follow from that.
package sim

import (
	"context"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
)

// The leader's clock. It is quicker than the default, so that a short run sees nodes expire and recoveries end.
const (
	nodeTimeout = 9 * time.Second
	grace       = 12 * time.Second
	nodeExpiry  = 25 * time.Second
)

// Result is what came of one seed.
type Result struct {
	// Violation is the first thing that went wrong, or "".
	Violation string
	// History has a line for each step.
	History []string
	// Counts tallies the faults and the work, by kind.
	Counts map[string]int
}

// world is one run. Nothing sleeps while it holds mu, so each step and its checks are atomic.
type world struct {
	seed  uint64
	start time.Time
	ctx   context.Context
	stop  context.CancelFunc
	jobs  sync.WaitGroup

	mu sync.Mutex
	Result
	store store
	// replicas are those that run. All but leading are deposed, and may not know it.
	replicas []*replica
	leading  *replica
	// vacant holds back the next election.
	vacant  bool
	nodes   []*node
	peers   agenttest.Network
	bucket  *bucket
	weather weather
	model   model
	book    book

	moveChecks   moveChecker
	backupChecks backupChecker
}

// Run plays one seed. It must be called in a synctest bubble.
func Run(seed uint64) Result {
	w := &world{seed: seed, start: time.Now(), Result: Result{Counts: map[string]int{}}, store: newStore(), model: newModel()}
	w.moveChecks, w.backupChecks = moveChecker{w}, backupChecker{w}
	w.book.named = map[string]*request{}
	w.ctx, w.stop = context.WithCancel(context.Background())
	w.weather = newWeather(w.dice("weather"))
	w.addBucket()
	w.addNodes()
	w.spawn(w.elect)
	for _, n := range w.nodes {
		w.spawn(n.supervise)
	}
	w.spawn(func() {
		defer w.stop()
		w.storm()
		w.checkConvergence()
	})
	w.jobs.Wait()
	return w.Result
}

// storm runs traffic and faults until enough has been done, and lets the faults run out.
func (w *world) storm() {
	const least, most = 20 * time.Second, 20 * time.Minute
	ctx, cancel := context.WithCancel(w.ctx)
	var actors sync.WaitGroup
	for _, actor := range append(w.actors(), w.injectFaults) {
		actors.Go(func() {
			defer w.catch()
			actor(ctx)
		})
	}
	for pause := least; sleep(ctx, pause) && time.Since(w.start) < most && (locked(w, w.lightLoad) != "" || locked(w, w.wantsMoves)); {
		pause = time.Second
	}
	cancel()
	w.do(func() {
		if lack := w.lightLoad(); lack != "" {
			w.fail("too little load: %s", lack)
		}
		w.note("the faults stop")
		w.weather.calm = true
	})
	actors.Wait()
	sleep(w.ctx, time.Until(locked(w, func() time.Time { return w.weather.clearAt })))
}

func (w *world) spawn(f func()) {
	w.jobs.Go(func() {
		defer w.catch()
		f()
	})
}

// catch turns a panic into a failure of the seed.
func (w *world) catch() {
	if p := recover(); p != nil {
		w.do(func() { w.fail("panic: %v\n%s", p, debug.Stack()) })
	}
}

// do runs f as one step.
func (w *world) do(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func locked[T any](w *world, f func() T) T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return f()
}

func (w *world) note(format string, args ...any) {
	if w.ctx.Err() == nil {
		w.History = append(w.History, fmt.Sprintf("%9.4f ", time.Since(w.start).Seconds())+fmt.Sprintf(format, args...))
	}
}

// fail ends the run, unless it has ended.
func (w *world) fail(format string, args ...any) {
	if w.ctx.Err() == nil {
		w.Violation = strings.TrimSpace(fmt.Sprintf(format, args...))
		w.note("VIOLATION")
		w.stop()
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// await waits out some outages, whose ends may move, and reports whether ctx is still live.
func (w *world) await(ctx context.Context, ends ...*time.Time) bool {
	for {
		var left time.Duration
		w.do(func() {
			for _, end := range ends {
				left = max(left, time.Until(*end))
			}
		})
		if !sleep(ctx, left) || left == 0 {
			return ctx.Err() == nil
		}
	}
}

// dice is one actor's randomness. Each has its own, and each step takes a random
// time, so the seed and not the scheduler decides in which order things happen.
type dice struct{ *rand.Rand }

func (w *world) dice(actor string) dice {
	h := fnv.New64a()
	_, _ = h.Write([]byte(actor)) // it cannot fail
	return dice{rand.New(rand.NewPCG(w.seed, h.Sum64()))}
}

// fork returns dice for another goroutine.
func (d dice) fork() dice { return dice{rand.New(rand.NewPCG(d.Uint64(), d.Uint64()))} }

func (d dice) chance(p float64) bool { return d.Float64() < p }

func (d dice) upTo(most time.Duration) time.Duration { return 1 + time.Duration(d.Int64N(int64(most))) }

// latency is mostly within usual, and now and then far beyond it.
func (d dice) latency(usual time.Duration) time.Duration {
	if d.chance(0.03) {
		usual *= 100
	}
	return d.upTo(usual)
}

// pick returns the zero value if there is nothing to pick.
func pick[T any](d dice, from []T) (one T) {
	if len(from) > 0 {
		one = from[d.IntN(len(from))]
	}
	return one
}
