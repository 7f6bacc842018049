package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

func (a *app) getOperationsCommand() *cobra.Command {
	var filter v1.OperationFilter
	cmd := command.Get(a.App, "operation", "List long work, and how far it has come", view.Operations(), func(c *client.Client, id string) client.Source[*v1.Operation] {
		filter.Id = id
		return c.OperationSource(&filter)
	})
	cmd.Use = "operations [ID]"
	cmd.Long = "List long work, oldest first: all that is unfinished, and the latest finished operations of each kind."
	cmd.Aliases = append(cmd.Aliases, "ops", "op")
	cmd.ValidArgsFunction = a.Positions(operationIDs)
	a.NodeFlag(cmd, &filter.Node, "only those on this node")
	kinds := api.OperationKinds()
	cmd.Flags().StringVar(&filter.Kind, "kind", "", "only those of this `kind`: "+strings.Join(kinds, ", "))
	command.CompleteFlag(cmd, "kind", command.OneOf(kinds...))
	cmd.Flags().BoolVar(&filter.Unfinished, "unfinished", false, "only those that have not finished")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if filter.GetKind() == "" {
			return nil
		}
		known := slices.IndexFunc(kinds, func(kind string) bool { return strings.EqualFold(kind, filter.GetKind()) })
		if known < 0 {
			return command.Usagef("--kind %q: use one of %s", filter.GetKind(), strings.Join(kinds, ", "))
		}
		filter.Kind = kinds[known]
		return nil
	}
	return cmd
}

func describeOperation(ctx context.Context, c *client.Client, id string) (string, error) {
	response, err := c.Operations.GetOperation(ctx, &v1.GetOperationRequest{Id: id})
	return view.DescribeOperation(response.GetOperation(), time.Now()), err
}

func operationIDs(ctx context.Context, c *client.Client, _ []string) []string {
	return command.NamesIn(ctx, c.OperationSource(nil), (*v1.Operation).GetId)
}

func unfinishedOperationIDs(ctx context.Context, c *client.Client, _ []string) []string {
	return command.NamesIn(ctx, c.OperationSource(&v1.OperationFilter{Unfinished: true}), (*v1.Operation).GetId)
}

func (a *app) operationCommand() *cobra.Command {
	var wait, force, discard bool
	cancel := &cobra.Command{
		Use: "cancel ID", Short: "Stop an operation", Args: command.Takes, ValidArgsFunction: a.Positions(unfinishedOperationIDs),
		Long: `Ask an operation to stop, and wait until its node has stopped. One that cannot be stopped safely is refused.
lvmplane get operations -o wide shows which can be cancelled.`,
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			return a.cancelOperation(ctx, c, &v1.CancelOperationRequest{Id: command.TrimKind("operation", args[0]), Force: force, Discard: discard}, wait)
		}),
	}
	cancel.Flags().BoolVar(&wait, "wait", true, "wait until it has stopped")
	cancel.Flags().BoolVar(&force, "force", false, "for a move whose other node is gone for good: keep the copy that is left, and lose whatever was written on that node")
	cancel.Flags().BoolVar(&discard, "discard", false, "for a move that waits with the reason "+api.MoveInDoubt+": destroy the sealed copy and its snapshots")
	cmd := command.Group("operation", "Cancel long work", cancel)
	cmd.Aliases = []string{"operations", "op"}
	return cmd
}

func (a *app) cancelOperation(ctx context.Context, c *client.Client, request *v1.CancelOperationRequest, wait bool) error {
	id := request.GetId()
	response, err := c.Operations.CancelOperation(ctx, request)
	if err != nil {
		return err
	}
	operation := response.GetOperation()
	if !view.Finished(operation) {
		if !wait {
			a.Say("operation/%s is being cancelled; %s", id, command.HowToFollow(id))
			return nil
		}
		operation, err = a.AwaitOperation(ctx, c, id)
		if err != nil {
			a.NoteInterruption(ctx, "the cancellation", id)
			return err
		}
	}
	if request.GetDiscard() {
		if operation.GetState() != api.OperationSucceeded {
			return command.Outcome(operation)
		}
		a.Say("operation/%s has ended; the sealed copy on %s was discarded", id, operation.GetMove().GetSourceNode())
		return nil
	}
	if request.GetForce() && operation.GetMove() != nil {
		holder := operation.GetMove().GetSourceNode()
		if operation.GetState() == api.OperationSucceeded {
			holder = operation.GetMove().GetTargetNode()
		}
		a.Say("operation/%s has ended; what is on %s was kept", id, holder)
		return nil
	}
	if operation.GetState() != api.OperationCancelled {
		return fmt.Errorf("too late to cancel: %w", command.Outcome(operation))
	}
	a.Say("operation/%s cancelled", id)
	return nil
}
