// Package format encodes and decodes the objects of a backup store, and decides what goes into them. It does no I/O.
// What it has written must open in every later release: docs/reference/backup-format.md is its specification.
package format

import (
	"crypto/rand"
	"fmt"
	"strings"

	backupv1 "github.com/lvmplane/lvmplane/gen/lvmplane/backup/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// The sizes of format 1.
const (
	ChunkBytes = 1 << 20
	PageChunks = 1 << 14
	PageBytes  = int64(ChunkBytes) * PageChunks
	// MaxPages keeps a manifest within one message of the agent stream.
	MaxPages       = 1 << 15
	MaxVolumeBytes = PageBytes * MaxPages
	// MaxSealedBytes is the most that a chunk takes in a pack.
	MaxSealedBytes = ChunkBytes + 1024
	MaxPackBytes   = 32 * MaxSealedBytes
	// MaxObjectBytes limits every object but a pack.
	MaxObjectBytes = 8 << 20

	idBytes = 16
)

// MarkerName is the object that tells whether a passphrase is the store's.
const MarkerName = "lvmplane-store"

const (
	manifestSuffix  = ".manifest"
	tombstoneSuffix = ".abandoned"
)

// Ref names a backup in a store.
type Ref struct {
	// Installation is the folder of the cluster that made it.
	Installation string
	// Volume and ID are the ids of its volume and of the backup. Neither is ever used again.
	Volume, ID string
}

// Valid reports whether each part can be part of an object's name.
func (r Ref) Valid() bool {
	return api.ValidID(r.Installation) && api.ValidID(r.Volume) && api.ValidID(r.ID)
}

// Sibling returns another backup of the same volume.
func (r Ref) Sibling(id string) Ref {
	r.ID = id
	return r
}

// ManifestsOf returns the folder of all manifests of an installation.
func ManifestsOf(installation string) string { return installation + "/backups/" }

// Manifests returns the folder of the volume's manifests.
func (r Ref) Manifests() string { return ManifestsOf(r.Installation) + r.Volume + "/" }

// Manifest returns the name of the backup's manifest.
func (r Ref) Manifest() string { return r.Manifests() + r.ID + manifestSuffix }

// Tombstone returns the name of the object that voids the backup's manifest, should that still arrive.
func (r Ref) Tombstone() string { return r.Manifests() + r.ID + tombstoneSuffix }

// Data returns the folder of the volume's pages and packs.
func (r Ref) Data() string { return r.Installation + "/data/" + r.Volume + "/" }

// ParseName returns the backup that a manifest or a tombstone belongs to. It is not ok for any other name.
func ParseName(name string) (ref Ref, ok bool) {
	parts := strings.Split(name, "/")
	if len(parts) != 4 {
		return Ref{}, false
	}
	id, _, _ := strings.Cut(parts[3], ".")
	ref = Ref{Installation: parts[0], Volume: parts[2], ID: id}
	return ref, ref.Valid() && (name == ref.Manifest() || name == ref.Tombstone())
}

// PageName returns the name of a page in a volume's data folder.
func PageName(folder string, page *backupv1.PageRef) string {
	return fmt.Sprintf("%s%s/%d-%x.page", folder, page.GetBackupId(), page.GetNumber(), page.GetId())
}

// PackName returns the name of a pack in a volume's data folder.
func PackName(folder string, pack *backupv1.Pack) string {
	return fmt.Sprintf("%s%s/%x.pack", folder, pack.GetBackupId(), pack.GetId())
}

// IsManifest reports whether a name is that of a manifest.
func IsManifest(name string) bool { return strings.HasSuffix(name, manifestSuffix) }

// IsData reports whether a name is that of a page or a pack.
func IsData(name string) bool {
	return strings.HasSuffix(name, ".page") || strings.HasSuffix(name, ".pack")
}

// NewID returns the id of a new page or pack.
func NewID() []byte {
	id := make([]byte, idBytes)
	_, _ = rand.Read(id) // it never fails
	return id
}

// ValidID reports whether id can be a page's or a pack's.
func ValidID(id []byte) bool { return len(id) == idBytes }

// Chunks returns how many chunks a volume has.
func Chunks(size int64) int64 { return (size + ChunkBytes - 1) / ChunkBytes }

// ChunkNumber returns the number in the volume of a page's chunk.
func ChunkNumber(page, chunk uint32) int64 { return int64(page)*PageChunks + int64(chunk) }

// Pages returns how many pages it takes to map a volume.
func Pages(size int64) uint32 { return uint32((size + PageBytes - 1) / PageBytes) }
