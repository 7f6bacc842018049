package volumes

import (
	"cmp"
	"unique"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
)

// status is the part of a volume's view that follows from its record and its
// node. So removing a node, which makes its volumes Lost, writes one record.
type status struct {
	// state is empty for a volume that is not listed: its record is gone, or is
	// only the order to delete it, kept in case its node returns.
	state, reason string
	node, class   string
	healthReason  string
	unclaimed     bool
	// deleting is set once its deletion can no longer be refused.
	deleting bool
	// keptFor names the node for which that order is kept.
	keptFor string
}

// unlisted is the status of a volume that has yet to be counted.
var unlisted = unique.Make(status{})

// shown returns the state for a list that asks for kept deletes too.
func (s status) shown() string {
	if s.keptFor != "" {
		return api.VolumeDeleteKept
	}
	return s.state
}

// Counts tallies the listed volumes. A map has no entry for zero.
type Counts struct {
	// Listed counts each Kind.
	Listed                              [2]int64
	Lost, Missing, Unhealthy, Unclaimed int64
	// Unconfirmed counts the deletes that a recovery has stopped.
	Unconfirmed int64
	// LiveByClass leaves out those that are certain to go.
	LiveByClass              map[string]int
	ListedByNode, LostByNode map[string]int
	// KeptByNode counts the deletes that wait for a node's return.
	KeptByNode map[string]int
}

func newCounts() Counts {
	return Counts{LiveByClass: map[string]int{}, ListedByNode: map[string]int{}, LostByNode: map[string]int{}, KeptByNode: map[string]int{}}
}

// Counts returns the table's counts, for reading.
func (t *Table) Counts() *Counts { return &t.counts }

func (c *Counts) add(v *Volume, s status, sign int) {
	n := int64(sign)
	if s.keptFor != "" {
		count(c.KeptByNode, s.keptFor, sign)
	}
	if s.state == "" {
		return
	}
	c.Listed[v.Kind()] += n
	count(c.ListedByNode, s.node, sign)
	if !s.deleting {
		count(c.LiveByClass, s.class, sign)
	}
	switch s.state {
	case api.VolumeLost:
		c.Lost += n
		count(c.LostByNode, s.node, sign)
	case api.VolumeMissing:
		c.Missing += n
	}
	if s.healthReason != "" {
		c.Unhealthy += n
	}
	if s.reason == api.NeedsConfirming {
		c.Unconfirmed += n
	}
	if s.unclaimed {
		c.Unclaimed += n
	}
}

func count(counts map[string]int, key string, sign int) {
	counts[key] += sign
	if counts[key] == 0 {
		delete(counts, key)
	}
}

func (t *Table) recount(tx *commit.Tx, v *Volume) {
	old, next := v.status.Value(), t.statusOf(v)
	if next == old {
		return
	}
	v.status = unique.Make(next)
	t.counts.add(v, old, -1)
	t.counts.add(v, next, 1)
	t.cluster.Stale.MarkSums()
	if t.cluster.Management() == api.Removed || (old.state == api.VolumeLost) != (next.state == api.VolumeLost) || old.keptFor != next.keptFor {
		t.cluster.Stale.MarkConditions(tx)
	}
}

func (t *Table) statusOf(v *Volume) status {
	at := t.locate(v)
	switch state, reason, _ := t.stateOf(v, at); {
	case v.dropped:
		return status{}
	case state == "":
		return status{keptFor: v.Node()}
	default:
		return status{
			state: state, reason: reason, node: v.Node(), class: v.Class(), healthReason: healthOf(v, state, at).GetReason(),
			unclaimed: v.unclaimed, deleting: v.Phase() == Deleting && !t.Void(v),
		}
	}
}

func (t *Table) stateOf(v *Volume, at Location) (state, reason, message string) {
	phase, lost := v.Phase(), at.Recorded == nil
	reason, message = v.Problem().GetReason(), v.Problem().GetMessage()
	switch {
	case v.dropped, lost && phase == Deleting:
		return "", "", ""
	case lost:
		return api.VolumeLost, "NodeRemoved", "its node was removed; the volume is Ready again if the node returns with its disks"
	case phase == Deleting && t.Void(v):
		return api.VolumeDeleting, api.NeedsConfirming, "it was being deleted when the store was lost or restored; delete it again, by id, to finish"
	case phase == Deleting && reason == "" && !v.rec.GetThin() && v.rec.GetErase():
		return api.VolumeDeleting, "Erasing", "its space is held until it has been zeroed"
	case phase == Deleting, phase == DeleteAsked:
		return api.VolumeDeleting, reason, message
	case phase == Creating && v.rec.GetFilled():
		return api.VolumeCreating, api.MoveCopying, "it is being copied from its source; see `lvmplane get operations`"
	case phase == Creating:
		return api.VolumeCreating, reason, message
	case v.rec.GetMissing():
		return api.VolumeMissing, "LogicalVolumeGone", "its volume group no longer holds it, and it is never made again; restore the group's metadata, or delete the volume"
	case phase == Updating:
		return api.VolumeReady, cmp.Or(reason, "Updating"), message
	case t.MovedBy(v.ID()) != "":
		return api.VolumeReady, "Moving", "see `lvmplane get operations " + t.MovedBy(v.ID()) + "`"
	}
	return api.VolumeReady, "", ""
}

// healthOf returns what is wrong with a Ready volume, or nil.
func healthOf(v *Volume, state string, at Location) *v1.Health {
	switch {
	case state != api.VolumeReady:
		return nil
	case at.Unreachable:
		return &v1.Health{State: api.HealthDegraded, Reason: "NodeUnreachable", Message: "its node's agent is silent, so its health is unknown"}
	case at.Known && at.Reported == nil:
		return &v1.Health{State: api.HealthInaccessible, Reason: "VolumeGroupAbsent", Message: "its node does not see the disks of its volume group"}
	}
	return cmp.Or(v.observed.Health, at.Reported.GetHealth())
}
