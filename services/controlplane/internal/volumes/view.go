package volumes

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/feed"
)

// View returns a volume or a snapshot as the API shows a volume.
func (t *Table) View(v *Volume) *v1.Volume {
	id, at := v.rec.GetIdentity(), t.locate(v)
	view := &v1.Volume{
		Id: id.GetId(), Name: id.GetName(), Node: v.Node(), DeviceClass: id.GetDeviceClass(),
		SizeBytes: v.rec.GetSizeBytes(), Claim: id.GetClaim(), Labels: id.GetLabels(), FsType: id.GetFsType(),
		Thin: v.rec.GetThin(), Encrypted: id.GetEncrypted(), IoLimits: id.GetIoLimits(), UsedBytes: v.UsedBytes(), Space: v.spaceView(),
		Unclaimed: v.unclaimed, Recovered: v.rec.GetRecovered(), CreateTime: id.GetCreateTime(), Version: v.Version(),
	}
	view.State, view.Reason, view.Message = t.stateOf(v, at)
	view.SourceName = v.rec.GetSourceName()
	if v.status.Value().keptFor != "" {
		view.State, view.Reason = api.VolumeDeleteKept, "NodeRemoved"
		view.Message = "it is deleted if its node returns with its disks, unless the delete has expired or the node is forgotten"
	}
	view.Health = healthOf(v, view.GetState(), at)
	if id.GetSourceIsSnapshot() {
		view.SourceSnapshotId = id.GetSourceId()
	} else {
		view.SourceVolumeId = id.GetSourceId()
	}
	if !v.rec.GetThin() {
		view.UsedBytes = v.rec.GetSizeBytes()
	}
	if v.Present() && at.Recorded != nil {
		view.LogicalVolume = at.Recorded.GetName() + "/" + v.observed.LVName
	}
	return view
}

// Preview returns the view that a record would have.
func (t *Table) Preview(rec *storev1.Volume) *v1.Volume {
	return t.View(&Volume{rec: rec, status: unlisted})
}

// addEvent adds a volume's change to its feed.
func (t *Table) addEvent(v *Volume) {
	e := feed.Event[v1.Volume]{Key: v.key}
	if v.status.Value().shown() != "" {
		e.Now = t.View(v)
	}
	was := v.announced.Value()
	if was.shown() != "" {
		e.Before = t.View(v)
		e.Before.State, e.Before.Reason = was.shown(), was.reason
		e.Before.Node, e.Before.Unclaimed = cmp.Or(was.node, was.keptFor), was.unclaimed
		e.Before.DeviceClass = cmp.Or(was.class, v.Class())
	}
	if e.Now != nil && e.Before != nil && (was.keptFor == "") != (v.status.Value().keptFor == "") {
		// A watcher that has not asked for kept deletes is never shown one, not even as removed.
		t.feeds[v.Kind()].Add(feed.Event[v1.Volume]{Key: v.key, Before: e.Before})
		e.Before = nil
	}
	if e.Now != nil || e.Before != nil {
		t.feeds[v.Kind()].Add(e)
	}
}

// Listing lists and watches volumes or snapshots.
type Listing = feed.Listing[v1.Volume, *v1.Volume]

// Listing returns the volumes of a kind that pass a filter.
func (t *Table) Listing(k Kind, f *v1.VolumeFilter) (Listing, error) {
	passes, err := compileFilter(k, f)
	if err != nil {
		return Listing{}, err
	}
	after := func(key string) iter.Seq2[string, *v1.Volume] {
		return func(yield func(string, *v1.Volume) bool) {
			// A filter may pass over the whole fleet, so it sees one reused partial view, not a whole one of each.
			partial := &v1.Volume{}
			for v := range t.candidates(k, f, key) {
				if v.key <= key || v.Kind() != k || v.status.Value().shown() == "" {
					continue
				}
				fillFiltered(partial, v)
				if passes(partial) && !yield(v.key, t.View(v)) {
					return
				}
			}
		}
	}
	return Listing{Feed: t.feeds[k], After: after, Passes: passes}, nil
}

// fillFiltered sets the fields of a view that a filter looks at.
func fillFiltered(view *v1.Volume, v *Volume) {
	id := v.rec.GetIdentity()
	view.Id, view.Name = id.GetId(), id.GetName()
	view.DeviceClass, view.SourceVolumeId = id.GetDeviceClass(), id.GetSourceId()
	view.Claim, view.Labels = id.GetClaim(), id.GetLabels()
	view.Node, view.State = v.Node(), v.status.Value().shown()
	view.Unclaimed = v.status.Value().unclaimed
}

func compileFilter(k Kind, f *v1.VolumeFilter) (func(*v1.Volume) bool, error) {
	if err := checkFilter(k, f); err != nil {
		return nil, err
	}
	selector, err := feed.ParseSelector(f.GetLabelSelector())
	if err != nil {
		return nil, err
	}
	namespace, claim, _ := strings.Cut(f.GetClaim(), "/")
	return func(v *v1.Volume) bool {
		return (!f.GetById() && feed.UnsetOr(f.GetName(), v.GetName()) || f.GetName() == v.GetId()) &&
			feed.UnsetOr(f.GetNode(), v.GetNode()) && feed.UnsetOr(f.GetDeviceClass(), v.GetDeviceClass()) &&
			feed.UnsetOr(namespace, v.GetClaim().GetNamespace()) && feed.UnsetOr(claim, v.GetClaim().GetName()) &&
			feed.UnsetOr(f.GetSourceId(), cmp.Or(v.GetSourceVolumeId(), v.GetSourceSnapshotId())) &&
			(!f.GetUnclaimed() || v.GetUnclaimed()) &&
			(len(f.GetStates()) == 0 && v.GetState() != api.VolumeDeleteKept || slices.Contains(f.GetStates(), v.GetState())) &&
			selector.Matches(labels.Set(v.GetLabels()))
	}, nil
}

// candidates yields, in order, at least the volumes from key on that can pass a filter.
func (t *Table) candidates(k Kind, f *v1.VolumeFilter, key string) iter.Seq[*Volume] {
	switch name := f.GetName(); {
	case name != "":
		all := slices.Collect(func(yield func(*Volume) bool) { t.eachNamed(k, name, yield) })
		if v := t.WithID(k, name); v != nil && v.Name() != name {
			all = append(all, v)
		}
		return inOrder(all)
	case f.GetNode() != "":
		return inOrder(t.On(f.GetNode()).all())
	}
	return func(yield func(*Volume) bool) { t.byName[k].AscendGreaterOrEqual(&Volume{key: key}, yield) }
}

func inOrder(all []*Volume) iter.Seq[*Volume] {
	slices.SortFunc(all, func(a, b *Volume) int { return strings.Compare(a.key, b.key) })
	return slices.Values(all)
}
