package leader

import (
	"context"
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/version"
	"github.com/lvmplane/lvmplane/services/controlplane/conditions"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/feed"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
)

// SetPreconditions replaces the control plane's checks from one source. Set them
// before Run, or a failure that the last leader reported is cleared for a moment.
func (l *Leader) SetPreconditions(source string, checks []*v1.Check) {
	l.pipeline.Update(func(tx *commit.Tx) {
		old, had := l.cluster.Checks(source)
		if had && slices.EqualFunc(old, checks, func(a, b *v1.Check) bool { return proto.Equal(a, b) }) {
			return
		}
		could := l.cluster.MayStart()
		l.cluster.SetChecks(tx, source, checks)
		if l.cluster.MayStart() != could {
			l.nodes.InvalidateAll(tx)
		}
	})
}

// evaluate brings the conditions, and the work that they report on, up to date.
func (l *Leader) evaluate(tx *commit.Tx) {
	tx.Settle()
	if !l.cluster.Stale.Conditions() {
		return
	}
	if l.informed() {
		l.updateConditions(tx, time.Now())
	}
	l.updateIntent(tx)
	l.cluster.Stale.ConditionsComputed()
}

func (l *Leader) updateConditions(tx *commit.Tx, now time.Time) {
	removalWaitsFor := l.advanceRemoval(tx)
	rollout := l.measureRollout(tx, now)
	in := conditions.Input{
		State: l.cluster.Management(), Generation: l.cluster.Generation(), Preconditions: l.cluster.Preconditions(),
		Rejection: l.platform.rejection, DegradedAfter: l.cfg.DegradedAfter, Rollout: rollout, RemovalWaitsFor: removalWaitsFor,
		Mismatches: l.mismatches(),
	}
	if s := l.cluster.Spec(); s != nil {
		in.Tolerated = s.Tolerated
		for _, class := range s.Classes {
			in.Classes = append(in.Classes, conditions.Class{Name: class.Name, Ready: int(l.nodes.ClassStatus(class.Name).GetReadyNodes())})
		}
	}
	for n := range l.nodes.Troubled() {
		s := n.Record().GetStanding()
		in.Troubled = append(in.Troubled, conditions.Node{
			Name: n.Name(), Since: s.GetUnavailableTime().AsTime(), Replacing: n.Facts().Replacing, DrainedAt: n.Facts().DrainedAt,
			FailedPreconditions: s.GetFailedPreconditions(), FailedGroups: s.GetFailedGroups(),
		})
	}
	previous := l.cluster.Record().GetConditions()
	next := conditions.Compute(previous, in, now)
	if slices.Equal(previous, next) {
		return
	}
	for _, c := range next {
		if old := conditions.Find(previous, c.GetType()); old.GetStatus() != c.GetStatus() || old.GetReason() != c.GetReason() {
			l.log.Info("a condition changed", "type", c.GetType(), "status", c.GetStatus(), "reason", c.GetReason(), "message", c.GetMessage())
		}
	}
	l.cluster.Edit(tx, func(record *storev1.Cluster) {
		record.Conditions = next
		record.History = conditions.Record(record.GetHistory(), previous, next, now)
	})
}

// awaitConditions lets the conditions catch up with the changes made so far, for a read that shows them.
func (l *Leader) awaitConditions(ctx context.Context) {
	var computed <-chan struct{}
	l.pipeline.Locked(func() { computed = l.cluster.Stale.NextConditions() })
	if computed != nil {
		l.pipeline.AwaitBriefly(ctx, computed)
	}
}

func (l *Leader) clusterView() *v1.Cluster {
	record, nodes, counts := l.cluster.Record(), l.nodes.Counts(), l.volumes.Counts()
	status := &v1.ClusterStatus{
		Conditions: record.GetConditions(), History: record.GetHistory(), Preconditions: l.cluster.Preconditions(),
		Leader: l.cfg.Replica, ControlPlaneVersion: version.String(), Recovering: l.cluster.History.Recovering(),
		BackupStores: l.backups.StoreStatuses(), Schedules: l.schedules.Statuses(), PendingClaims: l.platform.claims.pending,
		Nodes: &v1.NodeCounts{
			Ready: int32(nodes.Ready), NotReady: int32(nodes.NotReady), Unreachable: int32(nodes.Unreachable),
			Cordoned: int32(nodes.Cordoned), Unselected: int32(nodes.Unlisted), Simulated: int32(nodes.Simulated),
		},
		Volumes: &v1.VolumeCounts{
			Volumes: counts.Listed[volumes.KindVolume], Snapshots: counts.Listed[volumes.KindSnapshot],
			Lost: counts.Lost, Missing: counts.Missing, Unhealthy: counts.Unhealthy, Unclaimed: counts.Unclaimed, KeptDeletes: new(counts.KeptDeletes()),
			UnconfirmedDeletes: counts.Unconfirmed,
		},
	}
	if s := l.cluster.Spec(); s != nil {
		for _, class := range s.Classes {
			sums := l.nodes.ClassStatus(class.Name)
			sums.Default, sums.Thin = class == s.Default, class.Pool != nil
			status.DeviceClasses = append(status.DeviceClasses, sums)
		}
	}
	return &v1.Cluster{
		Id: l.cfg.ClusterID, Spec: record.GetSpec(), Generation: record.GetGeneration(), Version: l.cluster.Version(),
		SpecSource: l.cfg.SpecSource, Deleting: record.GetDeleting(), Status: status,
	}
}

// GetCluster implements ClusterService.
func (l *Leader) GetCluster(ctx context.Context, _ *v1.GetClusterRequest) (*v1.GetClusterResponse, error) {
	l.awaitConditions(ctx)
	p, err := l.clusterListing().Page(ctx, 1, "")
	if err != nil {
		return nil, err
	}
	return &v1.GetClusterResponse{Cluster: p.Items[0], WatchToken: p.WatchToken}, nil
}

// WatchCluster implements ClusterService. A change of counts or capacity alone is sent within half a second.
func (l *Leader) WatchCluster(ctx context.Context, req *v1.WatchClusterRequest, send func(*v1.WatchClusterResponse) error) error {
	l.awaitConditions(ctx)
	return l.clusterListing().Watch(ctx, req.GetWatchToken(), func(changed, _ []*v1.Cluster, token string) error {
		return send(&v1.WatchClusterResponse{Cluster: changed[0], WatchToken: token})
	})
}

func (l *Leader) clusterListing() feed.Listing[v1.Cluster, *v1.Cluster] {
	return feed.Listing[v1.Cluster, *v1.Cluster]{
		Feed: l.feed, Passes: func(*v1.Cluster) bool { return true },
		After: func(string) iter.Seq2[string, *v1.Cluster] {
			return func(yield func(string, *v1.Cluster) bool) { yield("", l.clusterView()) }
		},
	}
}
