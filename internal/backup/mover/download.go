package mover

import (
	"context"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	backupv1 "github.com/lvmplane/lvmplane/gen/lvmplane/backup/v1"
	"github.com/lvmplane/lvmplane/internal/backup/fault"
	"github.com/lvmplane/lvmplane/internal/backup/format"
)

// downloads is how many packs are read at once.
const downloads = 4

// Target takes a backup's bytes. WriteAt is called concurrently, with buffers that suit direct I/O.
type Target interface {
	io.WriterAt
	// Zero makes a range read as zeros.
	Zero(ctx context.Context, offset, length int64) error
}

// Download gives each byte of the backup to the target, and none that it has not authenticated.
func (s *Session) Download(ctx context.Context, target Target) error {
	return s.Resume(ctx, target, 0, func(int64) error { return nil })
}

// Resume is Download for a target that is whole below an offset. It calls reached, now and then, with a higher one.
func (s *Session) Resume(ctx context.Context, target Target, from int64, reached func(offset int64) error) error {
	size := s.Content().GetSizeBytes()
	if size <= 0 || size > format.MaxVolumeBytes {
		return fault.New(fault.StoreFailed, "the control plane has sent no backup")
	}
	s.begin(s.Content().GetDataBytes())
	for number := range format.Pages(size) {
		var page *backupv1.Page
		if _, mapped := slices.BinarySearch(s.opened.GetPages(), number); mapped {
			response, err := s.ask(ctx, &agentv1.StoreRequest{Step: &agentv1.StoreRequest_ReadPage{ReadPage: number}})
			if err != nil {
				return err
			}
			page = response.GetPage()
			if page == nil || format.CheckPage(page) != nil {
				return fault.New(fault.StoreFailed, "the control plane has sent no valid page %d", number)
			}
		}
		end := min(int64(number+1)*format.PageBytes, size)
		if end <= from {
			for _, pack := range page.GetPacks() {
				s.advance(int64(len(pack.GetChunks())) * format.ChunkBytes)
			}
			continue
		}
		if err := s.downloadPage(ctx, target, number, page); err != nil {
			return err
		}
		if err := zeroHoles(ctx, target, number, page, size); err != nil {
			return err
		}
		if page != nil && end < size {
			if err := reached(end); err != nil {
				return err
			}
		}
	}
	return nil
}

func zeroHoles(ctx context.Context, target Target, number uint32, page *backupv1.Page, size int64) error {
	var chunks []uint32
	for _, pack := range page.GetPacks() {
		chunks = append(chunks, pack.GetChunks()...)
	}
	slices.Sort(chunks)
	start := int64(number) * format.PageBytes
	from := start
	for _, chunk := range append(chunks, format.PageChunks) {
		to := min(start+int64(chunk)*format.ChunkBytes, size)
		if to > from {
			if err := target.Zero(ctx, from, to-from); err != nil {
				return fmt.Errorf("zero %d bytes at %d: %w", to-from, from, err)
			}
		}
		from = to + format.ChunkBytes
	}
	return nil
}

func (s *Session) downloadPage(ctx context.Context, target Target, number uint32, page *backupv1.Page) error {
	packs := page.GetPacks()
	queue := make(chan int, len(packs))
	for i, pack := range packs {
		if s.cfg.Skip == nil || !s.cfg.Skip(pack) {
			queue <- i
		}
	}
	close(queue)
	group, ctx := errgroup.WithContext(ctx)
	for range min(downloads, len(queue)) {
		group.Go(func() error {
			memory, err := allocate(2*format.ChunkBytes + format.MaxSealedBytes)
			if err != nil {
				return err
			}
			defer release(memory)
			r := packReader{session: s, target: target, page: number, extractor: format.NewExtractor(), plain: memory[: 2*format.ChunkBytes : 2*format.ChunkBytes], sealed: memory[2*format.ChunkBytes:]}
			for i := range queue {
				if err := r.read(ctx, i, packs[i]); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// packReader reads the packs of a page, one at a time.
type packReader struct {
	session   *Session
	target    Target
	page      uint32
	extractor *format.Extractor
	// plain has room to spare, which lets the decompressor take its fast path.
	plain, sealed []byte
}

// read takes one request for a pack, and after a cut goes on with the chunk that it had reached.
func (r *packReader) read(ctx context.Context, index int, pack *backupv1.Pack) error {
	next := 0
	return r.session.persist(ctx, func() (bool, error) {
		response, err := r.session.askOnce(ctx, &agentv1.StoreRequest{Step: &agentv1.StoreRequest_GetPack{GetPack: &agentv1.GetPack{Page: r.page, Index: uint32(index)}}})
		if err != nil {
			return false, err
		}
		first := next
		next, err = r.readFrom(ctx, response.GetUrl(), pack, first)
		return next > first, err
	})
}

// readFrom reads a pack's chunks from the one at index next, and returns the index of the first that it has not written.
func (r *packReader) readFrom(ctx context.Context, url string, pack *backupv1.Pack, next int) (int, error) {
	s := r.session
	name := format.PackName(s.opened.GetFolder(), pack)
	cipher := s.cipherOf(pack)
	offsets, lengths, last := pack.GetOffsets(), pack.GetLengths(), len(pack.GetChunks())-1
	e := s.newExchange(ctx, "get object "+name)
	defer e.end()
	at, err := e.get(s.client, url, name, int64(offsets[next]), int64(offsets[last]+lengths[last]), int64(pack.GetSizeBytes()))
	if err != nil {
		return next, err
	}
	for ; next <= last; next++ {
		if _, err := io.CopyN(io.Discard, e, int64(offsets[next])-at); err != nil {
			return next, e.broken(err)
		}
		sealed := r.sealed[:lengths[next]]
		if _, err := io.ReadFull(e, sealed); err != nil {
			return next, e.broken(err)
		}
		at = int64(offsets[next] + lengths[next])
		chunk := format.ChunkNumber(r.page, pack.GetChunks()[next])
		if err := r.extractor.Extract(r.plain, cipher, chunk, sealed); err != nil {
			return next, err
		}
		offset := chunk * format.ChunkBytes
		length := min(format.ChunkBytes, s.Content().GetSizeBytes()-offset)
		if length <= 0 {
			return next, fault.New(fault.Damaged, "object %s is damaged: it holds MiB %d, which is beyond the volume's end", name, chunk)
		}
		if _, err := r.target.WriteAt(r.plain[:length], offset); err != nil {
			return next, fmt.Errorf("write %d bytes at %d: %w", length, offset, err)
		}
		s.advance(format.ChunkBytes)
	}
	return next, nil
}
