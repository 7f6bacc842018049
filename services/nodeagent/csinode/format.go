package csinode

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/blockdev"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/filesystem"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/content"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/kernelfs"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/luks"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/fingerprint"
	"github.com/lvmplane/lvmplane/services/nodeagent/tool"
)

// This file stages a volume that no pod has had. It holds the only code that formats,
// which takes both a stage of fresh or formatting, and a volume that holds no data.

// isNew reports whether no pod has had the volume.
func (v Volume) isNew() bool {
	return v.LV.GetStage() == agentv1.Stage_STAGE_FRESH || v.LV.GetStage() == agentv1.Stage_STAGE_FORMATTING
}

func (s *Server) stageNew(ctx context.Context, st staging) error {
	raw := st.block && !st.LV.GetIdentity().GetEncrypted()
	if raw && st.LV.GetThin() && st.Fingerprint == "" { // It has no leftovers to clear.
		device, err := s.activate(ctx, st, agentv1.Stage_STAGE_USED)
		if err != nil {
			return err
		}
		return s.bindStaged(ctx, st, device)
	}
	device, err := s.activate(ctx, st, agentv1.Stage_STAGE_UNSPECIFIED)
	if err != nil {
		return err
	}
	holds, err := s.inspect(ctx, st, device)
	switch {
	case err != nil:
		return fmt.Errorf("find out whether it holds data: %w", err)
	case holds == content.Data, holds == content.None && raw:
		return s.stageData(ctx, st, device)
	case holds == content.None, holds == content.Leftover:
		return s.format(ctx, st, device, holds == content.Leftover)
	}
	found, err := filesystem.Probe(ctx, device.Path())
	if err == nil && raw && (holds == content.Mixed || found.Type == "") {
		return s.stageData(ctx, st, device)
	}
	what := "bytes with no signature"
	if err != nil {
		what = "signatures that cannot be told apart"
	} else if found.Type != "" {
		what = fmt.Sprintf("%q", found.Type)
	}
	return refuse(codes.FailedPrecondition, "no pod has had it, yet it holds %s, which may be its own or left by an earlier user of its extents; "+
		"it will not be formatted. To use it as it is, run `lvchange --addtag lvmplane/stage=used %s` on node %s. For an empty volume, delete it and make another",
		what, st.Device, s.cfg.NodeName)
}

// inspect finds out what an active volume holds.
func (s *Server) inspect(ctx context.Context, st staging, device blockdev.Device) (content.Kind, error) {
	holds, err := content.Inspect(ctx, device, st.LV.GetThin(), fingerprint.Fingerprint(st.Fingerprint))
	if err != nil || holds == content.None || holds == content.Leftover || st.LV.GetStage() == agentv1.Stage_STAGE_FRESH {
		return holds, err
	}
	if unfinished, err := s.isUnfinished(ctx, st, device); err != nil || !unfinished {
		return holds, err
	}
	return content.Leftover, nil
}

// isUnfinished reports whether a volume holds no more than an interrupted format can leave.
func (s *Server) isUnfinished(ctx context.Context, st staging, device blockdev.Device) (bool, error) {
	found, err := filesystem.Probe(ctx, device.Path())
	if err != nil {
		return false, err
	}
	if found.Type != luks.Signature || !st.LV.GetIdentity().GetEncrypted() {
		return isEmptyFilesystem(st, device, found)
	}
	unlocked, err := s.unlock(ctx, st, device)
	if tool.ExitCode(err) == 1 { // The header is cut short, or has no key yet.
		return true, nil
	} else if err != nil {
		return false, err
	}
	empty := false // A block volume is finished once it unlocks.
	if !st.block {
		if found, err = filesystem.Probe(ctx, unlocked.Path()); err == nil {
			empty, err = isEmptyFilesystem(st, unlocked, found)
		}
	}
	return empty, errors.Join(err, s.crypt.Close(ctx, mappingName(st.id())))
}

// isEmptyFilesystem reports whether a device has no signature, a part of a file system, or one without files.
func isEmptyFilesystem(st staging, device blockdev.Device, found filesystem.Content) (bool, error) {
	if !isSupported(found.Type) {
		return found.Type == "", nil
	}
	if err := st.separateFromSource(device, found); err != nil {
		return false, err
	}
	files, err := kernelfs.HasFiles(device.Path(), found.Type)
	if errors.Is(err, kernelfs.ErrUnmountable) || errors.Is(err, errors.ErrUnsupported) {
		return true, nil
	}
	return !files, err
}

// format makes what the request asks for on a volume that holds no data, and mounts it.
func (s *Server) format(ctx context.Context, st staging, device blockdev.Device, leftovers bool) error {
	identity := st.LV.GetIdentity()
	err := s.cfg.Activator.Advance(ctx, st.id(), agentv1.Stage_STAGE_FORMATTING)
	if err != nil {
		return fmt.Errorf("mark it as formatting: %w", err)
	}
	if leftovers {
		if err := filesystem.ClearSignatures(ctx, device.Path()); err != nil {
			return err
		}
	}
	if identity.GetEncrypted() {
		if err := s.crypt.Format(ctx, device.Path(), st.passphrase); err != nil {
			return err
		}
		if device, err = s.unlock(ctx, st, device); err != nil {
			return err
		}
	}
	fsType := cmp.Or(st.fsType, identity.GetFsType(), api.Ext4)
	if !st.block {
		var options []string
		if fsType == identity.GetFsType() {
			options = identity.GetMkfsOptions()
		}
		if err := s.mkfs.Make(ctx, fsType, device.Path(), st.id(), options); err != nil {
			return err
		}
	}
	if err := s.markUsed(ctx, st); err != nil {
		return err
	}
	if st.block {
		return s.bindStaged(ctx, st, device)
	}
	return s.mount(st, fsType, device)
}

func (s *Server) markUsed(ctx context.Context, st staging) error {
	if !st.isNew() {
		return nil
	}
	if err := s.cfg.Activator.Advance(ctx, st.id(), agentv1.Stage_STAGE_USED); err != nil {
		return fmt.Errorf("mark it as used: %w", err)
	}
	return nil
}
