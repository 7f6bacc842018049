package backupcmd

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

// GetBackups returns `lvmplane get backups`.
func GetBackups(a *command.App) *cobra.Command {
	var filter v1.BackupFilter
	cmd := command.Get(a, "backup", "List backups, also those of other installations", view.Backups(), func(c *client.Client, name string) client.Source[*v1.Backup] {
		filter.Name, filter.ById = name, a.ByID
		return c.BackupSource(&filter)
	})
	cmd.ValidArgsFunction = a.Positions(Names)
	states := []string{api.BackupCreating, api.BackupReady, api.BackupFailed, api.BackupDamaged, api.BackupMissing, api.BackupDeleting}
	flags := cmd.Flags()
	storeFlag(a, cmd, &filter.Store, "only those in this backup `store`")
	flags.StringVar(&filter.Volume, "volume", "", "only those of the `volume` with this name, id or NAMESPACE/CLAIM")
	flags.StringVar(&filter.Claim, "claim", "", "only those of the claim `NAMESPACE/NAME`, or of all claims in NAMESPACE/")
	flags.StringVar(&filter.Schedule, "schedule", "", "only those that this `schedule` made")
	flags.StringSliceVar(&filter.States, "state", nil, "only those in these `states`: "+strings.Join(states, ", "))
	command.SelectorFlag(cmd, &filter.LabelSelector)
	byIDFlag(a, cmd)
	command.CompleteFlag(cmd, "state", command.OneOf(states...))
	command.CompleteFlag(cmd, "volume", a.Names(command.VolumeNames))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		for i, state := range filter.GetStates() {
			known := slices.IndexFunc(states, func(s string) bool { return strings.EqualFold(s, state) })
			if known < 0 {
				return command.Usagef("--state %q: use one of %s", state, strings.Join(states, ", "))
			}
			filter.States[i] = states[known]
		}
		return nil
	}
	return cmd
}

// GetSchedules returns `lvmplane get schedules`.
func GetSchedules(a *command.App) *cobra.Command {
	var format render.Format
	cmd := &cobra.Command{
		Use: "schedules [NAME]", Aliases: []string{"schedule"}, Short: "List the scheduled volumes, each with its last good backup or snapshot",
		Args: command.Takes, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.Connected(func(ctx context.Context, c *client.Client, args []string) error {
			rows, err := c.ScheduledVolumeSource(strings.Join(args, "")).List(ctx)
			switch {
			case err != nil:
				return err
			case format.IsDocument():
				return render.List(a.Out, format, rows)
			case len(rows) == 0:
				a.Note("No scheduled volumes found.")
				return nil
			}
			return view.ScheduledVolumes().Table(rows, format == render.Wide, time.Now()).Flush(a.Out)
		}),
	}
	command.OutputFlag(cmd, &format, "wide", "json", "yaml")
	return cmd
}
