package moves

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodes"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/operations"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

// MaxMembers is how many volumes and snapshots one move holds. Its record must fit in a transaction.
const MaxMembers = 2000

// Table drives the unfinished moves and copies. A change marks a move stale, and Settle advances it.
type Table struct {
	log        *slog.Logger
	cluster    *cluster.State
	volumes    *volumes.Table
	nodes      *nodes.Table
	operations *operations.Table

	byID, byTransfer map[string]*move
	// byNode has each move under both of its nodes, and byVolume under each of its members.
	byNode, byVolume map[string][]*move
	// byOrder finds a transfer's side by the id of its order.
	byOrder map[string]*side
	// copies has what each node last reported, by the id of the transfer.
	copies map[string]map[string][]*agentv1.Copy
	// serial is that of the latest order. It starts above those of all earlier terms.
	serial uint64
	// stale has the moves that have yet to be advanced, and queue the sides that the next batch tells.
	stale []*move
	queue []*side
}

// move is what this term knows of an unfinished operation, beside its record.
type move struct {
	op *operations.Operation
	// sides has the source and the target of each transfer.
	sides    []struct{ source, target *side }
	members  []volumes.Member
	reserved map[nodes.Place]volumes.Use
	platform Switch
	advanced time.Time
	stale    bool
}

// Load takes over the unfinished moves and copies.
func Load(tx *commit.Tx, state *cluster.State, vols *volumes.Table, table *nodes.Table, ops *operations.Table, log *slog.Logger) *Table {
	t := &Table{
		log: log, cluster: state, volumes: vols, nodes: table, operations: ops,
		byID: map[string]*move{}, byTransfer: map[string]*move{}, byNode: map[string][]*move{}, byVolume: map[string][]*move{},
		byOrder: map[string]*side{}, copies: map[string]map[string][]*agentv1.Copy{}, serial: state.History.Term().GetEpoch() << 32,
	}
	for _, op := range ops.Drive(t, api.KindMoveVolume, api.KindCopyVolume) {
		tx.Separately(func() { t.track(tx, op) })
	}
	return t
}

// Start records a move from a node. It gives the transfers their ids, and takes their space on the target.
func (t *Table) Start(tx *commit.Tx, source string, draft *storev1.Move) *operations.Operation {
	for _, transfer := range draft.GetTransfers() {
		transfer.Id, transfer.Step = "xfer-"+cluster.RandomID(), copying
	}
	return t.start(tx, &storev1.Operation{Node: source, Kind: &storev1.Operation_Move{Move: draft}})
}

// StartCopy records the operation that fills a new volume from its source.
func (t *Table) StartCopy(tx *commit.Tx, v, source *volumes.Volume) {
	t.Start(tx, source.Node(), &storev1.Move{TargetNode: v.Node(), Clone: true, Transfers: []*storev1.Transfer{{
		SourceId: source.ID(), SourceVgUuid: source.Record().GetVgUuid(), SourceClass: source.Class(),
		TargetVgUuid: v.Record().GetVgUuid(), TargetClass: v.Class(),
		Members: []*storev1.TransferMember{{Id: v.ID(), Name: v.Name(), SourceBytes: source.Record().GetSizeBytes(), TargetBytes: v.Record().GetSizeBytes()}},
	}}})
}

func (t *Table) start(tx *commit.Tx, draft *storev1.Operation) (op *operations.Operation) {
	transfers := draft.GetMove().GetTransfers()
	draft.VgUuid, draft.Subject = transfers[0].GetSourceVgUuid(), lastMember(transfers[0]).GetName()
	if len(transfers) > 1 {
		draft.Subject += fmt.Sprintf(" and %d more", len(transfers)-1)
	}
	t.cluster.History.RaiseFormat(tx, records.ExtendedFormat)
	op = t.operations.Start(tx, draft)
	t.log.Info("starting a transfer", "id", op.ID(), "subject", draft.GetSubject(), "from", draft.GetNode(), "to", draft.GetMove().GetTargetNode(), "step", draft.GetStep())
	t.track(tx, op)
	return op
}

func (t *Table) track(tx *commit.Tx, op *operations.Operation) {
	rec := op.Record()
	m := &move{op: op, advanced: time.Now()}
	t.byID[op.ID()] = m
	for _, node := range nodesOf(rec) {
		t.byNode[node] = append(t.byNode[node], m)
	}
	for _, transfer := range rec.GetMove().GetTransfers() {
		source := &side{move: m, id: "send-" + transfer.GetId(), node: rec.GetNode()}
		target := &side{move: m, id: "recv-" + transfer.GetId(), node: rec.GetMove().GetTargetNode()}
		m.sides = append(m.sides, struct{ source, target *side }{source, target})
		t.byTransfer[transfer.GetId()] = m
		t.byOrder[source.id], t.byOrder[target.id] = source, target
		for _, member := range transfer.GetMembers() {
			t.trackMember(tx, m, member)
		}
	}
	t.reserve(tx, m)
	t.markStale(m)
}

func (t *Table) trackMember(tx *commit.Tx, m *move, stored *storev1.TransferMember) {
	member := volumes.Member{Kind: volumes.KindVolume, ID: stored.GetId(), Name: stored.GetName()}
	if stored.GetSnapshot() {
		member.Kind = volumes.KindSnapshot
	}
	m.members = append(m.members, member)
	t.byVolume[member.ID] = append(t.byVolume[member.ID], m)
	switch rec := m.op.Record().GetMove(); {
	case rec.GetClone():
	case rec.GetRecovered():
		t.volumes.BeginMove(tx, member, volumes.Move{Operation: m.op.ID()})
	default:
		t.volumes.BeginMove(tx, member, volumes.Move{Operation: m.op.ID(), Target: rec.GetTargetNode()})
	}
}

// untrack lets go of all that a finished move had.
func (t *Table) untrack(tx *commit.Tx, m *move) {
	rec := m.op.Record()
	delete(t.byID, m.op.ID())
	for _, node := range nodesOf(rec) {
		remove(t.byNode, node, m)
	}
	for i, transfer := range rec.GetMove().GetTransfers() {
		delete(t.byTransfer, transfer.GetId())
		delete(t.byOrder, m.sides[i].source.id)
		delete(t.byOrder, m.sides[i].target.id)
	}
	for _, member := range m.members {
		remove(t.byVolume, member.ID, m)
		if rec.GetMove().GetClone() {
			t.endCopy(tx, m, t.volumes.Get(member.ID))
		} else {
			tx.Separately(func() { t.volumes.EndMove(tx, member, m.op.ID()) })
		}
	}
}

// endCopy takes away a new volume that was not filled.
func (t *Table) endCopy(tx *commit.Tx, m *move, v *volumes.Volume) {
	rec := m.op.Record()
	switch {
	case v == nil || v.Phase() != volumes.Creating:
	case done(m.sides[0].target.result) && rec.GetState() != succeeded:
		t.volumes.FailFill(tx, v, &agentv1.Problem{Reason: rec.GetReason(), Message: "the copy failed: " + rec.GetMessage()})
	default: // its node is away, and may have made it
		t.volumes.Apply(tx, v, volumes.Abandon{Erase: t.erases(v.Class())})
	}
}

// On returns the unfinished moves and copies from or to a node.
func (t *Table) On(node string) (ops []*operations.Operation) {
	for _, m := range t.byNode[node] {
		ops = append(ops, m.op)
	}
	return ops
}

func nodesOf(rec *storev1.Operation) []string {
	return slices.Compact([]string{rec.GetNode(), rec.GetMove().GetTargetNode()})
}

func remove(index map[string][]*move, key string, m *move) {
	index[key] = slices.DeleteFunc(index[key], func(other *move) bool { return other == m })
	if len(index[key]) == 0 {
		delete(index, key)
	}
}

func (t *Table) markStale(moves ...*move) {
	for _, m := range moves {
		if !m.stale {
			m.stale = true
			t.stale = append(t.stale, m)
		}
	}
}

// NodeChanged implements operations.Driver.
func (t *Table) NodeChanged(_ *commit.Tx, node string) {
	if t.nodes.Get(node) == nil {
		delete(t.copies, node)
	}
	t.markStale(t.byNode[node]...)
}

// VolumeChanged implements operations.Driver.
func (t *Table) VolumeChanged(_ *commit.Tx, v *volumes.Volume) { t.markStale(t.byVolume[v.ID()]...) }

// InvalidateAll has every move looked at again, as when a recovery begins or ends.
func (t *Table) InvalidateAll() {
	for _, id := range slices.Sorted(maps.Keys(t.byID)) {
		t.markStale(t.byID[id])
	}
}

// Settle advances the moves that are stale, and reports whether there was one. The nodes must have settled.
func (t *Table) Settle(tx *commit.Tx) bool {
	stale := t.stale
	t.stale = nil
	for _, m := range stale {
		m.stale = false
		if t.byID[m.op.ID()] == m {
			tx.Separately(func() { t.update(tx, m, Next(m.op.Record(), t.observe(m), time.Now())) })
		}
	}
	return len(stale) > 0
}

// update gives a move its next record, and keeps its orders and its reservations in step.
func (t *Table) update(tx *commit.Tx, m *move, next *storev1.Operation) {
	if next != m.op.Record() {
		m.advanced = time.Now()
		t.markStale(m)
		if next.GetFinishTime() != nil {
			next.GetMove().TransferredBytes = m.transferred()
		}
	}
	t.operations.Update(tx, m.op, next)
	if m.op.Finished() {
		t.untrack(tx, m)
	}
	t.order(tx, m)
	t.reserve(tx, m)
}

// Cancel implements operations.Driver.
func (t *Table) Cancel(tx *commit.Tx, c call.Call, op *operations.Operation, force bool) error {
	return t.decide(tx, c, op, func(o Observed) (*storev1.Operation, error) { return Cancel(op.Record(), o, force, time.Now()) })
}

// Discard implements operations.Discarder.
func (t *Table) Discard(tx *commit.Tx, c call.Call, op *operations.Operation) error {
	return t.decide(tx, c, op, func(o Observed) (*storev1.Operation, error) { return Discard(op.Record(), o, time.Now()) })
}

// decide gives a move the record that an operator's word leads to.
func (t *Table) decide(tx *commit.Tx, c call.Call, op *operations.Operation, word func(Observed) (*storev1.Operation, error)) error {
	if err := t.cluster.Admit(c, cluster.TrustRecords); err != nil {
		return err
	}
	m := t.byID[op.ID()]
	next, err := word(t.observe(m))
	if err != nil {
		return c.WrongState("%w", err)
	}
	t.update(tx, m, next)
	return nil
}

// SetSwitch takes what the platform says of a move. But for an abort, that counts only in the step Switching.
func (t *Table) SetSwitch(operation string, s Switch) {
	if m := t.byID[operation]; m != nil && s != m.platform && (s.Abort || m.op.Record().GetStep() == api.MoveSwitching) {
		m.platform = s
		t.markStale(m)
	}
}

// reservations returns the space that a move's copies take where their volumes are not on record. It also
// counts as a record in both volume groups, so that neither is removed.
func (t *Table) reservations(rec *storev1.Operation) map[nodes.Place]volumes.Use {
	all := map[nodes.Place]volumes.Use{}
	add := func(at nodes.Place, transfer *storev1.Transfer, bytes func(*storev1.TransferMember) int64) {
		use := all[at]
		use.Records = 1
		for _, member := range transfer.GetMembers() {
			if !member.GetSnapshot() && !recordedAt(t.volumes.Get(member.GetId()), at) {
				use.Volumes++
				use.Bytes += bytes(member)
			}
		}
		all[at] = use
	}
	for _, transfer := range rec.GetMove().GetTransfers() {
		if ended(transfer) {
			continue
		}
		source, target := placesOf(rec, transfer)
		add(target, transfer, (*storev1.TransferMember).GetTargetBytes)
		if !rec.GetMove().GetClone() {
			add(source, transfer, (*storev1.TransferMember).GetSourceBytes)
		}
	}
	return all
}

func (t *Table) reserve(tx *commit.Tx, m *move) {
	next := t.reservations(m.op.Record())
	if maps.Equal(next, m.reserved) {
		return
	}
	for at, use := range m.reserved {
		t.nodes.Reserve(tx, at, use, -1)
	}
	for at, use := range next {
		t.nodes.Reserve(tx, at, use, 1)
	}
	m.reserved = next
}

func placesOf(rec *storev1.Operation, transfer *storev1.Transfer) (source, target nodes.Place) {
	return nodes.Place{Node: rec.GetNode(), VGUUID: transfer.GetSourceVgUuid()},
		nodes.Place{Node: rec.GetMove().GetTargetNode(), VGUUID: transfer.GetTargetVgUuid()}
}

func recordedAt(v *volumes.Volume, at nodes.Place) bool {
	return v != nil && v.Node() == at.Node && v.Record().GetVgUuid() == at.VGUUID
}

// CheckRoute fails a call unless the agents of two nodes, which may be the same, can transfer a volume between them.
func CheckRoute(c call.Call, source, target *nodes.Node) error {
	for _, n := range []*nodes.Node{source, target} {
		if err := n.RequireFeature(c, api.FeatureTransfer); err != nil {
			return err
		}
		if source != target && n.Peer() == nil {
			return c.WrongState("the agent of node %s neither sends nor takes volumes; start it with --peer-listen", n.Name())
		}
	}
	return nil
}

// Verify fails if a move could have advanced, or does not hold the space that its record calls for.
func (t *Table) Verify() error {
	for id, m := range t.byID {
		switch rec := m.op.Record(); {
		case Next(rec, t.observe(m), time.Time{}) != rec:
			return fmt.Errorf("move %s has not been advanced", id)
		case !maps.Equal(m.reserved, t.reservations(rec)):
			return fmt.Errorf("move %s reserves %v, and its record gives %v", id, m.reserved, t.reservations(rec))
		}
	}
	if len(t.byID) == 0 && len(t.byNode)+len(t.byVolume)+len(t.byTransfer)+len(t.byOrder) > 0 {
		return errors.New("the indexes of moves hold one that has finished")
	}
	return nil
}
