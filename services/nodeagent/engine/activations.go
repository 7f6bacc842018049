package engine

import (
	"context"
	"errors"
	"slices"
	"sync"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/executor"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// Calls that wait for the lvm lock to activate volumes, as all do after a reboot, share one lvm process.
// The first to get the lock runs it. If that fails, each runs its own, and gets its own error.

var errBatchFailed = errors.New("the volumes could not all be activated")

// activation is one call of Activate.
type activation struct {
	id    string
	stage agentv1.Stage
	// tried is set once a command has run for it, and done if that was a batch that succeeded. The lvm lock guards them.
	tried, done bool
}

// activations holds those that are under way, oldest first.
type activations struct {
	mu   sync.Mutex
	list []*activation
}

func (s *activations) join(a *activation) (leave func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list = append(s.list, a)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.list = slices.DeleteFunc(s.list, func(other *activation) bool { return other == a })
	}
}

func (s *activations) all() []*activation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.list)
}

// batchable returns an activation's volume if that needs nothing but to be activated, and otherwise nil.
func (e *Engine) batchable(a *activation) *inventory.Volume {
	v := e.inventory.Volume(a.id)
	if _, err := e.published.Volume(a.id); err != nil || v == nil || a.tried || e.checkActivation(v) != nil || e.usage.Pinned(v) {
		return nil
	}
	if lvm.IsRAID(v.LV.Type) || v.Group.Activation(v.LV).Partial || !tags.Advance(v.LV.Tags, a.stage).Empty() {
		return nil
	}
	if pool := v.Group.Pool; v.LV.Type == lvm.Thin && (pool == nil || !pool.Active) {
		return nil
	}
	return v
}

// activateTogether activates a volume with the others of its volume group that wait. If there are none, it does nothing.
func (e *Engine) activateTogether(ctx context.Context, first *activation) error {
	own := e.batchable(first)
	if own == nil {
		return nil
	}
	members, volumes := []*activation{first}, []*inventory.Volume{own}
	for _, a := range e.activations.all() {
		if len(members) == executor.MaxBatch {
			break
		}
		if v := e.batchable(a); v != nil && v != own && v.Group == own.Group {
			members, volumes = append(members, a), append(volumes, v)
		}
	}
	if len(members) == 1 {
		return nil
	}
	err := e.executor.ActivateAll(ctx, own.Group, volumes)
	for _, a := range members {
		a.tried, a.done = true, err == nil
	}
	if err != nil {
		return errBatchFailed
	}
	return nil
}
