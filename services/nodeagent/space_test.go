package nodeagent_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
)

func (n *node) pool() *v1.PoolStatus { return n.Seen().Group("c").GetThinPool() }

// held returns a volume's mapped and exclusive bytes, with -1 for unknown.
func (n *node) held(id string) [2]int64 {
	figures, space := [2]int64{-1, -1}, n.Seen().Volumes[id].GetSpace()
	if space != nil && space.MappedBytes != nil {
		figures[0] = space.GetMappedBytes()
	}
	if space != nil && space.ExclusiveBytes != nil {
		figures[1] = space.GetExclusiveBytes()
	}
	return figures
}

// litter mounts a volume that has mapped some bytes, of which its file system uses 1 MiB.
func (n *node) litter(id string, mapped int64) {
	n.SetSpace(id, &v1.Space{MappedBytes: &mapped, Filesystem: &v1.FilesystemUse{SizeBytes: gi, UsedBytes: mi}})
}

func (n *node) wantPoolWarning(reason, words string) {
	n.t.Helper()
	if w := n.pool().GetWarnings(); len(w) != 1 || w[0].GetReason() != reason || !strings.Contains(w[0].GetMessage(), words) {
		n.t.Errorf("the pool's warnings are %v, want %s with %q", w, reason, words)
	}
}

func (n *node) trims() int {
	return len(slices.DeleteFunc(n.ran(), func(step string) bool { return step != "fstrim" }))
}

func trimmed(interval time.Duration) *agentv1.GroupConfig {
	class := Thin("c", 100, "n-disk-1")
	class.TrimSeconds = int64(interval.Seconds())
	return class
}

func TestAPoolIsMeasuredWhenItChanges(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g := n.Build(Thin("c", 100, "n-disk-1"))
		n.Do(Create(g, "a", 2*gi))
		n.Do(Copy(g, "s", "a", 0))
		equal(t, "a volume that has not been measured", n.held("a"), [2]int64{-1, -1})
		pass(6 * time.Second)
		equal(t, "an empty volume", n.held("a"), [2]int64{0, 0})

		n.SetSpace("a", &v1.Space{MappedBytes: new(gi), ExclusiveBytes: new(mi)})
		n.SetSpace("s", &v1.Space{MappedBytes: new(gi + mi), ExclusiveBytes: new(2 * mi)})
		pass(6 * time.Second)
		equal(t, "the snapshot", n.held("s"), [2]int64{gi + mi, 2 * mi})
		n.SetSpace("a", &v1.Space{MappedBytes: new(gi + mi), ExclusiveBytes: new(2 * mi)})
		pass(4 * time.Minute)
		equal(t, "the volume soon after a small write", n.held("a"), [2]int64{gi, mi})
		pass(time.Minute)
		equal(t, "the volume after five minutes", n.held("a"), [2]int64{gi + mi, 2 * mi})

		measured := n.pool().GetMeasureTime().AsTime()
		pass(55 * time.Minute)
		equal(t, "when an idle pool was measured", n.pool().GetMeasureTime().AsTime(), measured)
		pass(10 * time.Minute)
		reports := n.Seen().Reports
		pass(45 * time.Minute)
		equal(t, "the reports of an idle node", n.Seen().Reports, reports)

		n.Do(Delete(g, "s"))
		n.Do(Create(g, "b", gi))
		pass(time.Second)
		equal(t, "a volume that has the id of a deleted device", n.held("b"), [2]int64{-1, -1})
	})
}

func TestFiguresThatCannotBeMeasuredAreUnknown(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g := n.Build(Thin("c", 100, "n-disk-1"))
		n.Do(Create(g, "a", gi))
		n.SetSpace("a", &v1.Space{MappedBytes: new(mi)})
		measurable := func() {
			t.Helper()
			pass(2 * time.Minute)
			equal(t, "the volume", n.held("a"), [2]int64{mi, mi})
			equal(t, "the warnings", len(n.pool().GetWarnings()), 0)
		}
		measurable()

		n.FailCheck("Measure", "thin_ls: bad checksum")
		pass(time.Hour)
		equal(t, "the volume after a failure", n.held("a"), [2]int64{-1, -1})
		equal(t, "there being a time", n.pool().GetMeasureTime() != nil, false)
		n.wantPoolWarning(api.PoolNotMeasured, "bad checksum")
		n.FailCheck("Measure", "")
		measurable()

		n.Configure(func(c *agentv1.Config) { c.Mode = agentv1.Mode_MODE_UNMANAGED }) // so the metadata does not grow
		pass(time.Second)
		n.FillPools(0, n.pool().GetMetadataSizeBytes()*3/4)
		pass(2 * time.Minute)
		equal(t, "the volume in a pool that is short of metadata", n.held("a"), [2]int64{-1, -1})
		n.wantPoolWarning(api.PoolNotMeasured, "short of metadata")
		n.FillPools(0, 0)
		measurable()
	})
}

func TestAPoolsTrend(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		n.Build(Thin("c", 50, "n-disk-1"))
		var used int64
		grow := func(minutes int, by int64) *v1.PoolTrend {
			for range minutes {
				pass(time.Minute - time.Second)
				used += by
				n.FillPools(used, 0)
				pass(time.Second)
			}
			return n.pool().GetTrend()
		}
		equal(t, "an early trend being known", grow(4, 10*mi) != nil, false)
		equal(t, "a short one being established", grow(20, 10*mi).GetEstablished(), false)
		trend, pool := grow(50, 10*mi), n.pool()
		equal(t, "the MiB an hour", (trend.GetBytesPerHour()+mi/2)/mi, 600)
		equal(t, "its being established", trend.GetEstablished(), true)
		equal(t, "the pool's being able to grow", pool.GetMaxSizeBytes() > 9*gi && pool.GetSizeBytes() < 5*gi, true)
		if want := (pool.GetMaxSizeBytes() - used) * 60 / (10 * mi); max(trend.GetSecondsUntilFull()-want, want-trend.GetSecondsUntilFull()) > 60 {
			t.Errorf("it is full in %d s, want %d", trend.GetSecondsUntilFull(), want)
		}

		if trend = grow(62, 0); trend == nil || trend.GetBytesPerHour() != 0 || trend.SecondsUntilFull != nil {
			t.Errorf("the trend of an idle pool is {%v}", trend)
		}
		grow(1, 2*gi)
		for range 60 {
			equal(t, "a burst's being established", grow(1, 0).GetEstablished(), false)
		}
		if trend = grow(60, -mi); trend.GetBytesPerHour() >= 0 || trend.SecondsUntilFull != nil {
			t.Errorf("the trend of a pool that empties is {%v}", trend)
		}
	})
}

func TestMountedVolumesAreTrimmedOneAtATime(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		const interval = 3 * time.Hour
		g := n.Build(trimmed(interval))
		for _, id := range []string{"a", "b", "c", "idle", "block"} {
			n.Do(Create(g, id, gi))
		}
		n.SetOpen("block", true)
		for _, id := range []string{"a", "b", "c"} {
			n.litter(id, 500*mi)
		}
		var running atomic.Int32
		proceed := make(chan struct{})
		n.inject(func(ctx context.Context, step simhost.Step) error {
			if step.Name == "fstrim" && !step.After {
				equal(t, "the trims at once", running.Add(1), 1)
				defer running.Add(-1)
				select {
				case <-proceed:
				case <-ctx.Done():
				}
			}
			return nil
		})
		pass(interval + 2*time.Minute)
		equal(t, "the trims while the first hangs", n.trims(), 1)
		n.Do(Create(g, "meanwhile", gi))
		close(proceed)
		pass(5 * time.Minute)
		equal(t, "the MiB in the pool", (n.pool().GetUsedBytes()+mi/2)/mi, 3)
		equal(t, "a trimmed volume", n.held("c"), [2]int64{mi, mi})
		equal(t, "there being a time", n.pool().GetTrimTime() != nil, true)

		n.trims()
		for range 3 {
			n.restart()
			pass(interval / 3)
		}
		equal(t, "the trims of an interval with restarts", n.trims(), 3)
		n.SetOffline(true)
		pass(interval)
		equal(t, "the trims of an interval with no leader", n.trims(), 3)
		n.SetOffline(false)

		n.litter("idle", 500*mi)
		pass(3 * time.Minute)
		equal(t, "a volume that has missed its turn", n.held("idle"), [2]int64{mi, mi})

		n.FillPools(usable*85/100, 0)
		pass(time.Hour)
		n.trims()
		pass(2 * time.Hour)
		equal(t, "the trims of two hours in a full pool", n.trims(), 8)

		for _, stop := range []func(*agentv1.Config){
			func(c *agentv1.Config) { c.Mode = agentv1.Mode_MODE_UNMANAGED },
			func(c *agentv1.Config) { c.Mode, c.Groups[0].TrimSeconds = agentv1.Mode_MODE_MANAGE, 0 },
		} {
			n.Configure(stop)
			pass(interval)
			equal(t, "the trims that are turned off", n.trims(), 0)
		}
	})
}

func TestATrimOnRequest(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		trim := func(class string) *agentv1.Problem {
			return n.Ask(&agentv1.Query{Question: &agentv1.Query_TrimClass{TrimClass: class}}).GetProblem()
		}
		wantProblem(t, trim(""), "NotFound", "no thin pool")
		g := n.Build(trimmed(0))
		wantProblem(t, trim("other"), "NotFound", "class other")
		for _, id := range []string{"a", "b"} {
			n.Do(Create(g, id, gi))
			n.litter(id, 500*mi)
		}
		// The first gives way to a CSI call, and is done again.
		results := []error{context.Canceled, nil, errInjected}
		n.inject(func(_ context.Context, step simhost.Step) (err error) {
			if step.Name == "fstrim" && !step.After && len(results) > 0 {
				err, results = results[0], results[1:]
			}
			return err
		})
		finish := func() {
			t.Helper()
			wantProblem(t, trim("c"), "")
			equal(t, "there being trims to wait for", n.pool().GetTrimsPending() > 0, true)
			n.AwaitGroup("c", "the trims", func(g *agentv1.Group) bool { return g.GetThinPool().GetTrimsPending() == 0 })
		}
		finish()
		equal(t, "the MiB in the pool", (n.pool().GetUsedBytes()+mi/2)/mi, 501)
		n.wantPoolWarning(api.PoolTrimFailed, "name of b failed: injected fault")
		finish()
		equal(t, "the MiB in the pool", (n.pool().GetUsedBytes()+mi/2)/mi, 2)
		equal(t, "the warnings", len(n.pool().GetWarnings()), 0)

		n.Configure(func(c *agentv1.Config) { c.Mode = agentv1.Mode_MODE_UNMANAGED })
		pass(time.Second)
		n.FillPools(0, n.pool().GetMetadataSizeBytes()*85/100)
		wantProblem(t, trim(""), "PoolUnfit", "short of metadata")
	})
}

func TestAPoolThatDoesNotZeroIsNotTrimmed(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g := n.Build(trimmed(time.Hour))
		n.Do(Create(g, "a", gi))
		n.SetZeroing(false)
		n.litter("a", 500*mi)
		pass(3 * time.Hour)
		equal(t, "what the volume holds", n.held("a")[0], 500*mi)
		wantProblem(t, n.Ask(&agentv1.Query{Question: &agentv1.Query_TrimClass{}}).GetProblem(), "PoolUnfit", "lvchange --zero y")

		n.Configure(func(c *agentv1.Config) { c.Groups[0].Erase = false })
		pass(10 * time.Minute)
		equal(t, "what it holds in a class that does not erase", n.held("a")[0], mi)
	})
}

func TestNeverEndsTheWarningOfAScheduledTrim(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		n.Do(Create(n.Build(trimmed(time.Hour)), "a", gi))
		n.litter("a", 500*mi)
		n.inject(func(_ context.Context, step simhost.Step) error {
			if step.Name == "fstrim" {
				return errInjected
			}
			return nil
		})
		pass(2 * time.Hour)
		n.wantPoolWarning(api.PoolTrimFailed, "injected fault")
		n.Configure(func(c *agentv1.Config) { c.Groups[0].TrimSeconds = 0 })
		pass(3 * time.Minute)
		equal(t, "the warnings", len(n.pool().GetWarnings()), 0)
	})
}
