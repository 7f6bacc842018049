// Package schedules makes backups and snapshots by the clock, and deletes those that its retention no longer keeps.
//
// It stores only the time up to which a schedule owes nothing. What a volume is owed follows from
// the backups or snapshots that it has, so a new leader goes on with a run, and missed runs are made up as one.
package schedules

import (
	"iter"
	"slices"
	"sort"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/spec"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/backups"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/feed"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

// recordsPerSecond sets how often a schedule looks at all volumes: every second up to so many, and less often above.
const recordsPerSecond = 2000

// schedule is a schedule of the spec, and how its runs stand.
type schedule struct {
	*spec.Schedule
	rec *storev1.Schedule
	// due is the latest run that is not settled, and previous the one before it. Either is zero if there is none. next is the run to come.
	previous, due, next time.Time

	nextSurvey time.Time
	// rows has the selected volumes as of the last survey, by name, and owed those that are yet to be started in this run.
	rows   []*v1.ScheduledVolume
	owed   []*volumes.Volume
	status *v1.ScheduleStatus
	// attempts has the latest of this term for each volume that is still owed.
	attempts map[string]attempt
}

// Table holds the schedules of one term.
type Table struct {
	backups.Parts
	backups *backups.Table
	// platform is set if claims are only known once the platform has said.
	platform bool
	feed     *feed.Feed[v1.ScheduledVolume]

	stored     map[string]*storev1.Schedule
	all        []*schedule
	generation int64
}

// Load takes over the stored records.
func Load(table *backups.Table, hub *feed.Hub, platform bool, stored []*storev1.Schedule) *Table {
	t := &Table{
		Parts: table.Parts, backups: table, platform: platform, feed: feed.New[v1.ScheduledVolume](hub, "r", 1),
		stored: map[string]*storev1.Schedule{}, generation: -1,
	}
	for _, rec := range stored {
		t.stored[rec.GetName()] = rec
	}
	return t
}

// Sync follows the spec. A schedule that is new, or has new times, owes nothing for the past.
func (t *Table) Sync(tx *commit.Tx) {
	if t.generation == t.Cluster.Generation() {
		return
	}
	t.generation, t.all = t.Cluster.Generation(), nil
	var wanted []*spec.Schedule
	if resolved := t.Cluster.Spec(); resolved != nil {
		wanted = resolved.Schedules
	}
	for name := range t.stored {
		if !slices.ContainsFunc(wanted, func(s *spec.Schedule) bool { return s.Name == name }) {
			delete(t.stored, name)
			tx.Separately(func() { tx.Delete(records.ScheduleKey(name)) })
		}
	}
	for _, resolved := range wanted {
		s := &schedule{Schedule: resolved, rec: t.stored[resolved.Name], attempts: map[string]attempt{}}
		if s.rec.GetTiming() != s.Timing {
			t.settle(tx, s, time.Now())
		}
		s.next = s.Next(s.rec.GetSettledTime().AsTime())
		s.status = &v1.ScheduleStatus{Name: s.Name, NextRunTime: stamp(s.Next(time.Now()))}
		t.all = append(t.all, s)
		t.Cluster.Stale.MarkStatus(tx)
	}
}

// settle records that a schedule owes no run up to a time.
func (t *Table) settle(tx *commit.Tx, s *schedule, at time.Time) {
	rec := &storev1.Schedule{}
	proto.Merge(rec, s.rec)
	rec.Name, rec.Timing, rec.SettledTime = s.Name, s.Timing, timestamppb.New(at)
	s.rec, t.stored[s.Name] = rec, rec
	s.previous, s.due = time.Time{}, time.Time{}
	clear(s.attempts)
	tx.Separately(func() { tx.Put(records.ScheduleKey(s.Name), rec) })
}

// Tick starts what is due, as far as there is room, and deletes what has expired.
func (t *Table) Tick(tx *commit.Tx, now time.Time) {
	t.Sync(tx)
	if !t.Cluster.Admits(cluster.CreateVolume) || t.Cluster.History.AwaitsFirstReport() {
		return
	}
	for _, s := range t.all {
		for !s.next.IsZero() && !s.next.After(now) {
			s.previous, s.due, s.next = s.due, s.next, s.Next(s.next)
			s.nextSurvey = now
			clear(s.attempts)
		}
		if s.ByClaim && t.platform && !t.backups.KnowsClaims() {
			continue
		}
		if !now.Before(s.nextSurvey) {
			s.nextSurvey = now.Add(time.Duration(1+t.Volumes.Len()/recordsPerSecond) * time.Second)
			t.survey(tx, s, now)
		}
		t.startOwed(tx, s, now)
	}
}

// Statuses sums up each schedule.
func (t *Table) Statuses() []*v1.ScheduleStatus {
	var all []*v1.ScheduleStatus
	for _, s := range t.all {
		all = append(all, s.status)
	}
	return all
}

// Require fails unless the spec has a schedule.
func (t *Table) Require(c call.Call, name string) error {
	if !slices.ContainsFunc(t.all, func(s *schedule) bool { return s.Name == name }) {
		return c.NotFound("the spec has no schedule %.64q", name)
	}
	return nil
}

// Listing lists the volumes of one schedule, or of all. It cannot be watched.
func (t *Table) Listing(name string) feed.Listing[v1.ScheduledVolume, *v1.ScheduledVolume] {
	after := func(key string) iter.Seq2[string, *v1.ScheduledVolume] {
		return func(yield func(string, *v1.ScheduledVolume) bool) {
			for _, s := range slices.SortedFunc(slices.Values(t.all), func(a, b *schedule) int { return strings.Compare(a.Name, b.Name) }) {
				keyOf := func(row *v1.ScheduledVolume) string {
					return s.Name + "\x00" + row.GetVolumeName() + "\x00" + row.GetVolumeId()
				}
				for _, row := range s.rows[sort.Search(len(s.rows), func(i int) bool { return keyOf(s.rows[i]) > key }):] {
					if feed.UnsetOr(name, s.Name) && !yield(keyOf(row), row) {
						return
					}
				}
			}
		}
	}
	return feed.Listing[v1.ScheduledVolume, *v1.ScheduledVolume]{Feed: t.feed, After: after}
}

func stamp(at time.Time) *timestamppb.Timestamp {
	if at.IsZero() {
		return nil
	}
	return timestamppb.New(at)
}
