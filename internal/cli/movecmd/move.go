// Package movecmd has the commands that take volumes to other nodes and classes.
package movecmd

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// Move returns `volume move`.
func Move(a *command.App) *cobra.Command {
	var request v1.MoveVolumesRequest
	var wait bool
	cmd := &cobra.Command{
		Use: "move NAME...", Short: "Move volumes to another node or class", Args: command.Takes, ValidArgsFunction: a.Names(command.VolumeNames),
		Long: `Move volumes, with their snapshots, to another node, another class, or both. They are copied while in use.
Under Kubernetes their pod is then evicted, and starts again on the target. Elsewhere the move waits until they
are unstaged. Interrupting this command does not stop the move; lvmplane operation cancel does, until it commits.`,
		Example: `  lvmplane volume move db --node node-2 --dry-run
  lvmplane volume move db --class fast`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			for _, flag := range []string{"node", "class"} {
				// An unset shell variable must not leave the choice to the control plane.
				if f := cmd.Flags().Lookup(flag); f.Changed && f.Value.String() == "" {
					return command.Usagef("--%s is empty", flag)
				}
			}
			return nil
		},
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			request.Node, request.ById = command.TrimKind("node", request.GetNode()), a.ByID
			for _, reference := range args {
				name, err := a.Resolve(ctx, c, "volume", reference)
				if err != nil {
					return err
				}
				request.Volumes = append(request.Volumes, name)
			}
			return move(ctx, a, c, &request, args, wait)
		}),
	}
	a.NodeFlag(cmd, &request.Node, "the node to move to; by default the one with the most room")
	a.ClassFlag(cmd, &request.DeviceClass, "the device class to move to, if not the volume's own")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "only show the target, the bytes to copy and the pause to expect")
	cmd.Flags().BoolVar(&wait, "wait", true, "show the progress until the volumes have moved")
	cmd.Flags().BoolVarP(&request.LeaveSnapshots, "yes", "y", false, "do not ask before leaving snapshots behind, as a move to a thick class does")
	a.ByIDFlag(cmd)
	return cmd
}

func move(ctx context.Context, a *command.App, c *client.Client, request *v1.MoveVolumesRequest, references []string, wait bool) error {
	if request.GetDeviceClass() != "" && !request.GetDryRun() && !request.GetLeaveSnapshots() {
		if err := askAboutSnapshots(ctx, a, c, request); err != nil {
			return err
		}
	}
	response, err := c.Moves.MoveVolumes(ctx, request)
	if err != nil {
		return err
	}
	moves := response.GetMoves()
	if len(moves) == 0 {
		a.Say("nothing to move: %s there already", subjectOf(references))
		return nil
	}
	if err := showPlan(a, moves); err != nil {
		return err
	}
	switch {
	case request.GetDryRun():
		a.Say("nothing was changed (dry run)")
	case !wait:
		a.Note("To see the progress, %s", howToFollow(moves))
	default:
		return await(ctx, a, c, moves)
	}
	return nil
}

func subjectOf(references []string) string {
	if len(references) == 1 {
		return "volume/" + command.TrimKind("volume", references[0]) + " is"
	}
	return "the volumes are"
}

// askAboutSnapshots lets a request leave snapshots behind, if it would and the user agrees.
func askAboutSnapshots(ctx context.Context, a *command.App, c *client.Client, request *v1.MoveVolumesRequest) error {
	request.DryRun = true
	plan, err := c.Moves.MoveVolumes(ctx, request)
	request.DryRun = false
	var left []string
	for _, m := range plan.GetMoves() {
		left = append(left, m.GetLeftSnapshots()...)
	}
	if err != nil || len(left) == 0 {
		return err
	}
	request.LeaveSnapshots = true
	return a.Confirm(ctx, fmt.Sprintf("Class %s is thick, and cannot hold snapshots. Leave %s behind (%s)?",
		request.GetDeviceClass(), render.Count(len(left), "snapshot"), strings.Join(left, ", ")))
}

// showPlan prints a row for each move.
func showPlan(a *command.App, moves []*v1.PlannedMove) error {
	var table render.Table
	table.Add("VOLUMES", "SNAPSHOTS", "FROM", "TO", "CLASS", "COPY", "PAUSE", "OPERATION")
	for _, m := range moves {
		names, snapshots := contents(m.GetMove())
		size, pause := "", ""
		if m.GetPause() != nil { // One that was under way has no figures.
			size = quantity.Format(m.GetCopyBytes())
			pause = "~" + m.GetPause().AsDuration().String()
		}
		table.Add(strings.Join(names, ","), fmt.Sprint(snapshots), m.GetMove().GetSourceNode(), m.GetMove().GetTargetNode(), classes(m.GetMove()), size, pause, m.GetOperation().GetId())
	}
	if err := table.Flush(a.Out); err != nil {
		return err
	}
	for _, m := range moves {
		if m.GetInUse() {
			a.Note("%s is in use: it is copied meanwhile, and the move ends once it has been unstaged.", label(m.GetMove()))
		}
		if m.GetPauseBytes() > 0 {
			a.Note("%s is thick, so %s are read again during the pause.", label(m.GetMove()), quantity.Format(m.GetPauseBytes()))
		}
		if left := m.GetLeftSnapshots(); len(left) > 0 {
			a.Note("These snapshots stay on %s: %s.", m.GetMove().GetSourceNode(), strings.Join(left, ", "))
		}
	}
	return nil
}

// contents returns the names of a move's volumes, and counts its snapshots.
func contents(m *v1.Move) (volumes []string, snapshots int) {
	for _, v := range m.GetVolumes() {
		if v.GetSnapshot() {
			snapshots++
		} else {
			volumes = append(volumes, v.GetName())
		}
	}
	return volumes, snapshots
}

// label names a move by its volumes or, if it has none, by its snapshots.
func label(m *v1.Move) string {
	volumes, _ := contents(m)
	var names []string
	for _, v := range m.GetVolumes() {
		switch {
		case !v.GetSnapshot():
			names = append(names, "volume/"+v.GetName())
		case len(volumes) == 0:
			names = append(names, "snapshot/"+v.GetName())
		}
	}
	return strings.Join(names, ", ")
}

// classes returns the classes that a move's volumes have on the target.
func classes(m *v1.Move) string {
	var names []string
	for _, v := range m.GetVolumes() {
		if !slices.Contains(names, v.GetTargetClass()) {
			names = append(names, v.GetTargetClass())
		}
	}
	return strings.Join(names, ",")
}
