// Package space looks after the space in a node's thin pools: it measures who holds it, follows how
// fast it goes, and gives back what file systems have freed. The work itself runs without the lvm lock.
//
// Its times are multiples of the scan interval, which is a minute unless a flag says otherwise.
package space

import (
	"log/slog"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/jobs"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/published"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
)

// Config is what a Gauge and a Trimmer need.
type Config struct {
	Inventory *inventory.Inventory
	Published *published.State
	Jobs      *jobs.Runner
	// Obstacle says why no thin volume can be made or removed in a pool now, or is nil.
	Obstacle func(*plan.Group) *agentv1.Problem
	// PublishStatus has each pool described again.
	PublishStatus func()
	ScanInterval  time.Duration
	Logger        *slog.Logger
}

// pools returns the node's own volume groups that have a thin pool.
func (c Config) pools() (groups []*plan.Group) {
	for _, g := range c.Inventory.Groups() {
		if g.VG != nil && g.Pool != nil && !g.Foreign {
			groups = append(groups, g)
		}
	}
	return groups
}

// unfit says why a pool must be left alone, or is "". Measuring and trimming both take some of its metadata
// space, of which it may have used this percentage. A pool that is out of data space needs them most.
func (c Config) unfit(g *plan.Group, metadataPercent float64) string {
	switch pool := g.Pool; {
	case !pool.Active || pool.Kernel == nil || g.VG.PoolMetadata(pool) == nil:
		return "the pool is not running"
	case pool.Suspended || pool.Health != "" && pool.Health != lvm.HealthOutOfData || c.Inventory.Unreadable(g.VG.UUID) != nil || c.Obstacle(g) != nil:
		return "the pool is unhealthy"
	case pool.MetadataPercent >= metadataPercent:
		return "the pool is short of metadata space"
	}
	return ""
}

func warning(reason, message string) *v1.Warning {
	const limit = 1000
	return &v1.Warning{Reason: reason, Message: api.Clip(message, limit)}
}

func usedBytes(pool *lvm.LV) int64 { return plan.Share(pool.Size, pool.DataPercent) }
