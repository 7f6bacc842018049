package report

import (
	"cmp"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/ui/mirror"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

// The kinds of row.
const (
	kindVolume   = "volume"
	kindSnapshot = "snapshot"
	kindBackup   = "backup"
)

// Row is a volume, a snapshot or a backup. A figure that is nil is not known.
type Row struct {
	Kind string `json:"kind"`
	ID   string `json:"id"`
	// Title is what the page calls it: its claim if it has one, since under Kubernetes its name is only a UID.
	Title     string `json:"title"`
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Claim     string `json:"claim"`
	State     Badge  `json:"state"`
	Node      string `json:"node"`
	Class     string `json:"class"`
	Store     string `json:"store"`
	Size      int64  `json:"size"`
	// Used is what a volume or a snapshot has mapped, or what a backup added to its store.
	Used *int64 `json:"used"`
	// Exclusive is what deleting it would free, and Files how full its file system is.
	Exclusive *int64 `json:"exclusive"`
	Files     *Share `json:"files"`
	// Held is its weight in the picture of its node.
	Held    int64 `json:"held"`
	Created int64 `json:"created"`
	// Source names the volume of a snapshot or a backup, and SourceID is set if that still exists.
	Source   string `json:"source"`
	SourceID string `json:"sourceId"`
	// Snapshots and Backups count those of a volume. Only a Table has them.
	Snapshots int `json:"snapshots"`
	Backups   int `json:"backups"`

	labels map[string]string
}

func volumeRow(v *v1.Volume) Row {
	r := Row{
		Kind: kindVolume, ID: v.GetId(), Name: v.GetName(),
		State: volumeBadge(v.GetState(), v.GetHealth(), v.GetUnclaimed()), Node: v.GetNode(), Class: v.GetDeviceClass(),
		Size: v.GetSizeBytes(), Created: millis(v.GetCreateTime()), labels: v.GetLabels(),
	}.claimedBy(v.GetClaim()).holding(v.GetSpace())
	r.Used = view.Mapped(v)
	r.Held = max(figure(r.Used), 0)
	return r
}

func snapshotRow(s *mirror.State, v *v1.Snapshot) Row {
	return Row{
		Kind: kindSnapshot, ID: v.GetId(), Name: v.GetName(),
		State: volumeBadge(v.GetState(), v.GetHealth(), false), Node: v.GetNode(), Class: v.GetDeviceClass(),
		Size: v.GetSizeBytes(), Held: v.GetSpace().GetExclusiveBytes(), Created: millis(v.GetCreateTime()), labels: v.GetLabels(),
	}.claimedBy(v.GetClaim()).holding(v.GetSpace()).from(s, v.GetSourceVolumeId(), v.GetSourceName())
}

func backupRow(s *mirror.State, b *v1.Backup) Row {
	return Row{
		Kind: kindBackup, ID: b.GetId(), Title: b.GetName(), Name: b.GetName(), Namespace: b.GetClaim().GetNamespace(), Claim: view.ClaimName(b.GetClaim()),
		State: badge(b.GetState()), Class: b.GetDeviceClass(), Store: b.GetStore(),
		Size: b.GetSizeBytes(), Used: new(b.GetUploadedBytes()), Created: millis(cmp.Or(b.GetSnapshotTime(), b.GetCreateTime())), labels: b.GetLabels(),
	}.from(s, b.GetVolumeId(), b.GetVolumeName())
}

// from returns the row with its source.
func (r Row) from(s *mirror.State, id, name string) Row {
	source := s.Volumes.Items[id]
	r.Namespace = cmp.Or(r.Namespace, source.GetClaim().GetNamespace())
	r.Source, r.SourceID = cmp.Or(view.ClaimName(source.GetClaim()), source.GetName(), name, id), source.GetId()
	return r
}

func (r Row) claimedBy(claim *v1.Claim) Row {
	r.Namespace, r.Claim = claim.GetNamespace(), view.ClaimName(claim)
	r.Title = cmp.Or(r.Claim, r.Name)
	return r
}

func (r Row) holding(space *v1.Space) Row {
	if space != nil {
		r.Used, r.Exclusive = space.MappedBytes, space.ExclusiveBytes
	}
	if files := space.GetFilesystem(); files != nil { // As df does, this leaves out the blocks that are kept for root.
		r.Files = &Share{files.GetUsedBytes(), files.GetUsedBytes() + files.GetAvailableBytes()}
	}
	return r
}

func byName(a, b *Row) int {
	if order := compareNames(a.Title, b.Title); order != 0 {
		return order
	}
	return cmp.Compare(a.ID, b.ID)
}
