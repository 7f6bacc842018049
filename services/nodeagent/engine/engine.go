// Package engine runs one node's storage. It wires the agent's parts together, holds the
// config, and decides what is done next: a scan, a step of the plan, an order or a backup.
// Each of those runs under the lvm lock, which the CSI Node service's calls take too.
package engine

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/backups"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/blocks"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/copier"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/executor"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/jobs"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/metrics"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/orders"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/pools"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/published"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/reconcile"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/session"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/space"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/transfers"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/usage"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
)

// Defaults for Config.
const (
	DefaultScanInterval = time.Minute
	DefaultTimeout      = 2 * time.Minute
)

// Config is what an Engine needs.
type Config struct {
	Node  plan.Node
	Host  Host
	Peers Peers
	// ScanInterval is how often lvm2 is read when nothing else calls for it.
	ScanInterval time.Duration
	// Timeout is how long one lvm process may take.
	Timeout time.Duration
	// Standing and Applied are what Remember was last given, if anything.
	Standing *agentv1.Config
	Applied  int64
	// Remember is told, and must not block, when the config that holds without a
	// leader or the applied generation changes.
	Remember func(standing *agentv1.Config, applied int64)
	Logger   *slog.Logger
	// Metrics may be nil.
	Metrics prometheus.Registerer
	// VolumeMetrics adds the I/O of each active volume to them.
	VolumeMetrics bool
	// StoreTransport carries the requests to backup stores. Nil: the network.
	StoreTransport http.RoundTripper
}

// Mounts is what the CSI Node service knows of a volume's use.
type Mounts interface {
	InUse(csinode.Volume) (bool, error)
	ApplyLimits(csinode.Volume) error
	// Flush writes out what lvm2's own freeze would not reach, before a volume is copied.
	Flush(context.Context, csinode.Volume) error
}

// Engine is one node's.
type Engine struct {
	cfg Config
	// life ends when Run does. Commands run under it, not under a caller's context.
	life  context.Context
	stop  context.CancelFunc
	awake chan struct{}
	// scanned is closed after the first attempt to read lvm2.
	scanned      chan struct{}
	stateWarning atomic.Pointer[v1.Warning]

	inventory  *inventory.Inventory
	published  *published.State
	executor   *executor.Executor
	usage      *usage.Tracker
	jobs       *jobs.Runner
	pools      *pools.Manager
	copier     *copier.Copier
	transfers  *transfers.Manager
	backups    *backups.Manager
	endpoint   *agentv1.PeerEndpoint
	reconciler *reconcile.Reconciler
	orders     *orders.Queue
	gauge      *space.Gauge
	trimmer    *space.Trimmer

	activations activations

	mu sync.Mutex
	// The rest is guarded by mu.
	session       *session.Session
	config        *agentv1.Config
	configChanged bool
	applied       int64
	notReadyUntil time.Time
}

// New returns an Engine that does nothing until it is run.
func New(cfg Config) *Engine {
	cfg.ScanInterval = cmp.Or(cfg.ScanInterval, DefaultScanInterval)
	cfg.Timeout = cmp.Or(cfg.Timeout, DefaultTimeout)
	log := cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	e := &Engine{
		cfg: cfg, awake: make(chan struct{}, 1), scanned: make(chan struct{}),
		published: published.New(), config: cfg.Standing, applied: cfg.Applied,
	}
	e.life, e.stop = context.WithCancel(context.Background())
	meter := metrics.New(cfg.Metrics, e.gauges)
	if cfg.Metrics != nil && cfg.VolumeMetrics {
		cfg.Metrics.MustRegister(e.ioMeter().Collector(log))
	}
	e.inventory = inventory.New(inventory.Config{
		Node: cfg.Node, Host: cfg.Host, ScanInterval: cfg.ScanInterval, Timeout: cfg.Timeout, Wake: e.wake, Logger: log, Metrics: meter,
	})
	e.executor = executor.New(e.life, executor.Config{
		Host: cfg.Host, Inventory: e.inventory, Published: e.published, Timeout: cfg.Timeout, Logger: log, Metrics: meter,
	})
	e.usage = usage.New(e.published, e.wake)
	e.jobs = jobs.New(e.life, jobs.Config{Lock: e.executor, Progress: e.published, Wake: e.wake})
	poolHost, _ := cfg.Host.(pools.Host)
	e.pools = pools.New(pools.Config{
		Host: poolHost, Inventory: e.inventory, Executor: e.executor, Usage: e.usage, Jobs: e.jobs, Scan: e.scan,
		Started: func() { e.orders.RetryAll() }, Logger: log,
	})
	blockHost, _ := cfg.Host.(blocks.Host)
	e.copier = copier.New(e.life, copier.Config{
		Host: blockHost, Inventory: e.inventory, Executor: e.executor, Usage: e.usage, Pools: e.pools, Scan: e.scan, Wake: e.wake, Logger: log,
	})
	e.transfers = e.newTransfers(log, meter)
	e.reconciler = reconcile.New(reconcile.Config{
		Host: cfg.Host, Inventory: e.inventory, Executor: e.executor, Usage: e.usage, Jobs: e.jobs, Pools: e.pools,
		ScanInterval: cfg.ScanInterval, Logger: log,
	})
	e.backups = backups.New(backups.Config{Inventory: e.inventory, Copier: e.copier, Jobs: e.jobs, Transport: cfg.StoreTransport})
	e.gauge, e.trimmer = e.newSpace(log)
	e.orders = orders.New(orders.Config{
		Host: cfg.Host, Inventory: e.inventory, Executor: e.executor, Usage: e.usage, Jobs: e.jobs, Pools: e.pools, Scan: e.scan,
		ScanInterval: cfg.ScanInterval, Timeout: cfg.Timeout, Logger: log, Metrics: meter,
		Copier: e.copier, Transfers: e.transfers, Backups: e.backups, Trim: e.trimmer.Ask,
	})
	return e
}

// Run works until ctx ends, and returns when all that it started has. Mounts may be nil.
func (e *Engine) Run(ctx context.Context, mounts Mounts) {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer e.jobs.Wait()
	defer e.stop()
	defer context.AfterFunc(ctx, e.stop)()
	e.usage.SetMounts(mounts)
	if filesystems, ok := mounts.(space.Filesystems); ok {
		e.trimmer.SetFilesystems(filesystems)
	}
	watcher.Go(func() { e.inventory.Watch(ctx) })
	if e.endpoint != nil {
		watcher.Go(func() { e.transfers.Listen(ctx, e.cfg.Peers.Listener) })
	}

	timer := time.NewTimer(0)
	defer timer.Stop()
	for e.executor.Lock(ctx) == nil {
		next := e.work(ctx)
		e.executor.Unlock()
		if wait := time.Until(next); wait > 0 {
			timer.Reset(wait)
			select {
			case <-e.awake:
			case <-timer.C:
			case <-ctx.Done():
			}
		}
	}
}

// wake tells Run that there may be something to do.
func (e *Engine) wake() {
	select {
	case e.awake <- struct{}{}:
	default:
	}
}

// work does the one most urgent thing, and returns when there may be another.
func (e *Engine) work(ctx context.Context) time.Time {
	inv := e.inventory
	last := inv.Input().Config
	stream, configChanged := e.accept()
	scanRequested := inv.TakeScanRequest()

	now := time.Now()
	switch {
	case scanRequested || !now.Before(inv.NextScan()) || configChanged && (inv.Patched() || inv.Stale()):
		e.scan(ctx, true)
		return now
	case configChanged && sameGroups(last, inv.Input().Config):
		// As when a leader goes and the next comes: the inventory holds, and only the plan may not.
		e.reconciler.Replan()
		e.publishStatus()
		return now
	case configChanged:
		e.survey(ctx)
		return now
	}
	if stream != nil {
		stream.StartReporting()
	}
	if inv.Stale() {
		e.orders.Stall(inv.Err())
		return inv.NextScan()
	}
	spaceDue := e.gauge.Tend()
	e.trimmer.Tend()
	if worked := e.reconciler.RunStep(ctx, stream); worked {
		return now
	}
	next, worked := e.orders.Serve(ctx)
	if worked {
		return now
	}
	if worked := e.transfers.Sweep(ctx) || e.executor.Backup(ctx); worked {
		return now
	}
	return earliest(inv.NextScan(), next, spaceDue)
}

// accept takes in the leader's config and requests together, so that no order runs ahead of the config that came with it.
func (e *Engine) accept() (stream *session.Session, configChanged bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var requests []*session.Request
	if e.session != nil {
		requests = e.session.Accept()
	}
	e.orders.Add(requests)
	e.inventory.SetConfig(e.config)
	configChanged = e.configChanged
	e.configChanged = false
	if configChanged {
		e.orders.RetryAll()
		e.transfers.SetLimits(e.config.GetTransfers())
	}
	return e.session, configChanged
}

func sameGroups(a, b *agentv1.Config) bool {
	return a.GetGeneration() == b.GetGeneration() &&
		slices.EqualFunc(a.GetGroups(), b.GetGroups(), func(x, y *agentv1.GroupConfig) bool { return proto.Equal(x, y) })
}

// scan reads lvm2, and the disks too if they may have changed, and brings all that depends on them up to date.
func (e *Engine) scan(ctx context.Context, withDisks bool) {
	pvsChanged := e.inventory.Scan(ctx, withDisks)
	if ctx.Err() != nil {
		return
	}
	if pvsChanged {
		e.orders.RetryAll() // a disk may be back
	}
	if e.inventory.Err() == nil {
		e.orders.Scanned()
	}
	e.survey(ctx)
	select {
	case <-e.scanned:
	default:
		e.executor.DelayBackup(e.cfg.ScanInterval) // a create should not have to wait for the first one
		close(e.scanned)
	}
}

// survey works out the volume groups, the volumes and the plan from the last scan and the config, and publishes them.
func (e *Engine) survey(ctx context.Context) {
	e.inventory.Survey(ctx)
	e.reconciler.Replan()
	if e.inventory.Err() == nil {
		e.gauge.Scanned()
		e.publishAll()
		e.publishSimulatedFilesystems()
	} else {
		e.publishStatus()
	}
}

func (e *Engine) gauges() metrics.State {
	e.mu.Lock()
	defer e.mu.Unlock()
	return metrics.State{Status: e.published.Status(), Volumes: e.published.VolumeCount(), Connected: e.session != nil}
}
