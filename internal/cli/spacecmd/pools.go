package spacecmd

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

// maxWarnings is how many of the pools' warnings follow their table.
const maxWarnings = 10

// pool is the thin pool of one class on one node.
type pool struct {
	*v1.PoolStatus
	node  *v1.Node
	class string
}

func (p pool) String() string { return "the pool of class " + p.class + " on " + p.node.GetName() }

// poolsOf returns a node's pools of a class, or of all.
func poolsOf(n *v1.Node, class string) (pools []pool) {
	for _, g := range n.GetVolumeGroups() {
		if g.GetThinPool() != nil && (class == "" || class == g.GetDeviceClass()) {
			pools = append(pools, pool{g.GetThinPool(), n, g.GetDeviceClass()})
		}
	}
	return pools
}

// stopped reports whether the pool is not running, so that lvm2 gives zeros for its use.
func (p pool) stopped() bool {
	return p.GetUsedBytes() == 0 && p.GetMetadataUsedBytes() == 0 && len(p.GetWarnings()) > 0
}

func (p pool) used() cell {
	if p.stopped() {
		return size(nil)
	}
	return size(new(p.GetUsedBytes()))
}

func (p pool) percent(part, whole int64) cell {
	if p.stopped() {
		return size(nil)
	}
	percent := render.Percent(part, whole)
	return cell{text: strconv.Itoa(percent) + "%", number: new(int64(percent))}
}

func (p pool) maxSize() cell {
	if p.GetMaxSizeBytes() == 0 {
		return size(nil)
	}
	return size(new(p.GetMaxSizeBytes()))
}

// trend is nil for a node that has fallen silent, whose last trend says nothing of the present.
func (p pool) trend() *v1.PoolTrend {
	if p.node.GetState() == api.NodeUnreachable {
		return nil
	}
	return p.GetTrend()
}

func (p pool) growth() cell {
	if p.trend() == nil {
		return size(nil)
	}
	c := size(new(p.trend().GetBytesPerHour()))
	c.text += "/h"
	return c
}

func (p pool) untilFull() cell {
	if p.trend() == nil {
		return size(nil)
	}
	return cell{text: view.UntilFull(p.trend()), number: p.trend().SecondsUntilFull}
}

func poolTable() table[pool] {
	return table[pool]{
		nameColumn("NODE", func(p pool) string { return p.node.GetName() }),
		nameColumn("CLASS", func(p pool) string { return p.class }),
		{"SIZE", "sizeBytes", largestFirst, func(p pool) cell { return size(new(p.GetSizeBytes())) }},
		{"MAX-SIZE", "maxSizeBytes", largestFirst, pool.maxSize},
		{"USED", "usedBytes", largestFirst, pool.used},
		{"DATA", "dataPercent", largestFirst, func(p pool) cell { return p.percent(p.GetUsedBytes(), p.GetSizeBytes()) }},
		{"METADATA", "metadataPercent", largestFirst, func(p pool) cell { return p.percent(p.GetMetadataUsedBytes(), p.GetMetadataSizeBytes()) }},
		{"GROWTH", "growthBytesPerHour", largestFirst, pool.growth},
		{"FULL-IN", "secondsUntilFull", smallestFirst, pool.untilFull},
	}
}

// GetPools returns the command that lists thin pools.
func GetPools(a *command.App) *cobra.Command {
	var (
		filter = v1.NodeFilter{IncludeUnselected: true}
		l      layout
	)
	cmd := &cobra.Command{
		Use: "pools", Aliases: []string{"pool"}, Short: "List thin pools, and how fast each is filling", Args: command.Takes, ValidArgsFunction: cobra.NoFileCompletions,
		Long: `List thin pools: first those that will be full soonest, and then the fullest.

GROWTH is the trend of the last hour. FULL-IN is how long it takes at that rate to fill MAX-SIZE, to which the pool can grow by itself.`,
		PreRunE: func(*cobra.Command, []string) error {
			_, err := poolTable().sortColumn(l)
			return err
		},
		RunE: a.Connected(func(ctx context.Context, c *client.Client, _ []string) error {
			nodes, err := c.NodeSource(&filter).List(ctx)
			if err != nil {
				return err
			}
			var pools []pool
			for _, n := range nodes {
				pools = append(pools, poolsOf(n, filter.GetDeviceClass())...)
			}
			fullness := func(p pool) int { return render.Percent(p.GetUsedBytes(), p.GetSizeBytes()) }
			slices.SortStableFunc(pools, func(a, b pool) int { return cmp.Compare(fullness(b), fullness(a)) })
			defer noteWarnings(a, pools)
			return poolTable().print(a, l, "thin pools", pools)
		}),
	}
	a.NodeFlag(cmd, &filter.Name, "only this node's pools")
	a.ClassFlag(cmd, &filter.DeviceClass, "only this device class's pools")
	command.SelectorFlag(cmd, &filter.LabelSelector)
	l.addFlags(cmd, "full-in", poolTable().titles())
	return cmd
}

func noteWarnings(a *command.App, pools []pool) {
	total := 0
	for _, p := range pools {
		for _, w := range p.GetWarnings() {
			if total++; total <= maxWarnings {
				a.Note("warning: %s: %s", p.String(), w.GetMessage())
			}
		}
	}
	if total > maxWarnings {
		a.Note("%s; narrow the list with --node or --class", render.Count(total-maxWarnings, "more warning"))
	}
}
