// Package topcmd is `lvmplane top`.
package topcmd

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/retry"
)

// top is one run of the command.
type top struct {
	*command.App
	filter       v1.VolumeFilter
	order        string
	interval     time.Duration
	limit, count int
	format       render.Format
	noHeaders    bool
	// screen is nil unless each sample is drawn over the last.
	screen *screen
}

// Command returns the command.
func Command(a *command.App) *cobra.Command {
	t := &top{App: a}
	cmd := &cobra.Command{
		Use: "top [NAME]", Short: "Show the IOPS, throughput and latency of the volumes that are in use",
		Long: `Show the IOPS, throughput and latency of the volumes that are in use, busiest first.

At a terminal it redraws until Ctrl-C. Into a pipe or a file it prints one sample, or --count of them.`,
		Example: "  lvmplane top --claim shop/ --sort-by latency\n  lvmplane top --interval 10s --count 0 >io.log",
		Args:    command.Takes, ValidArgsFunction: a.Positions(command.VolumeNames),
		PreRunE: t.prepare, RunE: a.Connected(t.run),
	}
	flags := cmd.Flags()
	flags.StringVar(&t.order, "sort-by", api.ByIOPS, "the `order`: "+strings.Join(api.IOOrders(), ", "))
	command.CompleteFlag(cmd, "sort-by", command.OneOf(api.IOOrders()...))
	flags.DurationVar(&t.interval, "interval", api.DefaultIOInterval, "how long each sample takes")
	flags.IntVar(&t.limit, "limit", 0, "show only the first `number` of volumes (default: what fits the terminal, or all)")
	flags.IntVar(&t.count, "count", 0, "stop after this `number` of samples; 0 is never (default: 0 at a terminal, otherwise 1)")
	flags.BoolVar(&t.noHeaders, "no-headers", false, "print only the volumes' rows")
	command.OutputFlag(cmd, &t.format, "wide", "json", "yaml")
	a.FilterFlags(cmd, &t.filter)
	a.ByIDFlag(cmd)
	return cmd
}

func (t *top) prepare(cmd *cobra.Command, _ []string) error {
	t.order = strings.ToLower(t.order)
	switch {
	case !slices.Contains(api.IOOrders(), t.order):
		return command.Usagef("--sort-by %q: use one of %s", t.order, strings.Join(api.IOOrders(), ", "))
	case t.interval < api.MinIOInterval || t.interval > api.MaxIOInterval:
		return command.Usagef("--interval %s: use %s to %s", t.interval, api.MinIOInterval, api.MaxIOInterval)
	case t.limit < 0 || t.limit > api.MaxIOVolumes:
		return command.Usagef("--limit %d: use 0 to %d", t.limit, api.MaxIOVolumes)
	case t.count < 0:
		return command.Usagef("--count is negative")
	}
	if t.Options.Timeout > 0 {
		t.Options.Timeout += t.interval // A sample is not slow for taking its interval.
	}
	if t.count != 1 && !t.format.IsDocument() && t.Env.Getenv("TERM") != "dumb" {
		t.screen = screenOf(t.Env.Out)
	}
	if t.screen == nil && !cmd.Flags().Changed("count") {
		t.count = 1
	}
	return nil
}

func (t *top) run(ctx context.Context, c *client.Client, args []string) error {
	if len(args) > 0 {
		volume, err := t.GetVolume(ctx, c, args[0])
		if err != nil {
			return err
		}
		t.filter.Name, t.filter.ById = volume.GetId(), true
	}
	if t.screen != nil {
		t.Note("Measuring for %s...", t.interval)
	}
	var sample *v1.SampleIoResponse
	for taken := 0; t.count == 0 || taken < t.count; taken++ {
		var err error
		sample, err = c.IO.SampleIo(ctx, t.request())
		if t.count == 0 && errors.Is(ctx.Err(), context.Canceled) {
			return nil // That is how it ends.
		} else if err != nil {
			return err
		}
		if err := t.show(sample, taken == 0); err != nil {
			return err
		}
		if sample.GetSampledNodes() == 0 && taken+1 != t.count { // No node may have been asked, and then no time has passed.
			_ = retry.Sleep(ctx, t.interval) // The next call reports an interruption.
		}
	}
	if sample.GetSampledNodes() == 0 && len(sample.GetUnsampledNodes()) > 0 {
		return errors.New("no node gave figures")
	}
	return nil
}

func (t *top) request() *v1.SampleIoRequest {
	limit := cmp.Or(t.limit, api.MaxIOVolumes)
	if t.screen != nil {
		_, height := t.screen.size()
		limit = min(limit, height)
	}
	return &v1.SampleIoRequest{Filter: &t.filter, Interval: durationpb.New(t.interval), OrderBy: t.order, Limit: int32(limit)}
}

func (t *top) show(sample *v1.SampleIoResponse, first bool) error {
	warnings := warningsOf(sample)
	if t.screen != nil {
		rows := strings.Split(strings.TrimSuffix(t.table(sample), "\n"), "\n")
		return t.screen.draw(slices.Concat([]string{summary(sample) + "   (Ctrl-C quits)", totals(sample)}, warnings, []string{""}, rows))
	}
	for _, warning := range warnings {
		t.Note("%s", warning)
	}
	if t.format.IsDocument() {
		if t.format == render.YAML && !first {
			t.Say("---")
		}
		return render.Message(t.Out, t.format, sample)
	}
	if t.count != 1 && !t.noHeaders {
		if !first {
			t.Say("")
		}
		t.Say("%s", summary(sample))
	}
	switch shown := len(sample.GetVolumes()); {
	case shown == 0 && len(warnings) == 0:
		t.Note("No volumes in use found.")
	case t.limit == 0 && shown < int(sample.GetActiveVolumes()):
		t.Note("These are the first %d of %d volumes; a filter shows others.", shown, sample.GetActiveVolumes())
	}
	return t.Print(t.table(sample))
}
