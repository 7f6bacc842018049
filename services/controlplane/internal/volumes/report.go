package volumes

import (
	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/inputs"
)

// BeginStream forgets what a node has reported and been told, since nothing said
// on one stream holds on the next. Its outstanding orders are sent again.
func (t *Table) BeginStream(tx *commit.Tx, node string) {
	on := t.On(node)
	for _, v := range on.volumes {
		v.observed, v.told = Observation{}, 0
	}
	for _, v := range on.busy {
		t.enqueue(tx, v)
	}
	t.forgetSuccessors(node)
}

// ApplyReport takes in what a node says of its volumes, each as a change of its
// own. If the report is complete, a volume that the node has not reported on this
// stream is absent. It returns whether some volume had no record.
func (t *Table) ApplyReport(tx *commit.Tx, node string, report *agentv1.Report, complete bool) (unknown bool) {
	for _, id := range report.GetGone() {
		if t.successors[id].Node == node {
			delete(t.successors, id)
		}
		if v := t.On(node).volumes[id]; v != nil {
			tx.Separately(func() { t.observeAbsent(tx, v) })
		}
	}
	before := t.Len()
	for _, lv := range report.GetVolumes() {
		tx.Separately(func() { t.observe(tx, node, lv) })
		if id := lv.GetIdentity().GetId(); t.Measured != nil && lv.GetSpace().GetFilesystem() != nil && t.byID[id] != nil {
			t.Measured(id)
		}
	}
	unknown = t.Len() > before
	if complete {
		for _, v := range t.On(node).all() {
			if !v.Present() {
				tx.Separately(func() { t.observeAbsent(tx, v) })
			}
		}
	}
	for _, result := range report.GetResults() {
		if v := t.On(node).volumes[result.GetId()]; v != nil {
			tx.Separately(func() { t.conclude(tx, v, result) })
		}
	}
	return unknown
}

func (t *Table) observe(tx *commit.Tx, node string, lv *agentv1.LogicalVolume) {
	id := lv.GetIdentity().GetId()
	if !inputs.Recordable(lv) || t.nodes.Locate(node, lv.GetVgUuid()).Reported == nil {
		t.log.Warn("ignoring a volume with a bad id or oversized tags, or in a group that its node does not own", "node", node, "volume", api.Clip(id, api.MaxNameBytes))
		return
	}
	event := Observed{Node: node, LV: lv}
	switch v := t.byID[id]; {
	case v == nil:
		t.log.Info("recovered a volume from its tags", "node", node, "volume", id, "name", lv.GetIdentity().GetName())
		t.add(tx, event, observationOf(lv, lv.GetIdentity()))
	case v.Node() != node || v.rec.GetVgUuid() != lv.GetVgUuid():
		t.observeElsewhere(tx, v, Arrived(event))
	default:
		v.observed = observationOf(lv, v.rec.GetIdentity())
		t.Apply(tx, v, event)
	}
}

// observationOf shares with the record what both have, so that one copy is kept and not two.
func observationOf(lv *agentv1.LogicalVolume, recorded *agentv1.Identity) Observation {
	o := Observation{
		Present: true, LVName: lv.GetLvName(), SizeBytes: lv.GetSizeBytes(), UsedBytes: lv.GetUsedBytes(),
		Limits: lv.GetIdentity().GetIoLimits(), Claim: lv.GetIdentity().GetClaim(),
		Health: lv.GetHealth(), Generation: lv.GetGeneration(), space: spaceOf(lv.GetSpace()),
	}
	if id := recorded.GetId(); o.LVName == id {
		o.LVName = id
	}
	if o.Claim != nil && !otherClaim(recorded, o.Claim) {
		o.Claim = recorded.GetClaim()
	}
	return o
}

// observeAbsent takes in that a node does not see a volume. That says nothing of
// the volume unless the node does see its volume group, and no move may have sealed it.
func (t *Table) observeAbsent(tx *commit.Tx, v *Volume) {
	v.observed = Observation{}
	if t.followSuccessor(tx, v) {
		return
	}
	if t.locate(v).Reported == nil || t.MovedBy(v.ID()) != "" {
		t.refresh(tx, v)
		return
	}
	wasMissing := v.rec.GetMissing()
	t.Apply(tx, v, ObservedAbsent{})
	if v.rec.GetMissing() && !wasMissing {
		t.log.Warn("a volume has vanished from its group", "node", v.Node(), "volume", v.ID(), "name", v.Name())
	}
}

func (t *Table) conclude(tx *commit.Tx, v *Volume, result *agentv1.Result) {
	if !answersOrder(v.rec, result, t.cluster.History.Incarnation()) {
		return
	}
	v.result = result
	if result.GetOutcome() == agentv1.Outcome_OUTCOME_DONE {
		v.result = nil
	}
	t.Apply(tx, v, Answered{Result: result})
	if v.dropped && v.result == nil {
		t.cluster.History.NoteDeleted(tx, v.ID(), v.rec.GetGeneration())
	}
}
