package format

import (
	"math/rand/v2"
	"slices"
	"testing"

	backupv1 "github.com/lvmplane/lvmplane/gen/lvmplane/backup/v1"
)

func TestALongChainStaysCompact(t *testing.T) {
	const perPack = 32
	for _, c := range []struct {
		chunks, changes, backups int
		// neverLists is set where merging alone keeps the requests down.
		neverLists bool
	}{{1024, 1, 500, false}, {1024, 10, 500, false}, {1024, 100, 500, false}, {8192, 81, 200, true}} {
		chunks, changes := c.chunks, c.changes
		page, random := &backupv1.Page{}, rand.New(rand.NewPCG(1, 2))
		upload := func(set *ChunkSet) {
			page.Packs = Without(page, set)
			for part := range slices.Chunk(set.List(), perPack) {
				ones := slices.Repeat([]uint32{1}, len(part))
				page.Packs = append(page.Packs, &backupv1.Pack{SizeBytes: uint32(len(part)), Chunks: part, Offsets: ones, Lengths: ones})
			}
		}
		all := &ChunkSet{}
		copy(all[:], slices.Repeat([]bool{true}, chunks))
		upload(all)
		mostStored, mostPacks, listings := 0, 0, 0
		for range c.backups {
			changed := &ChunkSet{}
			for range changes {
				changed[random.IntN(chunks)] = true
			}
			kept := Without(page, changed)
			if !FewRequests(page, len(kept), changes) {
				listings++
			}
			for _, chunk := range Compact(kept, len(changed.List())) {
				changed[chunk] = true
			}
			if n := len(changed.List()); n > max(2*changes, chunks/50) {
				t.Fatalf("%d chunks are uploaded for %d that have changed", n, changes)
			}
			upload(changed)
			stored := 0
			for _, pack := range page.GetPacks() {
				stored += int(pack.GetSizeBytes())
			}
			mostStored, mostPacks = max(mostStored, stored), max(mostPacks, len(page.GetPacks()))
		}
		t.Logf("%d changes a backup of %d chunks: at most %d chunks in %d packs; %d listings", changes, chunks, mostStored, mostPacks, listings)
		if mostStored > 2*chunks || mostPacks > 150*chunks/1024 || c.neverLists && listings > 0 {
			t.Errorf("with %d changes a backup, %d MiB have taken %d MiB, %d packs and %d listings", changes, chunks, mostStored, mostPacks, listings)
		}
	}
}
