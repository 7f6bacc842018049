// Package leader is the control plane's state and decisions for one term of
// leadership. It knows no network and no etcd: calls come in as methods, and
// writes go out through a Journal.
//
// It wires together the packages under ../internal, which own the lock, the
// records and the API's handlers. What it keeps is what concerns the cluster as a
// whole: the spec, the conditions and recovery.
package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/conditions"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/backups"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/feed"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/ioapi"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/moveapi"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/moves"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodeapi"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodes"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/operationapi"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/operations"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/schedules"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumeapi"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

// The defaults of Config's durations.
const (
	DefaultNodeTimeout      = 15 * time.Second
	DefaultNodeExpiry       = 24 * time.Hour
	DefaultDegradedAfter    = 2 * time.Minute
	DefaultKeptDeleteExpiry = 30 * 24 * time.Hour
	DefaultGrace            = 30 * time.Second
)

// stuckAfter is far above the longest hold of the lock, which is a new spec for a large fleet.
const stuckAfter = 30 * time.Second

// Journal is where a term's writes go.
type Journal interface {
	// Commit applies ops atomically, and only if this leader still leads. With no
	// ops it proves just that. It returns the number of commits made so far. Any
	// error ends the term.
	Commit(ctx context.Context, ops []records.Op) (sequence uint64, err error)
}

// Config is a leader's settings. A zero duration takes its default.
type Config struct {
	ClusterID string
	// Replica names this replica in the status.
	Replica string
	// NodeTimeout is the silence after which a node is Unreachable, and NodeExpiry
	// that after which it is removed, where there is no platform.
	NodeTimeout, NodeExpiry time.Duration
	// KeptDeleteExpiry is how long a delete waits for a removed node or volume group to return.
	KeptDeleteExpiry time.Duration
	// DegradedAfter is how long a node may be unavailable before it counts.
	DegradedAfter time.Duration
	// Grace is how long nodes have to report to a new or recovering leader.
	Grace time.Duration
	// Platform is set under Kubernetes, which then reports through the Observe methods.
	Platform bool
	// SpecSource, if set, says where the spec is edited. ApplyCluster is then refused.
	SpecSource string
	Logger     *slog.Logger
	// Stores opens the spec's backup stores. Without it they all fail.
	Stores StoreOpener
	// Verify is for tests. After each change, every sum and index is rebuilt from
	// the records, and the term ends if one differs.
	Verify bool
}

// The services whose RPCs are methods of Leader.
type (
	volumeService    = volumeapi.Service
	nodeService      = nodeapi.Service
	operationService = operationapi.Service
	moveService      = moveapi.Service
	rollbackService  = volumeapi.Rollbacks
	ioService        = ioapi.Service
)

// Leader serves the API and the agents for one term. It has a method for each
// RPC but Backup. The messages that its methods return share memory with it and
// must not be changed.
type Leader struct {
	*volumeService
	*nodeService
	*operationService
	*moveService
	*ioService
	*backupService
	*rollbackService

	cfg      Config
	log      *slog.Logger
	pipeline *commit.Pipeline
	hub      *feed.Hub
	feed     *feed.Feed[v1.Cluster]

	// These are guarded by the pipeline's lock.
	cluster    *cluster.State
	volumes    *volumes.Table
	nodes      *nodes.Table
	operations *operations.Table
	moves      *moves.Table
	progress   rolloutProgress
	platform   platform
	strangers  strangers
	backups    *backups.Table
	schedules  *schedules.Table
}

// New returns a leader for a store's contents, which it takes over. Calls may be
// made at once; none that changes anything returns before Run has committed it.
func New(cfg Config, set *records.Set, journal Journal) (*Leader, error) {
	cfg.ClusterID = cmp.Or(cfg.ClusterID, api.DefaultClusterID)
	cfg.NodeTimeout = cmp.Or(cfg.NodeTimeout, DefaultNodeTimeout)
	cfg.NodeExpiry = cmp.Or(cfg.NodeExpiry, DefaultNodeExpiry)
	cfg.DegradedAfter = cmp.Or(cfg.DegradedAfter, DefaultDegradedAfter)
	cfg.KeptDeleteExpiry = cmp.Or(cfg.KeptDeleteExpiry, DefaultKeptDeleteExpiry)
	cfg.Grace = cmp.Or(cfg.Grace, DefaultGrace)
	if err := set.Check(cfg.ClusterID); err != nil {
		return nil, err
	}
	l := &Leader{cfg: cfg, log: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)), progress: rolloutProgress{at: time.Now()}, strangers: strangers{}}
	l.pipeline = commit.New(journal, set.Sequence, tables{l})
	l.pipeline.Update(func(tx *commit.Tx) { l.load(tx, set) })
	if err := l.pipeline.Err(); err != nil {
		return nil, err
	}
	l.ioService = ioapi.New(l.pipeline, l.volumes, l.nodes)
	l.nodeService = nodeapi.New(l.pipeline, l.cluster, l.volumes, l.nodes, l.operations)
	l.operationService = operationapi.New(l.pipeline, l.cluster, l.nodes, l.operations)
	l.moveService = moveapi.New(l.pipeline, l.cluster, l.volumes, l.nodes, l.operations, l.moves, cfg.Platform)
	l.rollbackService = volumeapi.NewRollbacks(l.volumeService, cfg.Platform)
	return l, nil
}

func (l *Leader) load(tx *commit.Tx, set *records.Set) {
	cfg := l.cfg
	history := cluster.BeginTerm(tx, set.Meta, cfg.ClusterID, cfg.Grace)
	if history.Recovering() {
		l.log.Warn("recovering from the nodes' disks", "why", "the store was restored, or its last leader was recovering")
		history.BeginRecovery(tx, history.Lineage())
	}
	l.hub = feed.NewHub(l.pipeline, history.Term().GetId())
	l.feed = feed.New[v1.Cluster](l.hub, "c", 1<<10)
	l.cluster = cluster.Load(set.Cluster, history, cfg.Platform)
	if stored := set.Cluster.GetConditions(); !slices.Equal(stored, conditions.Known(stored)) {
		l.cluster.Edit(tx, func(record *storev1.Cluster) { record.Conditions = conditions.Known(stored) })
	}
	l.volumes = volumes.New(l.cluster, l.hub, l.log)
	settings := nodes.Config{Timeout: cfg.NodeTimeout, Expiry: cfg.NodeExpiry, Grace: cfg.Grace, Platform: cfg.Platform, Logger: l.log}
	l.nodes = nodes.Load(tx, settings, l.cluster, l.volumes, l.hub, set.Nodes)
	l.volumes.Load(tx, l.nodes, set.Volumes)
	l.operations = operations.Load(tx, l.cluster, l.volumes, l.nodes, l.hub, l.log, set.Operations)
	l.moves = moves.Load(tx, l.cluster, l.volumes, l.nodes, l.operations, l.log)
	l.volumeService = volumeapi.New(l.pipeline, l.cluster, l.volumes, l.nodes, l.operations, l.moves, l.log)
	l.loadBackups(set)
	l.cluster.Stale.MarkConditions(tx)
}

// Run commits changes and keeps time until ctx ends, for which it returns nil,
// or a commit fails or a call panics. After that every call answers UNAVAILABLE.
func (l *Leader) Run(ctx context.Context) error {
	defer l.backups.Tasks.Stop()
	var clock sync.WaitGroup
	defer clock.Wait()
	clock.Go(l.keepTime)
	return l.pipeline.Run(ctx)
}

// Stuck fails while the leader's lock has been held for so long that it is unlikely to be given up.
func (l *Leader) Stuck() error {
	if held := l.pipeline.LockedFor(); held > stuckAfter {
		return fmt.Errorf("the leader has held its lock for %s, and answers nobody", held.Round(time.Second))
	}
	return nil
}

// keepTime does all that depends on the clock alone, until the term is over.
func (l *Leader) keepTime() {
	ticker := time.NewTicker(l.nodes.TickInterval())
	defer ticker.Stop()
	for {
		select {
		case <-l.pipeline.Done():
			return
		case <-ticker.C:
			l.pipeline.Update(l.tick)
		}
	}
}

func (l *Leader) tick(tx *commit.Tx) {
	now := time.Now()
	l.nodes.Tick(tx, now)
	l.volumes.ExpireKept(tx, now, l.cfg.KeptDeleteExpiry)
	if l.cluster.History.Tick(tx, now) {
		l.endRecovery(tx)
	}
	if l.platform.rejection != "" {
		l.followSource(tx) // what it was refused for, such as a class's volumes, may be gone
	}
	l.tickBackups(tx, now)
	l.cluster.Stale.Tick(tx)
	if counts := l.nodes.Counts(); counts.NotReady+counts.Unreachable > 0 || l.cluster.RollingOut() {
		l.cluster.Stale.MarkConditions(tx)
	}
	// The conditions stay current even while no commit gets through.
	l.evaluate(tx)
}

// tables is the leader as its pipeline sees it.
type tables struct{ l *Leader }

func (t tables) Settle(tx *commit.Tx) {
	for t.l.nodes.Settle(tx); t.l.moves.Settle(tx); {
		t.l.nodes.Settle(tx)
	}
}

func (t tables) Verify() error {
	if l := t.l; l.cfg.Verify {
		return errors.Join(l.volumes.Verify(), l.nodes.Verify(), l.operations.Verify(), l.moves.Verify())
	}
	return nil
}

func (t tables) Prepare(tx *commit.Tx) {
	t.l.advanceBackups(tx)
	t.l.evaluate(tx)
}

func (t tables) Announce(b *commit.Batch) {
	l := t.l
	l.nodes.Announce(b)
	l.volumes.Announce(b)
	l.backups.Announce(b)
	l.operations.Announce(b)
	l.moves.Announce(b)
	if l.cluster.Stale.TakeStatus() {
		l.feed.Add(feed.Event[v1.Cluster]{Now: l.clusterView()})
	}
	l.hub.Announce(b)
}
