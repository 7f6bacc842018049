package schedules

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/apierr"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/backups"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
)

const (
	// retryAfter is how long after it began a backup or a snapshot that failed is tried again.
	retryAfter = 10 * time.Minute
	// A schedule makes, and deletes, at most so many at each look.
	startsAtOnce, deletesAtOnce = 64, 64
	// snapshotsPerNode is how many a node is given at once, so that its pods' volumes do not wait behind them.
	snapshotsPerNode = 2
	// maxBacklog is the count of unfinished operations on backups above which retention waits.
	maxBacklog = 1024
)

// attempt is what came of trying to start a volume's backup or snapshot.
type attempt struct {
	// started is zero if it was refused.
	started time.Time
	refusal string
	// snapshot is kept, since one that its node refuses leaves no record.
	snapshot *volumes.Volume
}

func (t *Table) selects(s *schedule, v *volumes.Volume) (*v1.Claim, bool) {
	if state := v.State(); state != api.VolumeReady && state != api.VolumeLost && state != api.VolumeMissing {
		return nil, false
	}
	claim, details := t.backups.ClaimOf(v)
	if s.ByClaim {
		return claim, claim != nil && s.Selects(claim.GetNamespace(), details.GetLabels())
	}
	return claim, s.Selects("", v.Record().GetIdentity().GetLabels())
}

// survey works out what each selected volume is owed, and deletes what has expired.
func (t *Table) survey(tx *commit.Tx, s *schedule, now time.Time) {
	resultsOf := func(id string) []result { return t.scheduledBackups(s.Schedule, id) }
	if s.Store == "" {
		snapshots := t.scheduledSnapshots(s.Schedule)
		resultsOf = func(id string) []result { return snapshots[id] }
	}
	s.rows, s.owed = nil, nil
	settled := true
	var gone []result
	for v := range t.Volumes.All(volumes.KindVolume) {
		claim, selected := t.selects(s, v)
		if !selected {
			continue
		}
		results := resultsOf(v.ID())
		row := &v1.ScheduledVolume{Schedule: s.Name, VolumeId: v.ID(), VolumeName: v.Name(), Claim: claim}
		owes, mayStart := s.assess(row, v, results, now)
		s.rows, settled = append(s.rows, row), settled && !owes
		if mayStart {
			s.owed = append(s.owed, v)
		}
		if len(gone) >= deletesAtOnce {
			continue
		}
		if old := expired(results, s.Keep, s.Zone); len(old) > 0 && !t.backups.Rechecking(s.Store, v.ID()) {
			gone = append(gone, old...)
		}
	}
	// Until a store has been listed, a backup on record may be gone, and the one that is kept with it.
	if s.Store == "" || t.Stores.Get(s.Store).Ready() {
		t.prune(tx, s, gone[:min(len(gone), deletesAtOnce)])
		if settled && !s.due.IsZero() {
			t.settle(tx, s, s.due)
		}
	}
	if status := s.sumUp(); !proto.Equal(status, s.status) {
		s.status = status
		t.Cluster.Stale.MarkSums()
	}
}

// assess completes a volume's row. It reports whether the volume lacks the latest run, and whether that may be started now.
func (s *schedule) assess(row *v1.ScheduledVolume, v *volumes.Volume, results []result, now time.Time) (owes, mayStart bool) {
	var lastGood, last result
	busy := false
	for _, r := range results {
		last, busy = r, busy || r.condition == pending
		if r.condition == good {
			lastGood = r
		}
	}
	row.LastGood, row.LastGoodTime = lastGood.name, stamp(lastGood.instant)
	lacks := func(run time.Time) bool {
		return !run.IsZero() && lastGood.created.Before(run) && v.Record().GetIdentity().GetCreateTime().AsTime().Before(run)
	}
	row.Overdue, row.Message = lacks(s.previous), last.message
	if !lacks(s.due) {
		return false, false
	}
	tried := s.attempts[v.ID()]
	if tried.snapshot != nil {
		tried.refusal = tried.snapshot.Problem().GetMessage()
	}
	row.Message = cmp.Or(tried.refusal, last.message, "it waits for its turn")
	failedLately := !last.created.Before(s.due) && now.Sub(last.created) < retryAfter
	return true, !busy && !failedLately && now.Sub(tried.started) >= retryAfter
}

func (s *schedule) sumUp() *v1.ScheduleStatus {
	status := &v1.ScheduleStatus{Name: s.Name, Volumes: int64(len(s.rows)), NextRunTime: stamp(s.next)}
	for _, row := range s.rows {
		if row.GetOverdue() {
			status.OverdueVolumes++
		}
		if at := row.GetLastGoodTime(); at != nil && (status.GetOldestGoodTime() == nil || at.AsTime().Before(status.GetOldestGoodTime().AsTime())) {
			status.OldestGoodTime = at
		}
	}
	return status
}

// prune deletes results. One that is in use is refused, and comes up again.
func (t *Table) prune(tx *commit.Tx, s *schedule, gone []result) {
	for _, r := range gone {
		tx.Separately(func() {
			var err error
			switch c := call.New("delete", r.name); {
			case r.snapshot != nil:
				err = t.Maker.Discard(tx, c, r.snapshot)
			case t.backups.Unfinished() < maxBacklog:
				_, err = t.backups.Delete(tx, c, r.backup)
			default:
				return
			}
			if err == nil {
				t.Log.Info("deleting what a schedule no longer keeps", "schedule", s.Name, "name", r.name)
			}
		})
	}
}

// startOwed starts the volumes whose nodes have room. The others keep their places, and have no snapshot until their turn.
func (t *Table) startOwed(tx *commit.Tx, s *schedule, now time.Time) {
	if len(s.owed) == 0 {
		return
	}
	onNode, perNode, room := map[string]int{}, snapshotsPerNode, startsAtOnce
	if s.Store != "" {
		onNode, perNode, room = t.backups.Uploads(), t.backups.UploadsPerNode(), backups.MaxUploads
		for _, n := range onNode {
			room -= n
		}
	}
	s.owed = slices.DeleteFunc(s.owed, func(v *volumes.Volume) bool {
		if room <= 0 {
			return false
		}
		if _, counted := onNode[v.Node()]; !counted && s.Store == "" {
			onNode[v.Node()] = t.snapshotsUnderWay(v.Node())
		}
		if onNode[v.Node()] >= perNode && !t.away(v) {
			return false
		}
		tx.Separately(func() { s.attempts[v.ID()] = t.start(tx, s, v, now) })
		if !s.attempts[v.ID()].started.IsZero() {
			onNode[v.Node()]++
			room--
		}
		return true
	})
}

// away reports whether a volume's node is past waiting for, so that its volumes get the refusal that says so.
func (t *Table) away(v *volumes.Volume) bool {
	n := t.Nodes.Get(v.Node())
	return n == nil || n.Unreachable()
}

func (t *Table) snapshotsUnderWay(node string) (count int) {
	for v := range t.Volumes.On(node).Busy() {
		if v.Kind() == volumes.KindSnapshot && v.Phase() == volumes.Creating {
			count++
		}
	}
	return count
}

func (t *Table) start(tx *commit.Tx, s *schedule, v *volumes.Volume, now time.Time) attempt {
	name, tried := nameFor(s.Schedule, v, s.due), attempt{started: now}
	var err error
	switch {
	case v.Dropped() || v.Phase() == volumes.Deleting:
		return attempt{}
	case s.Store == "":
		tried.snapshot, err = t.Maker.Snapshot(tx, call.New("create snapshot", name), v, name, map[string]string{api.LabelSchedule: s.Name})
	default:
		_, err = t.backups.Create(tx, call.New("create backup", name), backups.Request{Volume: v, Store: t.Stores.Get(s.Store), Schedule: s.Name})
	}
	if err != nil {
		return attempt{refusal: apierr.Message(err)}
	}
	return tried
}
