package engine

import (
	"log/slog"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/space"
)

// simulatedFilesystems is a Host that stands in for the CSI Node service's knowledge of mounted file systems.
type simulatedFilesystems interface {
	space.Filesystems
	// FilesystemUse returns, by id, each volume that has had a file system, with nil for one that is no longer mounted.
	FilesystemUse() map[string]*v1.FilesystemUse
}

func (e *Engine) newSpace(log *slog.Logger) (*space.Gauge, *space.Trimmer) {
	cfg := space.Config{
		Inventory: e.inventory, Published: e.published, Jobs: e.jobs, Obstacle: e.pools.Obstacle, ScanInterval: e.cfg.ScanInterval, Logger: log,
		PublishStatus: func() {
			e.published.EditStatus(func(status *agentv1.NodeStatus) {
				for _, g := range status.GetGroups() {
					e.describePool(g)
				}
			})
		},
	}
	pools, _ := e.cfg.Host.(space.Pools)
	filesystems, _ := e.cfg.Host.(space.Filesystems)
	gauge := space.NewGauge(cfg, pools)
	return gauge, space.NewTrimmer(cfg, filesystems, gauge.Outdate)
}

// SetFilesystemUse implements csinode.UseReporter.
func (e *Engine) SetFilesystemUse(id string, use *v1.FilesystemUse) {
	e.published.SetFilesystemUse(id, use)
}

func (e *Engine) publishSimulatedFilesystems() {
	if host, ok := e.cfg.Host.(simulatedFilesystems); ok {
		for id, use := range host.FilesystemUse() {
			e.SetFilesystemUse(id, use)
		}
	}
}

func (e *Engine) describePool(g *agentv1.Group) {
	if pool := g.GetThinPool(); pool != nil {
		pool.MeasureTime, pool.Warnings = nil, nil
		e.gauge.Describe(g.GetUuid(), pool)
		e.trimmer.Describe(g.GetUuid(), pool)
	}
}

// earliest returns the earliest of some times. Those after the first count only if they are not zero.
func earliest(first time.Time, others ...time.Time) time.Time {
	for _, t := range others {
		if !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	return first
}
