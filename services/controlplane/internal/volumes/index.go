package volumes

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/google/btree"

	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/placement"
)

// index finds volumes, and sums their reservations.
type index struct {
	byID   map[string]*Volume
	byName [2]*btree.BTreeG[*Volume]
	byNode map[string]*OnNode
	// from and to bound a search by name. They are reused, to spare each search two allocations.
	from, to Volume
}

// OnNode holds the volumes recorded on one node. It outlives the node's removal.
type OnNode struct {
	volumes map[string]*Volume
	// busy has those with work outstanding.
	busy   map[string]*Volume
	groups map[string]Use
}

// Use is what the records hold of one volume group.
type Use struct {
	placement.Reservations
	// Records counts volumes and snapshots.
	Records int
}

func newIndex(size int) index {
	less := func(a, b *Volume) bool { return a.key < b.key }
	return index{
		byID: make(map[string]*Volume, size), byNode: map[string]*OnNode{},
		byName: [2]*btree.BTreeG[*Volume]{btree.NewG(32, less), btree.NewG(32, less)},
	}
}

// Len counts the records.
func (x *index) Len() int { return len(x.byID) }

// Named returns the volume that has a name, or nil. One that is certain to go has
// given its name up. Only a recovery can leave two, and then one that exists wins.
func (x *index) Named(k Kind, name string) *Volume {
	var found *Volume
	x.eachNamed(k, name, func(v *Volume) bool {
		if v.Phase() != Deleting && (found == nil || !found.Present() && v.Present()) {
			found = v
		}
		return true
	})
	return found
}

func (x *index) eachNamed(k Kind, name string, yield func(*Volume) bool) {
	x.from.key, x.to.key = name+"\x00", name+"\x01"
	x.byName[k].AscendRange(&x.from, &x.to, yield)
}

// WithID returns the volume that has an id, or nil.
func (x *index) WithID(k Kind, id string) *Volume {
	if v := x.byID[id]; v != nil && v.Kind() == k {
		return v
	}
	return nil
}

// Get returns the volume or the snapshot that has an id, or nil.
func (x *index) Get(id string) *Volume { return x.byID[id] }

// All yields the volumes of a kind, by name. The caller must not add or drop one meanwhile.
func (x *index) All(k Kind) iter.Seq[*Volume] {
	return func(yield func(*Volume) bool) { x.byName[k].Ascend(yield) }
}

// HasAnyOn reports whether some record, listed or not, is of a volume on a node.
func (x *index) HasAnyOn(node string) bool { return len(x.On(node).volumes) > 0 }

// HasDeletes reports whether some volume is certain to go, and has not yet.
func (x *index) HasDeletes() bool {
	for _, on := range x.byNode {
		for v := range on.Busy() {
			if v.Phase() == Deleting {
				return true
			}
		}
	}
	return false
}

// On returns the volumes recorded on a node, which may be none.
func (x *index) On(node string) OnNode {
	if on := x.byNode[node]; on != nil {
		return *on
	}
	return OnNode{}
}

// Plus returns the sum of two uses, of which the second counts sign times.
func (u Use) Plus(other Use, sign int) Use {
	u.Records += sign * other.Records
	u.Volumes += int64(sign) * other.Volumes
	u.Bytes += int64(sign) * other.Bytes
	return u
}

// Use returns what the records hold of a volume group.
func (on OnNode) Use(vgUUID string) Use { return on.groups[vgUUID] }

// All yields the volumes and snapshots, in no order.
func (on OnNode) All() iter.Seq[*Volume] { return maps.Values(on.volumes) }

// Busy yields the volumes with work outstanding.
func (on OnNode) Busy() iter.Seq[*Volume] { return maps.Values(on.busy) }

// all returns a copy, since an event takes a volume out of the index and puts it back.
func (on OnNode) all() []*Volume { return slices.Collect(maps.Values(on.volumes)) }

func (x *index) insert(v *Volume) {
	x.byID[v.ID()] = v
	x.byName[v.Kind()].ReplaceOrInsert(v)
	x.addToNode(v)
}

func (x *index) remove(v *Volume) {
	x.removeFromNode(v)
	delete(x.byID, v.ID())
	x.byName[v.Kind()].Delete(v)
}

// insertAll takes in stored records, which come in the random order of their ids,
// and calls each for their volumes. Going by node, and then by name, keeps each
// pass within the processor's cache.
func (x *index) insertAll(stored []*storev1.Volume, each func(*Volume)) {
	byNode := map[string][]*storev1.Volume{}
	for _, rec := range stored {
		byNode[rec.GetNode()] = append(byNode[rec.GetNode()], rec)
	}
	type entry struct {
		key string
		*Volume
	}
	all := make([]entry, 0, len(stored))
	for _, recs := range byNode {
		for _, rec := range recs {
			v := newVolume(rec)
			v.shareKey()
			x.byID[v.ID()] = v
			x.addToNode(v)
			each(v)
			all = append(all, entry{v.key, v})
		}
	}
	slices.SortFunc(all, func(a, b entry) int { return strings.Compare(a.key, b.key) })
	for _, e := range all {
		x.byName[e.Kind()].ReplaceOrInsert(e.Volume)
	}
}

func (x *index) addToNode(v *Volume) {
	on := x.byNode[v.Node()]
	if on == nil {
		on = &OnNode{volumes: map[string]*Volume{}, busy: map[string]*Volume{}, groups: map[string]Use{}}
		x.byNode[v.Node()] = on
	}
	on.volumes[v.ID()] = v
	if v.Phase() != Ready {
		on.busy[v.ID()] = v
	}
	on.reserve(v, 1)
}

func (x *index) removeFromNode(v *Volume) {
	on := x.byNode[v.Node()]
	on.reserve(v, -1)
	delete(on.busy, v.ID())
	delete(on.volumes, v.ID())
	if len(on.volumes) == 0 {
		delete(x.byNode, v.Node())
	}
}

func (on OnNode) reserve(v *Volume, sign int64) {
	uuid := v.rec.GetVgUuid()
	use := on.groups[uuid]
	use.Records += int(sign)
	if v.Kind() == KindVolume {
		use.Volumes += sign
		use.Bytes += sign * reservation(v.rec)
	}
	on.groups[uuid] = use
	if use == (Use{}) {
		delete(on.groups, uuid)
	}
}

// reservation returns the space that a volume's record holds.
func reservation(rec *storev1.Volume) int64 {
	return max(rec.GetSizeBytes(), rec.GetWantedBytes())
}
