package csinode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/blockdev"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/filesystem"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/kernelfs"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/luks"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/fingerprint"
	"github.com/lvmplane/lvmplane/services/nodeagent/tool"
)

// This file stages a volume that no pod has had. It holds the only code that formats,
// which takes both a stage of fresh or formatting, and a volume that holds no data.

// content is what a volume holds that no pod has had.
type content int

const (
	// contentNone is a thin volume without blocks, or a thick one that reads as zeros.
	contentNone content = iota
	// contentLeftover is what earlier users of its extents, or an unfinished format, left.
	contentLeftover
	// contentData was written to this volume, by someone who activated it by hand.
	contentData
	// contentMixed is data, with signatures that may be leftovers.
	contentMixed
	// contentUnknown may be data or leftovers: the volume has no fingerprint.
	contentUnknown
)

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
	case holds == contentData, holds == contentNone && raw:
		return s.stageData(ctx, st, device)
	case holds == contentNone, holds == contentLeftover:
		return s.format(ctx, st, device, holds == contentLeftover)
	}
	found, err := filesystem.Probe(ctx, device.Path())
	if err == nil && raw && (holds == contentMixed || found.Type == "") {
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
func (s *Server) inspect(ctx context.Context, st staging, device blockdev.Device) (content, error) {
	holds, err := inspectBlocks(ctx, st.Volume, device)
	if err != nil || holds == contentNone || holds == contentLeftover || st.LV.GetStage() == agentv1.Stage_STAGE_FRESH {
		return holds, err
	}
	if unfinished, err := s.isUnfinished(ctx, st, device); err != nil || !unfinished {
		return holds, err
	}
	return contentLeftover, nil
}

// inspectBlocks finds out whether a volume has been written to since it was made.
func inspectBlocks(ctx context.Context, v Volume, device blockdev.Device) (content, error) {
	if v.LV.GetThin() && v.Fingerprint == "" { // one that was thick has brought its extents' old bytes along
		return inspectThin(ctx, device)
	}
	size, err := device.Size()
	if err != nil {
		return contentUnknown, err
	}
	then := fingerprint.Fingerprint(v.Fingerprint)
	now, err := fingerprint.Take(device.Path(), 0, cmp.Or(then.Size(), size))
	switch {
	case err != nil:
		return contentUnknown, err
	case now.Zeros() && (now == then || then.Size() == 0):
		return contentNone, nil
	case now == then:
		return contentLeftover, nil
	case then.Zeros():
		return contentData, nil
	case then.Size() > 0:
		return contentMixed, nil
	}
	return contentUnknown, nil
}

// inspectThin asks the pool, which knows of every write.
func inspectThin(ctx context.Context, device blockdev.Device) (content, error) {
	out, err := tool.Run(ctx, "dmsetup", "status", "--", device.MappedName())
	if err != nil {
		return contentUnknown, err
	}
	// The start, the length, the target, the mapped sectors and the highest of them.
	switch fields := strings.Fields(out); {
	case len(fields) != 5 || fields[2] != "thin":
		return contentUnknown, fmt.Errorf("its thin device has the status %q", strings.TrimSpace(out))
	case fields[3] == "0":
		return contentNone, nil
	}
	return contentData, nil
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
