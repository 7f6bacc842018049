package moves

import (
	"slices"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodes"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
)

func (t *Table) observe(m *move) Observed {
	rec, history := m.op.Record(), t.cluster.History
	o := Observed{Incarnation: history.Incarnation(), Recovering: history.Recovering(), Switch: m.platform}
	for i, transfer := range rec.GetMove().GetTransfers() {
		o.Transfers = append(o.Transfers, t.observeTransfer(rec, transfer, m.sides[i].source, m.sides[i].target))
	}
	return o
}

func (t *Table) observeTransfer(rec *storev1.Operation, transfer *storev1.Transfer, source, target *side) Transfer {
	from, to := placesOf(rec, transfer)
	o := Transfer{ClassGone: t.cluster.Spec().Class(transfer.GetTargetClass()) == nil, Matched: true}
	var old, fresh map[string]*agentv1.Copy
	o.Source, old = t.observeSide(source, from, transfer.GetId(), true)
	o.Target, fresh = t.observeSide(target, to, transfer.GetId(), false)
	for _, member := range transfer.GetMembers() {
		v, was, is := t.volumes.Get(member.GetId()), old[member.GetId()], fresh[member.GetId()]
		o.Matched = o.Matched && was.GetRole() == agentv1.CopyRole_COPY_ROLE_SEALED && is.GetRole() == agentv1.CopyRole_COPY_ROLE_COMPLETE &&
			is.GetVolume().GetGeneration() == was.GetVolume().GetGeneration()+1
		deleted := v == nil || v.Phase() == volumes.Deleting
		o.Orphaned = o.Orphaned || deleted
		switch {
		case rec.GetMove().GetClone():
			o.Filled = v != nil && v.Present()
		case v == nil: // it was forgotten or, if the move is an old one, deleted
			o.Unconfirmed = o.Unconfirmed || !rec.GetMove().GetRecovered()
			o.Superseded = o.Superseded || was != nil && t.cluster.History.DeletedAt(member.GetId()) > was.GetVolume().GetGeneration()
		case recordedAt(v, from):
			o.Behind = true
			if v.Present() && o.Source.Seen {
				o.Live++
			}
		default:
			o.Superseded = o.Superseded || was != nil && v.Record().GetGeneration() > was.GetVolume().GetGeneration()
			o.Unconfirmed = o.Unconfirmed || !deleted && !v.Present()
			o.Vanished = o.Vanished || !deleted && !v.Present() && recordedAt(v, to) && o.Target.Seen
		}
	}
	return o
}

// observeSide also returns the transfer's copies there, by id.
func (t *Table) observeSide(s *side, at nodes.Place, transferID string, source bool) (Side, map[string]*agentv1.Copy) {
	where := t.nodes.Locate(at.Node, at.VGUUID)
	o := Side{
		Node: at.Node, Seen: where.Session.Synced() && where.Known && where.Reported != nil,
		Silent: where.Unreachable || where.Known && where.Reported == nil, Removed: where.Recorded == nil,
		Order: s.order, Result: s.result, Job: s.job,
	}
	if !o.Seen {
		return o, nil
	}
	byID := map[string]*agentv1.Copy{}
	for _, c := range t.copies[at.Node][transferID] {
		if c.GetVolume().GetVgUuid() != at.VGUUID || onSource(c) != source {
			continue
		}
		byID[c.GetVolume().GetIdentity().GetId()] = c
		switch c.GetRole() {
		case agentv1.CopyRole_COPY_ROLE_INCOMING:
			o.Incoming++
		case agentv1.CopyRole_COPY_ROLE_COMPLETE:
			o.Complete++
		case agentv1.CopyRole_COPY_ROLE_SEALED:
			o.Sealed++
		default:
			o.Dropping++
		}
	}
	return o, byID
}

func onSource(c *agentv1.Copy) bool {
	return slices.Contains([]agentv1.CopyRole{agentv1.CopyRole_COPY_ROLE_SEALED, agentv1.CopyRole_COPY_ROLE_DROPPING_SOURCE}, c.GetRole())
}
