package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

// HowToFollow gives the command that shows an operation's progress.
func HowToFollow(id string) string {
	return "follow it with lvmplane get operations " + id + " --watch"
}

// NoteOperation names the operation that a call has started. An older control plane gives no id.
func (a *App) NoteOperation(id string) {
	if id != "" {
		a.Note("This is operation/%s.", id)
	}
}

// NoteInterruption says, if the user has stopped waiting, that the work has not stopped.
func (a *App) NoteInterruption(ctx context.Context, work, id string) {
	switch {
	case ctx.Err() == nil:
	case id == "":
		a.Note("Stopped waiting; %s goes on.", work)
	default:
		a.Note("Stopped waiting; %s goes on: %s", work, HowToFollow(id))
	}
}

// Outcome says how an operation ended, for a caller who wanted another end.
func Outcome(o *v1.Operation) error {
	verb := strings.ToLower(o.GetState())
	if o.GetState() == api.OperationCancelled {
		verb = "was cancelled"
	}
	return errors.New(render.Join(": ", "operation/"+o.GetId()+" "+verb, o.GetReason(), o.GetMessage()))
}

// AwaitOperation shows an operation's progress, and returns it once it has finished in any way.
func (a *App) AwaitOperation(ctx context.Context, c *client.Client, id string) (*v1.Operation, error) {
	display := operationDisplay{bar: render.NewProgress(a.Env.Err)}
	defer display.bar.Close()
	return FollowOperation(ctx, c, id, display.show)
}

// AwaitSuccess is AwaitOperation for work that has to succeed. If the user stops waiting, it says that the work goes on.
func (a *App) AwaitSuccess(ctx context.Context, c *client.Client, work, id string) (*v1.Operation, error) {
	operation, err := a.AwaitOperation(ctx, c, id)
	if err != nil {
		a.NoteInterruption(ctx, work, id)
		return nil, err
	}
	if operation.GetState() != api.OperationSucceeded {
		return nil, Outcome(operation)
	}
	return operation, nil
}

// FollowOperation calls each with every state of an operation but the last, which it returns.
func FollowOperation(ctx context.Context, c *client.Client, id string, each func(*v1.Operation)) (*v1.Operation, error) {
	var last *v1.Operation
	err := c.OperationSource(&v1.OperationFilter{Id: id}).Follow(ctx, func(changed, removed []*v1.Operation) error {
		for _, last = range slices.Concat(removed, changed) {
			if view.Finished(last) {
				return client.ErrDone
			}
		}
		if len(changed) == 0 {
			return fmt.Errorf("the control plane no longer has operation/%s, so its result is unknown; see lvmplane status", id)
		}
		each(last)
		return nil
	})
	return last, err
}

// operationDisplay draws an unfinished operation: a line for each step and each reason to wait, and a bar.
type operationDisplay struct {
	bar  *render.Progress
	said string
}

func (d *operationDisplay) show(o *v1.Operation) {
	doing := o.GetState()
	if doing == api.OperationRunning {
		doing = o.GetStep()
	}
	if line := render.Join(": ", doing, o.GetReason(), o.GetMessage()); line != d.said {
		d.bar.Say(line)
		d.said = line
	}
	if view.HasProgress(o) {
		d.bar.Show(o.GetProgress().GetDoneBytes(), o.GetProgress().GetTotalBytes(), view.Amount(o.GetProgress()))
	}
}
