package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/pools"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/published"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// This file is what the CSI Node service sees of the engine. None of it needs a leader.

// Volume implements csinode.Inventory.
func (e *Engine) Volume(ctx context.Context, id string) (csinode.Volume, error) {
	select {
	case <-e.scanned:
		return e.published.Volume(id)
	case <-ctx.Done():
		return csinode.Volume{}, ctx.Err()
	}
}

// Volumes implements csinode.HealthReporter.
func (e *Engine) Volumes() []csinode.Volume { return e.published.Volumes() }

// SetHealth implements csinode.HealthReporter.
func (e *Engine) SetHealth(id string, health *v1.Health) { e.published.SetHealth(id, health) }

// Groups implements csinode.Inventory.
func (e *Engine) Groups() []*agentv1.Group { return e.published.Status().GetGroups() }

// Ready implements csinode.Inventory. A node whose lvm2 stops answering later
// stays ready, since its volumes must still be unmounted.
func (e *Engine) Ready() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case !e.published.Known():
		return published.ErrUnknown
	case time.Now().Before(e.notReadyUntil):
		return errors.New("registering with kubelet again")
	}
	return nil
}

// Hold implements csinode.Activator.
func (e *Engine) Hold(ctx context.Context, id string) (release func(), err error) {
	return e.usage.Hold(ctx, id)
}

// withVolume calls use under the lvm lock. Its commands run to their end even if the caller gives up.
func (e *Engine) withVolume(ctx context.Context, id string, use func(context.Context, *inventory.Volume) error) error {
	if err := e.executor.Lock(ctx); err != nil {
		return err
	}
	defer e.executor.Unlock()
	if e.inventory.Stale() && e.inventory.Err() == nil {
		e.scan(e.life, true)
	}
	if _, err := e.Volume(ctx, id); err != nil {
		return err
	}
	return use(e.life, e.inventory.Volume(id))
}

// Activate implements csinode.Activator.
func (e *Engine) Activate(ctx context.Context, id string, stage agentv1.Stage) error {
	a := &activation{id: id, stage: stage}
	defer e.activations.join(a)()
	if err := e.awaitPool(ctx, id); err != nil {
		return err
	}
	activate := func(ctx context.Context, v *inventory.Volume) error {
		if err := e.checkActivation(v); err != nil {
			return err
		}
		if err := e.usage.Admit(v); err != nil {
			e.backups.Yield(id) // for the caller's next try
			return err
		}
		if err := e.activateTogether(ctx, a); err != nil || a.done && v.LV.Active {
			return err
		}
		a.tried = true
		if lvm.IsRAID(v.LV.Type) {
			defer e.inventory.RequestScan() // it may start to sync
		}
		return e.executor.Activate(ctx, v, tags.Advance(v.LV.Tags, stage))
	}
	err := e.withVolume(ctx, id, activate)
	if errors.Is(err, errBatchFailed) {
		return e.withVolume(ctx, id, activate)
	}
	return err
}

// checkActivation says why a volume cannot be activated now, or is nil.
func (e *Engine) checkActivation(v *inventory.Volume) error {
	if err := e.pools.Unusable(v); err != nil {
		return err
	}
	switch {
	case e.cfg.Node.NoActivation:
		return errors.New("the agent runs with --no-activation, so volumes cannot be used")
	case v.Deleting():
		return fmt.Errorf("volume %s is being deleted", v.ID())
	}
	return nil
}

// awaitPool waits, without the lvm lock, until a thin volume's pool has been checked and activated.
func (e *Engine) awaitPool(ctx context.Context, id string) error {
	var start *pools.Start
	err := e.withVolume(ctx, id, func(_ context.Context, v *inventory.Volume) error {
		if v.LV.Type == lvm.Thin {
			start = e.pools.Await(v.Group)
		}
		return nil
	})
	if start == nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.life, cancel)()
	return start.Wait(ctx)
}

// Advance implements csinode.Activator.
func (e *Engine) Advance(ctx context.Context, id string, stage agentv1.Stage) error {
	return e.withVolume(ctx, id, func(ctx context.Context, v *inventory.Volume) error {
		return e.executor.Tag(ctx, v, tags.Advance(v.LV.Tags, stage))
	})
}

// Deactivate implements csinode.Activator. A volume that is being deleted is left to its order.
func (e *Engine) Deactivate(ctx context.Context, id string) error {
	return e.withVolume(ctx, id, func(ctx context.Context, v *inventory.Volume) error {
		if e.cfg.Node.NoActivation || v.Deleting() {
			return nil
		}
		defer e.orders.Retry(id)
		if e.usage.DeferDeactivation(v) {
			return nil
		}
		if lvm.IsRAID(v.LV.Type) {
			return e.deactivateArray(ctx, id)
		}
		if err := e.executor.Deactivate(ctx, v); err != nil {
			return err
		}
		if pool := v.Group.Pool; pool != nil && pool.Health != "" {
			e.inventory.RequestScan() // a failed pool can be restarted once it is idle
		}
		return nil
	})
}

// deactivateArray leaves an array that is syncing to the plan, which deactivates it once it is whole.
func (e *Engine) deactivateArray(ctx context.Context, id string) error {
	e.scan(ctx, false)
	defer e.inventory.RequestScan()
	v := e.inventory.Volume(id)
	if v == nil || plan.Syncing(v.LV) && v.Tags.Unsynced && !v.LV.Open {
		return nil
	}
	whole := e.inventory.Err() == nil && v.Group.Whole(v.LV)
	if err := e.executor.Deactivate(ctx, v); err != nil || !whole {
		return err
	}
	_ = e.executor.Tag(ctx, v, tags.SetUnsynced(v.LV.Tags, false)) // if the tag stays, the plan checks the array again
	return nil
}
