package controlplane

import (
	"cmp"
	"context"
	"errors"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/folder"
	"github.com/lvmplane/lvmplane/services/controlplane/etcd"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/checkpoint"
	"github.com/lvmplane/lvmplane/services/controlplane/store"
)

// DefaultCheckpointInterval is the time between checkpoints, while the records change.
const DefaultCheckpointInterval = 20 * time.Second

// openEtcd lets a replica that was one of several go on alone, if there is a checkpoint to start from.
// Its own data will not do: the others may have gone on without it, and may still lead under the same store's name.
func (r *replica) openEtcd(ctx context.Context, member etcd.Member) (*etcd.Etcd, error) {
	database, err := etcd.Open(ctx, r.cfg.Etcd, member, r.cfg.Logger)
	if _, shrunk := errors.AsType[*etcd.NotAloneError](err); !shrunk || r.cfg.Checkpoints == nil {
		return database, err
	}
	former, failure := folder.SetAside(member.Dir)
	if failure != nil {
		return nil, errors.Join(err, failure)
	}
	r.cfg.Logger.Warn("this replica no longer has peers, so it has set its etcd data aside and starts from the checkpoint", "folder", former)
	return etcd.Open(ctx, r.cfg.Etcd, member, r.cfg.Logger)
}

// leadWithCheckpoints runs one term, under the lease between stores.
func (r *replica) leadWithCheckpoints(ctx context.Context, term *store.Term) error {
	cfg := checkpoint.Config{
		Keeper: r.cfg.Checkpoints, Interval: cmp.Or(r.cfg.CheckpointInterval, DefaultCheckpointInterval), Logger: r.cfg.Logger,
		Prepare: func(archive *store.Archive, final bool) error {
			if err := archive.Set.Check(r.cfg.ClusterID); err != nil || final {
				return err
			}
			return markRecovering(archive)
		},
		Report: func(err error) {
			check := &v1.Check{Name: "CheckpointSaved", Passed: err == nil}
			if err != nil {
				check.Message = "the control plane could not move without losing recent changes: " + err.Error()
			}
			if current := r.leader.Load(); current != nil {
				current.SetPreconditions("checkpoint", []*v1.Check{check})
			}
		},
	}
	return checkpoint.Run(ctx, cfg, term, func(ctx context.Context, journal checkpoint.Journal) error { return r.leadThrough(ctx, term, journal) })
}
