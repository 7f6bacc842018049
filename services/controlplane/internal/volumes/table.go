// Package volumes owns the records of volumes and snapshots, with their indexes,
// reservations and counts.
//
// A record changes only in Table.Apply, and only to what Next returns.
package volumes

import (
	"log/slog"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/agents"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/feed"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

// Nodes is all that the table knows of the nodes, and may do to them.
type Nodes interface {
	// Locate says how a node and one of its volume groups are.
	Locate(node, vgUUID string) Location
	// RecordsChanged says that the records on a node have changed.
	RecordsChanged(tx *commit.Tx, node string)
}

// Follower is told of each change to a volume or to its location, in the same change.
type Follower interface {
	VolumeChanged(tx *commit.Tx, v *Volume)
}

// Location is how the node and the volume group that a record names are. It is the zero value for a node that is not on record.
type Location struct {
	// Recorded is nil unless the node has the volume group on record.
	Recorded *storev1.Group
	// Reported is nil unless the node sees the volume group as its own.
	Reported    *agentv1.Group
	Unreachable bool
	// Known is set once the node has said, in this term, what its disks hold.
	Known bool
	// Session is nil while the node has no stream.
	Session *agents.Session
}

// Table holds all volumes and snapshots.
type Table struct {
	index
	log      *slog.Logger
	cluster  *cluster.State
	nodes    Nodes
	follower Follower
	counts   Counts
	// feeds has one for each kind. Snapshots are kept as volumes.
	feeds [2]*feed.Feed[v1.Volume]
	// queue has the volumes that the next batch announces.
	queue []*Volume
	// moves has the unfinished moves of each volume, under its id and under its nameKey.
	moves map[string][]Move
	// successors has, by id, the live copies that are newer than their records, and have yet to take their place.
	successors map[string]Arrived
	// nextExpiry is when ExpireKept next looks at the kept deletes.
	nextExpiry time.Time
	// Measured, if set, is given the id of each volume that is reported with the use of its file system. It must not block.
	Measured func(id string)
}

// New returns a table, which is of no use until it is loaded.
func New(state *cluster.State, hub *feed.Hub, log *slog.Logger) *Table {
	return &Table{
		log: log, cluster: state, counts: newCounts(), moves: map[string][]Move{}, successors: map[string]Arrived{},
		feeds: [2]*feed.Feed[v1.Volume]{feed.New[v1.Volume](hub, "v", 1<<15), feed.New[v1.Volume](hub, "s", 1<<14)},
	}
}

// Load takes over the stored records. The nodes must have been loaded.
func (t *Table) Load(tx *commit.Tx, nodes Nodes, stored []*storev1.Volume) {
	t.nodes = nodes
	t.index = newIndex(len(stored))
	t.insertAll(stored, func(v *Volume) {
		t.recount(tx, v)
		v.announced = v.status
	})
}

// Follow sets the table's follower, which it needs before any change.
func (t *Table) Follow(follower Follower) { t.follower = follower }

// Create records a new volume, and orders it made. The draft has its identity, place and size.
func (t *Table) Create(tx *commit.Tx, draft *storev1.Volume) *Volume {
	return t.add(tx, Create{Draft: draft}, Observation{})
}

// add records the volume that an event brings about.
func (t *Table) add(tx *commit.Tx, event Event, observed Observation) *Volume {
	v := newVolume(Next(nil, event, t.facts(observed)))
	if !v.rec.GetRecovered() { // The identity of a recovered volume is still its report's.
		v.shareKey()
	}
	v.observed = observed
	t.insert(v)
	t.save(tx, v)
	return v
}

// Apply takes a volume through an event, and keeps all that follows from its record in step.
func (t *Table) Apply(tx *commit.Tx, v *Volume, event Event) {
	switch next := Next(v.rec, event, t.facts(v.observed)); next {
	case v.rec:
		t.refresh(tx, v)
	case nil:
		t.remove(v)
		v.dropped = true
		delete(t.successors, v.ID())
		t.save(tx, v)
	default:
		t.removeFromNode(v)
		t.nodes.RecordsChanged(tx, v.Node())
		v.rec = next
		t.addToNode(v)
		t.save(tx, v)
	}
}

func (t *Table) facts(observed Observation) Facts {
	return Facts{Incarnation: t.cluster.History.Incarnation(), Observed: observed}
}

func (t *Table) save(tx *commit.Tx, v *Volume) {
	v.rec.Version++
	v.edited = true
	if v.dropped {
		tx.Delete(records.VolumeKey(v.ID()))
	} else {
		tx.Put(records.VolumeKey(v.ID()), v.rec)
	}
	t.nodes.RecordsChanged(tx, v.Node())
	t.refresh(tx, v)
}

// refresh takes note of any change to a volume or to its location.
func (t *Table) refresh(tx *commit.Tx, v *Volume) {
	t.recount(tx, v)
	v.changed.Fire()
	t.follower.VolumeChanged(tx, v)
	if v.edited || v.status != v.announced {
		t.enqueue(tx, v)
	}
}

func (t *Table) enqueue(tx *commit.Tx, v *Volume) {
	if !v.queued {
		v.queued = true
		t.queue = append(t.queue, v)
		tx.Announce()
	}
}

// Void reports whether a volume's outstanding order is from before a recovery.
func (t *Table) Void(v *Volume) bool { return isVoid(v.rec, t.cluster.History.Incarnation()) }

// Lost reports whether no node on record has the volume's volume group.
func (t *Table) Lost(v *Volume) bool { return t.locate(v).Recorded == nil }

func (t *Table) locate(v *Volume) Location { return t.nodes.Locate(v.Node(), v.rec.GetVgUuid()) }

// NodeChanged has a node's volumes look at it again.
func (t *Table) NodeChanged(tx *commit.Tx, node string) {
	for _, v := range t.On(node).volumes {
		tx.Separately(func() { t.refresh(tx, v) })
	}
}

// IncarnationChanged looks again at the volumes whose orders are now void.
func (t *Table) IncarnationChanged(tx *commit.Tx) {
	for node, on := range t.byNode {
		for _, v := range on.busy {
			tx.Separately(func() {
				t.refresh(tx, v)
				t.nodes.RecordsChanged(tx, node)
			})
		}
	}
}

// NodeRemoved forgets what a node has reported. No record changes: its volumes are Lost because the node is gone.
func (t *Table) NodeRemoved(tx *commit.Tx, node string) {
	for _, v := range t.On(node).volumes {
		v.observed = Observation{}
	}
	t.forgetSuccessors(node)
	t.NodeChanged(tx, node)
}

// ReassignGroup records on a node the volumes of a volume group that are on record elsewhere. It reports whether there were any.
func (t *Table) ReassignGroup(tx *commit.Tx, vgUUID, to string) bool {
	var moving []*Volume
	for node, on := range t.byNode {
		if node == to || on.Use(vgUUID).Records == 0 {
			continue
		}
		for _, v := range on.volumes {
			if v.rec.GetVgUuid() == vgUUID {
				moving = append(moving, v)
			}
		}
	}
	for _, v := range moving {
		v.observed, v.told = Observation{}, 0
		tx.Separately(func() { t.Apply(tx, v, Reassign{Node: to}) })
	}
	return len(moving) > 0
}

// SetUnclaimed says whether a volume's PersistentVolume is gone. It lasts for this term.
func (t *Table) SetUnclaimed(tx *commit.Tx, id string, unclaimed bool) {
	if v := t.byID[id]; v != nil {
		v.unclaimed = unclaimed
		t.refresh(tx, v)
	}
}

// Announce adds the orders and the events of the volumes that have changed to a batch.
func (t *Table) Announce(b *commit.Batch) {
	for _, v := range t.queue {
		if session := t.locate(v).Session; session.Synced() {
			t.tell(b, session, v)
		}
		if v.edited || v.status != v.announced {
			t.addEvent(v)
		}
		v.queued, v.edited = false, false
		v.announced = v.status
	}
	t.queue = nil
}

func (t *Table) tell(b *commit.Batch, session *agents.Session, v *Volume) {
	var order *agentv1.Order
	// A kept delete is sent once its volume group is back. Until then the node could only fail it.
	// So is any order for a volume that is moving, since a node takes a sealed volume for one that is gone.
	if !v.dropped && v.status.Value().keptFor == "" && t.MovedBy(v.ID()) == "" {
		order = orderFor(v.rec, t.cluster.History.Incarnation())
	}
	switch {
	case order != nil && order.GetSerial() != v.told:
		session.TellOrder(b, order)
	case order == nil && v.told != 0:
		session.TellSettled(b, v.ID())
	}
	v.told = order.GetSerial()
}
