package moves

import (
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodes"
)

// side is the order of a transfer's source or target, and what its agent has said of that.
type side struct {
	move     *move
	id, node string
	order    *agentv1.Order
	result   *agentv1.Result
	job      *agentv1.JobProgress
	// transferred is the data that has arrived. It outlasts the job.
	transferred int64
	// told is the serial of the order that the node's stream has, or zero.
	told   uint64
	queued bool
}

func (m *move) transferred() (bytes int64) {
	for _, s := range m.sides {
		bytes += s.target.transferred
	}
	return bytes
}

// order brings a move's orders in line with its record.
func (t *Table) order(tx *commit.Tx, m *move) {
	rec, o := m.op.Record(), t.observe(m)
	for i, transfer := range rec.GetMove().GetTransfers() {
		var send, receive *agentv1.Order
		if !paused(rec, o) {
			sendState, receiveState := wanted(rec, transfer, o.Transfers[i])
			send, receive = t.sendOrder(rec, transfer, sendState), t.receiveOrder(rec, transfer, receiveState)
		}
		t.setOrder(tx, m.sides[i].source, send)
		t.setOrder(tx, m.sides[i].target, receive)
	}
}

func (t *Table) sendOrder(rec *storev1.Operation, transfer *storev1.Transfer, state agentv1.SendState) *agentv1.Order {
	_, target := placesOf(rec, transfer)
	send := &agentv1.SendVolume{TransferId: transfer.GetId(), State: state, Target: t.peer(target), Clone: rec.GetMove().GetClone()}
	switch {
	case state == agentv1.SendState_SEND_STATE_UNSPECIFIED:
		return nil
	case state == agentv1.SendState_SEND_STATE_DROPPED:
		send.Erase = t.erases(transfer.GetSourceClass())
	case send.GetClone():
		send.Members = []string{transfer.GetSourceId()}
	case state != agentv1.SendState_SEND_STATE_UNSEALED:
		for _, member := range transfer.GetMembers() {
			send.Members = append(send.Members, member.GetId())
		}
	}
	return &agentv1.Order{VgUuid: transfer.GetSourceVgUuid(), Action: &agentv1.Order_Send{Send: send}}
}

func (t *Table) receiveOrder(rec *storev1.Operation, transfer *storev1.Transfer, state agentv1.ReceiveState) *agentv1.Order {
	source, _ := placesOf(rec, transfer)
	receive := &agentv1.ReceiveVolume{TransferId: transfer.GetId(), State: state, Source: t.peer(source), Clone: rec.GetMove().GetClone()}
	switch {
	case state == agentv1.ReceiveState_RECEIVE_STATE_UNSPECIFIED:
		return nil
	case state == agentv1.ReceiveState_RECEIVE_STATE_DROPPED:
		receive.Erase = t.erases(transfer.GetTargetClass())
	case state != agentv1.ReceiveState_RECEIVE_STATE_DROPPING && !rec.GetMove().GetRecovered():
		for _, member := range transfer.GetMembers() {
			if v := t.volumes.Get(member.GetId()); v != nil {
				identity := proto.CloneOf(v.Record().GetIdentity())
				identity.DeviceClass = transfer.GetTargetClass()
				receive.Members = append(receive.Members, &agentv1.TransferMember{Identity: identity, SizeBytes: member.GetTargetBytes()})
			}
		}
	}
	return &agentv1.Order{VgUuid: transfer.GetTargetVgUuid(), Action: &agentv1.Order_Receive{Receive: receive}}
}

func (t *Table) peer(at nodes.Place) *agentv1.TransferPeer {
	peer := &agentv1.TransferPeer{Node: at.Node, VgUuid: at.VGUUID}
	if n := t.nodes.Get(at.Node); n != nil {
		peer.Endpoint = n.Peer()
	}
	return peer
}

// erases reports whether a thick copy in a class is zeroed when it is dropped.
func (t *Table) erases(class string) bool {
	resolved := t.cluster.Spec().Class(class)
	return resolved == nil || resolved.Erase
}

// setOrder gives a side an order, under a new serial, unless it has that order.
func (t *Table) setOrder(tx *commit.Tx, s *side, order *agentv1.Order) {
	if order != nil {
		order.Id, order.Serial = s.id, s.order.GetSerial()
	}
	if proto.Equal(order, s.order) {
		return
	}
	if order != nil {
		t.serial++
		order.Serial = t.serial
	}
	if order.GetReceive().GetState() != s.order.GetReceive().GetState() || order.GetSend().GetState() != s.order.GetSend().GetState() {
		s.job = nil
	}
	s.order, s.result = order, nil
	t.enqueue(tx, s)
}

func (t *Table) enqueue(tx *commit.Tx, s *side) {
	if !s.queued {
		s.queued = true
		t.queue = append(t.queue, s)
		tx.Announce()
	}
}

// Announce adds the orders that have changed to a batch.
func (t *Table) Announce(b *commit.Batch) {
	for _, s := range t.queue {
		s.queued = false
		n := t.nodes.Get(s.node)
		if n == nil || !n.Session().Synced() || s.order.GetSerial() == s.told {
			continue
		}
		if s.order != nil {
			n.Session().TellOrder(b, s.order)
		} else {
			n.Session().TellSettled(b, s.id)
		}
		s.told = s.order.GetSerial()
	}
	t.queue = nil
}

// ApplyReport takes in what a node says of its transfers, before its volumes are. First is set for the first report on a stream.
func (t *Table) ApplyReport(tx *commit.Tx, node string, report *agentv1.Report, first bool) {
	if first {
		t.beginStream(tx, node)
	}
	if report.GetStatus() != nil {
		t.takeCopies(tx, node, report.GetStatus())
	}
	for _, job := range report.GetJobs() {
		if s := t.byOrder[job.GetId()]; s != nil && s.node == node {
			t.takeJob(s, job)
		}
	}
	for _, result := range report.GetResults() {
		if s := t.byOrder[result.GetId()]; s != nil && s.node == node && s.told != 0 && s.told == result.GetSerial() && s.told == s.order.GetSerial() {
			s.result = result
			t.markStale(s.move)
		}
	}
}

// beginStream forgets what a node has been told and has answered, since nothing said on one stream holds on the next.
func (t *Table) beginStream(tx *commit.Tx, node string) {
	for _, m := range t.byNode[node] {
		for _, pair := range m.sides {
			for _, s := range []*side{pair.source, pair.target} {
				if s.node == node {
					s.told, s.result = 0, nil
					t.enqueue(tx, s)
				}
			}
		}
		t.markStale(m)
	}
}

func (t *Table) takeJob(s *side, job *agentv1.JobProgress) {
	m := s.move
	further := job.GetStep() != s.job.GetStep() || job.GetDoneBytes() != s.job.GetDoneBytes()
	s.job, s.transferred = job, max(s.transferred, job.GetTransferredBytes())
	// A target keeps up with the writes of a volume whose move waits for something else.
	if further && obstacle(m.op.Record(), t.observe(m)) == nil {
		m.advanced = time.Now()
	}
	t.markStale(m)
}
