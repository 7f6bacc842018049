//go:build guest

package loop_test

import (
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"testing"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/test/guest"
	"github.com/lvmplane/lvmplane/test/host"
)

const (
	movedBytes = 16 * mi
	// slowCopy keeps a round going until the power is cut.
	slowCopy = 256 * ki
)

// TestPowerCutsDuringAMove moves volumes between two guests, and cuts the power of one while the other runs on. That one
// hears nothing of it: its connections just go silent. By default a thin volume moves, and each node is cut once. With
// LVMPLANE_LONG a thick one moves too, and the source, the target and both are each cut in every state.
func TestPowerCutsDuringAMove(t *testing.T) {
	if settings := os.Getenv(envRemote); settings != "" {
		serveRemote(t, strings.Split(settings, "\t"))
	}
	host.NeedQEMU(t)
	if os.Getenv("LVMPLANE_LONG") == "" {
		moveThroughCuts(t, []string{"thin"}, func(state string) string { return map[string]string{"copying": "target", "sealed": "source"}[state] })
		return
	}
	for _, victim := range []string{"source", "target", "both"} {
		t.Run(victim, func(t *testing.T) {
			moveThroughCuts(t, []string{"thin", "thick"}, func(string) string { return victim })
		})
	}
}

// powerMove plays the leader for some moves. Each volume is named after its class.
type powerMove struct {
	t              *testing.T
	source, target *remote
	moves          map[string]*Transfer
	// want is what each volume holds, as far as writes have been acknowledged.
	want []byte
}

func moveThroughCuts(t *testing.T, classes []string, victimIn func(state string) string) {
	a, b, err := guest.NewCable()
	check(t, err)
	defer a.Close()
	defer b.Close()
	source, target := newRemote(t, "source", 1, a, classes), newRemote(t, "target", 2, b, classes)
	p := &powerMove{t: t, source: source, target: target, moves: map[string]*Transfer{}, want: make([]byte, movedBytes)}
	source.boot()
	target.boot()
	for _, class := range classes {
		from, to := source.side(class), target.side(class)
		source.ask(request{Order: marshal(t, Create(from.Group, class, movedBytes)), Done: class})
		member := &agentv1.TransferMember{Identity: Create(to.Group, class, movedBytes).GetCreate().GetIdentity(), SizeBytes: movedBytes}
		p.moves[class] = &Transfer{ID: "move-" + class, From: from, To: to, Members: []*agentv1.TransferMember{member}}
	}
	// cut has a node's pod write while the other node is off, if it has the volumes and is still on.
	cut := func(state string, live *remote) {
		t.Helper()
		victims := map[string][]*remote{"source": {source}, "target": {target}, "both": {source, target}}[victimIn(state)]
		for _, r := range victims {
			t.Logf("%s: cutting the power of the %s", state, r.name)
			r.guest.PowerCut()
		}
		if len(victims) > 0 && live != nil && !slices.Contains(victims, live) {
			p.write(live, 12*mi+int64(len(state))*4*ki, 64*ki)
		}
		for _, r := range victims {
			r.boot()
		}
		p.wantLive(state, live)
	}
	limit := func(bandwidth int64) { target.ask(request{Bandwidth: &bandwidth}) }

	p.write(source, 0, movedBytes)
	limit(slowCopy)
	p.order(serving, incoming)
	p.awaitBytes()
	cut("copying", source)
	p.verify("on the source, after the cut", source)
	limit(0)
	p.order(serving, incoming)
	p.await(target, "-receive")

	limit(slowCopy)
	p.write(source, mi, 10*mi)
	for class := range p.moves {
		source.ask(request{Volume: class, Unstage: true})
	}
	p.order(sealed, complete)
	p.await(source, "-send")
	cut("sealed", nil)
	limit(0)
	p.order(sealed, complete)
	p.await(source, "-send")
	p.await(target, "-receive")
	cut("complete", nil)

	p.order(sealed, agentv1.ReceiveState_RECEIVE_STATE_LIVE)
	p.await(target, "-receive")
	p.write(target, 14*mi, 128*ki)
	cut("live", target)
	p.verify("on the target, once it is live", target)

	p.order(agentv1.SendState_SEND_STATE_DROPPED, agentv1.ReceiveState_RECEIVE_STATE_LIVE)
	for _, move := range p.moves {
		source.ask(request{Unsealed: move.ID})
	}
	cut("dropping", target)
	p.order(agentv1.SendState_SEND_STATE_DROPPED, agentv1.ReceiveState_RECEIVE_STATE_LIVE)
	p.await(source, "-send")
	p.verify("on the target, in the end", target)
	equal(t, "what the source has left", source.ask(request{List: true}).Listed, "")
}

// order gives both nodes their orders, with the endpoint that the other has now.
func (p *powerMove) order(sending agentv1.SendState, receiving agentv1.ReceiveState) {
	p.t.Helper()
	for _, move := range p.moves {
		send, receive := move.Send(sending), move.Receive(receiving)
		send.GetSend().GetTarget().Endpoint, receive.GetReceive().GetSource().Endpoint = p.target.peer, p.source.peer
		p.source.send(send)
		p.target.send(receive)
	}
}

func (p *powerMove) await(on *remote, suffix string) {
	p.t.Helper()
	for _, move := range p.moves {
		on.ask(request{Done: move.ID + suffix})
	}
}

func (p *powerMove) awaitBytes() {
	p.t.Helper()
	for _, move := range p.moves {
		p.target.ask(request{Arrived: move.ID + "-receive"})
	}
}

func (p *powerMove) write(on *remote, at, size int64) {
	p.t.Helper()
	span := [2]int64{at, size}
	for class := range p.moves {
		on.ask(request{Volume: class, Write: &span})
	}
	fillRange(p.want, span)
}

func (p *powerMove) verify(where string, on *remote) {
	p.t.Helper()
	for class := range p.moves {
		if got, want := on.ask(request{Volume: class, Sum: movedBytes}).Sum, crc32.ChecksumIEEE(p.want); got != want {
			p.t.Fatalf("%s, volume %s has the checksum %x, want %x", where, class, got, want)
		}
	}
}

// wantLive fails unless the volumes are live on one node alone or, for nil, on neither.
func (p *powerMove) wantLive(state string, live *remote) {
	p.t.Helper()
	for _, r := range []*remote{p.source, p.target} {
		if got := r.ask(request{}).Live; r == live && len(got) != len(p.moves) || r != live && len(got) > 0 {
			p.t.Fatalf("in the state %s, the %s has the live volumes %v", state, r.name, got)
		}
	}
}
