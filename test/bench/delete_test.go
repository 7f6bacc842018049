package bench

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
)

var deleteCrowd = flag.Int("delete-crowd", 1500, "how many volumes the node has in BenchmarkDelete/crowded")

// made creates volumes, and returns their ids.
func (n *loopNode) made(b *testing.B, count int) (ids []string) {
	d := n.driver(b)
	for range count {
		d.create()
	}
	for id := range d.made.Range {
		ids = append(ids, id.(string))
	}
	return ids
}

// deletion is what deleting some volumes at once has taken.
type deletion struct {
	acknowledged, gone time.Duration
	processes          float64
}

func (n *loopNode) delete(b *testing.B, controller csi.ControllerClient, ids ...string) (took deletion) {
	const metric = "lvmplane_agent_lvm_duration_seconds"
	before := scrape(b, n.metrics, metric)
	var start time.Time
	var caller errgroup.Group
	n.WaitVolumes("the volumes to go", func(all map[string]*v1.Volume) bool {
		if start.IsZero() { // the watch has sent its list
			start = time.Now()
			caller.Go(func() error {
				var calls errgroup.Group
				for _, id := range ids {
					calls.Go(func() error {
						_, err := controller.DeleteVolume(b.Context(), &csi.DeleteVolumeRequest{VolumeId: id})
						return err
					})
				}
				defer func() { took.acknowledged = time.Since(start) }()
				return calls.Wait()
			})
		}
		took.gone = time.Since(start)
		return !slices.ContainsFunc(ids, func(id string) bool { return all[id] != nil })
	})
	check(b, caller.Wait())
	took.processes = scrape(b, n.metrics, metric) - before
	return took
}

// BenchmarkDelete times DeleteVolume at the CSI socket, with its erasure, against lvremove by hand, on loop devices.
func BenchmarkDelete(b *testing.B) {
	n := startLoopNode(b)
	controller := n.Replicas[0].CSI()
	// run takes each round's volumes from next, and times them until they are gone or only acknowledged.
	run := func(b *testing.B, rounds, count int, next func() []string, untilGone bool) {
		var processes []float64
		compareWith(b, rounds, func() time.Duration {
			took := n.delete(b, controller, next()...)
			if processes = append(processes, took.processes); untilGone {
				return took.gone
			}
			return took.acknowledged
		}, n.byHand(b, func(p plain) time.Duration {
			var paths []string
			for range count {
				paths = append(paths, p.create())
			}
			return timed(func() {
				for _, path := range paths {
					p.run("lvremove", "-y", path)
				}
			})
		})...)
		slices.Sort(processes)
		b.ReportMetric(processes[rounds/2], "processes")
	}
	b.Run("one", func(b *testing.B) {
		ids := n.made(b, singles)
		run(b, singles, 1, func() (one []string) {
			one, ids = ids[:1], ids[1:]
			return one
		}, true)
	})
	b.Run("fifty", func(b *testing.B) {
		run(b, 3, burst, func() []string { return n.made(b, burst) }, false)
	})
	b.Run("crowded", func(b *testing.B) {
		n.crowd(b, *deleteCrowd-burst)
		run(b, 1, burst, func() []string { return n.made(b, burst) }, true)
	})
}
