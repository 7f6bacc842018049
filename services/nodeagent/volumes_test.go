package nodeagent_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
)

func TestCreateRunsOneProcessAndWaitsOnNoTimer(t *testing.T) {
	simulate(t, 4, func(t *testing.T, n *node) {
		thick, thin := n.Build(Thick("thick", "n-disk-1")), n.Build(Thin("thin", 90, "n-disk-2"))
		raid := n.Build(Laid(Thick("raid", "n-disk-3", "n-disk-4"), "raid1", 1, 1))
		n.ran()
		start := time.Now()
		for _, order := range []*agentv1.Order{
			Create(thick, "a", gi), Create(thick, "b", gi), Create(raid, "r", gi), Create(thin, "c", gi), Copy(thin, "snap", "c", 0), Copy(thin, "clone", "snap", gi),
		} {
			lv := n.Do(order)
			wantSteps(t, n.ran(), "lvcreate")
			equal(t, "the size", lv.GetSizeBytes(), gi)
			equal(t, "being active", n.volume(order.GetId()).Active, false)
			if !proto.Equal(lv.GetIdentity(), order.GetCreate().GetIdentity()) {
				t.Errorf("reported %v for %v", lv.GetIdentity(), order)
			}
		}
		equal(t, "the time taken", time.Since(start), 0)
		n.Do(Create(thick, "a", gi))
		wantSteps(t, n.ran())
	})
}

func TestIdleNodeIsQuiet(t *testing.T) {
	simulate(t, 2, func(t *testing.T, n *node) {
		n.Do(Create(n.Build(Thin("thin", 90, "n-disk-1")), "a", gi))
		n.Do(Create(n.Build(Thick("thick", "n-disk-2")), "b", gi))
		pass(6 * time.Minute) // the pool's trend is known after five
		if steps := n.ran(); !slices.Contains(steps, "vgcfgbackup") {
			t.Errorf("no backup was made: %v", steps)
		}
		reports := n.Seen().Reports
		for range 20 {
			n.EditDisk("n-disk-1", func(*v1.Disk) {}) // an event that changes nothing
			pass(time.Minute)
			wantSteps(t, n.ran(), "fullreport")
		}
		equal(t, "the number of reports", n.Seen().Reports, reports)
	})
}

func TestCopiesTakeTheirSourcesStageAndContent(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g := n.Build(Thin("thin", 90, "n-disk-1"))
		n.Do(Create(g, "a", gi))
		n.Write("a", "data")
		n.Stop()
		advance(t, n, g, "a", agentv1.Stage_STAGE_USED)
		n.Start()
		n.Do(Copy(g, "snap", "a", 0))
		n.Do(Delete(g, "a"))
		lv := n.Do(Copy(g, "bigger", "snap", 2*gi))
		equal(t, "the size", lv.GetSizeBytes(), 2*gi)
		equal(t, "the stage", n.volume("bigger").Stage, agentv1.Stage_STAGE_USED)
		equal(t, "the content", n.volume("bigger").Content, "data")
		wantProblem(t, n.Try(Copy(g, "late", "a", gi)).GetProblem(), "NotFound")
	})
}

func TestOrdersThatCannotBeMetChangeNothing(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g := n.Build(Thick("thick", "n-disk-1"))
		n.Do(Create(g, "a", 6*gi))
		for _, c := range []struct {
			order  *agentv1.Order
			reason string
			words  []string
		}{
			{Create(g, "b", 6*gi), "NoSpace", []string{"6Gi asked", "3.94Gi free"}},
			{Grow(g, "a", 11*gi), "NoSpace", []string{"5Gi asked"}},
			{Grow(g, "b", gi), "NotFound", nil},
			{Copy(g, "b", "a", 0), "NotThin", nil},
			{Create(g, "--force", gi), "BadOrder", nil},
			{Create(g, "../b", gi), "BadOrder", nil},
			{Create(g, "b", 0), "BadOrder", nil},
			{&agentv1.Order{Id: "from-the-future", VgUuid: g.GetUuid()}, "Unsupported", nil},
		} {
			result := n.Try(c.order)
			equal(t, "the outcome", result.GetOutcome(), refused)
			wantProblem(t, result.GetProblem(), c.reason, c.words...)
		}
		equal(t, "the number of volumes", len(n.Volumes()), 1)
		equal(t, "the size", n.volume("a").Size, 6*gi)
	})
}

func TestUpdateGrowsOnceAndSetsLimits(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g := n.Build(Thick("thick", "n-disk-1"))
		n.Do(Create(g, "a", gi))
		n.ran()
		for _, steps := range [][]string{{"lvextend", "lvchange"}, nil} {
			order := Grow(g, "a", 2*gi)
			order.GetUpdate().IoLimits = &v1.IoLimits{ReadIops: 100}
			lv := n.Do(order)
			wantSteps(t, n.changes(), steps...)
			equal(t, "the size", lv.GetSizeBytes(), 2*gi)
			equal(t, "the limit", lv.GetIdentity().GetIoLimits().GetReadIops(), 100)
		}
		lv := n.Do(Grow(g, "a", gi))
		equal(t, "the size after asking for less", lv.GetSizeBytes(), 2*gi)
		equal(t, "the limits", lv.GetIdentity().GetIoLimits(), nil)
	})
}

func TestUpdateReplacesTheClaim(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g := n.Build(Thick("thick", "n-disk-1"))
		create := Create(g, "a", gi)
		create.GetCreate().Identity.Claim = &v1.Claim{Namespace: "velero", Name: "restore-1"}
		n.Do(create)
		n.ran()
		// The second order is a repeat, and the third is from a leader that sends no claim.
		for i, steps := range [][]string{{"lvchange"}, nil, nil} {
			order := Grow(g, "a", gi)
			if i < 2 {
				order.GetUpdate().Claim = &v1.Claim{Namespace: "shop", Name: "db"}
			}
			claim := n.Do(order).GetIdentity().GetClaim()
			wantSteps(t, n.changes(), steps...)
			equal(t, "the claim", claim.GetNamespace()+"/"+claim.GetName(), "shop/db")
		}
	})
}

func TestDeletedExtentsReadAsZeros(t *testing.T) {
	simulate(t, 2, func(t *testing.T, n *node) {
		g := n.Build(Thick("thick", "n-disk-1", "n-disk-2"))
		for erase, want := range map[bool]string{true: "", false: "secret"} {
			n.Do(Create(g, "old", 2*usable))
			n.Write("old", "secret")
			order := Delete(g, "old")
			order.GetDelete().Erase = erase
			equal(t, "the volume after its deletion", n.Do(order), nil)
			n.Do(Create(g, "new", 2*usable))
			equal(t, fmt.Sprint("the next volume's content with erase ", erase), n.volume("new").Content, want)
			n.Do(Delete(g, "new"))
		}
	})
}

func TestOpenVolumeIsNotDeleted(t *testing.T) {
	simulate(t, 2, func(t *testing.T, n *node) {
		for _, g := range []*agentv1.Group{n.Build(Thick("thick", "n-disk-1")), n.Build(Thin("thin", 90, "n-disk-2"))} {
			n.Do(Create(g, "a", gi))
			n.Write("a", "data")
			n.SetOpen("a", true)
			result := n.Try(Delete(g, "a"))
			equal(t, "the outcome", result.GetOutcome(), refused)
			wantProblem(t, result.GetProblem(), "InUse")

			order := Delete(g, "a")
			order.GetDelete().Acknowledged = true
			n.Send(order)
			pass(5 * time.Minute)
			wantProblem(t, n.Result("a", retrying).GetProblem(), "InUse")
			equal(t, "the content", n.volume("a").Content, "data")
			equal(t, "the stage", n.Seen().Volumes["a"].GetStage(), agentv1.Stage_STAGE_FRESH)
			n.SetOpen("a", false)
			n.Result("a", done)
			equal(t, "the number of volumes", len(n.Volumes()), 0)
		}
	})
}

func TestErasureResumesOnlyWhileItsOrderStands(t *testing.T) {
	simulate(t, 3, func(t *testing.T, n *node) {
		g := n.Build(Thick("thick", "n-disk-1", "n-disk-2", "n-disk-3"))
		n.Do(Create(g, "a", 20*gi))
		n.Write("a", "data")
		stuck, slicesDone := make(chan struct{}), 0
		n.inject(func(ctx context.Context, step simhost.Step) error {
			if step.Name == "zero" && !step.After {
				if slicesDone++; slicesDone == 3 {
					close(stuck)
					<-ctx.Done()
					return ctx.Err()
				}
			}
			return nil
		})
		n.Send(Delete(g, "a"))
		<-stuck
		n.Do(Create(g, "b", gi)) // an erasure holds up nothing
		equal(t, "the reported stage", n.Seen().Volumes["a"].GetStage(), agentv1.Stage_STAGE_DELETING)

		n.Stop()
		n.Withdraw("a")
		n.ran()
		n.Start()
		pass(10 * time.Minute)
		wantSteps(t, n.changes())
		n.Do(Delete(g, "a"))
		wantSteps(t, n.changes(), "zero", "lvremove") // only the last of three slices
	})
}

func TestDeletesShareTheirScans(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g := n.Build(Thin("thin", 90, "n-disk-1"))
		const count = 600 // more than one report holds
		for i := range count {
			n.Send(Create(g, fmt.Sprint("v", i), 4*mi))
		}
		n.Await("the volumes", func(s Seen) bool { return len(s.Volumes) == count })
		n.Stop()
		for i := range count {
			n.Send(Delete(g, fmt.Sprint("v", i)))
		}
		n.ran()
		n.Launch()
		n.Result(fmt.Sprint("v", count-1), done)
		if scans := len(slices.DeleteFunc(n.ran(), func(s string) bool { return s != "fullreport" })); scans > count/10 {
			t.Errorf("%d scans for %d deletes", scans, count)
		}
		equal(t, "the number of volumes", len(n.Volumes())+len(n.Seen().Volumes), 0)
	})
}

func TestCreatesStopBeforeDeletesWould(t *testing.T) {
	simulate(t, 0, func(t *testing.T, n *node) {
		disk := n.AddDisk(&v1.Disk{SizeBytes: 64 * mi})
		pass(time.Second)
		g := n.Build(Thin("thin", 90, disk))
		count := 0
		for ; n.Try(Create(g, fmt.Sprint("v", count), 4*mi)).GetOutcome() == done; count++ {
		}
		g = n.AwaitGroup("thin", "the group to be full", func(g *agentv1.Group) bool { return g.GetFull() != nil })
		wantProblem(t, g.GetFull(), "MetadataFull")
		if room := g.GetMetadataFreeBytes(); room < 64*int64(count) {
			t.Errorf("%d bytes are left for the tags of %d volumes", room, count)
		}
		for i := range 10 {
			n.Do(Delete(g, fmt.Sprint("v", i)))
		}
		n.Do(Create(g, "again", 4*mi))
	})
}

func TestHungLVMIsReportedAndHeartbeatsGoOn(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g := n.Build(Thick("thick", "n-disk-1"))
		n.Do(Create(g, "a", gi))
		n.inject(func(ctx context.Context, _ simhost.Step) error {
			<-ctx.Done()
			return ctx.Err()
		})
		before := n.Seen().Heartbeats
		n.Send(Create(g, "b", gi))
		pass(5 * time.Minute)
		s := n.Seen()
		equal(t, "the heartbeats in five minutes", s.Heartbeats-before, 100)
		equal(t, "the outcome", s.Results["b"].GetOutcome(), retrying)
		if !slices.ContainsFunc(s.Status.GetPreconditions(), func(c *v1.Check) bool { return c.GetName() == "LVMAnswers" && !c.GetPassed() }) {
			t.Errorf("the preconditions are %v", s.Status.GetPreconditions())
		}
		if s.Volumes["a"] == nil || s.Group("thick") == nil {
			t.Errorf("what could not be read was reported as gone: %v", s)
		}
		n.inject(nil)
		n.Result("b", done)
	})
}

func TestAgentThatCannotReadLVMSaysItIsBlind(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		n.Do(Create(n.Build(Thick("thick", "n-disk-1")), "a", gi))
		n.inject(func(context.Context, simhost.Step) error { return errInjected })
		n.restart()
		equal(t, "being blind", n.Seen().Status.GetBlind(), true)
		n.inject(nil)
		n.Await("the volume", func(s Seen) bool { return !s.Status.GetBlind() && s.Volumes["a"] != nil })
	})
}

func TestFailedCreateIsRefusedOnlyIfItHadNoEffect(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g := n.Build(Thick("thick", "n-disk-1"))
		for id, after := range map[string]bool{"before": false, "after": true} {
			n.inject(func(_ context.Context, step simhost.Step) error {
				if step.Name == "lvcreate" && step.After == after {
					return &lvm.Error{Command: "lvcreate", Message: "it broke"}
				}
				return nil
			})
			equal(t, "being done when it fails "+id, n.Try(Create(g, id, gi)).GetOutcome() == done, after)
			equal(t, "the volume's existence", n.volume(id).ID == id, after)
		}
	})
}

func TestEmptyStateFolderLosesNothing(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g := n.Build(Thin("thin", 90, "n-disk-1"))
		n.Do(Create(g, "a", gi))
		n.restart()
		equal(t, "the remembered sequence", n.Seen().Hello.GetPosition().GetSequence(), 1)
		n.Stop()
		n.LoseState()
		n.Reboot()
		n.ran()
		n.Start()
		equal(t, "the position", n.Seen().Hello.GetPosition(), nil)
		equal(t, "the volume", n.Seen().Volumes["a"].GetSizeBytes(), gi)
		wantSteps(t, n.changes(), "lvchange", "thin_check", "lvchange", "lvchange") // the pool is checked and activated, and nothing is made again
	})
}
