package backups

import (
	"iter"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/feed"
)

// states has the word for each phase, from Creating on.
func states() []string {
	return []string{api.BackupCreating, api.BackupReady, api.BackupFailed, api.BackupDamaged, api.BackupMissing, api.BackupDeleting}
}

func stateOf(rec *storev1.Backup) string {
	if phase := rec.GetPhase(); phase >= Creating && phase <= Deleting {
		return states()[phase-Creating]
	}
	return api.Unknown
}

// View returns a backup as the API shows it.
func (t *Table) View(b *Backup) *v1.Backup { return t.view(b.rec) }

func (t *Table) view(rec *storev1.Backup) *v1.Backup {
	volume := rec.GetVolume()
	return &v1.Backup{
		Id: rec.GetId(), Name: rec.GetName(), Store: rec.GetStore(), State: stateOf(rec), Reason: rec.GetReason(), Message: rec.GetMessage(),
		VolumeId: volume.GetId(), VolumeName: volume.GetName(), Claim: volume.GetClaim(), ClaimDetails: rec.GetClaimDetails(),
		DeviceClass: volume.GetDeviceClass(), FsType: volume.GetFsType(), Encrypted: volume.GetEncrypted(),
		SizeBytes: rec.GetSizeBytes(), UploadedBytes: rec.GetUploadedBytes(), Incremental: rec.GetIncremental(),
		Schedule: rec.GetSchedule(), Labels: rec.GetLabels(), Installation: rec.GetInstallation(), Foreign: t.Foreign(rec),
		OperationId: rec.GetOperationId(), CreateTime: rec.GetCreateTime(), SnapshotTime: rec.GetSnapshotTime(), VerifyTime: rec.GetVerifyTime(),
		Version: strconv.FormatUint(rec.GetVersion(), 10),
	}
}

// StoreStatuses returns the status of each store of the spec.
func (t *Table) StoreStatuses() []*v1.BackupStoreStatus {
	var all []*v1.BackupStoreStatus
	for _, s := range t.Stores.All() {
		status := s.Status()
		status.ReadyBackups = t.counts[count{s.Name(), Ready}]
		status.DamagedBackups = t.counts[count{s.Name(), Damaged}] + t.counts[count{s.Name(), Missing}]
		all = append(all, status)
	}
	return all
}

// Listing lists and watches backups.
type Listing = feed.Listing[v1.Backup, *v1.Backup]

// Listing returns the backups that pass a filter, by name.
func (t *Table) Listing(f *v1.BackupFilter) (Listing, error) {
	passes, err := compileFilter(f)
	if err != nil {
		return Listing{}, err
	}
	after := func(key string) iter.Seq2[string, *v1.Backup] {
		return func(yield func(string, *v1.Backup) bool) {
			for b := range t.candidates(f, key) {
				if view := t.view(b.rec); b.key > key && passes(view) && !yield(b.key, view) {
					return
				}
			}
		}
	}
	return Listing{Feed: t.feed, After: after, Passes: passes}, nil
}

// candidates yields, in order, at least the backups from key on that can pass a filter.
func (t *Table) candidates(f *v1.BackupFilter, key string) iter.Seq[*Backup] {
	if f.GetName() == "" {
		return func(yield func(*Backup) bool) { t.byName.AscendGreaterOrEqual(&Backup{key: key}, yield) }
	}
	all := t.Named(f.GetName())
	if b := t.byID[f.GetName()]; b != nil && !slices.Contains(all, b) {
		all = append(all, b)
	}
	slices.SortFunc(all, func(a, b *Backup) int { return strings.Compare(a.key, b.key) })
	return slices.Values(all)
}

func compileFilter(f *v1.BackupFilter) (func(*v1.Backup) bool, error) {
	list := call.New("list", "")
	for _, state := range f.GetStates() {
		if !slices.Contains(states(), state) {
			return nil, list.Invalid("the state %.64q is not one of %s", state, strings.Join(states(), ", "))
		}
	}
	switch claim := f.GetClaim(); {
	case claim != "" && (strings.Count(claim, "/") != 1 || claim[0] == '/'):
		return nil, list.Invalid(`claim %.200q is not "namespace/name" or "namespace/"`, claim)
	case f.GetById() && f.GetName() == "":
		return nil, list.Invalid("by_id is set, and name holds no id")
	}
	selector, err := feed.ParseSelector(f.GetLabelSelector())
	if err != nil {
		return nil, err
	}
	namespace, claim, _ := strings.Cut(f.GetClaim(), "/")
	volumeNamespace, volumeClaim, byClaim := strings.Cut(f.GetVolume(), "/")
	return func(b *v1.Backup) bool {
		return (!f.GetById() && feed.UnsetOr(f.GetName(), b.GetName()) || f.GetName() == b.GetId()) &&
			(feed.UnsetOr(f.GetVolume(), b.GetVolumeName()) || f.GetVolume() == b.GetVolumeId() ||
				byClaim && b.GetClaim() != nil && volumeNamespace == b.GetClaim().GetNamespace() && volumeClaim == b.GetClaim().GetName()) &&
			feed.UnsetOr(f.GetStore(), b.GetStore()) && feed.UnsetOr(f.GetSchedule(), b.GetSchedule()) &&
			feed.UnsetOr(namespace, b.GetClaim().GetNamespace()) && feed.UnsetOr(claim, b.GetClaim().GetName()) &&
			(len(f.GetStates()) == 0 || slices.Contains(f.GetStates(), b.GetState())) && selector.Matches(labels.Set(b.GetLabels()))
	}, nil
}
