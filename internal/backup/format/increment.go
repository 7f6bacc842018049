package format

import (
	"cmp"
	"slices"

	backupv1 "github.com/lvmplane/lvmplane/gen/lvmplane/backup/v1"
	"github.com/lvmplane/lvmplane/internal/backup/fault"
)

// ChunkSet is some of the chunks of one page.
type ChunkSet [PageChunks]bool

// SetOf returns the set of these chunks.
func SetOf(chunks []uint32) (*ChunkSet, error) {
	set := &ChunkSet{}
	for _, chunk := range chunks {
		if chunk >= PageChunks {
			return nil, fault.New(fault.BadRequest, "chunk %d is beyond a page's %d", chunk, PageChunks)
		}
		set[chunk] = true
	}
	return set, nil
}

// List returns the set's chunks in rising order.
func (s *ChunkSet) List() []uint32 {
	var chunks []uint32
	for chunk, in := range s {
		if in {
			chunks = append(chunks, uint32(chunk))
		}
	}
	return chunks
}

// Without returns the packs of a page less some chunks, and less the packs that then have none.
func Without(page *backupv1.Page, chunks *ChunkSet) []*backupv1.Pack {
	var packs []*backupv1.Pack
	for _, old := range page.GetPacks() {
		pack := &backupv1.Pack{BackupId: old.GetBackupId(), Id: old.GetId(), SizeBytes: old.GetSizeBytes(), Etag: old.GetEtag()}
		for i, chunk := range old.GetChunks() {
			if !chunks[chunk] {
				pack.Chunks = append(pack.Chunks, chunk)
				pack.Offsets = append(pack.Offsets, old.GetOffsets()[i])
				pack.Lengths = append(pack.Lengths, old.GetLengths()[i])
			}
		}
		if len(pack.GetChunks()) > 0 {
			packs = append(packs, pack)
		}
	}
	return packs
}

// A page may have one pack for each chunksPerPack of its chunks, and sparePacks more, before small packs are merged.
const chunksPerPack, sparePacks = 24, 8

const (
	// An increment sends at most requestsPerGiB requests for each GiB of data, and as many for less. Of those, otherRequests are not for packs.
	requestsPerGiB, otherRequests   = 50, 12
	chunksPerGiB, chunksPerFullPack = 1 << 30 / ChunkBytes, MaxPackBytes / MaxSealedBytes
)

// FewRequests reports whether an increment of a page stays within its requests if it sends one for each pack that it keeps.
func FewRequests(page *backupv1.Page, keptPacks, changed int) bool {
	chunks, _ := count(page)
	newPacks := (changed+compactionBudget(int(chunks), changed))/chunksPerFullPack + 1
	return keptPacks+newPacks+otherRequests <= requestsPerGiB*max(int(chunks), chunksPerGiB)/chunksPerGiB
}

func compactionBudget(chunks, changed int) int { return max((9*changed+9)/10, 9*chunks/1000) }

// Compact chooses unchanged chunks to upload again, so that a long chain neither pins packs that are mostly
// unused nor spreads over many small ones. It takes them from the emptiest packs first: at most
// nine for every ten that have changed or, if that is more, 0.9% of those that have not. So a change of 1% uploads under 2%.
func Compact(kept []*backupv1.Pack, changed int) []uint32 {
	if changed == 0 {
		return nil
	}
	chunks, _ := count(&backupv1.Page{Packs: kept})
	surplus := len(kept) - int(chunks)/chunksPerPack - sparePacks
	emptiestFirst := slices.SortedStableFunc(slices.Values(kept), func(a, b *backupv1.Pack) int { return cmp.Compare(usedBytes(a), usedBytes(b)) })
	budget := compactionBudget(int(chunks), changed)
	var rewrite []uint32
	for i, pack := range emptiestFirst {
		if i < surplus || 2*usedBytes(pack) < int64(pack.GetSizeBytes()) {
			rewrite = append(rewrite, pack.GetChunks()[:min(len(pack.GetChunks()), budget-len(rewrite))]...)
		}
	}
	return rewrite
}
