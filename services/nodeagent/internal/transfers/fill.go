package transfers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/copier"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/peer"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

const (
	checkpointInterval = 10 * time.Second
	// syncInterval bounds what a copy leaves in its disks' caches, which lvm2's and the pods' flushes must wait for.
	syncInterval = 4 * quantity.Mi
	// roomInterval is how much is written to a thin copy between two looks at its pool.
	roomInterval = 256 * quantity.Mi
	// zeroStep is how much is zeroed between two chances of a checkpoint.
	zeroStep = 256 * quantity.Mi
)

// filler writes a transfer's copies, one round at a time. It is used by one goroutine, without the lvm lock.
type filler struct {
	m *Manager
	// life is the job's context, and source the present connection.
	life   context.Context
	source *client
	// flowing is called when data arrives.
	flowing  func()
	progress *agentv1.JobProgress

	// target is the copy that is open, and sums are those of its blocks.
	target *copier.Target
	sums   *sums
}

func (f *filler) close() {
	if f.target != nil {
		_ = f.target.Close() // what counts has been synced
		f.target, f.sums = nil, nil
	}
}

func (f *filler) report(step string, done, total int64) {
	f.progress = proto.CloneOf(f.progress)
	f.progress.Step, f.progress.DoneBytes, f.progress.TotalBytes = step, min(done, total), total
	f.m.cfg.Jobs.Progress(f.progress)
}

// pass brings each copy up to its member's next image.
func (f *filler) pass(ctx context.Context, order *agentv1.Order, d *description, step string) (*pass, error) {
	receive, p := order.GetReceive(), &pass{final: true}
	var ref copier.Ref
	var done int64
	for i, want := range receive.GetMembers() {
		in := copier.Incoming{
			VG: order.GetVgUuid(), Transfer: receive.GetTransferId(), Size: want.GetSizeBytes(), Generation: d.Members[i].Generation + 1, Origin: ref.LV,
			Copy: tags.Copy{Identity: want.GetIdentity(), PeerNode: receive.GetSource().GetNode(), PeerGroup: receive.GetSource().GetVgUuid(), Clone: receive.GetClone()},
		}
		var err error
		if ref, err = f.m.cfg.Copier.Create(ctx, in); err != nil {
			return nil, err
		}
		r := &round{filler: f, ref: ref, step: step, before: done}
		if err := r.run(ctx, d.Members[i].ID); err != nil {
			return nil, err
		}
		if want.GetIdentity().GetSnapshot() {
			if err := f.protect(ctx, ref); err != nil {
				return nil, err
			}
		}
		p.images = append(p.images, r.image)
		p.bytes += r.received
		p.final, p.compared = p.final && r.image.Final, p.compared || r.image.Compare
		done += r.total
	}
	return p, nil
}

// protect makes the copy of a snapshot read-only, as its source is.
func (f *filler) protect(ctx context.Context, ref copier.Ref) error {
	if f.target != nil && f.target.Ref == ref {
		f.close()
	}
	return f.m.cfg.Copier.WithVolume(ctx, ref, func(life context.Context, v *inventory.Volume) error {
		if v.LV.Active {
			if err := f.m.cfg.Executor.Deactivate(life, v); err != nil {
				return err
			}
		}
		if v.LV.ReadOnly {
			return nil
		}
		err := f.m.cfg.Executor.Run(life, v.Group, lvm.Protect{VG: v.Group.VG.Name, Name: v.LV.Name})
		v.LV.ReadOnly = err == nil
		return err
	})
}

func (f *filler) open(ctx context.Context, ref copier.Ref) (err error) {
	if f.target != nil && f.target.Ref == ref {
		return nil
	}
	f.close()
	if err := ctx.Err(); err != nil {
		return err
	}
	if f.target, err = f.m.cfg.Copier.OpenTarget(f.life, ref); err == nil {
		f.sums = newSums(f.target)
	}
	return err
}

// round copies one image.
type round struct {
	*filler
	ref   copier.Ref
	image *image
	step  string
	// before is the size of the pass's earlier rounds, and done and total are this one's.
	before, done, total int64
	received            int64

	// at says how far the round has come, and saved when the tags last did.
	at    tags.Checkpoint
	saved time.Time
}

// diskError is a failure of the copy itself, after which nothing in memory is known of it.
type diskError struct{ error }

func (r *round) run(ctx context.Context, member string) error {
	var from tags.Checkpoint
	var complete bool
	err := r.m.cfg.Copier.WithVolume(ctx, r.ref, func(_ context.Context, v *inventory.Volume) error {
		from, complete = v.Tags.Copy.Checkpoint, v.Tags.Role == tags.RoleComplete
		return nil
	})
	if err == nil && from.Next != "" {
		if err = r.open(ctx, r.ref); err == nil {
			from = r.target.Checkpoint
		}
	}
	if err != nil {
		return err
	}
	answer, err := r.source.ask(request{Image: &imageRequest{Member: member, Base: from.Base, Next: from.Next}})
	switch r.image = answer.Image; {
	case err != nil:
		return err
	case r.image == nil || r.image.ID == "" || r.image.Base != "" && r.image.Base != from.Base:
		return r.source.trouble(api.TransferCopyFailed, "it has named no image that the copy can be brought to")
	case complete: // an earlier attempt has missed that its last command took effect
		r.image.Final = true
		return nil
	case r.image.ID == from.Base && from.Next == "" && r.image.ID != inUse:
		return nil
	}
	if err := r.open(ctx, r.ref); err != nil {
		return err
	}
	if r.image.Size > r.target.Size {
		return copier.Refusef(api.TransferIncompatible, "volume %s has grown to %s, which its copy cannot hold", member, quantity.Format(r.image.Size))
	}
	r.at = tags.Checkpoint{Base: r.image.Base, Next: r.image.ID}
	if r.at.Base == from.Base && r.at.Next == from.Next {
		r.at.Copied = from.Copied
	}
	// The tags must name the image before any of it is written.
	if err = r.save(ctx); err == nil {
		err = r.fill(ctx)
	}
	if _, lost := errors.AsType[diskError](err); lost || err != nil && r.save(r.life) != nil {
		r.close()
	}
	return err
}

func (r *round) save(ctx context.Context) error {
	r.saved = time.Now()
	if r.at == r.target.Checkpoint {
		return nil
	}
	if err := r.target.Save(ctx, r.at); err != nil {
		return diskError{err}
	}
	return nil
}

func (r *round) fill(ctx context.Context) error {
	img := r.image
	for r.at.Copied < img.Size {
		req := &readRequest{From: r.at.Copied, To: img.Size}
		if img.Compare {
			req.To = min(req.From+windowSize, img.Size)
			var err error
			if req.Sums, err = r.sums.of(ctx, req.From, req.To, img.Size); err != nil {
				return diskError{err}
			}
		}
		if err := r.read(ctx, req); err != nil {
			return err
		}
		if err := r.advance(ctx, req.To); err != nil {
			return err
		}
	}
	if img.Base == "" && img.Size < r.target.Size {
		if err := r.target.Zero(ctx, img.Size, r.target.Size); err != nil {
			return diskError{err}
		}
	}
	if err := r.target.Save(ctx, tags.Checkpoint{Base: img.ID}); err != nil {
		return diskError{err}
	}
	r.report(r.step, r.before+r.total, r.before+r.total)
	return nil
}

// advance notes that all below an offset has been written.
func (r *round) advance(ctx context.Context, offset int64) error {
	if r.at.Copied = offset; r.image.Compare {
		r.done, r.total = offset, r.image.Size
	}
	r.report(r.step, r.before+r.done, r.before+r.total)
	if time.Since(r.saved) < checkpointInterval {
		return nil
	}
	return r.save(ctx)
}

// read asks for a part of the image, and writes its frames.
func (r *round) read(ctx context.Context, req *readRequest) error {
	answer, err := r.source.ask(request{Read: req})
	if err != nil {
		return err
	}
	if size := answer.Extent; size != nil && !r.image.Compare {
		r.done, r.total = size.Before, size.Bytes
		if r.image.Base == tags.Zeros {
			if err := r.target.CheckRoom(ctx, r.total-r.done); err != nil {
				return err
			}
		}
	}
	if err := r.advance(ctx, req.From); err != nil {
		return err
	}
	var got trailer
	for {
		frame, err := r.source.next()
		if err != nil {
			return err
		}
		if frame.Kind == peer.Message {
			if answer, err = r.source.decode(frame); err == nil && (answer.Trailer == nil || *answer.Trailer != got) {
				r.at.Copied = req.From
				return r.source.trouble(api.TransferCopyFailed, "what has come is not what it has sent")
			}
			return err
		}
		if err := r.write(ctx, req, frame); err != nil {
			return err
		}
		got.Frames++
		got.Bytes += int64(len(frame.Payload))
	}
}

func (r *round) write(ctx context.Context, req *readRequest, frame peer.Frame) error {
	start, end, size := frame.Offset, frame.Offset+frame.Length, int64(len(frame.Payload))
	wellFormed := frame.Kind == peer.Data && size == frame.Length || frame.Kind == peer.Zeros && size == 0
	wholeBlocks := start%blockSize == 0 && (end%blockSize == 0 || end == r.image.Size)
	if !wellFormed || start < r.at.Copied || end <= start || end > req.To || r.image.Compare && !wholeBlocks {
		return r.source.trouble(api.TransferCopyFailed, fmt.Sprintf("it has sent bytes %d to %d, which were not asked for", start, end))
	}
	r.flowing()
	for ; frame.Kind == peer.Zeros && start < end; start += zeroStep {
		stop := min(start+zeroStep, end)
		if err := r.target.Zero(ctx, start, stop); err != nil {
			return diskError{err}
		}
		if r.image.Compare {
			r.sums.set(start, stop, zeroSum)
		}
		if err := r.advance(ctx, stop); err != nil || stop == end {
			return err
		}
	}
	if err := r.m.receiving.rate.WaitN(ctx, len(frame.Payload)); err != nil {
		return err
	}
	r.m.cfg.Executor.Yield()
	if _, err := r.target.WriteAt(frame.Payload, start); err != nil {
		return diskError{fmt.Errorf("write to the copy at byte %d: %w", start, err)}
	}
	if r.image.Compare {
		r.sums.set(start, end, sumOf(frame.Payload))
	}
	r.m.cfg.Metrics.Transferred("received", len(frame.Payload))
	r.progress = proto.CloneOf(r.progress)
	r.progress.TransferredBytes += size
	r.done += size
	if r.received += size; r.received%syncInterval < size {
		if err := r.target.Sync(); err != nil {
			return diskError{err}
		}
	}
	if err := r.advance(ctx, end); err != nil || r.received%roomInterval >= size {
		return err
	}
	return r.target.CheckRoom(ctx, 0)
}
