package csinode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/blockdev"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

// inventoryPatience is how long unmounting waits for an agent that has not read lvm2 yet.
const inventoryPatience = 10 * time.Second

// NodeUnpublishVolume takes a volume from a pod and removes the target path.
func (s *Server) NodeUnpublishVolume(ctx context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	const verb = "unpublish"
	id := req.GetVolumeId()
	target, pathErr := resolve("target_path", req.GetTargetPath())
	if err := cmp.Or(checkID(id), pathErr); err != nil {
		return nil, describe(verb, id, err)
	}
	return &csi.NodeUnpublishVolumeResponse{}, s.run(ctx, verb, id, func(ctx context.Context) error {
		_, p, err := s.locateLeaving(ctx, id)
		if err != nil {
			return err
		}
		if err := s.unmount(id, p, target); err != nil {
			return err
		}
		return removeMountPoint(target)
	})
}

// NodeUnstageVolume unmounts a volume, locks it and deactivates it.
func (s *Server) NodeUnstageVolume(ctx context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	const verb = "unstage"
	id := req.GetVolumeId()
	path, pathErr := resolve("staging_target_path", req.GetStagingTargetPath())
	if err := cmp.Or(checkID(id), pathErr); err != nil {
		return nil, describe(verb, id, err)
	}
	return &csi.NodeUnstageVolumeResponse{}, s.runHeld(ctx, verb, id, func(ctx context.Context) error {
		v, p, err := s.locateLeaving(ctx, id)
		if err != nil {
			return err
		}
		if err := s.unstage(ctx, id, v, p, path); err != nil {
			return err
		}
		s.noteUnstaged(id, v)
		return nil
	})
}

// noteUnstaged drops the findings that ended with a volume's mount.
func (s *Server) noteUnstaged(id string, v Volume) {
	s.faults.EndRecovery(id)
	if v.LV != nil && s.faults.Get(id) != nil {
		s.refresh(v)
	}
}

// locateLeaving is locate for unmounting, which must also work when the agent
// cannot find the volume: its disk may have been pulled. The Volume is then zero.
func (s *Server) locateLeaving(ctx context.Context, id string) (Volume, presence, error) {
	ctx, cancel := context.WithTimeout(ctx, inventoryPatience)
	defer cancel()
	v, _ := s.lookUp(ctx, id)
	p, err := v.presence()
	return v, p, err
}

func (s *Server) unstage(ctx context.Context, id string, v Volume, p presence, path string) error {
	node := stagedNode(path)
	staged, asFilesystem := p.table.At(path)
	asBlock := false
	if !asFilesystem {
		staged, asBlock = p.table.At(node)
	}
	if v.LV == nil && staged.Device.Exists() && isLeftOver(id, p, staged) {
		p.assume(id, staged.Device)
	}
	if other, ok := p.elsewhere(path, node); ok {
		if !asFilesystem && !asBlock {
			return nil // It is staged, but not here.
		}
		return refuse(codes.FailedPrecondition, "it is still published at %s", other.Path)
	}

	if err := s.unmount(id, p, path); err != nil {
		return err
	}
	// While a file system was mounted, what lay at this name was the tenant's.
	if !asFilesystem {
		if err := s.unmount(id, p, node); err != nil {
			return err
		}
		if err := removeMountPoint(node); err != nil {
			return err
		}
	}
	return s.detach(ctx, id, v, p)
}

// assume takes a mounted device for that of a volume which the agent cannot find.
func (p *presence) assume(id string, device blockdev.Device) {
	if device.MappedName() == mappingName(id) {
		p.unlocked = device
	} else {
		p.lv = device
	}
	p.complete()
}

// detach removes the devices of a volume that has no mount.
func (s *Server) detach(ctx context.Context, id string, v Volume, p presence) error {
	if p.view != "" {
		if err := p.data().RemoveReadOnlyView(ctx); err != nil {
			return err
		}
	}
	if p.unlocked != "" {
		if err := s.crypt.Close(ctx, mappingName(id)); err != nil {
			return err
		}
	}
	if p.lv != "" && v.LV != nil {
		if err := s.cfg.Activator.Deactivate(ctx, id); err != nil {
			return fmt.Errorf("deactivate it: %w", err)
		}
	}
	return nil
}

// unmount removes a volume's mounts at a path, and no other's.
func (s *Server) unmount(id string, p presence, path string) error {
	for table := p.table; ; {
		m, ok := table.At(path)
		if !ok {
			return nil
		}
		if !p.owns(m) && !isLeftOver(id, p, m) {
			return refuse(codes.FailedPrecondition, "what is mounted at %s is not this volume", path)
		}
		err := s.mounter.Unmount(path)
		if err != nil {
			return err
		}
		before := len(table)
		if table, err = mounts.Read(); err != nil {
			return err
		}
		if _, still := table.At(path); still && len(table) == before {
			return fmt.Errorf("%s is still mounted after umount", path)
		}
	}
}

// isLeftOver reports whether a mount may be taken for that of a volume whose device cannot be found.
func isLeftOver(id string, p presence, m mounts.Mount) bool {
	if m.Node && !m.Device.Exists() {
		return true
	}
	if p.lv != "" {
		return false
	}
	// An adopted volume does not have its id in its name, but kubelet knows what it mounted.
	return isNamedFor(id, m.Device) || isKubelets(m.Path) && (m.Node || m.Device.MappedName() != "")
}

func isKubelets(path string) bool { return strings.Contains(path, "/kubernetes.io") }

func isNamedFor(id string, device blockdev.Device) bool {
	name := device.MappedName()
	return name == mappingName(id) || strings.HasSuffix(name, "-"+strings.ReplaceAll(id, "-", "--")) &&
		!strings.HasSuffix(name, "--"+strings.ReplaceAll(id, "-", "--"))
}

// removeMountPoint removes an empty folder or an empty file. Anything else was not made here.
func removeMountPoint(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if !info.IsDir() && (!info.Mode().IsRegular() || info.Size() > 0) {
		return refuse(codes.FailedPrecondition, "%s is not an empty file or folder, so it is left as it is", path)
	}
	return os.Remove(path)
}
