package failover

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/test/cluster"
	"github.com/lvmplane/lvmplane/test/host"
)

func TestTwoHundredKillsOnRealLVM(t *testing.T) {
	t.Parallel()
	host.NeedLoop(t)
	c := cluster.Start(t, cluster.Options{Processes: true})
	type victim interface {
		Kill()
		Start()
	}
	victims := []victim{c.Replicas[0]}
	for _, name := range []string{"node-0", "node-1"} {
		victims = append(victims, c.AddReal(name, host.Loop(t, 8*quantity.Gi)))
	}
	c.Apply(thickSpec)
	c.WaitReady(2)

	kills := 200
	if host.Deferred() { // An emulated guest needs seconds to start each process again.
		kills = 20
	}
	load := startLoad(t, c, 6)
	for done := 0; done < kills; {
		// Most kills land among working processes, and the rest on ones that are still starting.
		if rand.IntN(4) > 0 {
			load.progress(2 + rand.Int64N(4))
		}
		time.Sleep(rand.N(40 * time.Millisecond))
		rand.Shuffle(len(victims), func(i, j int) { victims[i], victims[j] = victims[j], victims[i] })
		some := victims[:min(1+rand.IntN(len(victims)), kills-done)]
		for _, victim := range some {
			victim.Kill()
		}
		for _, victim := range some {
			victim.Start()
		}
		done += len(some)
	}
	load.check()
	if load.acknowledged.Load() < int64(kills) {
		t.Errorf("too little load: %d changes", load.acknowledged.Load())
	}
}
