package nodeagent_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

const (
	serving, sealed         = agentv1.SendState_SEND_STATE_SERVING, agentv1.SendState_SEND_STATE_SEALED
	unsealed, sourceDropped = agentv1.SendState_SEND_STATE_UNSEALED, agentv1.SendState_SEND_STATE_DROPPED
	incoming, complete      = agentv1.ReceiveState_RECEIVE_STATE_INCOMING, agentv1.ReceiveState_RECEIVE_STATE_COMPLETE
	live, targetDropped     = agentv1.ReceiveState_RECEIVE_STATE_LIVE, agentv1.ReceiveState_RECEIVE_STATE_DROPPED
)

// peerNode is a node with the classes "thin" and "thick", which other agents can reach.
type peerNode struct {
	*node
	sides map[string]Side
}

func startPeer(t *testing.T, network *Network, name string) *peerNode {
	t.Helper()
	n := &peerNode{node: start(t, name, 2), sides: map[string]Side{}}
	n.Config.PeerAddress, n.Config.PeerDial = name+":1", network.Dial
	n.Listen = func() net.Listener { return network.Listen(name + ":1") }
	n.restart()
	n.sides["thin"] = Side{Rig: n.Rig, Group: n.Build(Thin("thin", 90, name+"-disk-1"))}
	n.sides["thick"] = Side{Rig: n.Rig, Group: n.Build(Thick("thick", name+"-disk-2"))}
	return n
}

func simulatePair(t *testing.T, test func(t *testing.T, a, b *peerNode)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		network := &Network{}
		test(t, startPeer(t, network, "a"), startPeer(t, network, "b"))
	})
}

// make creates a volume, and writes to it.
func (n *peerNode) make(class, id, content string) {
	n.t.Helper()
	n.Do(Create(n.sides[class].Group, id, gi))
	n.write(id, content)
}

func (n *peerNode) write(id, content string) {
	n.t.Helper()
	equal(n.t, "the write's success", n.Write(id, content), true)
}

// wantOnly checks the node's logical volumes: nothing but its pool and these may be there, and none may be active.
func (n *peerNode) wantOnly(ids ...string) {
	n.t.Helper()
	synctest.Wait()
	var got []string
	for _, vg := range n.Groups() {
		for _, lv := range vg.LVs {
			if !lv.Hidden && lv.Type != lvm.ThinPool {
				got = append(got, lv.Name)
				equal(n.t, "whether "+lv.Name+" is active", lv.Active, false)
			}
		}
	}
	slices.Sort(got)
	wantSteps(n.t, got, ids...)
	equal(n.t, "the number of reported volumes", len(n.Seen().Volumes), len(ids))
	equal(n.t, "the number of reported copies", len(n.Seen().Status.GetCopies()), 0)
}

func (n *peerNode) roles() (roles []string) {
	for _, c := range n.Copies() {
		roles = append(roles, string(c.Role))
	}
	return roles
}

func TestAVolumeMovesWhileItIsWrittenTo(t *testing.T) {
	for _, c := range []struct {
		from, to string
		sameNode bool
	}{{"thin", "thin", false}, {"thin", "thick", false}, {"thick", "thin", false}, {"thick", "thick", false}, {"thin", "thick", true}, {"thick", "thin", true}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			simulatePair(t, func(t *testing.T, a, b *peerNode) {
				if c.sameNode {
					b = a
				}
				equal(t, "the feature", slices.Contains(a.Seen().Hello.GetFeatures(), api.FeatureTransfer), true)
				a.make(c.from, "v", "first")
				a.SetOpen("v", true)
				move := Move("t", a.sides[c.from], b.sides[c.to], "v")
				move.CatchUp()
				equal(t, "the copy so far", b.Copies()[0].Content, "first")
				wantProblem(t, b.Try(move.Receive(live)).GetProblem(), api.TransferNotComplete)

				a.Send(move.Send(sealed))
				b.Send(move.Receive(complete))
				wantProblem(t, a.Result("t-send", retrying).GetProblem(), "InUse")
				a.write("v", "second")
				pass(5 * time.Minute)
				equal(t, "the copy that keeps up", b.Copies()[0].Content, "second")
				wantSteps(t, b.roles(), "incoming")
				a.write("v", "last")
				a.SetOpen("v", false)
				a.Result("t-send", done)
				b.Result("t-receive", done)
				equal(t, "a write to the sealed volume", a.Write("v", "late"), false)
				equal(t, "the live volumes", len(a.Seen().Volumes)+len(b.Seen().Volumes), 0)

				move.Commit()
				got := b.Seen().Volumes["v"]
				equal(t, "the content", b.volume("v").Content, "last")
				equal(t, "the class", got.GetIdentity().GetDeviceClass(), c.to)
				equal(t, "the generation", got.GetGeneration(), 1)
				equal(t, "the transfer", got.GetTransferId(), "t")
				equal(t, "the stage", got.GetStage(), agentv1.Stage_STAGE_FRESH)
				if b.wantOnly("v"); !c.sameNode {
					a.wantOnly()
				}
				if c.from == "thick" {
					equal(t, "what the source's extents hold", a.Do(Create(a.sides["thick"].Group, "next", gi)) != nil && a.volume("next").Content == "", true)
				}

				back := Move("u", b.sides[c.to], a.sides[c.from], "v")
				back.CatchUp()
				back.Seal()
				back.Commit()
				equal(t, "the content after the way back", a.volume("v").Content, "last")
				equal(t, "its generation", a.volume("v").Generation, 2)
			})
		})
	}
}

func TestSnapshotsMoveAsDeltas(t *testing.T) {
	simulatePair(t, func(t *testing.T, a, b *peerNode) {
		g := a.sides["thin"].Group
		a.make("thin", "v", "one")
		a.Do(Copy(g, "s1", "v", 0))
		a.Do(Copy(g, "s2", "v", 0))
		a.Do(Grow(g, "v", 2*gi))
		a.write("v", "")
		query := &agentv1.Query{Question: &agentv1.Query_Sendable{Sendable: &agentv1.SendableQuery{VgUuid: g.GetUuid(), Members: []string{"s1", "s2", "v"}}}}
		equal(t, "the bytes to copy", a.Ask(query).GetSendable().GetCopyBytes(), 4096)

		refusal := Move("x", a.sides["thin"], b.sides["thick"], "s1", "v")
		a.Do(refusal.Send(serving))
		wantProblem(t, b.Try(refusal.Receive(incoming)).GetProblem(), api.TransferIncompatible, "s1", "thick")
		refusal.Cancel()

		move := Move("t", a.sides["thin"], b.sides["thin"], "s1", "s2", "v")
		move.CatchUp()
		equal(t, "the bytes sent", b.Seen().Jobs["t-receive"].GetTransferredBytes(), 4096)
		move.Seal()
		move.Commit()
		for id, want := range map[string]string{"s1": "one", "s2": "one", "v": ""} {
			equal(t, "the content of "+id, b.volume(id).Content, want)
			equal(t, "whether it takes a write", b.Write(id, want), id == "v")
		}
		equal(t, "the volume's size", b.volume("v").Size, 2*gi)
		a.wantOnly()
		b.wantOnly("s1", "s2", "v")
	})
}

func TestACancelledMoveLeavesTheSource(t *testing.T) {
	for _, class := range []string{"thin", "thick"} {
		t.Run(class, func(t *testing.T) {
			simulatePair(t, func(t *testing.T, a, b *peerNode) {
				a.make(class, "v", "data")
				early := Move("t", a.sides[class], b.sides["thick"], "v")
				early.CatchUp()
				early.Cancel()
				equal(t, "the generation", a.volume("v").Generation, 0)

				late := Move("u", a.sides[class], b.sides["thick"], "v")
				late.CatchUp()
				late.Seal()
				a.Send(Delete(a.sides[class].Group, "v"))
				wantProblem(t, a.Result("v", retrying).GetProblem(), "Moving", "sealed")
				a.Withdraw("v")
				b.Do(late.Receive(agentv1.ReceiveState_RECEIVE_STATE_DROPPING))
				b.Await("the copy to be kept, as dropping", func(s Seen) bool {
					return len(s.Status.GetCopies()) == 1 && s.Status.GetCopies()[0].GetRole() == agentv1.CopyRole_COPY_ROLE_DROPPING_TARGET
				})
				wantProblem(t, b.Try(late.Receive(live)).GetProblem(), api.TransferNotComplete)
				late.Cancel()
				wantProblem(t, b.Try(late.Receive(live)).GetProblem(), api.TransferNotComplete)
				a.Do(late.Send(sourceDropped))
				equal(t, "the content", a.volume("v").Content, "data")
				equal(t, "the generation", a.volume("v").Generation, 2)
				a.wantOnly("v")
				b.wantOnly()
				b.Do(Create(b.sides["thick"].Group, "next", gi))
				equal(t, "what the dropped copy has left", b.volume("next").Content, "")
			})
		})
	}
}

func TestAPromotedCopyIsNeverDropped(t *testing.T) {
	simulatePair(t, func(t *testing.T, a, b *peerNode) {
		a.make("thin", "v", "data")
		a.Do(Copy(a.sides["thin"].Group, "s", "v", 0))
		move := Move("t", a.sides["thin"], b.sides["thin"], "s", "v")
		move.CatchUp()
		move.Seal()
		for _, c := range slices.Concat(a.Seen().Status.GetCopies(), b.Seen().Status.GetCopies()) {
			want := map[agentv1.CopyRole]string{agentv1.CopyRole_COPY_ROLE_SEALED: "b", agentv1.CopyRole_COPY_ROLE_COMPLETE: "a"}[c.GetRole()]
			equal(t, "a copy's other side", c.GetTransferId()+c.GetPeer().GetNode(), "t"+want)
		}

		// The target crashes with one of the two promoted.
		b.inject(func(_ context.Context, step simhost.Step) error {
			if step.Name == "lvchange" && step.After {
				b.Kill()
			}
			return nil
		})
		b.Send(move.Receive(live))
		pass(time.Second)
		b.inject(nil)
		b.Stop()
		b.Withdraw("t-receive")
		b.Start()
		wantSteps(t, b.roles(), "complete")
		wantProblem(t, b.Try(move.Receive(targetDropped)).GetProblem(), api.TransferLive)
		move.Members = nil
		move.Commit()
		a.wantOnly()
		b.wantOnly("s", "v")
	})
}

func TestClones(t *testing.T) {
	simulatePair(t, func(t *testing.T, a, b *peerNode) {
		a.make("thin", "thin", "old")
		a.Do(Copy(a.sides["thin"].Group, "s", "thin", 0))
		a.SetOpen("thin", true)
		a.write("thin", "new")
		a.make("thick", "thick", "fat")
		Clone("t1", a.sides["thin"], b.sides["thick"], "s", "restored", 2*gi).Commit()
		Clone("t2", a.sides["thin"], b.sides["thin"], "thin", "cloned", gi).Commit()
		Clone("t3", a.sides["thick"], a.sides["thick"], "thick", "beside", gi).Commit()
		equal(t, "the contents", b.volume("restored").Content+b.volume("cloned").Content+a.volume("beside").Content, "oldnewfat")
		equal(t, "the restored size", b.volume("restored").Size, 2*gi)

		synctest.Wait()
		a.SetOpen("thick", true)
		a.Ask(Wipeable(""))
		wantProblem(t, a.Try(Clone("t4", a.sides["thick"], b.sides["thick"], "thick", "c", gi).Send(serving)).GetProblem(), "InUse", "thick")
		a.SetOpen("thick", false)
		a.SetOpen("thin", false)

		// A write while a thick source is read makes the clone start over.
		var written atomic.Bool
		b.inject(func(_ context.Context, step simhost.Step) error {
			if step.Name == "write" && !written.Swap(true) {
				a.Write("thick", "changed")
			}
			return nil
		})
		Clone("t5", a.sides["thick"], b.sides["thick"], "thick", "late", gi).Commit()
		equal(t, "the late clone", b.volume("late").Content, "changed")
		a.wantOnly("beside", "s", "thick", "thin")
		b.wantOnly("cloned", "late", "restored")
	})
}

func TestACompleteCloneNeedsItsSourceNoMore(t *testing.T) {
	simulatePair(t, func(t *testing.T, a, b *peerNode) {
		a.make("thin", "v", "data")
		b.inject(func(_ context.Context, step simhost.Step) error {
			if change, ok := step.Command.(lvm.Change); ok && step.After && slices.Contains(change.Edit.Add, "lvmplane/role=complete") {
				a.Kill()
				return errInjected
			}
			return nil
		})
		clone := Clone("t", a.sides["thin"], b.sides["thin"], "v", "clone", gi)
		a.Do(clone.Send(serving))
		b.Do(clone.Receive(live))
		equal(t, "the clone", b.volume("clone").Content, "data")
	})
}

func TestACompleteCloneIsNotComparedWithItsSourceAgain(t *testing.T) {
	simulatePair(t, func(t *testing.T, a, b *peerNode) {
		a.make("thick", "v", "data")
		b.inject(func(_ context.Context, step simhost.Step) error {
			if change, ok := step.Command.(lvm.Change); ok && step.After && slices.Contains(change.Edit.Add, "lvmplane/role=complete") {
				a.Write("v", "later")
				return errInjected
			}
			return nil
		})
		clone := Clone("t", a.sides["thick"], b.sides["thick"], "v", "clone", gi)
		a.Do(clone.Send(serving))
		b.Do(clone.Receive(live))
		equal(t, "the clone", b.volume("clone").Content, "data")
	})
}

func TestTransfersThatCannotBeDone(t *testing.T) {
	simulatePair(t, func(t *testing.T, a, b *peerNode) {
		a.make("thin", "v", "data")
		try := func(id string, edit func(*Transfer)) *agentv1.Problem {
			move := Move(id, a.sides["thin"], b.sides["thick"], "v")
			a.Do(move.Send(serving))
			edit(move)
			defer move.Cancel()
			return b.Try(move.Receive(incoming)).GetProblem()
		}
		wantProblem(t, try("t1", func(m *Transfer) { m.Members[0].SizeBytes = 20 * gi }), "NoSpace", "20Gi asked")
		wantProblem(t, try("t2", func(m *Transfer) { m.Members[0].SizeBytes = 4 * mi }), api.TransferIncompatible, "1Gi", "4Mi")
		wantProblem(t, try("t3", func(m *Transfer) { m.Members[0].Identity.Id = "other" }), "BadOrder")
		b.FailCheck("Usable", "the kernel cannot mount btrfs")
		wantProblem(t, try("t4", func(*Transfer) {}), api.TransferIncompatible, "btrfs")
		b.FailCheck("Usable", "")
		b.make("thick", "v", "another")
		wantProblem(t, try("t5", func(*Transfer) {}), api.TransferExists)
		equal(t, "the volume that was there", b.volume("v").Content, "another")

		gone := Move("t6", a.sides["thin"], b.sides["thick"], "v").Send(serving)
		gone.GetSend().Members = []string{"gone"}
		wantProblem(t, a.Try(gone).GetProblem(), "NotFound", "gone")

		b.EditDisk("b-disk-2", func(d *v1.Disk) { d.SectorBytes = 4096 })
		receivable := func(sector int64, fsType string) *agentv1.Problem {
			query := &agentv1.ReceivableQuery{VgUuid: b.sides["thick"].Group.GetUuid(), SectorBytes: sector, FsType: fsType}
			return b.Ask(&agentv1.Query{Question: &agentv1.Query_Receivable{Receivable: query}}).GetProblem()
		}
		wantProblem(t, receivable(512, "xfs"), api.TransferIncompatible, "512", "4096")
		equal(t, "the objection to the same sectors", receivable(4096, ""), nil)
		a.wantOnly("v")
		b.wantOnly("v")
	})
}

func TestACopyDoesNotFillItsPool(t *testing.T) {
	simulatePair(t, func(t *testing.T, a, b *peerNode) {
		a.make("thin", "v", "data")
		move := Move("t", a.sides["thin"], b.sides["thin"], "v")
		b.inject(func(_ context.Context, step simhost.Step) error {
			if step.Name == "open" && step.After { // the pool fills once the copy has been made
				b.FillPools(usable*95/100, 0)
				time.Sleep(time.Minute)
			}
			return nil
		})
		a.Do(move.Send(serving))
		wantProblem(t, b.Try(move.Receive(incoming)).GetProblem(), "NoSpace", "would fill", "90%")
		move.Cancel()
		b.wantOnly()
	})
}

func TestAPeerThatNoOrderNamesIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := &Network{}
		a, b, c := startPeer(t, network, "a"), startPeer(t, network, "b"), startPeer(t, network, "c")
		a.make("thick", "v", "secret")
		a.make("thick", "w", "other")
		move, stolen := Move("t", a.sides["thick"], b.sides["thick"], "v"), Move("t", a.sides["thick"], c.sides["thick"], "v")
		wantRefusal := func(n *peerNode, order *agentv1.Order, reason string, words ...string) {
			t.Helper()
			n.Send(order)
			wantProblem(t, n.Result(order.GetId(), retrying).GetProblem(), reason, words...)
			n.Withdraw(order.GetId())
			n.wantOnly()
		}
		wantRefusal(b, move.Receive(incoming), api.TransferPeerRefused, "no order")
		a.Do(move.Send(serving))
		wantRefusal(c, stolen.Receive(incoming), api.TransferPeerRefused, "no order")

		// An order for one transfer opens no other.
		a.Do(Move("u", a.sides["thick"], c.sides["thick"], "w").Send(serving))
		wantRefusal(c, stolen.Receive(incoming), api.TransferPeerRefused, "no order to send this transfer")

		// The target checks the source's key too.
		wrong := move.Receive(incoming)
		wrong.GetReceive().Source.Endpoint = &agentv1.PeerEndpoint{Address: "a:1", Key: c.Seen().Hello.GetPeer().GetKey()}
		wantRefusal(b, wrong, api.TransferPeerUnreachable, "another key")
		wrong = move.Receive(incoming)
		wrong.GetReceive().Source.Endpoint = &agentv1.PeerEndpoint{Address: "nowhere:1"}
		wantRefusal(b, wrong, api.TransferPeerUnreachable, "node a", "nowhere:1")

		a.Withdraw("t-send")
		wantRefusal(b, move.Receive(incoming), api.TransferPeerRefused)
	})
}

func TestTransfersWaitTheirTurnAndKeepToTheBandwidth(t *testing.T) {
	for _, limited := range []string{"a", "b"} {
		t.Run(limited, func(t *testing.T) {
			simulatePair(t, func(t *testing.T, a, b *peerNode) {
				map[string]*peerNode{"a": a, "b": b}[limited].Configure(func(c *agentv1.Config) {
					c.Transfers = &agentv1.TransferLimits{PerNode: 1, BytesPerSecond: mi / 100}
				})
				var moves []*Transfer
				for _, id := range []string{"u", "v", "w"} {
					a.make("thick", id, id) // each has one block of data
					moves = append(moves, Move(id, a.sides["thick"], b.sides["thick"], id))
				}
				start := time.Now()
				moves[0].CatchUp()
				for _, move := range moves[1:] {
					a.Do(move.Send(serving))
					b.Send(move.Receive(incoming))
					pass(2 * time.Second)
				}
				equal(t, "the second's step", b.Seen().Jobs["v-receive"].GetStep(), api.TransferCopying)
				equal(t, "the third's step", b.Seen().Jobs["w-receive"].GetStep(), api.TransferQueued)
				moves[0].Seal()
				equal(t, "the third's step after the first's last delta", b.Seen().Jobs["w-receive"].GetStep(), api.TransferQueued)
				b.Result("w-receive", done)
				equal(t, "the time for two blocks after the burst", time.Since(start).Round(10*time.Second), 200*time.Second)
			})
		})
	}
}

func TestATransferGoesOnWithoutALeaderAndStopsWithoutItsOrder(t *testing.T) {
	simulatePair(t, func(t *testing.T, a, b *peerNode) {
		a.make("thin", "v", "first")
		move := Move("t", a.sides["thin"], b.sides["thin"], "v")
		move.CatchUp()
		a.SetOffline(true)
		b.SetOffline(true)
		a.write("v", "second")
		pass(5 * time.Minute)
		equal(t, "the copy", b.Copies()[0].Content, "second")

		a.Stop()
		move.Settle()
		a.SetOffline(false)
		b.SetOffline(false)
		a.Start()
		a.write("v", "third")
		pass(5 * time.Minute)
		equal(t, "the copy that has no order", b.Copies()[0].Content, "second")
		a.wantOnly("v")
	})
}

func TestAnUnstagedThickVolumeIsReadOnce(t *testing.T) {
	simulatePair(t, func(t *testing.T, a, b *peerNode) {
		a.make("thick", "v", "data")
		move := Move("t", a.sides["thick"], b.sides["thick"], "v")
		move.CatchUp()
		a.ran()
		move.Seal()
		equal(t, "whether the sealed volume was opened", slices.Contains(a.ran(), "open"), false)
	})
}

// TestAMoveSurvivesAFaultAtEveryStep fails, cuts or crashes each step of either agent in turn, before and after its effect.
func TestAMoveSurvivesAFaultAtEveryStep(t *testing.T) {
	for _, class := range []string{"thin", "thick"} {
		for _, victim := range []string{"source", "target"} {
			for _, fault := range []string{"error", "cut", "power cut"} {
				t.Run(class+"/"+victim+"/"+fault, func(t *testing.T) {
					for at, struck := int64(1), true; struck && !t.Failed(); at++ {
						simulatePair(t, func(t *testing.T, a, b *peerNode) { struck = moveWithFault(t, a, b, class, victim, fault, at) })
					}
				})
			}
		}
	}
}

func moveWithFault(t *testing.T, a, b *peerNode, class, victim, fault string, at int64) (struck bool) {
	members := []string{"v"}
	a.make(class, "v", "old")
	if class == "thin" {
		a.Do(Copy(a.sides[class].Group, "s", "v", 0))
		members = []string{"s", "v"}
	}
	a.write("v", "first")
	n := map[string]*peerNode{"source": a, "target": b}[victim]
	var steps atomic.Int64
	var crashed atomic.Bool
	n.inject(func(_ context.Context, step simhost.Step) error {
		count := int64(1)
		if step.Name == "fullreport" || step.Name == "vgcfgbackup" || fault == "cut" && (step.After || step.Name != "lvcreate" && step.Name != "lvremove") {
			return nil
		} else if fault == "cut" {
			count = 4 // it has that many places to be cut at
		}
		now := steps.Add(count)
		switch {
		case now-count >= at || now < at:
			return nil
		case fault == "cut":
			n.Cut(int(at - now + count))
			return nil
		case fault == "power cut":
			crashed.Store(true)
			n.Kill()
		}
		return errInjected
	})

	move, send, receive := Move("t", a.sides[class], b.sides[class], members...), serving, incoming
	reach := func(s agentv1.SendState, r agentv1.ReceiveState) {
		t.Helper()
		send, receive = s, r
		for order, waited := true, 0; order || a.Seen().Results["t-send"].GetOutcome() != done || b.Seen().Results["t-receive"].GetOutcome() != done; waited++ {
			if order {
				a.Send(move.Send(send))
				b.Send(move.Receive(receive))
			}
			pass(time.Second)
			if order = crashed.Swap(false); order {
				n.Stop()
				n.Reboot()
				n.Start()
			}
			if a.volume("v").ID != "" && b.volume("v").ID != "" || waited > 300 {
				t.Fatalf("with a fault at %d, on the way to %v and %v: results %v and %v, volumes %v and %v",
					at, send, receive, a.Seen().Results, b.Seen().Results, a.Volumes(), b.Volumes())
			}
		}
	}
	reach(serving, incoming)
	a.write("v", "last")
	reach(sealed, complete)
	reach(sealed, live)
	reach(sourceDropped, live)
	n.inject(nil)
	move.Settle()
	pass(2 * time.Minute)
	b.Stop()
	b.Reboot()
	b.Start()
	equal(t, "the content", b.volume("v").Content, "last")
	if class == "thin" {
		equal(t, "the snapshot", b.volume("s").Content, "old")
	}
	a.wantOnly()
	if b.wantOnly(members...); t.Failed() {
		t.Logf("the fault was at %d", at)
	}
	return steps.Load() >= at
}

func TestOnlyALiveVolumeHasAnIdentity(t *testing.T) {
	identity := &agentv1.Identity{Id: "s", Snapshot: true}
	current := tags.ForVolume("c", "", identity, agentv1.Stage_STAGE_USED).Encode()
	current = tags.Seal(current, "t", "b", "vg").Apply(current)
	for _, list := range [][]string{current, tags.Drop(current).Apply(current), tags.ForIncoming("c", "", "t", 1, tags.Copy{Identity: identity})} {
		// The first release takes for a volume only what has one of these two roles.
		equal(t, "a role that is live", slices.Contains(list, "lvmplane/role=volume") || slices.Contains(list, "lvmplane/role=snapshot"), false)
		equal(t, "its identity", tags.DecodeLV(list).Identity, nil)
		equal(t, "whether it is a snapshot's copy", tags.DecodeLV(list).Copy.Identity.GetSnapshot(), true)
	}
	equal(t, "what is unsealed", tags.DecodeLV(tags.Unseal(current).Apply(current)).Role, tags.RoleSnapshot)
}

func TestTheAddressThatPeersAreGiven(t *testing.T) {
	for advertised, want := range map[string]string{"": "127.0.0.1:PORT", "10.0.0.1": "10.0.0.1:PORT", "fd00::1": "[fd00::1]:PORT", "[fd00::1]:7": "[fd00::1]:7", "node-1:7": "node-1:7",
		"0.0.0.0": "", ":7": "", "node-1:x": "", "http://node-1": ""} {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		rig := New(t, nodeagent.Config{NodeName: "n", Host: simhost.New("n"), Peer: listener, PeerAddress: advertised})
		if want == "" {
			equal(t, "whether "+advertised+" is refused", strings.Contains(fmt.Sprint(nodeagent.Run(t.Context(), rig.Config)), "set --peer-advertise"), true)
			continue
		}
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		equal(t, "the address for "+advertised, rig.Start().Seen().Hello.GetPeer().GetAddress(), strings.Replace(want, "PORT", port, 1))
	}
}
