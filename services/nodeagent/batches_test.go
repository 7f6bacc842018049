package nodeagent_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
)

// filled makes thick volumes v0 and so on, which hold their ids, and lets the agent scan them.
func filled(n *node, count int) (g *agentv1.Group, ids []string) {
	g = n.Build(Thick("thick", "n-disk-1"))
	for i := range count {
		ids = append(ids, fmt.Sprint("v", i))
		n.Do(Create(g, ids[i], 4*mi))
		n.Write(ids[i], ids[i])
	}
	pass(2*time.Minute + time.Second)
	n.ran()
	return g, ids
}

// takingTime makes each lvm process take 100 ms, and each zeroing 10 ms, before a fault is asked.
func takingTime(fault simhost.Hook) simhost.Hook {
	return func(ctx context.Context, step simhost.Step) error {
		switch {
		case step.After:
		case step.Name == "zero":
			time.Sleep(10 * time.Millisecond)
		default:
			time.Sleep(100 * time.Millisecond)
		}
		if fault == nil {
			return nil
		}
		return fault(ctx, step)
	}
}

func deleteAll(n *node, g *agentv1.Group, ids []string) {
	for _, id := range ids {
		n.Send(Delete(g, id))
	}
}

// wantLeft checks that only these volumes are there, whole, and that the free extents read as zeros.
func wantLeft(n *node, g *agentv1.Group, ids ...string) {
	n.t.Helper()
	var left []string
	for _, v := range n.Volumes() {
		left = append(left, v.ID)
		equal(n.t, "the content of "+v.ID, v.Content, v.ID)
	}
	equal(n.t, "the volumes", strings.Join(left, " "), strings.Join(ids, " "))
	n.Do(Create(g, "rest", usable-int64(len(ids))*4*mi))
	equal(n.t, "the content of the free extents", n.volume("rest").Content, "")
}

func TestThickDeleteIsTwoProcessesAndWaitsOnNoTimer(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g, _ := filled(n, 2)
		start := time.Now()
		equal(t, "the reported volume", n.Do(Delete(g, "v0")), nil)
		wantSteps(t, n.ran(), "lvchange", "zero", "lvremove")
		unerased := Delete(g, "v1")
		unerased.GetDelete().Erase = false
		n.Do(unerased)
		wantSteps(t, n.ran(), "lvremove")
		equal(t, "the time taken", time.Since(start), 0)
		pass(5 * time.Second)
		wantSteps(t, n.ran(), "fullreport")
		equal(t, "the disk's used bytes", n.Seen().Group("thick").GetMembers()[0].GetUsedBytes(), 0)
	})
}

func TestFiftyDeletesShareTheirProcesses(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g, ids := filled(n, 60)
		n.inject(takingTime(nil))
		deleteAll(n, g, ids[:50])
		for _, id := range ids[:50] {
			n.Result(id, done)
		}
		if steps := n.ran(); len(steps)-50 > 10 || count(slices.Clone(steps), "zero") != 50 {
			t.Errorf("the steps were %v", steps)
		}
		wantLeft(n, g, ids[50:]...)
	})
}

func TestAnErasedVolumeDoesNotWaitForALongErasure(t *testing.T) {
	for size, wait := range map[int64]time.Duration{2 * gi: 0, gi: time.Second} {
		simulate(t, 1, func(t *testing.T, n *node) {
			g, _ := filled(n, 1)
			n.Do(Create(g, "slow", size))
			slow(n, "zero")
			n.Send(Delete(g, "slow"))
			n.ran()
			n.inject(nil)
			start := time.Now()
			n.Do(Delete(g, "v0"))
			equal(t, "the time taken", time.Since(start), wait)
		})
	}
}

func TestOneDeleteThatCannotGoOnHoldsUpNoOther(t *testing.T) {
	// Each fault befalls v5, behind the agent's back.
	includes := func(step simhost.Step, name string) bool {
		return step.Name == name && !step.After && slices.ContainsFunc(step.Command.Args(), func(arg string) bool { return strings.HasSuffix(arg, "/v5") })
	}
	refusing := func(name string) func(*node) simhost.Hook {
		return func(*node) simhost.Hook {
			return func(_ context.Context, step simhost.Step) error {
				if includes(step, name) {
					return &lvm.Error{Command: name, Message: "v5 is broken"}
				}
				return nil
			}
		}
	}
	for name, c := range map[string]struct {
		fault           func(*node) simhost.Hook
		outcome         agentv1.Outcome
		reason, content string
	}{
		"open":        {func(n *node) simhost.Hook { n.SetOpen("v5", true); return nil }, refused, "InUse", "v5"},
		"not marked":  {refusing("lvchange"), retrying, "LVMFailed", "v5"},
		"not removed": {refusing("lvremove"), retrying, "LVMFailed", ""},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(t *testing.T, n *node) {
				g, ids := filled(n, 10)
				n.inject(takingTime(c.fault(n)))
				deleteAll(n, g, ids)
				for _, id := range slices.Delete(ids, 5, 6) {
					equal(t, "the first outcome for "+id, n.Result(id, done, retrying, refused).GetOutcome(), done)
				}
				wantProblem(t, n.Result("v5", c.outcome).GetProblem(), c.reason, "v5")
				equal(t, "the number of volumes", len(n.Volumes()), 1)
				equal(t, "its content", n.volume("v5").Content, c.content)
			})
		})
	}
}

func TestAVolumeThatIsNotErasedIsNotRemovedWithOthers(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g, ids := filled(n, 10)
		var zeroings atomic.Int32
		n.inject(takingTime(func(ctx context.Context, step simhost.Step) error {
			if step.Name != "zero" || step.After {
				return nil
			}
			switch number := zeroings.Add(1); {
			case number == 3: // one hangs, and one fails each time
				time.Sleep(time.Minute)
				return errInjected
			case number >= 10:
				return errInjected
			}
			return ctx.Err()
		}))
		deleteAll(n, g, ids)
		pass(10 * time.Second)
		left := n.Volumes()
		equal(t, "the number of volumes", len(left), 2)
		pass(time.Minute)
		for _, v := range left {
			equal(t, "the content of "+v.ID, n.volume(v.ID).Content, v.ID)
			wantProblem(t, n.Seen().Results[v.ID].GetProblem(), "EraseFailed")
		}
		n.inject(nil)
		pass(time.Minute)
		wantLeft(n, g)
	})
}

// Some orders are withdrawn while the agent is down. A volume that had not been marked by then must be whole.
func TestDeletesTogetherSurviveACrashAtEveryStep(t *testing.T) {
	for at, hit := int32(1), true; hit; at++ {
		simulate(t, 1, func(_ *testing.T, n *node) {
			g, ids := filled(n, 6)
			var steps atomic.Int32
			n.inject(takingTime(func(context.Context, simhost.Step) error {
				if steps.Add(1) != at {
					return nil
				}
				n.Kill()
				return errInjected
			}))
			deleteAll(n, g, ids[:5])
			pass(2 * time.Second)
			n.Stop()
			hit = steps.Load() >= at
			n.inject(nil)
			left := ids[5:]
			if n.volume("v4").Stage == agentv1.Stage_STAGE_FRESH {
				n.Withdraw("v4")
				left = ids[4:]
			}
			n.Start()
			pass(time.Minute)
			wantLeft(n, g, left...)
		})
	}
}
