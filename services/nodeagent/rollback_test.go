package nodeagent_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// withHistory makes the volume db, which held "monday" at its snapshot mon, and has grown since.
func (n *node) withHistory(disks ...string) *agentv1.Group {
	g := n.Build(Thin("thin", 40, append([]string{"n-disk-1"}, disks...)...))
	create := Create(g, "db", gi)
	identity := create.GetCreate().GetIdentity()
	identity.Claim, identity.Labels, identity.FsType, identity.Encrypted = &v1.Claim{Namespace: "shop", Name: "data"}, map[string]string{"a": "b"}, api.XFS, true
	n.Do(create)
	n.Write("db", "monday")
	n.Do(Copy(g, "mon", "db", 0))
	grow := Grow(g, "db", 2*gi)
	grow.GetUpdate().IoLimits = &v1.IoLimits{ReadIops: 100}
	n.Do(grow)
	n.Write("db", "tuesday")
	return g
}

const (
	beforeRollback = "db=tuesday mon=monday"
	afterRollback  = "db=monday mon=monday saved=tuesday"
)

// wantHeld checks all that the pool holds once the agent is at rest, and that each logical volume has its id for a name.
func (n *node) wantHeld(want string) {
	n.t.Helper()
	n.wantMended()
	var held, ids []string
	for _, v := range n.Volumes() {
		held, ids = append(held, v.ID+"="+v.Content), append(ids, v.ID)
	}
	equal(n.t, "what the pool holds", strings.Join(slices.Sorted(slices.Values(held)), " "), want)
	equal(n.t, "the logical volumes", n.logicalVolumes(), strings.Join(slices.Sorted(slices.Values(ids)), " "))
	equal(n.t, "the volumes reported", len(n.Seen().Volumes), len(ids))
}

// checkOneVolume fails unless an agent that started now would find one whole db, and tuesday's content is still there.
func (n *node) checkOneVolume() {
	contents := map[string]string{}
	for _, v := range n.Volumes() {
		contents[v.LVUUID] = v.Content
	}
	var found []string
	in := plan.Input{Node: plan.Node{Cluster: api.DefaultClusterID, Name: "n"}, Report: &lvm.Report{VGs: n.Groups()}}
	for _, v := range plan.Survey(in)[0].Volumes {
		if v.Tags.Identity.GetId() == "db" {
			found = append(found, fmt.Sprint(contents[v.LV.UUID], " ", v.LV.Size/gi))
		}
	}
	if got := strings.Join(found, ", "); got != "tuesday 2" && got != "monday 2" {
		n.t.Errorf("what answers to the id is %q", got)
	}
	if !slices.ContainsFunc(n.Volumes(), func(v simhost.Volume) bool { return v.Content == "tuesday" }) {
		n.t.Error("the present content is gone")
	}
	if seen := n.Seen(); seen.Synced && (seen.Volumes["db"] == nil || seen.Volumes["db"].GetHealth().GetReason() == "Duplicate") {
		n.t.Errorf("the leader has been told that the volume is {%v}", seen.Volumes["db"])
	}
}

func TestRollbackKeepsTheVolumeAndSavesItsContent(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g := n.withHistory()
		was := n.Seen().Volumes["db"]
		pass(time.Hour)
		n.ran()
		saved := n.Do(RollBack(g, "db", "mon", "saved"))
		wantSteps(t, n.changes(), "lvcreate", "lvextend", "lvchange", "lvchange", "lvrename", "lvrename", "lvchange")
		if now := n.Seen().Volumes["db"]; !proto.Equal(now.GetIdentity(), was.GetIdentity()) || now.GetSizeBytes() != 2*gi {
			t.Errorf("the volume was {%v}, and is {%v}", was, now)
		}
		want := &agentv1.Identity{
			Id: "saved", Name: "name of saved", Snapshot: true, DeviceClass: "thin", SourceId: "db", FsType: api.XFS, Encrypted: true,
			CreateTime: saved.GetIdentity().GetCreateTime(),
		}
		if !proto.Equal(saved.GetIdentity(), want) || saved.GetSizeBytes() != 2*gi || time.Since(want.GetCreateTime().AsTime()) > time.Minute {
			t.Errorf("the saved snapshot is {%v}", saved)
		}
		equal(t, "the saved snapshot is read-only", n.Groups()[0].LV("saved").ReadOnly, true)
		n.wantHeld(afterRollback)

		// A repeat undoes no write, even once the saved snapshot is gone.
		n.Write("db", "wednesday")
		n.Do(RollBack(g, "db", "mon", "saved"))
		n.Do(RollBack(g, "db", "saved", "again"))
		n.wantHeld("again=wednesday db=tuesday mon=monday saved=tuesday")
		n.Do(Delete(g, "again"))
		n.Write("db", "thursday")
		n.Do(RollBack(g, "db", "saved", "again"))
		n.wantHeld("db=thursday mon=monday saved=tuesday")

		// A restored volume goes back to its source.
		n.Do(Copy(g, "restored", "mon", gi))
		n.Write("restored", "changed")
		n.Do(RollBack(g, "restored", "mon", "kept"))
		n.wantHeld("db=thursday kept=changed mon=monday restored=monday saved=tuesday")
	})
}

func TestRollbackSurvivesAFaultAtEveryStep(t *testing.T) {
	// There is a fault before and after each of seven commands, and lvcreate is also cut after each of its own steps.
	const points, cuts, committed = 14, 3, 6
	for _, fault := range []string{"an error", "the agent", "the power", "the power and the order"} {
		for point := 1; point <= points+cuts; point++ {
			t.Run(fmt.Sprintf("%s at %d", fault, point), func(t *testing.T) {
				simulate(t, 1, func(t *testing.T, n *node) {
					g := n.withHistory()
					n.restart()
					seen, struck := 0, false
					n.inject(func(_ context.Context, step simhost.Step) error {
						n.checkOneVolume()
						if step.Command != nil {
							seen++
						}
						switch {
						case struck:
							return nil
						case point > points && seen == 1 && step.Command != nil:
							n.Cut(point - points)
							return nil
						case seen != point && (point <= points || seen == 0):
							return nil
						}
						struck = true
						if fault != "an error" {
							n.Kill()
						}
						return errInjected
					})
					n.Send(RollBack(g, "db", "mon", "saved"))
					pass(10 * time.Second)
					equal(t, "the fault has struck", struck, true)
					want := afterRollback
					switch fault {
					case "the agent":
						n.restart()
					case "the power":
						n.reboot()
					case "the power and the order": // as when etcd is lost: what was decided is finished, and nothing else
						n.Withdraw("saved")
						n.reboot()
						if point < committed || point > points {
							want = beforeRollback
						}
					}
					if want == afterRollback && fault != "the power and the order" {
						n.Result("saved", done)
					}
					n.wantHeld(want)
					n.Do(Create(g, "new", gi))
					equal(t, "what a new volume holds", n.volume("new").Content, "")
				})
			})
		}
	}
}

func TestRollbackWaitsForItsVolumeAndCanBeCancelled(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g := n.withHistory()
		n.SetOpen("db", true)
		order := RollBack(g, "db", "mon", "saved")
		answer := n.Ask(&agentv1.Query{Question: &agentv1.Query_Rollback{Rollback: order.GetRollBack()}})
		equal(t, "the answer", answer.GetProblem().GetMessage()+answer.GetMessage(), "volume db is open on its node")
		n.Send(order)
		wantProblem(t, n.Result("saved", retrying).GetProblem(), "InUse")
		cancel := RollBack(g, "db", "mon", "saved")
		cancel.GetRollBack().Cancel = true
		wantProblem(t, n.Try(proto.CloneOf(cancel)).GetProblem(), "Cancelled")
		n.SetOpen("db", false)
		n.wantHeld(beforeRollback)

		n.SetOpen("db", true)
		n.Send(RollBack(g, "db", "mon", "saved"))
		n.Result("saved", retrying)
		n.Write("db", "the last write")
		n.SetOpen("db", false)
		n.Result("saved", done)
		n.Do(cancel) // too late
		n.wantHeld("db=monday mon=monday saved=the last write")
	})
}

func TestRollbacksThatAreRefused(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		g := n.withHistory()
		n.Do(Create(g, "other", gi))
		refuses := func(volume, snapshot, reason string) {
			t.Helper()
			order := RollBack(g, volume, snapshot, "saved")
			wantProblem(t, n.Ask(&agentv1.Query{Question: &agentv1.Query_Rollback{Rollback: order.GetRollBack()}}).GetProblem(), reason)
			result := n.Try(order)
			equal(t, "the outcome", result.GetOutcome(), refused)
			wantProblem(t, result.GetProblem(), reason)
		}
		refuses("other", "mon", "BadOrder")
		refuses("db", "other", "NotFound")
		refuses("db", "db", "NotFound")
		refuses("mon", "mon", "NotFound")
		refuses("gone", "mon", "NotFound")

		n.inject(func(_ context.Context, step simhost.Step) error {
			if step.Name == "lvextend" {
				return &lvm.Error{Command: step.Name, Message: "no"}
			}
			return nil
		})
		wantProblem(t, n.Try(RollBack(g, "db", "mon", "saved")).GetProblem(), "LVMFailed")
		n.inject(nil)
		n.wantHeld(beforeRollback + " other=")

		lv := n.Groups()[0].LV("db")
		if err := n.Host.Do(t.Context(), []string{"/dev/sim/disk-1"}, lvm.Change{VG: g.GetName(), Name: "db", Edit: tags.Advance(lv.Tags, agentv1.Stage_STAGE_USED)}); err != nil {
			t.Fatal(err)
		}
		refuses("db", "mon", "SnapshotEmpty")

		n.Do(Copy(g, "tue", "db", 0))
		n.FillPools(100*gi, 0)
		pass(time.Minute)
		refuses("db", "tue", "NoSpace")
		equal(t, "what the volume holds", n.volume("db").Content, "tuesday")
	})
}

// lvm2 renames nothing while a disk is missing.
func TestRollbackIsFinishedWithoutALeaderOrADisk(t *testing.T) {
	simulate(t, 2, func(t *testing.T, n *node) {
		g := n.withHistory("n-disk-2")
		n.inject(func(_ context.Context, step simhost.Step) error {
			if step.Name == "lvchange" && step.After {
				n.Kill()
			}
			return nil
		})
		n.Send(RollBack(g, "db", "mon", "saved"))
		pass(time.Second)
		n.Stop()
		n.inject(nil)
		n.SetOffline(true)
		n.PullDisk("n-disk-2")
		n.Launch()
		pass(time.Minute)
		equal(t, "what the volume and the saved snapshot hold", n.volume("db").Content+" "+n.volume("saved").Content, "monday tuesday")
	})
}
