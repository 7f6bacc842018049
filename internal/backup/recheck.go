package backup

import (
	"context"
	"regexp"

	backupv1 "github.com/lvmplane/lvmplane/gen/lvmplane/backup/v1"
	"github.com/lvmplane/lvmplane/internal/backup/format"
	"github.com/lvmplane/lvmplane/internal/backup/mover"
)

// listing is a volume's pages and packs, by name.
type listing map[string]Object

func (s *Store) listData(ctx context.Context, ref Ref) (listing, error) {
	objects, err := s.bucket.List(ctx, ref.Data(), true)
	all := listing{}
	for _, object := range objects {
		all[object.Name] = object
	}
	return all, err
}

// intact reports whether an object has the size and the ETag that a pack was uploaded with.
func intact(object Object, pack *backupv1.Pack) bool {
	replaced := object.ETag != "" && pack.GetEtag() != "" && object.ETag != pack.GetEtag()
	return object.Size == int64(pack.GetSizeBytes()) && !replaced
}

var packName = regexp.MustCompile(`[a-z0-9-]+/data/[a-z0-9-]+/[a-z0-9-]+/[0-9a-f]{32}\.pack`)

// PackIn returns the name of the pack that the message of a failed read names, or "".
func PackIn(message string) string { return packName.FindString(message) }

// Recheck is Verify for a backup that may share another's damage. It reads the manifest and the pages, and of
// the packs only the damaged one, which may be "", and those that the store does not list as they were uploaded.
func (s *Store) Recheck(ctx context.Context, ref Ref, damagedPack string) error {
	listed, err := s.listData(ctx, ref)
	if err != nil {
		return err
	}
	return s.download(ctx, ref, nowhere{}, mover.Config{Skip: func(pack *backupv1.Pack) bool {
		name := format.PackName(ref.Data(), pack)
		return name != damagedPack && intact(listed[name], pack)
	}})
}
