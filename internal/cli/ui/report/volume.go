package report

import (
	"cmp"
	"slices"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/ui/mirror"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

// Volume is one volume, with its snapshots, backups and operations, the latest first.
type Volume struct {
	Row           Row         `json:"row"`
	Thin          bool        `json:"thin"`
	FileSystem    string      `json:"fileSystem"`
	Encrypted     bool        `json:"encrypted"`
	Limits        string      `json:"limits"`
	LogicalVolume string      `json:"logicalVolume"`
	CopyOf        string      `json:"copyOf"`
	Message       string      `json:"message"`
	Labels        []string    `json:"labels"`
	Problems      []Problem   `json:"problems"`
	Snapshots     []Row       `json:"snapshots"`
	Backups       []Row       `json:"backups"`
	Operations    []Operation `json:"operations"`
}

// NewVolume describes a volume, or returns nil if none has that id.
func NewVolume(s *mirror.State, id string) *Volume {
	v := s.Volumes.Items[id]
	if v == nil {
		return nil
	}
	snapshots := slices.Collect(where(s.Snapshots, func(c *v1.Snapshot) bool { return c.GetSourceVolumeId() == id }))
	backups := slices.Collect(where(s.Backups, func(b *v1.Backup) bool { return b.GetVolumeId() == id }))
	return &Volume{
		Row: volumeRow(v), Thin: v.GetThin(), FileSystem: v.GetFsType(), Encrypted: v.GetEncrypted(), Limits: view.Limits(v.GetIoLimits()),
		LogicalVolume: v.GetLogicalVolume(), CopyOf: cmp.Or(v.GetSourceName(), v.GetSourceSnapshotId(), v.GetSourceVolumeId()),
		Message: v.GetMessage(), Labels: labels(v.GetLabels()), Problems: problems(view.VolumeProblems(v)),
		Snapshots:  latestFirst(each(snapshots, func(c *v1.Snapshot) Row { return snapshotRow(s, c) })),
		Backups:    latestFirst(each(backups, func(b *v1.Backup) Row { return backupRow(s, b) })),
		Operations: latestOperations(s, func(o *v1.Operation) bool { return slices.Contains(volumesOf(o), id) }),
	}
}

func latestFirst(rows []Row) []Row {
	slices.SortFunc(rows, func(a, b Row) int { return cmp.Or(cmp.Compare(b.Created, a.Created), byName(&a, &b)) })
	return rows
}
