package csinode

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	mountv1 "github.com/lvmplane/lvmplane/gen/lvmplane/mount/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/faults"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/kernelfs"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/mountpoint"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/iolimit"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

// directories serves MountService, for an administrator's own directories. A volume is staged at
// the first and published from there to the others, so it has no mount that nobody asked for.
type directories struct {
	mountv1.UnimplementedMountServiceServer
	server *Server
}

// await is runHeld for a caller who waits for as long as the work takes.
func (d directories) await(ctx context.Context, verb, id string, work func(context.Context) error) error {
	op, err := d.server.start(ctx, verb, id, d.server.held(id, work))
	if err != nil {
		return err
	}
	select {
	case <-op.done:
		return op.err
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

// Mount implements MountService.
func (d directories) Mount(ctx context.Context, req *mountv1.MountRequest) (*mountv1.MountResponse, error) {
	const verb = "mount"
	dir, err := resolveDirectory(req.GetDirectory())
	if err != nil {
		return nil, describe(verb, req.GetVolume(), err)
	}
	identity, err := d.find(ctx, req.GetVolume(), req.GetById())
	if err != nil {
		return nil, describe(verb, req.GetVolume(), err)
	}
	a, err := accessOf(req, identity.GetFsType())
	if err != nil {
		return nil, describe(verb, req.GetVolume(), err)
	}
	resp := &mountv1.MountResponse{Name: identity.GetName(), UnappliedLimits: iolimit.Any(identity.GetIoLimits())}
	err = d.await(ctx, verb, identity.GetId(), func(ctx context.Context) error {
		v, p, err := d.server.locate(ctx, identity.GetId())
		if err != nil {
			return err
		}
		st := staging{v, a, dir, string(req.GetPassphrase())}
		_, resp.Existed = mountpoint.At(p.table, dir)
		if err := d.mount(ctx, &st, p, req.GetAllowNonempty()); err != nil {
			return err
		}
		p, err = v.presence()
		m, _ := mountpoint.At(p.table, st.path)
		resp.Path, resp.FsType, resp.ReadOnly = m.Path, m.FSType, isReadOnly(p, m)
		return err
	})
	if err != nil {
		return nil, err
	}
	return resp, nil
}

// accessOf returns how a request wants a volume that was made for a file system, or for none.
func accessOf(req *mountv1.MountRequest, madeFor string) (access, error) {
	a, err := parseAccess(&csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: req.GetFsType(), MountFlags: req.GetOptions()}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER},
	})
	a.block = req.GetBlock() || madeFor == "" && a.fsType == ""
	switch {
	case err != nil:
		return a, refuse(codes.InvalidArgument, "%v", err)
	case a.readOnly() && slices.Contains(a.options, "rw"):
		return a, refuse(codes.InvalidArgument, "it cannot be both ro and rw")
	case a.block && (a.fsType != "" || slices.ContainsFunc(a.options, func(o string) bool { return o != "ro" && o != "rw" })):
		return a, refuse(codes.InvalidArgument, "a block device takes no file system type, and no option but ro")
	}
	return a, nil
}

// mount puts a volume at st.path, and follows the links in that once it exists.
func (d directories) mount(ctx context.Context, st *staging, p presence, allowNonempty bool) (err error) {
	m, taken := mountpoint.At(p.table, st.path)
	if taken && !p.owns(m) {
		return refuse(codes.AlreadyExists, "something else is mounted at %s", m.Path)
	}
	if err := cmp.Or(checkNoPod(p), checkShareable(st.access, p)); err != nil {
		return err
	}
	switch {
	case taken && isReadOnly(p, m) && !st.readOnly():
		return refuse(codes.AlreadyExists, "it is mounted read-only at %s; unmount it first", m.Path)
	case taken && !isReadOnly(p, m) && st.readOnly():
		return refuse(codes.AlreadyExists, "it is mounted read-write at %s; unmount it first", m.Path)
	case taken && st.readOnly() && !st.block:
		return nil
	case taken:
		return d.server.grow(ctx, st.id(), p, m)
	case len(p.mounts) == 0 && st.LV.GetIdentity().GetEncrypted() && st.passphrase == "":
		return refuse(codes.InvalidArgument, "it is encrypted; give --passphrase-file")
	}
	source, err := sourceFor(st.access, p)
	if err != nil {
		return err
	}
	if st.path, err = mountpoint.Prepare(st.path, st.block, allowNonempty); err != nil {
		return refuse(codes.FailedPrecondition, "%v", err)
	}
	switch {
	case source == "":
		return d.server.stage(ctx, *st, p)
	case st.block:
		return d.server.publish(ctx, st.Volume, p, st.access, source, stagedNode(st.path))
	}
	return d.server.publish(ctx, st.Volume, p, st.access, source, st.path)
}

// checkShareable fails unless the mounts that a volume has can serve an access too.
func checkShareable(a access, p presence) error {
	if len(p.mounts) == 0 {
		return nil
	}
	m := p.mounts[0]
	if m.Node != a.block || a.fsType != "" && a.fsType != m.FSType {
		return refuse(codes.FailedPrecondition, "it is at %s as %s; unmount it first", m.Path, cmp.Or(m.FSType, "a block device"))
	}
	if m.Node {
		return nil
	}
	if state := kernelfs.Examine(m); faults.HasFailed(state, m.ReadOnly()) {
		return refuse(codes.FailedPrecondition, "its file system at %s %s; unmount it everywhere, and mount it again", m.Path, faults.Symptom(state))
	}
	return nil
}

// sourceFor returns the mount from which another is bound, or "" if the volume has none.
func sourceFor(a access, p presence) (string, error) {
	for _, m := range p.mounts {
		if m.Node || !m.Subtree && (a.readOnly() || !m.ReadOnly()) {
			return m.Path, nil
		}
	}
	if len(p.mounts) > 0 {
		return "", refuse(codes.FailedPrecondition, "it is mounted only read-only, or only in part, at %s; unmount it first", p.mounts[0].Path)
	}
	return "", nil
}

// Unmount implements MountService.
func (d directories) Unmount(ctx context.Context, req *mountv1.UnmountRequest) (*mountv1.UnmountResponse, error) {
	const verb = "unmount"
	var dir string
	var err error
	if req.GetDirectory() != "" || req.GetVolume() == "" {
		dir, err = resolveDirectory(req.GetDirectory())
	}
	var identity *agentv1.Identity
	if err == nil && req.GetVolume() != "" {
		identity, err = d.find(ctx, req.GetVolume(), req.GetById())
	} else if err == nil {
		identity, err = d.findAt(ctx, dir)
	}
	if err != nil {
		return nil, describe(verb, cmp.Or(req.GetVolume(), req.GetDirectory()), err)
	}
	resp := &mountv1.UnmountResponse{Name: identity.GetName()}
	if identity == nil {
		return resp, nil
	}
	if err := d.await(ctx, verb, identity.GetId(), func(ctx context.Context) error { return d.unmount(ctx, identity.GetId(), dir, resp) }); err != nil {
		return nil, err
	}
	return resp, nil
}

// unmount takes a volume from a directory, or if that is "" from all, newest first.
func (d directories) unmount(ctx context.Context, id, dir string, resp *mountv1.UnmountResponse) error {
	s := d.server
	v, p, err := s.locateLeaving(ctx, id)
	if err != nil {
		return err
	}
	if v.LV == nil {
		p.findByName(id)
	}
	if m, taken := mountpoint.At(p.table, dir); taken && !p.owns(m) {
		return refuse(codes.FailedPrecondition, "what is mounted at %s is not this volume", m.Path)
	}
	if dir == "" {
		if err := checkNoPod(p); err != nil {
			return err
		}
	}
	for _, m := range slices.Backward(p.mounts) {
		if dir != "" && m.Path != dir && mountpoint.Of(m) != dir {
			continue
		}
		if err := s.unmount(id, p, m.Path); err != nil {
			if users := mountpoint.Users(m.Path, p.table); users != "" {
				return refuse(codes.FailedPrecondition, "%s is busy, and stays mounted: it is in use by %s", m.Path, users)
			}
			return err
		}
		if m.Node {
			if err := removeMountPoint(m.Path); err != nil {
				return err
			}
		}
		resp.Directories = append(resp.Directories, mountpoint.Of(m))
		if p.table, err = mounts.Read(); err != nil {
			return err
		}
	}
	for _, m := range p.table {
		if p.owns(m) {
			resp.Remaining = append(resp.Remaining, mountpoint.Of(m))
		}
	}
	if len(resp.GetRemaining()) > 0 {
		return nil
	}
	if err := s.detach(ctx, id, v, p); err != nil {
		return fmt.Errorf("it is at no directory now, but something such as a container may still have it open: %w", err)
	}
	s.noteUnstaged(id, v)
	return nil
}
