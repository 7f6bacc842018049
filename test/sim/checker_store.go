package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

// This file checks each commit and each message.

func (w *world) broken(promise int, format string, args ...any) {
	w.fail("promise %d: %s", promise, fmt.Sprintf(format, args...))
}

// commit applies a leader's writes and checks them.
func (w *world) commit(r *replica, ops []records.Op) {
	keys := map[string]bool{}
	for _, op := range ops {
		keys[op.Key] = true
	}
	if len(keys) != len(ops) || len(ops) > records.MaxCommitOps {
		w.fail("etcd would refuse a commit of %d operations on %d keys", len(ops), len(keys))
	}
	before := w.store.meta
	writes, err := w.store.apply(ops)
	if err != nil {
		w.fail("%s wrote what cannot be read: %v", r.name, err)
	}
	w.Counts["commits"]++
	for _, n := range w.store.nodes {
		w.model.recordNode(n)
	}
	w.checkClaims()
	var said []string
	for _, change := range writes {
		if rec := change.after; rec != nil {
			said = append(said, fmt.Sprintf("%s %s/%d", w.model.recordVolume(rec), strings.TrimPrefix(rec.GetPhase().String(), "PHASE_"), rec.GetSerial()))
		} else {
			said = append(said, fmt.Sprintf("%s dropped", w.model.volumes[change.before.GetIdentity().GetId()]))
		}
	}
	for _, op := range ops {
		if name, ok := strings.CutPrefix(op.Key, records.NodeKey("")); ok {
			said = append(said, name+" "+cmp.Or(w.store.nodes[name].GetStanding().GetState(), "removed"))
		}
	}
	said = append(said, w.moveChecks.recordMoves(ops)...)
	said = append(said, w.backupChecks.recordBackups(ops)...)
	slices.Sort(said)
	w.note("%s commits %d: %s", r.name, len(w.store.lineage), strings.Join(said, ", "))

	w.checkRecovery(before, w.store.meta)
	for _, change := range writes {
		if change.after != nil {
			w.checkRecord(change.before, change.after)
		}
		if w.store.keeps(change.after) {
			w.Counts["kept delete"]++
		}
	}
}

func (w *world) checkRecovery(before, now *storev1.Meta) {
	m := &w.model
	switch {
	case now.GetRecovering() && now.GetIncarnation() != before.GetIncarnation():
		w.note("a recovery begins")
		w.Counts["recovery"]++
		m.blind, m.recoveryBegan = false, w.leading.began
		if !before.GetRecovering() {
			m.upheavals++ // one that a crash has only restarted excuses nothing
		}
		if m.losses == 0 && !w.takenForALoss(before) {
			w.fail("a recovery began, and voided every order, though the store was never lost")
		}
	case before.GetRecovering() && !now.GetRecovering():
		w.note("the recovery ends")
		if time.Since(m.recoveryBegan) < grace {
			w.broken(8, "a recovery ended before the nodes had had their grace")
		}
	}
}

func (w *world) checkRecord(before, rec *storev1.Volume) {
	v := w.model.volumes[rec.GetIdentity().GetId()]
	ordered := rec.GetOrderIncarnation() == w.store.meta.GetIncarnation()
	if before == nil && rec.GetPhase() == storev1.Phase_PHASE_CREATING {
		if ordered && w.store.meta.GetRecovering() {
			w.broken(8, "%s is being made during a recovery", v)
		}
		w.checkName(v)
	}
	had := reservation(before)
	if before == nil && rec.GetRecovered() { // what is found on a disk has its space already
		had = rec.GetSizeBytes()
	}
	if ordered && !v.snapshot && reservation(rec) > had {
		w.checkReservations(v, rec.GetNode(), rec.GetVgUuid())
	}
}

// checkName checks that the name of a new volume was free.
func (w *world) checkName(v *volume) {
	for _, rec := range w.store.named(v.name) {
		if !rec.GetRecovered() && rec.GetIdentity().GetId() != v.id {
			w.broken(4, "%s is being made while %s has its name", v, w.model.volumes[rec.GetIdentity().GetId()])
		}
	}
	for _, other := range w.model.order {
		if rec := w.store.volumes[other.id]; other.name == v.name && other != v && w.model.losses > 0 && (rec == nil || rec.GetRecovered()) {
			w.model.twinned[v.name] = true
			if rec == nil && other.disk != nil && other.reportedTo == w.leading && other.reported.Before(w.leading.proved) {
				w.broken(8, "%s is being made though the leader has been told of %s", v, other)
			}
		}
	}
}

func reservation(rec *storev1.Volume) int64 { return max(rec.GetSizeBytes(), rec.GetWantedBytes()) }

// checkReservations checks a group's records against what its disks really hold.
func (w *world) checkReservations(v *volume, node, group string) {
	var reserved int64
	for _, rec := range w.store.volumes {
		if rec.GetVgUuid() == group && !rec.GetIdentity().GetSnapshot() {
			reserved += reservation(rec)
		}
	}
	if room := w.node(node).capacity[group]; reserved > room {
		w.broken(5, "with %s, %d MiB are reserved in a group of %s that has %d MiB", v, reserved>>20, node, room>>20)
	}
}

func (w *world) leaderHears(l *link, m *agentv1.SyncRequest) {
	from := l.node.name + " > " + l.replica.name
	switch report := m.GetReport(); {
	case m.GetHello() != nil:
		l.hello, l.asked = m.GetHello(), time.Now()
		w.note("%s: hello, at epoch %d commit %d", from, l.hello.GetPosition().GetEpoch(), l.hello.GetPosition().GetSequence())
	case m.GetConfirm() != nil:
		l.confirming[m.GetConfirm().GetId()], l.asked = m.GetConfirm(), time.Now()
		w.note("%s: asks leave for %s", from, m.GetConfirm().GetRemoveGroup()+m.GetConfirm().GetWipeOrder())
	case report != nil:
		var said []string
		for _, lv := range report.GetVolumes() {
			v := w.model.volumes[lv.GetIdentity().GetId()]
			if v == nil {
				w.broken(10, "%s reported %s, which is not its own", l.node.name, lv.GetIdentity().GetId())
				return
			}
			said = append(said, fmt.Sprintf("%s %s", v, lv.GetStage()))
			v.reportedTo, v.reported, v.reportedAfter = l.replica, time.Now(), l.replica.losses
		}
		for _, id := range report.GetGone() {
			said = append(said, fmt.Sprintf("%s gone", w.model.volumes[id]))
		}
		for _, r := range report.GetResults() {
			said = append(said, fmt.Sprintf("%s/%d %s %s", w.label(r.GetId()), r.GetSerial(), r.GetOutcome(), r.GetProblem().GetMessage()))
		}
		for _, g := range report.GetStatus().GetGroups() {
			said = append(said, fmt.Sprintf("[%s %s %s]", g.GetName(), strings.TrimPrefix(g.GetState().String(), "GROUP_STATE_"), g.GetProblem().GetMessage()))
		}
		w.note("%s: %s", from, strings.Join(said, ", "))
	}
}

func (w *world) label(id string) string {
	if v := w.model.volumes[id]; v != nil {
		return v.String()
	}
	return id
}

// leaderSays checks that a leader says only what it has committed, and proves that it leads before it gives leave.
func (w *world) leaderSays(l *link, m *agentv1.SyncResponse) {
	r, model := l.replica, &w.model
	current := r.losses == model.losses
	switch {
	case m.GetWelcome() != nil:
		l.incarnation = m.GetWelcome().GetPosition().GetIncarnation()
		if r.proved.Before(l.asked) {
			w.broken(6, "%s welcomed %s without a fenced write", r.name, l.node.name)
		}
		if p := l.hello.GetPosition(); current && model.blind && !w.store.holds(p) && !slices.Contains(w.store.meta.GetFormerIncarnations(), p.GetIncarnation()) {
			w.broken(8, "%s remembers a commit that the store has lost, and %s is not recovering", l.node.name, r.name)
		}
	case m.GetConfirmation().GetGranted():
		group := l.confirming[m.GetConfirmation().GetId()].GetRemoveGroup()
		if r.proved.Before(l.asked) && l.confirming[m.GetConfirmation().GetId()+1] == nil || group != "" && !model.removing[group] {
			w.broken(6, "%s gave %s leave for a destructive step without a fenced write", r.name, l.node.name)
		}
	}
	for _, order := range m.GetDesired().GetOrders() {
		key := orderKey{order.GetId(), l.incarnation, order.GetSerial()}
		_, wipe := model.wipes[order.GetId()]
		switch {
		case w.moveChecks.checkTransferOrder(l, order):
		case !wipe && !model.committed[key]:
			w.broken(6, "%s sent an order for %s that it has not committed", r.name, w.label(order.GetId()))
		case current && !model.blind && model.restored[key]:
			w.broken(8, "%s sent a restored order for %s that nobody has confirmed", r.name, w.label(order.GetId()))
		}
	}
}

func (w *world) agentHears(l *link, m *agentv1.SyncResponse) {
	to := l.replica.name + " > " + l.node.name
	switch desired := m.GetDesired(); {
	case m.GetWelcome() != nil:
		w.note("%s: welcome", to)
	case m.GetConfirmation() != nil:
		w.note("%s: leave is %t", to, m.GetConfirmation().GetGranted())
		if request := l.confirming[m.GetConfirmation().GetId()]; m.GetConfirmation().GetGranted() {
			w.model.leave[l.node.name+"/"+request.GetRemoveGroup()+w.model.wipes[request.GetWipeOrder()]] = true
		}
	case desired != nil:
		var said []string
		if c := desired.GetConfig(); c != nil {
			said = append(said, fmt.Sprintf("generation %d %s, %d groups, remove %v", c.GetGeneration(), c.GetMode(), len(c.GetGroups()), c.GetRemoveGroups()))
		}
		for _, order := range desired.GetOrders() {
			said = append(said, fmt.Sprintf("order %s/%d%s", w.label(order.GetId()), order.GetSerial(), describeOrder(order)))
		}
		if len(said) > 0 {
			w.note("%s: %s", to, strings.Join(said, ", "))
		}
	}
}

// checkClaims checks that no node is about to take the shared LUN while another has a claim on it.
func (w *world) checkClaims() {
	var taking []string
	for name, n := range w.store.nodes {
		if slices.ContainsFunc(n.GetDisks(), func(c *storev1.DiskClaim) bool { return c.GetDiskId() == sharedDisk && c.GetPvUuid() == "" }) {
			taking = append(taking, name)
		}
	}
	if len(taking) > 1 {
		w.broken(2, "%v have all claimed one LUN", taking)
	}
}
