package transfers

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/blocks"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/copier"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/fingerprint"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/peer"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// reader is the source's end of one connection. It reads only what it has itself chosen among the order's members and snapshots.
type reader struct {
	m       *Manager
	send    *send
	conn    *peer.Conn
	hasTurn bool

	// image is the last that was chosen, and ref the logical volume that holds it.
	image *image
	ref   copier.Ref
	// source is nil until the image has been opened.
	source *copier.Source
	buffer []byte
}

func (r *reader) order() *agentv1.Order {
	r.m.mu.Lock()
	defer r.m.mu.Unlock()
	return r.send.order
}

func (r *reader) answer(ctx context.Context, req request) (a reply, err error) {
	switch {
	case req.Turn != nil:
		if !r.hasTurn {
			r.hasTurn = r.m.sending.tryEnter() || req.Turn.Wait && r.m.sending.enter(ctx, r.send.sealed)
		}
		a.Queued = !r.hasTurn
	case req.Image != nil:
		r.source = nil
		r.image, err = r.choose(ctx, req.Image)
		a.Image = r.image
	case req.Read != nil:
		a.Trailer, err = r.read(ctx, req.Read)
	case req.Await > 0:
		r.endTurn()
		select {
		case <-r.send.sealed:
		case <-time.After(req.Await):
		case <-ctx.Done():
		}
	default:
		a.Description, err = r.describe(ctx)
	}
	return a, err
}

func (r *reader) endTurn() {
	if r.hasTurn {
		r.hasTurn = false
		r.m.sending.leave()
	}
}

// closeThin closes a thin image, which one request reads to its end.
func (r *reader) closeThin() {
	if r.source != nil && r.source.Thin {
		r.m.swapSource(r.send, nil)
		r.source.Close()
		r.source = nil
	}
}

func (r *reader) close() {
	r.endTurn()
	r.closeThin()
}

// withMembers runs a part under the lvm lock.
func (r *reader) withMembers(ctx context.Context, part func(life context.Context, members []*inventory.Volume) error) error {
	order := r.order()
	return r.m.cfg.Copier.InGroup(ctx, order.GetVgUuid(), func(life context.Context, g *plan.Group) error {
		members, problem := r.m.Members(g, order.GetSend())
		if problem != nil {
			return copier.Refusal(problem)
		}
		return part(life, members)
	})
}

func (r *reader) describe(ctx context.Context) (*description, error) {
	d, order := &description{Sealed: true}, r.order()
	return d, r.withMembers(ctx, func(_ context.Context, members []*inventory.Volume) error {
		for i, v := range members {
			d.Sealed = d.Sealed && v.Tags.Role == tags.RoleSealed
			d.Members = append(d.Members, member{
				ID: order.GetSend().GetMembers()[i], Size: v.LV.Size, Thin: v.LV.Type == lvm.Thin, Generation: v.Tags.Generation, Sector: r.m.sector(v),
			})
		}
		return nil
	})
}

// choose decides what a member's next round copies. It may first have to take a snapshot, or open a thick volume.
func (r *reader) choose(ctx context.Context, req *imageRequest) (*image, error) {
	order := r.order()
	i := slices.Index(order.GetSend().GetMembers(), req.Member)
	if i < 0 {
		return nil, copier.Refusef("BadOrder", "the source's order does not name volume %s", req.Member)
	}
	var img *image
	var thin bool
	var taken string
	look := func(life context.Context, members []*inventory.Volume) (err error) {
		v := members[i]
		if r.ref, thin = copier.RefTo(v), v.LV.Type == lvm.Thin; !thin {
			img, err = r.chooseThick(v, req, order.GetSend().GetClone())
			return err
		}
		if img = r.chooseThin(v, members, req, taken); img != nil {
			return nil
		}
		return r.m.RemoveScratch(life, r.ref.VG, func(s *plan.Volume) bool {
			return s.Tags.Transfer != order.GetSend().GetTransferId() || s.LV.UUID == req.Base
		})
	}
	err := r.withMembers(ctx, look)
	switch {
	case err != nil || img != nil:
		return img, err
	case thin:
		taken, err = r.m.snapshot(ctx, order, req.Member, r.ref)
	default:
		err = r.open(ctx)
	}
	if err != nil && !errors.Is(err, errJustSealed) {
		return nil, err
	}
	if err := r.withMembers(ctx, look); err != nil || img != nil {
		return img, err
	}
	return nil, fmt.Errorf("volume %s has changed while it was being opened", req.Member)
}

func imageOf(v *inventory.Volume) *image {
	img := &image{ID: v.LV.UUID, Size: v.LV.Size, Stage: v.Tags.Stage}
	if sum := tags.Fingerprint(v.LV.Tags); fingerprint.Fingerprint(sum).Size() > 0 {
		img.Fingerprint = sum
	}
	return img
}

// chooseThick returns nil if the volume must be opened first.
func (r *reader) chooseThick(v *inventory.Volume, req *imageRequest, clone bool) (*image, error) {
	img := imageOf(v)
	img.Base, img.Compare = req.Base, true
	if v.Tags.Role == tags.RoleSealed {
		r.send.epoch = cmp.Or(r.send.epoch, rand.Text())
		img.ID, img.Final = r.send.epoch, true
		return img, nil
	}
	if r.source = r.m.sourceOf(r.send); r.source == nil || r.source.Ref != r.ref || r.source.Size != v.LV.Size {
		return nil, nil
	}
	epoch, err := r.source.Epoch(v)
	if err == nil && epoch == "" && clone {
		return nil, copier.Refusal(thickInUse(v))
	}
	img.ID = cmp.Or(epoch, inUse)
	img.Final = clone && img.ID == req.Base && req.Next == "" // nobody has written to it since that round began
	return img, err
}

// chooseThin returns nil if a snapshot must be taken first. Taken is the one that just has been.
func (r *reader) chooseThin(v *inventory.Volume, members []*inventory.Volume, req *imageRequest, taken string) *image {
	order := r.order().GetSend()
	fixed := func(v *inventory.Volume) bool {
		return v.Tags.Role == tags.RoleSealed || v.Tags.Role == tags.RoleSnapshot
	}
	var scratch, images []*plan.Volume
	for _, s := range v.Group.Scratch {
		if s.Tags.Transfer == order.GetTransferId() {
			scratch = append(scratch, s)
		}
	}
	for _, other := range members {
		if fixed(other) {
			images = append(images, other.Volume)
		}
	}
	among := func(list []*plan.Volume, uuid string) *plan.Volume {
		if i := slices.IndexFunc(list, func(v *plan.Volume) bool { return v.LV.UUID == uuid }); i >= 0 {
			return list[i]
		}
		return nil
	}
	// A round that was cut short must end before another starts, or what it has written would go unnoticed.
	chosen := cmp.Or(among(scratch, req.Next), among(scratch, taken))
	switch {
	case chosen != nil:
	case fixed(v):
		chosen = v.Volume
	case order.GetClone() && len(scratch) > 0:
		chosen = scratch[0]
	default:
		return nil
	}
	img := imageOf(v)
	img.ID, img.Size, img.Stage, img.Final = chosen.LV.UUID, chosen.LV.Size, chosen.Tags.Stage, chosen == v.Volume || order.GetClone()
	r.ref.LV = chosen.LV.UUID
	whole := req.Next == "" || req.Next == img.ID
	if whole && (req.Base == tags.Zeros || copier.Comparable(chosen.LV, among(append(images, scratch...), req.Base)) == nil) {
		img.Base = req.Base
	}
	return img
}

// open opens the image, unless it is open.
func (r *reader) open(ctx context.Context) (err error) {
	if r.source = r.m.sourceOf(r.send); r.source != nil && r.source.Ref == r.ref && r.image != nil && r.source.Size == r.image.Size {
		return nil
	}
	if r.source, err = r.m.cfg.Copier.Open(ctx, r.ref); err != nil {
		return err
	}
	if old := r.m.swapSource(r.send, r.source); old != nil {
		old.Close()
	}
	return nil
}

// changes returns the ranges of the image that a round must look at.
func (r *reader) changes(ctx context.Context) (*copier.Changes, error) {
	if !r.image.Compare {
		base := r.image.Base
		if base == tags.Zeros {
			base = ""
		}
		return r.m.cfg.Copier.Delta(ctx, r.ref, base)
	}
	if r.source == nil {
		if err := r.open(ctx); err != nil {
			return nil, err
		}
	}
	return r.source.Changes(ctx, "")
}

// read sends a part of the image.
func (r *reader) read(ctx context.Context, req *readRequest) (*trailer, error) {
	img := r.image
	switch {
	case img == nil || req.From < 0 || req.From > req.To || req.To > img.Size:
		return nil, errors.New("the target has asked for bytes that the image does not have")
	case img.Compare && (req.From%blockSize != 0 || int64(len(req.Sums)) != blocksIn(req.To-req.From)) || !img.Compare && req.Sums != nil:
		return nil, errors.New("the target's sums do not match the bytes that it has asked for")
	}
	changes, err := r.changes(ctx)
	if err != nil {
		return nil, err
	}
	defer changes.Close()
	size := extent{Bytes: changes.Bytes}
	if req.From > 0 {
		for c, err := range changes.All() {
			if err != nil || c.Start >= req.From {
				break // the next walk reports an error
			}
			if !c.Zero {
				size.Before += min(c.End, req.From) - c.Start
			}
		}
	}
	if err := peer.Send(r.conn, reply{Extent: &size}); err != nil {
		return nil, err
	}

	out := &framer{reader: r, req: req}
	// What no range covers is as in the base or, if the target has none, zeros.
	gaps, at := img.Compare || img.Base == "", req.From
	for c, err := range changes.All() {
		if err != nil {
			return nil, err
		}
		if img.Compare {
			c.End = quantity.RoundUp(c.End, blockSize)
		}
		if c.Start, c.End = max(c.Start, at), min(c.End, req.To); c.Start >= c.End {
			continue
		}
		if gaps {
			err = out.zeros(at, c.Start)
		}
		if at = c.End; err == nil && c.Zero {
			err = out.zeros(c.Start, c.End)
		} else if err == nil {
			err = out.data(ctx, c.Start, c.End)
		}
		if err != nil {
			return nil, err
		}
	}
	if gaps {
		err = out.zeros(at, req.To)
	}
	return &out.sent, errors.Join(err, out.flush())
}

func blocksIn(bytes int64) int64 { return (bytes + blockSize - 1) / blockSize }

// framer sends ranges in rising order. It joins runs of zeros, and leaves out the blocks that the target has.
type framer struct {
	*reader
	req *readRequest
	// run is the zeros that have yet to be sent.
	run  blocks.Range
	sent trailer
}

func (f *framer) has(offset int64, s sum) bool {
	return f.req.Sums != nil && f.req.Sums[(offset-f.req.From)/blockSize] == s
}

func (f *framer) zeros(start, end int64) error {
	for next := end; start < end; start = next {
		if f.req.Sums != nil {
			next = min(start+blockSize, end)
		}
		if f.has(start, zeroSum) {
			continue
		}
		if f.run.End != start {
			if err := f.flush(); err != nil {
				return err
			}
			f.run.Start = start
		}
		f.run.End = next
	}
	return nil
}

func (f *framer) flush() error {
	run := f.run
	if f.run = (blocks.Range{}); run.Start == run.End {
		return nil
	}
	f.sent.Frames++
	return f.conn.Write(peer.Frame{Kind: peer.Zeros, Offset: run.Start, Length: run.End - run.Start})
}

func (f *framer) data(ctx context.Context, start, end int64) error {
	if f.source == nil {
		if err := f.open(ctx); err != nil {
			return err
		}
	}
	for start < end {
		size := min(blockSize-start%blockSize, end-start)
		if int64(len(f.buffer)) < size {
			f.buffer = blocks.NewBuffer(int(min(4*size, blockSize)))
		}
		f.m.cfg.Executor.Yield()
		if _, err := f.source.ReadAt(f.buffer[:size], start); err != nil {
			return fmt.Errorf("read the volume at byte %d: %w", start, err)
		}
		if err := cmp.Or(ctx.Err(), f.block(ctx, start, f.buffer[:size])); err != nil {
			return err
		}
		start += size
	}
	return nil
}

func (f *framer) block(ctx context.Context, offset int64, data []byte) error {
	switch {
	case blocks.AllZero(data):
		return f.zeros(offset, offset+int64(len(data)))
	case f.req.Sums != nil && !f.has(offset, unknownSum) && f.has(offset, sumOf(data)):
		return nil
	}
	if err := f.flush(); err != nil {
		return err
	}
	if err := f.m.sending.rate.WaitN(ctx, len(data)); err != nil {
		return err
	}
	f.sent.Frames++
	f.sent.Bytes += int64(len(data))
	f.m.cfg.Metrics.Transferred("sent", len(data))
	return f.conn.Write(peer.Frame{Kind: peer.Data, Offset: offset, Length: int64(len(data)), Payload: data})
}
