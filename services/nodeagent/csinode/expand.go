package csinode

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/filesystem"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

// NodeExpandVolume grows whatever is built on a logical volume to the size that it now has.
func (s *Server) NodeExpandVolume(ctx context.Context, req *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	const verb = "expand"
	id := req.GetVolumeId()
	if err := cmp.Or(checkID(id), checkVolumePath(req.GetVolumePath())); err != nil {
		return nil, describe(verb, id, err)
	}
	var size int64
	err := s.run(ctx, verb, id, func(ctx context.Context) error {
		p, m, err := s.locateAt(ctx, id, req.GetVolumePath())
		if err != nil {
			return err
		}
		if size, err = p.lv.Size(); err != nil {
			return err
		}
		if want := req.GetCapacityRange().GetRequiredBytes(); size < want {
			return refuse(codes.OutOfRange, "%s asked, but the volume has %s: expand it through the controller first",
				quantity.Format(want), quantity.Format(size))
		}
		return s.grow(ctx, id, p, m)
	})
	if err != nil {
		return nil, err
	}
	return &csi.NodeExpandVolumeResponse{CapacityBytes: size}, nil
}

func (s *Server) grow(ctx context.Context, id string, p presence, m mounts.Mount) error {
	if p.unlocked != "" {
		if err := s.crypt.Grow(ctx, mappingName(id)); err != nil {
			return err
		}
	}
	if m.Node {
		return p.data().GrowReadOnlyView(ctx)
	}
	// The pod's own mount may be read-only.
	i := slices.IndexFunc(p.mounts, func(m mounts.Mount) bool { return !m.ReadOnly() })
	if i < 0 {
		return refuse(codes.FailedPrecondition, "it is staged read-only, so its file system cannot grow")
	}
	err := filesystem.Grow(ctx, m.FSType, p.data().Path(), p.mounts[i].Path)
	if errors.Is(err, syscall.ERANGE) {
		return refuse(codes.OutOfRange, "%v", err)
	}
	return err
}

func checkVolumePath(path string) error {
	if path == "" {
		return refuse(codes.InvalidArgument, "volume_path is required")
	}
	return nil
}

// locateAt finds a volume that is staged or published at a path.
func (s *Server) locateAt(ctx context.Context, id, path string) (presence, mounts.Mount, error) {
	_, p, err := s.locate(ctx, id)
	if err != nil {
		return p, mounts.Mount{}, err
	}
	if resolved, err := resolve("volume_path", path); err == nil {
		for _, at := range []string{resolved, stagedNode(resolved)} {
			if m, ok := p.table.At(at); ok && p.owns(m) {
				s.fills.with(id, func(f *fill) { f.named = true })
				return p, m, nil
			}
		}
	}
	return p, mounts.Mount{}, refuse(codes.NotFound, "it is not mounted at %q", path)
}
