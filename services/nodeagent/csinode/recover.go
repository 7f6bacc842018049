package csinode

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"

	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/blockdev"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/filesystem"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/faults"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/kernelfs"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
	"github.com/lvmplane/lvmplane/services/nodeagent/tool"
)

// This file keeps a file system that has failed from the next pod.

// checkUnpublished fails if a pod still has a failed file system, which keeps it from being mounted again.
func checkUnpublished(p presence, staged mounts.Mount, state kernelfs.State) error {
	if other, ok := p.elsewhere(staged.Path); ok {
		return refuse(codes.FailedPrecondition, "its file system %s, and cannot be recovered while it is published at %s: stop the pods that use it",
			faults.Symptom(state), other.Path)
	}
	return nil
}

// mountChecked repairs what is safe to repair, mounts a file system, and fails unless it then works.
func (s *Server) mountChecked(ctx context.Context, st staging, fsType string, device blockdev.Device) error {
	if !st.readOnly() {
		if err := filesystem.Check(ctx, fsType, device.Path()); err != nil {
			return fmt.Errorf("its file system needs repair: %w", err)
		}
	}
	state, err := s.mountAndExamine(st, fsType, device)
	if err == nil && state == kernelfs.NeedsCheck && !st.readOnly() {
		// e2fsck skips a file system that is marked clean, whatever errors it has counted.
		if err := s.mounter.Unmount(st.path); err != nil {
			return err
		}
		const corrected = 1
		if _, err := tool.Run(ctx, "e2fsck", "-f", "-p", device.Path()); err != nil && tool.ExitCode(err) != corrected {
			return fmt.Errorf("its file system needs repair: %w", err)
		}
		state, err = s.mountAndExamine(st, fsType, device)
	}
	if err != nil || !faults.HasFailed(state, st.readOnly()) {
		return err
	}
	return errors.Join(refuse(codes.FailedPrecondition,
		"its file system %s although it was mounted again: check the volume's disks, and whether a container still has it mounted", faults.Symptom(state)),
		s.mounter.Unmount(st.path))
}

func (s *Server) mountAndExamine(st staging, fsType string, device blockdev.Device) (kernelfs.State, error) {
	if err := s.mount(st, fsType, device); err != nil {
		return kernelfs.Sound, err
	}
	table, err := mounts.Read()
	if err != nil {
		return kernelfs.Sound, err
	}
	m, ok := table.At(st.path)
	if !ok {
		return kernelfs.Sound, fmt.Errorf("nothing is mounted at %s after mount", st.path)
	}
	return kernelfs.Examine(m), nil
}

// recoverStaged mounts a failed file system again at its staging path, and returns the volume's
// presence afterwards. Kubelet stages a volume only for its first pod, so publishing has to do this.
// An encrypted volume stays unlocked, since that call has no passphrase.
func (s *Server) recoverStaged(ctx context.Context, st staging, p presence) (presence, error) {
	if m, mounted := p.table.At(st.path); mounted {
		if !p.owns(m) || m.Node {
			return p, nil
		}
		state := kernelfs.Examine(m)
		if !faults.HasFailed(state, m.ReadOnly()) {
			return p, nil
		}
		s.faults.Set(st.id(), faults.HealthOf(state))
		if err := checkUnpublished(p, m, state); err != nil {
			return p, err
		}
		s.cfg.Logger.Warn("mounting a failed file system again", "volume", st.id(), "symptom", faults.Symptom(state))
		s.faults.BeginRecovery(st.id(), faults.StagingMount{Path: st.path, Device: m.Device, FSType: m.FSType, ReadOnly: m.ReadOnly()})
		if err := s.unmount(st.id(), p, st.path); err != nil {
			return p, err
		}
	}
	staged, ok := s.faults.Recovery(st.id())
	if !ok || staged.Path != st.path || staged.Device != p.data() {
		return p, nil
	}
	if staged.ReadOnly {
		st.options = append(st.options, "ro")
	}
	err := s.mountChecked(ctx, st, staged.FSType, p.data())
	s.faults.NoteStage(st.id(), err, st.LV.GetHealth(), st.GroupHealth)
	if err != nil {
		return p, fmt.Errorf("recover its failed file system: %w", err)
	}
	return st.presence()
}
