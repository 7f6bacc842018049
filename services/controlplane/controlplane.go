// Package controlplane runs one replica of the control plane: its etcd, its
// listeners and, while it is elected, the leader.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/lvmplane/lvmplane/internal/version"
	"github.com/lvmplane/lvmplane/services/controlplane/etcd"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
	"github.com/lvmplane/lvmplane/services/controlplane/metrics"
	"github.com/lvmplane/lvmplane/services/controlplane/server"
	"github.com/lvmplane/lvmplane/services/controlplane/store"
)

// replica is the state that outlasts a term.
type replica struct {
	cfg     Config
	archive *store.Archive
	metrics *server.Metrics
	etcd    *etcd.Etcd
	router  *server.Router
	csi     *server.CSI
	// store is nil until etcd has started, and leader except during a term.
	store  atomic.Pointer[store.Store]
	leader atomic.Pointer[leader.Leader]
	// etcdObserved is set once the router has had a report of etcd's health.
	etcdObserved atomic.Bool
}

// Run serves until ctx ends, then gives up the leadership and returns nil.
func Run(ctx context.Context, cfg Config) error {
	for _, listener := range []net.Listener{cfg.API, cfg.Agents, cfg.CSI, cfg.HTTP} {
		if listener != nil {
			defer func() { _ = listener.Close() }()
		}
	}
	err := cfg.complete()
	if err != nil {
		return err
	}
	r := &replica{cfg: cfg, csi: server.NewCSI()}
	if r.archive, err = readBackup(cfg.Restore, cfg.ClusterID); err != nil {
		return err
	}
	gatherer, err := r.exportMetrics()
	if err != nil {
		return err
	}

	group, groupCtx := errgroup.WithContext(ctx)
	if cfg.HTTP != nil {
		// The probes answer while etcd waits for its peers.
		probes := server.Probes{Ready: r.ready, Alive: r.alive, Metrics: gatherer, Pprof: cfg.Pprof, Logger: cfg.Logger}
		group.Go(func() error { return probes.Serve(groupCtx, cfg.HTTP) })
	}
	if cfg.CSI != nil {
		group.Go(func() error { return r.csi.Serve(groupCtx, cfg.CSI, r.metrics, r.ready) })
	}
	group.Go(func() error { return r.serve(groupCtx) })
	if err := group.Wait(); ctx.Err() == nil || !errors.Is(err, ctx.Err()) {
		return err
	}
	return nil
}

func (r *replica) serve(ctx context.Context) error {
	cfg, self := r.cfg, r.cfg.candidate()
	member := etcd.Member{Name: cfg.Name, Dir: cfg.DataDir, APIAddress: self.API, TLS: cfg.TLS, ServerName: cfg.ServerName}
	database, err := r.openEtcd(ctx, member)
	if err != nil {
		return err
	}
	defer database.Close()
	state := store.New(database.Client, store.Config{
		Prefix: cfg.EtcdPrefix, Self: self, Lease: cfg.Lease, Dialer: &net.Dialer{}, Alone: database.Alone(), Logger: cfg.Logger,
	})
	listeners, err := server.New(server.Config{
		API: cfg.API, Agents: cfg.Agents, Self: self, ClusterID: cfg.ClusterID,
		TLS: cfg.TLS, ServerName: cfg.ServerName, Reviewer: cfg.Reviewer,
		Store: state, Join: http.HandlerFunc(database.ServeJoin), Metrics: r.metrics, Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	r.etcd, r.router = database, listeners.Router
	r.csi.Attach(listeners.Router)
	r.store.Store(state)
	cfg.Logger.Info("serving", "name", cfg.Name, "version", version.String(), "api", self.API, "agents", self.Agents, "tls", cfg.TLS.Enabled())

	// Raft's leadership moves before ours does, so that the next leader's first write is not lost in the move.
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	group, running := errgroup.WithContext(running)
	group.Go(func() error {
		select {
		case <-ctx.Done():
			database.StepAside()
			stop()
		case <-running.Done():
		}
		return nil
	})
	group.Go(func() error { return listeners.Run(running) })
	group.Go(func() error { return database.Maintain(running, r.observeEtcd) })
	group.Go(func() error { return state.Run(running, r.lead) })
	return group.Wait()
}

func (r *replica) observeEtcd(health etcd.Health) {
	r.metrics.EtcdSize.Set(float64(health.SizeBytes))
	r.metrics.EtcdQuota.Set(float64(health.QuotaBytes))
	r.router.SetEtcdChecks(health.Checks(), len(health.Alarms) > 0)
	r.etcdObserved.Store(true)
}

func (r *replica) ready(ctx context.Context) error {
	state := r.store.Load()
	if state == nil {
		return errors.New("etcd is starting, or waiting for its peers")
	}
	if err := state.Ping(ctx); err != nil {
		return fmt.Errorf("etcd does not answer: %w", err)
	}
	return nil
}

// alive fails while this replica's leader is stuck. It keeps its lease, so no other could take over.
func (r *replica) alive() error {
	if current := r.leader.Load(); current != nil {
		return current.Stuck()
	}
	return nil
}

func (r *replica) moveSource() metrics.MoveSource {
	if current := r.leader.Load(); current != nil {
		return current
	}
	return nil
}

func (r *replica) metricsSource() metrics.Source {
	if current := r.leader.Load(); current != nil {
		return current
	}
	return nil
}
