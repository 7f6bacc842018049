package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// scheduleSource is a Source that has schedules, as the leader does. A released interface gains no method.
type scheduleSource interface {
	ListScheduledVolumes(context.Context, *v1.ListScheduledVolumesRequest) (*v1.ListScheduledVolumesResponse, error)
}

// backupGauges has the series of backup stores and schedules.
type backupGauges struct {
	store    []gauge[*v1.BackupStoreStatus]
	schedule []gauge[*v1.ScheduleStatus]
	volume   []gauge[*v1.ScheduledVolume]
}

func newBackupGauges() backupGauges {
	store, schedule, volume := []string{"store"}, []string{"schedule"}, []string{"schedule", "volume", "claim_namespace", "claim"}
	return backupGauges{
		store: []gauge[*v1.BackupStoreStatus]{
			newGauge("backup_store_failed", "Whether the backup store has failed its last check.", store,
				func(s *v1.BackupStoreStatus, emit emit) { emit(number(s.GetState() == api.StoreFailed)) }),
			newGauge("backup_store_ready_backups", "Backups that are Ready.", store,
				func(s *v1.BackupStoreStatus, emit emit) { emit(float64(s.GetReadyBackups())) }),
			newGauge("backup_store_damaged_backups", "Backups that are Damaged or Missing.", store,
				func(s *v1.BackupStoreStatus, emit emit) { emit(float64(s.GetDamagedBackups())) }),
		},
		schedule: []gauge[*v1.ScheduleStatus]{
			newGauge("schedule_volumes", "Volumes that the schedule selects.", schedule,
				func(s *v1.ScheduleStatus, emit emit) { emit(float64(s.GetVolumes())) }),
			newGauge("schedule_overdue_volumes", "Volumes for which a run has given nothing good, and the next is due.", schedule,
				func(s *v1.ScheduleStatus, emit emit) { emit(float64(s.GetOverdueVolumes())) }),
		},
		volume: []gauge[*v1.ScheduledVolume]{
			newGauge("schedule_last_good_timestamp_seconds", "The instant of the volume's last good backup or snapshot from the schedule, or 0 if it has none.", volume,
				func(v *v1.ScheduledVolume, emit emit) { emit(float64(v.GetLastGoodTime().GetSeconds())) }),
			newGauge("schedule_overdue", "Whether a run has given nothing good for the volume, and the next is due.", volume,
				func(v *v1.ScheduledVolume, emit emit) { emit(number(v.GetOverdue())) }),
		},
	}
}

func (g backupGauges) describe(ch chan<- *prometheus.Desc) {
	describe(ch, g.store)
	describe(ch, g.schedule)
	describe(ch, g.volume)
}

func (g backupGauges) collect(out sink, source Source, status *v1.ClusterStatus) {
	for _, store := range status.GetBackupStores() {
		collect(out, g.store, store, store.GetName())
	}
	for _, schedule := range status.GetSchedules() {
		collect(out, g.schedule, schedule, schedule.GetName())
	}
	lister, ok := source.(scheduleSource)
	if !ok || len(status.GetSchedules()) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	var last [2]string
	for token := ""; ; {
		page, _ := lister.ListScheduledVolumes(ctx, &v1.ListScheduledVolumesRequest{PageSize: api.DefaultPageSize, PageToken: token}) // a term that has ended has no more
		for _, v := range page.GetVolumes() {
			// One repeated series would fail the whole scrape, and a recovery can leave two volumes of one name.
			if key := [2]string{v.GetSchedule(), v.GetVolumeName()}; key != last {
				last = key
				collect(out, g.volume, v, v.GetSchedule(), v.GetVolumeName(), v.GetClaim().GetNamespace(), v.GetClaim().GetName())
			}
		}
		if token = page.GetNextPageToken(); token == "" {
			return
		}
	}
}
