package space

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/blocks"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/jobs"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/published"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
)

const (
	measureJob = "measure a pool"
	// measureLimit bounds how long a pool's metadata snapshot is held.
	measureLimit = 10 * time.Minute
	// measureMetadata is the use of a pool's metadata, in percent, from which it is not measured.
	// While a snapshot of the metadata is held, each block of it that changes takes twice the room.
	measureMetadata = 70
	// restFactor is how many times as long as a measurement took its pool is then left alone.
	restFactor = 20
	// settleShare is the part of a scan interval that a pool must be still for, so that a burst of creates is measured once.
	settleShare = 12
)

// These count scan intervals between two measurements.
const (
	whenDrifting = 5
	whenIdle     = 60
)

// Pools is a machine whose thin pools can be measured.
type Pools interface {
	// MeasurePool returns what each device of a running pool holds, by its id. It fails with context.Canceled if it gives way to other work.
	MeasurePool(ctx context.Context, vg *lvm.VG, pool *lvm.LV) (map[int64]blocks.ThinUse, error)
}

// Gauge measures one node's pools, one at a time. Its methods need the lvm lock.
type Gauge struct {
	cfg  Config
	host Pools
	// pools go by the UUID of the volume group, and measuring is one of them or "".
	pools     map[string]*gauged
	measuring string
}

// reading is what lvm2 shows of a pool. Its transaction rises whenever a volume comes or goes.
type reading struct{ transaction, used int64 }

func readingOf(pool *lvm.LV) reading { return reading{pool.Transaction, usedBytes(pool)} }

// gauged is what is known of one pool.
type gauged struct {
	history history
	// seen is the latest reading, and changedAt when it was new.
	seen      reading
	changedAt time.Time
	// measured is the reading at measuredAt, which is zero while the figures are unknown.
	measured   reading
	measuredAt time.Time
	// outdatedAt is since when the figures have been far off, or zero.
	outdatedAt time.Time
	restUntil  time.Time
	// problem says why the figures are unknown.
	problem string
}

// NewGauge returns a Gauge. With a nil host it gives only the trends.
func NewGauge(cfg Config, host Pools) *Gauge {
	return &Gauge{cfg: cfg, host: host, pools: map[string]*gauged{}}
}

// Scanned takes in a reading of lvm2, before that is published.
func (m *Gauge) Scanned() {
	pools := map[string]*gauged{}
	for _, g := range m.cfg.pools() {
		uuid := g.VG.UUID
		p := m.pools[uuid]
		if p == nil {
			p = &gauged{}
		}
		pools[uuid] = p
		if g.Pool.Active && g.Pool.Health != lvm.HealthFailed {
			p.history = p.history.add(sample{time.Now(), usedBytes(g.Pool)}, m.cfg.ScanInterval)
		} else {
			p.history = nil
		}
		if why := m.cfg.unfit(g, measureMetadata); why != "" || len(g.Volumes) == 0 {
			m.forget(uuid, p, why)
		}
	}
	for uuid, p := range m.pools {
		if pools[uuid] == nil {
			m.forget(uuid, p, "")
		}
	}
	m.pools = pools
}

// forget makes a pool's figures unknown, since old ones would mislead.
func (m *Gauge) forget(uuid string, p *gauged, why string) {
	if m.measuring == uuid {
		m.cfg.Jobs.Cancel(measureJob)
	}
	if !p.measuredAt.IsZero() {
		m.cfg.Published.PutMeasurement(uuid, nil, m.cfg.Inventory.Volumes())
	}
	p.measuredAt, p.problem = time.Time{}, why
}

// Outdate has a volume group's pool measured soon, whatever lvm2 shows of it.
func (m *Gauge) Outdate(uuid string) {
	if p := m.pools[uuid]; p != nil {
		p.changedAt = time.Now()
		p.outdate(p.changedAt)
	}
}

func (p *gauged) outdate(now time.Time) {
	if p.outdatedAt.IsZero() {
		p.outdatedAt = now
	}
}

// Tend starts a measurement if one is due. It returns when the next may be, or zero.
func (m *Gauge) Tend() (next time.Time) {
	if m.host == nil {
		return next
	}
	now := time.Now()
	for _, g := range m.cfg.pools() {
		p := m.pools[g.VG.UUID]
		if p == nil || m.measuring != "" || len(g.Volumes) == 0 || m.cfg.unfit(g, measureMetadata) != "" {
			continue
		}
		switch due := p.due(g.Pool, now, m.cfg.ScanInterval); {
		case !due.After(now):
			m.measure(g, p)
		case next.IsZero() || due.Before(next):
			next = due
		}
	}
	return next
}

// due takes in a pool's state, and returns when it is to be measured.
func (p *gauged) due(pool *lvm.LV, now time.Time, interval time.Duration) time.Time {
	if r := readingOf(pool); r != p.seen {
		p.seen, p.changedAt = r, now
	}
	drift := p.seen.used - p.measured.used
	if p.measuredAt.IsZero() || p.seen.transaction != p.measured.transaction || max(drift, -drift) >= pool.Size/100 {
		p.outdate(now)
	}
	due := p.measuredAt.Add(whenIdle * interval)
	switch {
	case !p.outdatedAt.IsZero():
		due = p.outdatedAt.Add(max(0, min(p.changedAt.Sub(p.outdatedAt)+interval/settleShare, interval)))
	case drift != 0:
		due = p.measuredAt.Add(whenDrifting * interval)
	}
	if due.Before(p.restUntil) {
		return p.restUntil
	}
	return due
}

func (m *Gauge) measure(g *plan.Group, p *gauged) {
	// The cached state changes while the job has no lock.
	pool := new(*g.Pool)
	vg := &lvm.VG{UUID: g.VG.UUID, Name: g.VG.Name, LVs: []*lvm.LV{pool, new(*g.VG.PoolMetadata(g.Pool))}}
	devices := make([]published.ThinDevice, 0, len(g.Volumes))
	for _, v := range g.Volumes {
		if v.LV.Pool == pool.Name && !v.LV.Absent && !v.Tags.Lost {
			devices = append(devices, published.DeviceOf(v.LV))
		}
	}
	var (
		uses  map[int64]blocks.ThinUse
		took  time.Duration
		start = time.Now()
	)
	m.measuring, p.outdatedAt = vg.UUID, time.Time{}
	m.cfg.Jobs.Start(jobs.Spec{
		ID: measureJob,
		Work: func(ctx context.Context, _ *jobs.Job) (err error) {
			ctx, cancel := context.WithTimeout(ctx, measureLimit)
			defer cancel()
			uses, err = m.host.MeasurePool(ctx, vg, pool)
			if took = time.Since(start); errors.Is(err, context.DeadlineExceeded) {
				return fmt.Errorf("reading the pool's metadata takes over %s", measureLimit)
			}
			return err
		},
		Finish: func(_ context.Context, err error) {
			m.measuring = ""
			p.restUntil = time.Now().Add(max(restFactor*took, m.cfg.ScanInterval/settleShare))
			switch {
			case errors.Is(err, context.Canceled) || errors.Is(err, jobs.ErrCancelled):
				p.outdate(start)
				return
			case err != nil:
				m.cfg.Logger.Warn("cannot measure a thin pool", "pool", vg.Name+"/"+pool.Name, "error", err)
				m.forget(vg.UUID, p, err.Error())
				p.restUntil = p.restUntil.Add(m.cfg.ScanInterval)
			default:
				m.cfg.Published.PutMeasurement(vg.UUID, measurement(devices, uses), m.cfg.Inventory.Volumes())
				p.measured, p.measuredAt, p.problem = readingOf(pool), start, ""
			}
			m.cfg.PublishStatus()
		},
	})
}

// measurement keeps the figures of the devices that were there before it began. If one has gone since, its id may be another's.
func measurement(devices []published.ThinDevice, uses map[int64]blocks.ThinUse) published.Measurement {
	figures := make(published.Measurement, len(devices))
	for _, device := range devices {
		if use, ok := uses[device.ID]; ok {
			figures[device] = use
		}
	}
	return figures
}

// Describe adds what is known of a volume group's pool to its status.
func (m *Gauge) Describe(uuid string, status *v1.PoolStatus) {
	p := m.pools[uuid]
	if p == nil {
		return
	}
	status.Trend = p.history.trend(status.GetMaxSizeBytes()-status.GetUsedBytes(), m.cfg.ScanInterval)
	if !p.measuredAt.IsZero() {
		status.MeasureTime = timestamppb.New(p.measuredAt)
	}
	if p.problem != "" {
		status.Warnings = append(status.Warnings, warning(api.PoolNotMeasured, "its volumes are not measured: "+p.problem))
	}
}
