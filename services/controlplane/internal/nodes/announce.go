package nodes

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/protoequal"
	"github.com/lvmplane/lvmplane/internal/trouble"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/feed"
)

func (t *Table) enqueue(tx *commit.Tx, n *Node) {
	if !n.queued {
		n.queued = true
		t.queue = append(t.queue, n)
		tx.Announce()
	}
}

// Announce adds the configs and the events of the nodes that have changed to a batch.
func (t *Table) Announce(b *commit.Batch) {
	for _, n := range t.queue {
		if n.reconfigured && n.session.Synced() {
			n.session.TellConfig(b, n.config)
		}
		t.addNodeEvent(n)
		if n.reconfigured || n.removed {
			t.addDeviceEvents(n)
		}
		n.queued, n.reconfigured = false, false
	}
	t.queue = nil
}

// addNodeEvent adds a node's change, if it shows, to the feed. A heartbeat alone is no change.
func (t *Table) addNodeEvent(n *Node) {
	var view *v1.Node
	if !n.removed {
		view = t.View(n)
	}
	if view != nil && n.announced != nil && view.GetVolumeCount() == n.announced.GetVolumeCount() {
		heard := view.GetLastHeartbeatTime()
		view.LastHeartbeatTime = n.announced.GetLastHeartbeatTime()
		if protoequal.Encoded(view, n.announced) {
			return
		}
		view.LastHeartbeatTime = heard
	}
	if view != nil || n.announced != nil {
		t.nodeFeed.Add(feed.Event[v1.Node]{Key: n.Name(), Before: n.announced, Now: view})
	}
	n.announced = view
}

func deviceKey(d *v1.Device) string { return d.GetNode() + "\x00" + d.GetDisk().GetId() }

// addDeviceEvents adds the changes to a node's disks to the feed.
func (t *Table) addDeviceEvents(n *Node) {
	before, now := n.announcedDevices, n.plan.Devices
	if n.removed {
		now = nil
	}
	n.announcedDevices = now
	for len(before)+len(now) > 0 {
		order := len(now) - len(before)
		if len(before) > 0 && len(now) > 0 {
			order = strings.Compare(before[0].GetDisk().GetId(), now[0].GetDisk().GetId())
		}
		var e feed.Event[v1.Device]
		if order <= 0 {
			e.Before, before = before[0], before[1:]
		}
		if order >= 0 {
			e.Now, now = now[0], now[1:]
		}
		if !protoequal.Encoded(e.Before, e.Now) {
			e.Key = deviceKey(cmp.Or(e.Now, e.Before))
			t.deviceFeed.Add(e)
		}
	}
}

// Listing returns the nodes that pass a filter.
func (t *Table) Listing(f *v1.NodeFilter) (feed.Listing[v1.Node, *v1.Node], error) {
	selector, err := feed.ParseSelector(f.GetLabelSelector())
	all := feed.Listing[v1.Node, *v1.Node]{Feed: t.nodeFeed}
	all.Passes = func(n *v1.Node) bool {
		inClass := func(g *v1.VolumeGroup) bool { return g.GetDeviceClass() == f.GetDeviceClass() }
		return feed.UnsetOr(f.GetName(), n.GetName()) && selector.Matches(labels.Set(n.GetLabels())) &&
			(f.GetDeviceClass() == "" || slices.ContainsFunc(n.GetVolumeGroups(), inClass)) &&
			(f.GetIncludeUnselected() || n.GetReason() != reasonNotSelected) && (!f.GetTroubled() || trouble.Node(n))
	}
	all.After = func(key string) iter.Seq2[string, *v1.Node] {
		return func(yield func(string, *v1.Node) bool) {
			for n := range t.from(key, f.GetName()) {
				// This spares a large fleet a view of each healthy node.
				if f.GetTroubled() && !n.queued && n.announced != nil && !trouble.Node(n.announced) {
					continue
				}
				if view := t.View(n); n.Name() > key && all.Passes(view) && !yield(n.Name(), view) {
					return
				}
			}
		}
	}
	return all, err
}

// Views returns the listed nodes. It reuses the views that watchers were sent, so their heartbeat times are old.
func (t *Table) Views() []*v1.Node {
	views := make([]*v1.Node, 0, t.Len())
	for n := range t.from("", "") {
		switch {
		case !n.share.listed:
		case n.queued || n.announced == nil:
			views = append(views, t.View(n))
		default:
			views = append(views, n.announced)
		}
	}
	return views
}

// DeviceListing returns the disks that pass a filter.
func (t *Table) DeviceListing(f *v1.DeviceFilter) feed.Listing[v1.Device, *v1.Device] {
	all := feed.Listing[v1.Device, *v1.Device]{Feed: t.deviceFeed}
	all.Passes = func(d *v1.Device) bool {
		return feed.UnsetOr(f.GetNode(), d.GetNode()) && feed.UnsetOr(f.GetDeviceClass(), d.GetDeviceClass()) &&
			(f.GetDevice() == "" || IsCalled(d.GetDisk(), f.GetDevice()))
	}
	all.After = func(key string) iter.Seq2[string, *v1.Device] {
		return func(yield func(string, *v1.Device) bool) {
			first, _, _ := strings.Cut(key, "\x00")
			for n := range t.from(first, f.GetNode()) {
				for _, d := range n.plan.Devices {
					if deviceKey(d) > key && all.Passes(d) && !yield(deviceKey(d), d) {
						return
					}
				}
			}
		}
	}
	return all
}
