package csinode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/blockdev"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/filesystem"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/faults"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/kernelfs"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/mountpoint"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/luks"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

// secretPassphrase is the key, in the node-stage secret, of an encrypted volume's passphrase.
const secretPassphrase = "passphrase"

// stagedNode is where a block volume's node is bound, so that the mount table shows it as staged.
func stagedNode(staging string) string { return mountpoint.Node(staging) }

// staging is one request to stage a volume.
type staging struct {
	Volume
	access
	path       string
	passphrase string
}

// NodeStageVolume activates a volume, formats it if it has never held data, unlocks it and mounts it.
func (s *Server) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	const verb = "stage"
	id := req.GetVolumeId()
	path, pathErr := resolve("staging_target_path", req.GetStagingTargetPath())
	a, accessErr := parseAccess(req.GetVolumeCapability())
	if err := cmp.Or(checkID(id), pathErr, accessErr); err != nil {
		return nil, describe(verb, id, err)
	}
	if arrivals, ok := s.cfg.Inventory.(Arrivals); ok { // kubelet's own retries would be seconds apart
		waiting, cancel := context.WithTimeout(ctx, s.cfg.Timeout/2)
		arrivals.AwaitArrival(waiting, id)
		cancel()
	}
	return &csi.NodeStageVolumeResponse{}, s.runHeld(ctx, verb, id, func(ctx context.Context) error {
		v, p, err := s.locate(ctx, id)
		if err != nil {
			return err
		}
		return s.stage(ctx, staging{v, a, path, req.GetSecrets()[secretPassphrase]}, p)
	})
}

func (s *Server) stage(ctx context.Context, st staging, p presence) error {
	m, staged := p.table.At(st.path)
	if !staged {
		m, staged = p.table.At(stagedNode(st.path))
	}
	if staged {
		state := kernelfs.Sound
		if p.owns(m) && !m.Node && !st.block {
			state = kernelfs.Examine(m)
		}
		if !faults.HasFailed(state, st.readOnly()) {
			return s.restage(ctx, st, p, m)
		}
		s.faults.Set(st.id(), faults.HealthOf(state))
		if err := checkUnpublished(p, m, state); err != nil {
			return err
		}
	} else if other, ok := p.elsewhere(); ok {
		return refuse(codes.FailedPrecondition, "it is already mounted at %s", other.Path)
	}
	if st.LV.GetIdentity().GetEncrypted() && st.passphrase == "" {
		return refuse(codes.InvalidArgument, "it is encrypted, and the node-stage secret has no key %q", secretPassphrase)
	}
	if staged {
		s.cfg.Logger.Warn("staging a failed file system again", "volume", st.id())
		if err := s.undoStage(ctx, st); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(st.path, 0o750); err != nil {
		return err
	}

	err := s.attach(ctx, st)
	s.faults.NoteStage(st.id(), err, st.LV.GetHealth(), st.GroupHealth)
	if err != nil {
		// Kubelet does not unstage what failed to stage.
		if undoErr := s.undoStage(ctx, st); undoErr != nil {
			return refuse(codes.Aborted, "%v; and undoing it: %v", err, undoErr)
		}
	}
	return err
}

// attach activates a volume that is not staged, and puts it at its staging path.
func (s *Server) attach(ctx context.Context, st staging) error {
	// The passphrase has to be right, whatever an interrupted call left open.
	if lv := blockdev.At(st.Device); lv.Exists() && lv.Holder(mappingName(st.id())) != "" {
		if err := s.crypt.Close(ctx, mappingName(st.id())); err != nil {
			return err
		}
	}
	if st.isNew() {
		return s.stageNew(ctx, st)
	}
	device, err := s.activate(ctx, st, agentv1.Stage_STAGE_UNSPECIFIED)
	if err != nil {
		return err
	}
	return s.stageData(ctx, st, device)
}

func (s *Server) undoStage(ctx context.Context, st staging) error {
	p, err := st.presence()
	if err != nil {
		return err
	}
	return s.unstage(ctx, st.id(), st.Volume, p, st.path)
}

// restage answers a repeated call. The first may have died before it grew the file system.
func (s *Server) restage(ctx context.Context, st staging, p presence, m mounts.Mount) error {
	switch {
	case !p.owns(m):
		return refuse(codes.AlreadyExists, "something else is mounted at %s", m.Path)
	case m.Node != st.block:
		return refuse(codes.AlreadyExists, "it is staged at %s with the other access type", st.path)
	case st.block:
		return nil
	case st.fsType != "" && st.fsType != m.FSType || st.readOnly() != m.ReadOnly():
		return refuse(codes.AlreadyExists, "it is staged at %s as %s, %s", st.path, m.FSType, m.Flags[0])
	}
	return s.growStaged(ctx, st, m.FSType, p.data())
}

// stageData mounts an active volume that may hold data, as it is.
func (s *Server) stageData(ctx context.Context, st staging, device blockdev.Device) error {
	if st.LV.GetIdentity().GetEncrypted() {
		_, err := st.expect(ctx, device, luks.Signature)
		if err != nil {
			return err
		}
		if device, err = s.unlock(ctx, st, device); err != nil {
			return err
		}
	}
	if st.block {
		if err := s.markUsed(ctx, st); err != nil {
			return err
		}
		return s.bindStaged(ctx, st, device)
	}

	found, err := st.expect(ctx, device, st.fsType)
	if err != nil {
		return err
	}
	if err := s.markUsed(ctx, st); err != nil {
		return err
	}
	if err := st.separateFromSource(device, found); err != nil {
		return err
	}
	if err := s.mountChecked(ctx, st, found.Type, device); err != nil {
		return err
	}
	return s.growStaged(ctx, st, found.Type, device)
}

func (st staging) isCopy() bool { return st.LV.GetIdentity().GetSourceId() != "" }

// separateFromSource gives a copy of a btrfs a UUID of its own.
func (st staging) separateFromSource(device blockdev.Device, found filesystem.Content) error {
	if found.Type != api.Btrfs || !st.isCopy() || found.UUID == filesystem.BtrfsUUID(st.id()) {
		return nil
	}
	return filesystem.SetBtrfsUUID(device.Path(), st.id())
}

func isSupported(fsType string) bool {
	_, err := filesystem.Programs(fsType)
	return err == nil
}

// expect returns what a volume with data holds, which has to be want, or any supported file system if want is empty.
func (st staging) expect(ctx context.Context, device blockdev.Device, want string) (filesystem.Content, error) {
	found, err := filesystem.Probe(ctx, device.Path())
	if err != nil || want != "" && found.Type == want || want == "" && isSupported(found.Type) {
		return found, err
	}
	problem := fmt.Sprintf("it holds %q, not %s", found.Type, cmp.Or(want, "xfs, ext4 or btrfs"))
	way := "Use it as a block volume"
	switch {
	case found.Type == "" && !st.isNew():
		return found, refuse(codes.FailedPrecondition,
			"it has held data, but no signature can be read from it now; it will not be formatted. Check its disks, or restore a snapshot")
	case found.Type == "":
		problem = "it has been written to, and has no signature"
	case isSupported(found.Type):
		way = "Ask for " + found.Type
	}
	if want == luks.Signature {
		way = "Copy its data off by hand"
	}
	err = refuse(codes.FailedPrecondition, "%s; it will not be formatted. %s or, for an empty volume, delete it and make another", problem, way)
	// The volume is not at fault if the caller asks for another file system than it was made for.
	if made := st.LV.GetIdentity().GetFsType(); want != luks.Signature && isSupported(found.Type) && want != made {
		return found, faults.Mistake(err)
	}
	return found, err
}

func (s *Server) activate(ctx context.Context, st staging, stage agentv1.Stage) (blockdev.Device, error) {
	if err := s.cfg.Activator.Activate(ctx, st.id(), stage); err != nil {
		return "", fmt.Errorf("activate it: %w", err)
	}
	device := blockdev.At(st.Device)
	if !device.Exists() {
		return "", refuse(codes.FailedPrecondition, "it has no device at %q on this node", st.Device)
	}
	return device, nil
}

func (s *Server) unlock(ctx context.Context, st staging, lv blockdev.Device) (blockdev.Device, error) {
	name := mappingName(st.id())
	err := s.crypt.Open(ctx, lv.Path(), name, st.passphrase, st.LV.GetThin())
	if errors.Is(err, luks.ErrWrongKey) {
		return "", faults.Mistake(refuse(codes.PermissionDenied, "%v; nothing was changed. A copy has the passphrase of its source", err))
	} else if err != nil {
		return "", err
	}
	unlocked := lv.Holder(name)
	if unlocked == "" {
		return "", fmt.Errorf("cryptsetup made no device %q", name)
	}
	return unlocked, nil
}

func (s *Server) mount(st staging, fsType string, device blockdev.Device) error {
	err := s.mounter.Mount(device.Path(), st.path, fsType, filesystem.MountOptions(fsType, st.options))
	// The options are at fault if it mounts without them. That replays its log, which a read-only caller may not want.
	if err != nil && len(st.options) > 0 && !st.readOnly() {
		if _, plainErr := kernelfs.HasFiles(device.Path(), fsType); plainErr == nil {
			return faults.Mistake(err)
		}
	}
	return err
}

// growStaged makes a file system fill a volume that was restored larger, or grown while unused.
func (s *Server) growStaged(ctx context.Context, st staging, fsType string, device blockdev.Device) error {
	if st.readOnly() {
		return nil
	}
	err := filesystem.Grow(ctx, fsType, device.Path(), st.path)
	if err != nil && (!st.isCopy() || errors.Is(err, syscall.ERANGE)) {
		// NodeExpandVolume will report it. The pod should still get at its data.
		s.cfg.Logger.Warn("cannot grow a file system", "volume", st.id(), "error", err)
		return nil
	}
	return err
}

// bindStaged puts a block volume's node in its staging folder. CSI has no way to ask for that read-only.
func (s *Server) bindStaged(ctx context.Context, st staging, device blockdev.Device) (err error) {
	if st.readOnly() {
		if device, err = device.AddReadOnlyView(ctx); err != nil {
			return err
		}
	}
	return s.bindNode(device, stagedNode(st.path), nil)
}

// bindNode puts a device's node at a path.
func (s *Server) bindNode(device blockdev.Device, path string, options []string) error {
	f, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	if err := f.Close(); err != nil {
		return err
	}
	return s.mounter.Bind(device.Path(), path, options)
}
