// Package mirror keeps a copy of what a viewer may read of a cluster, and says when that copy is out of date.
package mirror

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/apierr"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/retry"
)

const (
	probeInterval = 2 * time.Second
	probeTimeout  = 5 * time.Second
)

// refusals spaces out the attempts at a watch that the control plane has refused.
var refusals = retry.Policy{First: time.Second, Limit: 30 * time.Second}

// Collection is the items of one kind. An item is replaced, never changed.
type Collection[T any] struct {
	Items map[string]T
	// Loaded is false until the first attempt to list it has ended.
	Loaded bool
	// Refused is why it cannot be followed, or empty.
	Refused string
}

// State is the copy. Nodes go by name, and volumes, snapshots, backups and operations by id.
type State struct {
	// Revision rises with each change.
	Revision uint64
	// Target names the control plane, and Lost says why it does not answer, or is empty.
	Target, Lost string

	Clusters   Collection[*v1.Cluster]
	Nodes      Collection[*v1.Node]
	Devices    Collection[*v1.Device]
	Volumes    Collection[*v1.Volume]
	Snapshots  Collection[*v1.Snapshot]
	Backups    Collection[*v1.Backup]
	Operations Collection[*v1.Operation]
}

// Cluster returns the cluster, or nil if it has yet to be loaded.
func (s *State) Cluster() *v1.Cluster { return s.Clusters.Items[""] }

// Mirror keeps a State up to date. It is safe for concurrent use.
type Mirror struct {
	client *client.Client
	// reads counts the calls of Read.
	reads atomic.Uint64

	mu    sync.RWMutex
	state State
}

// New returns an empty mirror of a control plane.
func New(c *client.Client) *Mirror { return &Mirror{client: c, state: State{Target: c.Target}} }

// Read calls read with the state, which it must not change or keep.
func (m *Mirror) Read(read func(*State)) {
	m.reads.Add(1)
	m.mu.RLock()
	defer m.mu.RUnlock()
	read(&m.state)
}

// update runs a change, which reports whether it has changed anything.
func (m *Mirror) update(change func() bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if change() {
		m.state.Revision++
	}
}

// Run follows the control plane until ctx ends.
func (m *Mirror) Run(ctx context.Context) {
	c, s := m.client, &m.state
	var all sync.WaitGroup
	all.Go(func() { m.probe(ctx) })
	all.Go(func() { follow(ctx, m, c.ClusterSource(), &s.Clusters) })
	all.Go(func() { follow(ctx, m, c.NodeSource(nil), &s.Nodes) })
	all.Go(func() { follow(ctx, m, c.DeviceSource(nil), &s.Devices) })
	all.Go(func() { follow(ctx, m, c.VolumeSource(nil), &s.Volumes) })
	all.Go(func() { follow(ctx, m, c.SnapshotSource(nil), &s.Snapshots) })
	all.Go(func() { follow(ctx, m, c.BackupSource(nil), &s.Backups) })
	all.Go(func() { follow(ctx, m, c.OperationSource(nil), &s.Operations) })
	all.Go(func() { m.refreshFigures(ctx) })
	all.Wait()
}

// probe finds out whether the control plane answers. A watch hides that, since it tries again for ever.
func (m *Mirror) probe(ctx context.Context) {
	for retry.Sleep(ctx, probeInterval) == nil {
		call, cancel := context.WithTimeout(ctx, probeTimeout)
		_, err := m.client.Cluster.GetCluster(call, &v1.GetClusterRequest{})
		cancel()
		lost := ""
		if err != nil {
			lost = apierr.Message(err)
		}
		m.update(func() bool {
			changed := m.state.Lost != lost
			m.state.Lost = lost
			return changed
		})
	}
}

func follow[T proto.Message](ctx context.Context, m *Mirror, source client.Source[T], into *Collection[T]) {
	var backoff retry.Backoff
	for {
		whole := true
		err := source.Follow(ctx, func(changed, removed []T) error {
			m.update(func() bool {
				if whole {
					*into, whole = Collection[T]{Items: make(map[string]T, len(changed)), Loaded: true}, false
				}
				for _, item := range removed {
					delete(into.Items, source.Key(item))
				}
				for _, item := range changed {
					into.Items[source.Key(item)] = item
				}
				return true
			})
			backoff.Reset()
			return nil
		})
		m.update(func() bool {
			into.Loaded, into.Refused = true, apierr.Message(err)
			return true
		})
		if backoff.Wait(ctx, refusals) != nil {
			return
		}
	}
}
