// Package rollbackcmd has the command that takes a volume back to a snapshot.
package rollbackcmd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/render"
)

type options struct {
	to, saveAs                 string
	restart, dryRun, yes, wait bool
}

// Command returns `volume rollback`.
func Command(a *command.App) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use: "rollback NAME --to SNAPSHOT", Short: "Take a volume back to one of its snapshots", Args: command.Takes, ValidArgsFunction: a.Positions(command.VolumeNames),
		Long: `Give a thin volume the content of one of its snapshots. The volume keeps its claim and its size, and the snapshot
stays. What the volume holds now is saved as a new snapshot, so you can roll back to that in turn.
The rollback waits until the volume is not in use. Interrupting this command does not stop it; lvmplane operation cancel does.`,
		Example: `  lvmplane volume rollback db --to db-monday --dry-run
  lvmplane volume rollback shop/data-db-0 --to monday --restart-pods`,
		PreRunE: func(*cobra.Command, []string) error {
			if o.to == "" {
				return command.Usagef("name the snapshot with --to")
			}
			return nil
		},
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			return rollBack(ctx, a, c, args[0], o)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&o.to, "to", "", "the `snapshot` to go back to, or the name of its VolumeSnapshot")
	flags.StringVar(&o.saveAs, "save-as", "", "the `name` of the snapshot that saves the present content; by default VOLUME-before-rollback-TIME")
	flags.BoolVar(&o.restart, "restart-pods", false, "under Kubernetes, evict the pods that use the volume, within their disruption budgets")
	flags.BoolVar(&o.dryRun, "dry-run", false, "only check, and say what would be done")
	flags.BoolVarP(&o.yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&o.wait, "wait", true, "wait until the volume has been rolled back")
	a.ByIDFlag(cmd)
	command.CompleteFlag(cmd, "to", a.Names(command.SnapshotNames))
	return cmd
}

func rollBack(ctx context.Context, a *command.App, c *client.Client, reference string, o options) error {
	volume, err := a.GetVolume(ctx, c, reference)
	if err != nil {
		return err
	}
	snapshot, err := findSnapshot(ctx, a, c, volume, o.to)
	if err != nil {
		return err
	}
	request := &v1.RollBackVolumeRequest{Volume: volume.GetId(), Snapshot: snapshot.GetId(), ById: true, SaveAs: o.saveAs, RestartPods: o.restart, DryRun: true}
	plan, err := c.Rollbacks.RollBackVolume(ctx, request)
	if err != nil {
		return err
	}
	name := "volume/" + volume.GetName()
	a.Say("%s goes back to snapshot/%s, which is %s old.", name, snapshot.GetName(), render.Age(snapshot.GetCreateTime(), time.Now()))
	explain(a, plan)
	if o.dryRun {
		a.Say("nothing was changed (dry run)")
		return nil
	}
	if !o.yes {
		if err := a.Confirm(ctx, "Roll "+name+" back?"); err != nil {
			return err
		}
	}
	// With the name that was shown, a call that is repeated after a failover starts no second rollback.
	request.SaveAs, request.DryRun = plan.GetRollback().GetSavedName(), false
	started, err := c.Rollbacks.RollBackVolume(ctx, request)
	if err != nil {
		return err
	}
	id := started.GetOperation().GetId()
	if !o.wait {
		a.Say("%s is being rolled back; %s", name, command.HowToFollow(id))
		return nil
	}
	a.NoteOperation(id)
	if _, err := a.AwaitSuccess(ctx, c, "the rollback", id); err != nil {
		return err
	}
	a.Say("%s rolled back", name)
	return nil
}

// explain says what a rollback involves.
func explain(a *command.App, plan *v1.RollBackVolumeResponse) {
	a.Say("What it holds now is saved as snapshot/%s.", plan.GetRollback().GetSavedName())
	switch pods := strings.Join(plan.GetPods(), ", "); {
	case pods != "" && plan.GetRollback().GetRestartPods():
		a.Say("These pods are restarted: %s.", pods)
	case pods != "":
		a.Say("The rollback waits until you have stopped these pods, unless you pass --restart-pods: %s.", pods)
	case plan.GetRollback().GetInUse():
		a.Say("It is in use, and the rollback waits until it is not.")
	}
	for _, warning := range plan.GetWarnings() {
		a.Note("Warning: %s.", warning)
	}
	if id := plan.GetOperation().GetId(); id != "" {
		a.Note("This rollback is under way already, as operation/%s.", id)
	}
}

// findSnapshot returns the snapshot that a reference means: by its own name or id, or by that of its VolumeSnapshot.
func findSnapshot(ctx context.Context, a *command.App, c *client.Client, volume *v1.Volume, reference string) (*v1.Snapshot, error) {
	name, err := a.Resolve(ctx, c, "snapshot", reference)
	if err != nil {
		return nil, err
	}
	named, absent := c.Volumes.GetSnapshot(ctx, &v1.GetSnapshotRequest{Snapshot: name, ById: a.ByID})
	if err := command.UnlessNotFound(true, absent); err != nil {
		return nil, err
	}
	var found []*v1.Snapshot
	if object := volumeSnapshot(volume, reference); object != "" && !a.ByID {
		if found, err = c.SnapshotSource(&v1.VolumeFilter{Claim: object}).List(ctx); err != nil {
			return nil, err
		}
	}
	if absent == nil && !slices.ContainsFunc(found, func(s *v1.Snapshot) bool { return s.GetId() == named.GetSnapshot().GetId() }) {
		found = append(found, named.GetSnapshot())
	}
	switch len(found) {
	case 0:
		return nil, absent
	case 1:
		return found[0], nil
	}
	var candidates []string
	for _, s := range found {
		candidates = append(candidates, fmt.Sprintf("the snapshot named %q (id %s)", s.GetName(), s.GetId()))
	}
	return nil, fmt.Errorf("%q can mean %s; give the id", reference, strings.Join(candidates, " or "))
}

// volumeSnapshot reads a reference as NAMESPACE/NAME, or as a NAME beside the volume's claim. It returns "" if it is neither.
func volumeSnapshot(volume *v1.Volume, reference string) string {
	namespace, name, qualified := strings.Cut(reference, "/")
	if !qualified {
		namespace, name = volume.GetClaim().GetNamespace(), reference
	}
	if len(validation.IsDNS1123Label(namespace)) > 0 || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return ""
	}
	return namespace + "/" + name
}
