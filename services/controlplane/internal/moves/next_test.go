package moves

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
)

// scene is a move from a to b, and what is observed of it. An event changes its last transfer.
type scene struct {
	op  *storev1.Operation
	o   Observed
	err error
}

func (s *scene) last() *Transfer { return &s.o.Transfers[len(s.o.Transfers)-1] }

func (s *scene) addTransfer() {
	move := s.op.GetMove()
	move.Transfers = append(move.Transfers, &storev1.Transfer{Step: copying, Members: []*storev1.TransferMember{{Name: "db"}}})
	s.o.Transfers = append(s.o.Transfers, Transfer{
		Source: Side{Node: "a", Seen: true}, Target: Side{Node: "b", Seen: true, Incoming: 1}, Live: 1, Behind: true,
	})
}

// settle does what the table does: it takes steps, and gives the orders of each, until nothing changes.
func (s *scene) settle(t *testing.T) {
	for range 10 {
		for i, transfer := range s.op.GetMove().GetTransfers() {
			o := &s.o.Transfers[i]
			send, receive := wanted(s.op, transfer, *o)
			if paused(s.op, s.o) {
				send, receive = 0, 0
			}
			if o.Source.Order.GetSend().GetState() != send {
				o.Source.Order, o.Source.Result = &agentv1.Order{Action: &agentv1.Order_Send{Send: &agentv1.SendVolume{State: send}}}, nil
			}
			if o.Target.Order.GetReceive().GetState() != receive {
				o.Target.Order, o.Target.Result = &agentv1.Order{Action: &agentv1.Order_Receive{Receive: &agentv1.ReceiveVolume{State: receive}}}, nil
			}
		}
		before := proto.CloneOf(s.op)
		next := Next(s.op, s.o, time.Unix(1, 0))
		if !proto.Equal(before, s.op) {
			t.Fatal("Next changed its argument")
		}
		if next == s.op {
			return
		}
		s.op = next
	}
	t.Fatal("the move does not come to rest")
}

// String gives the state, the step, the last transfer's orders, and why it waits or ended.
func (s *scene) String() string {
	if s.err != nil {
		return "refused"
	}
	words := []string{strings.TrimPrefix(s.op.GetState().String(), "OPERATION_STATE_")}
	if s.op.GetFinishTime() != nil {
		return strings.TrimSpace(words[0] + " " + s.op.GetReason())
	}
	words = append(words, s.op.GetStep(),
		strings.TrimPrefix(s.last().Source.Order.GetSend().GetState().String(), "SEND_STATE_")+"/"+
			strings.TrimPrefix(s.last().Target.Order.GetReceive().GetState().String(), "RECEIVE_STATE_"), obstacle(s.op, s.o).GetReason())
	return strings.TrimSpace(strings.ReplaceAll(strings.Join(words, " "), "UNSPECIFIED", "-"))
}

func result(outcome agentv1.Outcome, reason string) *agentv1.Result {
	if reason == "" {
		return &agentv1.Result{Outcome: outcome}
	}
	return &agentv1.Result{Outcome: outcome, Problem: &agentv1.Problem{Reason: reason}}
}

// events returns what can happen to a scene, by name.
func events() map[string]func(*scene) {
	const done, refused, retrying = agentv1.Outcome_OUTCOME_DONE, agentv1.Outcome_OUTCOME_REFUSED, agentv1.Outcome_OUTCOME_RETRYING
	away := func(side *Side, removed bool) {
		*side = Side{Node: side.Node, Silent: !removed, Removed: removed, Order: side.Order}
	}
	cancel := func(force bool) func(*scene) {
		return func(s *scene) {
			next, err := Cancel(s.op, s.o, force, time.Unix(1, 0))
			if s.err = err; err == nil {
				s.op = next
			}
		}
	}
	return map[string]func(*scene){
		"gated":     func(s *scene) { s.op.GetMove().Gated = true },
		"clone":     func(s *scene) { s.op.GetMove().Clone, s.last().Live, s.last().Behind = true, 0, false },
		"second":    (*scene).addTransfer,
		"caught-up": func(s *scene) { s.last().Target.Result = result(done, "") },
		"both-ready": func(s *scene) {
			s.o.Transfers[0].Target.Result, s.last().Target.Result = result(done, ""), result(done, "")
		},
		"switched":   func(s *scene) { s.o.Switch.Done = true },
		"aborted":    func(s *scene) { s.o.Switch = Switch{Abort: true, Reason: "Budget"} },
		"in-use":     func(s *scene) { s.last().Source.Result = result(retrying, "InUse") },
		"no-route":   func(s *scene) { s.last().Target.Result = result(retrying, "PeerUnreachable") },
		"no-space":   func(s *scene) { s.last().Target.Result = result(refused, "NoSpace") },
		"class-gone": func(s *scene) { s.last().ClassGone = true },
		"filled":     func(s *scene) { s.last().Filled = true },
		"sealed":     func(s *scene) { o := s.last(); o.Source.Sealed, o.Live, o.Source.Result = 1, 0, result(done, "") },
		"complete": func(s *scene) {
			o := s.last()
			o.Target.Incoming, o.Target.Complete, o.Matched, o.Target.Result = 0, 1, o.Source.Sealed > 0, result(done, "")
		},
		"stale-complete": func(s *scene) {
			o := s.last()
			o.Target.Incoming, o.Target.Complete, o.Target.Result = 0, 1, result(done, "")
		},
		"live": func(s *scene) {
			o := s.last()
			o.Target.Complete, o.Behind, o.Superseded, o.Target.Result = 0, false, o.Source.Seen, result(done, "")
		},
		"was-live": func(s *scene) {
			o := s.last()
			o.Target.Incoming, o.Target.Complete, o.Target.Result = 0, 0, result(refused, "Live")
		},
		"not-complete":   func(s *scene) { s.last().Target.Result = result(refused, "NotComplete") },
		"target-erasing": func(s *scene) { o := s.last(); o.Target.Incoming, o.Target.Complete, o.Target.Dropping = 0, 0, 1 },
		"unsealed":       func(s *scene) { o := s.last(); o.Source.Sealed, o.Live, o.Source.Result = 0, 1, result(done, "") },
		"source-dropped": func(s *scene) { o := s.last(); o.Source.Sealed, o.Source.Result = 0, result(done, "") },
		"source-away":    func(s *scene) { o := s.last(); away(&o.Source, false); o.Live, o.Superseded = 0, false },
		"source-removed": func(s *scene) { o := s.last(); away(&o.Source, true); o.Live, o.Superseded = 0, false },
		"target-away":    func(s *scene) { away(&s.last().Target, false) },
		"target-removed": func(s *scene) { o := s.last(); away(&o.Target, true); o.Unconfirmed = !o.Behind },
		"vanished":       func(s *scene) { s.last().Unconfirmed, s.last().Vanished = true, true },
		"source-empty":   func(s *scene) { s.last().Source.Sealed = 0 },
		"recovering":     func(s *scene) { s.o.Incarnation, s.o.Recovering = "later", true },
		"recovered":      func(s *scene) { s.o.Recovering = false },
		"cancel":         cancel(false),
		"force":          cancel(true),
		"target-marked": func(s *scene) {
			o := s.last()
			o.Target.Incoming, o.Target.Complete, o.Target.Dropping, o.Target.Result = 0, 0, 1, result(done, "")
		},
		"target-dropped": func(s *scene) {
			o := s.last()
			o.Target.Incoming, o.Target.Complete, o.Target.Dropping, o.Target.Result = 0, 0, 0, result(done, "")
		},
		"superseded":     func(s *scene) { s.last().Superseded, s.last().Behind = true, false },
		"source-erasing": func(s *scene) { s.last().Source.Sealed, s.last().Source.Dropping = 0, 1 },
		"discard": func(s *scene) {
			next, err := Discard(s.op, s.o, time.Unix(1, 0))
			if s.err = err; err == nil {
				s.op = next
			}
		},
		"recovered-again": func(s *scene) { s.o.Incarnation = "latest" },
	}
}

func TestScenarios(t *testing.T) {
	const toCommit = "caught-up sealed complete "
	const toDoubt = "caught-up sealed recovering recovered target-dropped "
	for _, s := range []struct{ name, events, want string }{
		{"a move begins by copying", "", "RUNNING Copying SERVING/INCOMING"},
		{"no route is a stated wait", "no-route", "RUNNING Copying SERVING/INCOMING PeerUnreachable"},
		{"so is a silent node", "source-away", "RUNNING Copying SERVING/INCOMING NodeUnavailable"},
		{"it seals once little is left", "caught-up", "RUNNING Sealed SEALED/COMPLETE"},
		{"and waits for the volume to be unstaged", "caught-up in-use", "RUNNING Sealed SEALED/COMPLETE InUse"},
		{"a seal alone commits nothing", "caught-up sealed", "RUNNING Sealed SEALED/COMPLETE"},
		{"both sides' word does", toCommit, "RUNNING Committed SEALED/LIVE"},
		{"unless the copy is of an earlier seal", "caught-up sealed stale-complete", "RUNNING Undoing -/DROPPING"},
		{"the source is dropped once the target is live", toCommit + "live", "RUNNING Cleaning DROPPED/LIVE"},
		{"and that ends it", toCommit + "live source-dropped", "SUCCEEDED"},

		{"under a platform it waits for the switch", "gated caught-up", "RUNNING Switching SERVING/INCOMING Switching"},
		{"and then seals", "gated caught-up switched", "RUNNING Sealed SEALED/COMPLETE"},
		{"or is aborted", "gated caught-up aborted target-dropped unsealed", "FAILED Budget"},
		{"a group waits for its slowest volume", "second caught-up", "RUNNING Copying SERVING/INCOMING"},
		{"is sealed together", "second both-ready", "RUNNING Sealed SEALED/COMPLETE"},
		{"and is committed together", "second both-ready sealed complete", "RUNNING Sealed SEALED/COMPLETE"},

		{"a refusal undoes it", "no-space", "RUNNING Undoing UNSEALED/DROPPED"},
		{"and is its result", "no-space target-dropped unsealed", "FAILED NoSpace"},
		{"so does the loss of the target's class", "class-gone target-dropped unsealed", "FAILED UnknownDeviceClass"},
		{"a cancel before the seal frees the source at once", "cancel", "CANCELLING Undoing UNSEALED/DROPPED"},
		{"and ends when both sides have", "cancel target-dropped unsealed", "CANCELLED Cancelled"},
		{"a sealed source waits for the target", "caught-up sealed cancel", "CANCELLING Undoing -/DROPPING"},
		{"until that is certain to drop its copy", "caught-up sealed cancel target-erasing", "CANCELLING Undoing UNSEALED/DROPPING"},
		{"which goes only once the source is live", "caught-up sealed cancel target-marked unsealed", "CANCELLING Undoing UNSEALED/DROPPED"},
		{"so it outlasts a source that is away", "caught-up sealed source-away cancel target-marked", "CANCELLING Undoing UNSEALED/DROPPING NodeUnavailable"},
		{"a cancel after the commit is refused", toCommit + "cancel", "refused"},
		{"force changes nothing while both nodes answer", toCommit + "force", "refused"},
		{"a copy that cannot be promoted is dropped", toCommit + "not-complete target-marked unsealed target-dropped", "FAILED NotComplete"},

		{"a target that is removed early costs nothing", "target-removed unsealed", "FAILED NodeRemoved"},
		{"one removed after the seal is no ground to unseal", "caught-up sealed target-removed", "RUNNING Undoing -/DROPPING NodeUnavailable"},
		{"an operator's word is", "caught-up sealed target-removed force unsealed", "FAILED NodeRemoved"},
		{"also after the commit", toCommit + "target-away force", "CANCELLING Undoing UNSEALED/DROPPING"},
		{"the old copy outlasts a target that dies", toCommit + "live target-removed", "RUNNING Cleaning -/LIVE NodeUnavailable"},
		{"and can be brought back", toCommit + "live target-removed force unsealed", "CANCELLED Cancelled"},
		{"and a new copy that vanishes", toCommit + "live vanished", "RUNNING Cleaning -/LIVE TargetUnconfirmed"},
		{"until an operator brings it back", toCommit + "live vanished force was-live unsealed was-live", "CANCELLED Cancelled"},
		{"with no old copy there is nothing to wait for", toCommit + "live vanished source-empty source-dropped", "SUCCEEDED"},
		{"a source that is removed early ends it", "source-removed target-dropped", "FAILED NodeRemoved"},
		{"the only whole copy is never dropped", "caught-up complete source-removed", "RUNNING Undoing -/- SourceUnavailable"},
		{"and an operator can make it live", "caught-up complete source-removed force live", "SUCCEEDED"},
		{"a source that dies after the commit holds up nothing but the cleaning", toCommit + "source-away live", "RUNNING Cleaning DROPPED/LIVE NodeUnavailable"},
		{"which can be given up", toCommit + "source-away live force", "SUCCEEDED"},
		{"with both nodes gone it ends", toCommit + "source-removed target-removed", "FAILED NodeRemoved"},

		{"a recovery withdraws all orders", "caught-up sealed recovering", "RUNNING Sealed -/- Recovering"},
		{"and then asks the target first", "caught-up sealed recovering recovered", "RUNNING Undoing -/DROPPING"},
		{"which may drop its copy", "caught-up sealed recovering recovered target-marked unsealed target-dropped", "FAILED Interrupted"},
		{"or may have been promoted", "caught-up sealed recovering recovered was-live", "RUNNING Committed -/LIVE"},
		{"and then the move is finished", "caught-up sealed recovering recovered was-live live source-dropped", "SUCCEEDED"},
		{"a restored commit seals nothing", toCommit + "recovering recovered", "RUNNING Committed -/LIVE"},

		{"a target with no trace of the move is no ground to unseal", toDoubt, "RUNNING Undoing -/DROPPING OldCopyInDoubt"},
		{"nor is a plain cancel", toDoubt + "cancel", "RUNNING Undoing -/DROPPING OldCopyInDoubt"},
		{"nor a restored commit that finds nothing to promote", toCommit + "recovering recovered not-complete target-dropped", "RUNNING Undoing -/DROPPING OldCopyInDoubt"},
		{"a later generation settles it", toDoubt + "superseded", "RUNNING Cleaning DROPPED/-"},
		{"or an operator, who keeps the copy", toDoubt + "force unsealed target-dropped", "FAILED Interrupted"},
		{"or discards it", toDoubt + "discard source-dropped", "SUCCEEDED"},
		{"a restored discard needs confirming", toDoubt + "discard recovered-again not-complete target-dropped", "RUNNING Undoing -/DROPPING OldCopyInDoubt"},
		{"unless it has begun", toDoubt + "discard source-erasing recovered-again not-complete", "RUNNING Cleaning DROPPED/-"},
		{"no other copy can be discarded", "caught-up sealed recovering recovered discard", "refused"},

		{"a copy is live at once", "clone", "RUNNING Copying SERVING/LIVE"},
		{"and ends with its volume", "clone filled", "SUCCEEDED"},
		{"its source needs no undoing", "clone cancel", "CANCELLING Undoing -/DROPPED"},
		{"a cancel can come too late", "clone cancel was-live", "SUCCEEDED"},
		{"a failed copy leaves nothing", "clone no-space target-dropped", "FAILED NoSpace"},
	} {
		t.Run(s.name, func(t *testing.T) {
			scene := &scene{op: &storev1.Operation{State: running, Step: "Copying", Kind: &storev1.Operation_Move{Move: &storev1.Move{}}}}
			scene.addTransfer()
			scene.settle(t)
			for _, event := range strings.Fields(s.events) {
				events()[event](scene)
				scene.settle(t)
			}
			if got := scene.String(); got != s.want {
				t.Errorf("after %q: got %q, want %q", s.events, got, s.want)
			}
		})
	}
}
