package volumes

import (
	"fmt"
	"maps"
	"reflect"
)

// Verify rebuilds the indexes, reservations and counts from the records, and
// returns how they differ from those that are kept up to date change by change.
func (t *Table) Verify() error {
	rebuilt, counts := index{byNode: map[string]*OnNode{}}, newCounts()
	for id, v := range t.byID {
		if status := t.statusOf(v); status != v.status.Value() {
			return fmt.Errorf("volume %s is counted as %+v, and is %+v", id, v.status.Value(), status)
		}
		if found, _ := t.byName[v.Kind()].Get(v); found != v || id != v.ID() || v.dropped {
			return fmt.Errorf("volume %s is not indexed under its id and its name", id)
		}
		rebuilt.addToNode(v)
		counts.add(v, v.status.Value(), 1)
	}
	if named := t.byName[KindVolume].Len() + t.byName[KindSnapshot].Len(); named != t.Len() {
		return fmt.Errorf("%d volumes are indexed by name, and %d by id", named, t.Len())
	}
	if !reflect.DeepEqual(counts, t.counts) {
		return fmt.Errorf("the volume counts are %+v, and the records give %+v", t.counts, counts)
	}
	if len(rebuilt.byNode) != len(t.byNode) {
		return fmt.Errorf("%d nodes are indexed, and %d have volumes", len(t.byNode), len(rebuilt.byNode))
	}
	for node, want := range rebuilt.byNode {
		have := t.On(node)
		if !maps.Equal(have.volumes, want.volumes) || !maps.Equal(have.busy, want.busy) {
			return fmt.Errorf("node %s is indexed with %d volumes, %d busy, and has %d, %d busy", node, len(have.volumes), len(have.busy), len(want.volumes), len(want.busy))
		}
		if !maps.Equal(have.groups, want.groups) {
			return fmt.Errorf("node %s has reservations %+v, and the records give %+v", node, have.groups, want.groups)
		}
	}
	return nil
}
