package volumes

import (
	"maps"
	"slices"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
)

// A record follows its volume's generation: it changes its place when a node reports a live
// copy that is newer. So the end of a move, and its recovery after the store's loss, are one case.

// Move is an unfinished operation that may seal a volume, and make it live elsewhere.
type Move struct {
	Operation string
	// Target is the node whose word is enough to take the record. It is empty for a move that only the nodes know of.
	Target string
}

// Member names a volume or a snapshot of a Move. It may have no record.
type Member struct {
	Kind     Kind
	ID, Name string
}

func nameKey(k Kind, name string) string { return k.String() + "/" + name }

// BeginMove says that a move has a volume. While one has, the volume is not Missing and its node gets no order for it.
func (t *Table) BeginMove(tx *commit.Tx, member Member, move Move) {
	for _, key := range []string{member.ID, nameKey(member.Kind, member.Name)} {
		t.moves[key] = append(t.moves[key], move)
	}
	if v := t.byID[member.ID]; v != nil {
		t.enqueue(tx, v)
		t.refresh(tx, v)
	}
}

// EndMove undoes BeginMove.
func (t *Table) EndMove(tx *commit.Tx, member Member, operation string) {
	for _, key := range []string{member.ID, nameKey(member.Kind, member.Name)} {
		t.moves[key] = slices.DeleteFunc(t.moves[key], func(m Move) bool { return m.Operation == operation })
		if len(t.moves[key]) == 0 {
			delete(t.moves, key)
		}
	}
	v := t.byID[member.ID]
	if v == nil {
		return
	}
	t.enqueue(tx, v)
	if t.absent(v) {
		t.observeAbsent(tx, v)
	} else {
		t.refresh(tx, v)
	}
}

// MovedBy returns the id of an operation that is moving the volume with an id, or "".
func (t *Table) MovedBy(id string) string {
	if moves := t.moves[id]; len(moves) > 0 {
		return moves[0].Operation
	}
	return ""
}

// NameMovedBy is MovedBy for a name. After the store's loss, it finds a sealed volume, which has no record.
func (t *Table) NameMovedBy(k Kind, name string) string { return t.MovedBy(nameKey(k, name)) }

// absent reports whether a volume's node sees its volume group, and no live copy of the volume in it.
func (t *Table) absent(v *Volume) bool {
	at := t.locate(v)
	return !v.Present() && at.Known && at.Reported != nil
}

// observeElsewhere takes in a live copy of a volume that is recorded in another volume group.
func (t *Table) observeElsewhere(tx *commit.Tx, v *Volume, e Arrived) {
	if e.LV.GetGeneration() <= v.rec.GetGeneration() {
		t.log.Warn("ignoring a copy of a volume that is recorded elsewhere", "node", e.Node, "volume", v.ID(), "recordedOn", v.Node())
		return
	}
	if e.LV.GetGeneration() >= t.successors[v.ID()].LV.GetGeneration() {
		t.successors[v.ID()] = e
	}
	if !t.followSuccessor(tx, v) {
		t.log.Warn("a node has a newer copy of a volume that is recorded elsewhere", "node", e.Node, "volume", v.ID(), "recordedOn", v.Node())
	}
}

// followSuccessor puts a record where its volume's newest copy is, and reports whether it did. One
// node's word is not enough to take a volume from another that may still have it.
func (t *Table) followSuccessor(tx *commit.Tx, v *Volume) bool {
	e, found := t.successors[v.ID()]
	if !found || e.LV.GetGeneration() <= v.rec.GetGeneration() {
		delete(t.successors, v.ID())
		return false
	}
	ordered := slices.ContainsFunc(t.moves[v.ID()], func(m Move) bool { return m.Target == e.Node })
	doubtful := t.absent(v) || t.Lost(v) || v.rec.GetRecovered() || t.cluster.History.Recovering()
	if !ordered && !doubtful && e.Node != v.Node() {
		return false
	}
	t.log.Info("a volume has moved", "volume", v.ID(), "name", v.Name(), "from", v.Node(), "to", e.Node, "generation", e.LV.GetGeneration())
	delete(t.successors, v.ID())
	v.observed, v.told, v.result = observationOf(e.LV, v.rec.GetIdentity()), 0, nil
	t.Apply(tx, v, e)
	return true
}

func (t *Table) forgetSuccessors(node string) {
	maps.DeleteFunc(t.successors, func(_ string, e Arrived) bool { return e.Node == node })
}

// FailFill ends the creation of a volume that an operation has failed to fill, and of which nothing is left. Its caller is given the problem.
func (t *Table) FailFill(tx *commit.Tx, v *Volume, problem *agentv1.Problem) {
	v.result = &agentv1.Result{Id: v.ID(), Serial: v.rec.GetSerial(), Outcome: agentv1.Outcome_OUTCOME_REFUSED, Problem: problem}
	t.Apply(tx, v, Forget{})
}
