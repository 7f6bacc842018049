package command

import (
	"context"
	"fmt"
	"strings"
	"sync"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/view"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// AwaitEvacuation shows the progress until the disk is Retired, since only then is it safe to pull.
// The operation, if the control plane has named one, tells of the steps after the move and of a cancellation.
func (a *App) AwaitEvacuation(ctx context.Context, c *client.Client, device *v1.Device, operationID string) error {
	display := &evacuationDisplay{total: device.GetRemainingBytes()}
	display.bar = render.NewProgress(a.Env.Err)
	defer display.bar.Close()
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	if operationID != "" {
		watcher.Go(func() {
			// If the operation cannot be followed, the disk's state still tells.
			operation, err := FollowOperation(ctx, c, operationID, display.showOperation)
			if err == nil && operation.GetState() != api.OperationSucceeded {
				stop(Outcome(operation))
			}
		})
	}
	err := c.DeviceSource(&v1.DeviceFilter{Node: device.GetNode(), Device: device.GetDisk().GetId()}).Follow(ctx, display.showDevice)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// evacuationDisplay draws the move from the disk's reports, and any later step from the operation's.
type evacuationDisplay struct {
	mu sync.Mutex
	operationDisplay
	total     int64
	afterMove bool
}

func (d *evacuationDisplay) showOperation(o *v1.Operation) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.afterMove = o.GetStep() != api.StepMoving && view.HasProgress(o)
	if d.afterMove {
		d.show(o)
	}
}

func (d *evacuationDisplay) showDevice(changed, _ []*v1.Device) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(changed) == 0 { // A new leader lists no disk until the node reports.
		d.bar.Say("the node does not report the disk; waiting")
		return nil
	}
	now := changed[0]
	why := strings.Join(now.GetReasons(), "; ")
	switch now.GetState() {
	case api.DeviceRetired:
		d.bar.Show(max(d.total, 1), max(d.total, 1), quantity.Format(d.total)+" moved")
		return client.ErrDone
	case api.DeviceEvacuating, api.DeviceInUse:
		if d.afterMove {
			return nil
		}
		if why != d.said && why != "" {
			d.bar.Say(why)
		}
		d.said = why
		d.total = max(d.total, now.GetRemainingBytes())
		moved := d.total - now.GetRemainingBytes()
		d.bar.Show(moved, d.total, quantity.Format(moved)+" of "+quantity.Format(d.total)+" moved")
		return nil
	}
	return fmt.Errorf("the evacuation has not finished, and the disk is now %s", render.Join(": ", now.GetState(), why))
}
