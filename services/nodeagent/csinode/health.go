package csinode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

// NodeGetVolumeStats returns the use of a file system, or the size of a block volume. It starts no process.
func (s *Server) NodeGetVolumeStats(ctx context.Context, req *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	usage, err := s.usage(ctx, req.GetVolumeId(), req.GetVolumePath())
	if err != nil {
		return nil, describe("measure", req.GetVolumeId(), err)
	}
	return &csi.NodeGetVolumeStatsResponse{Usage: usage}, nil
}

func (s *Server) usage(ctx context.Context, id, path string) ([]*csi.VolumeUsage, error) {
	if err := cmp.Or(checkID(id), checkVolumePath(path)); err != nil {
		return nil, err
	}
	_, m, err := s.locateAt(ctx, id, path)
	if err != nil {
		return nil, err
	}
	if m.Node {
		size, err := m.Device.Size()
		return []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: size}}, err
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(m.Path, &stat); err != nil {
		return nil, fmt.Errorf("statfs %s: %w", m.Path, err)
	}
	use := useOf(&stat)
	return []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: use.GetSizeBytes(), Used: use.GetUsedBytes(), Available: use.GetAvailableBytes()},
		{Unit: csi.VolumeUsage_INODES, Total: int64(stat.Files), Used: int64(stat.Files - stat.Ffree), Available: int64(stat.Ffree)},
	}, nil
}

// NodeGetVolumeHealth reports what is wrong with a volume, its group or its file system.
func (s *Server) NodeGetVolumeHealth(ctx context.Context, req *csi.NodeGetVolumeHealthRequest) (*csi.NodeGetVolumeHealthResponse, error) {
	id := req.GetVolumeId()
	problems, err := s.problems(ctx, id, req.GetVolumePublishPath(), req.GetStagingTargetPath())
	if err != nil {
		return nil, describe("check", id, err)
	}
	health := &csi.VolumeHealth{VolumeId: id}
	for _, problem := range problems {
		entry := &csi.VolumeHealth_VolumeHealthEntry{Status: csi.VolumeHealthErrorType_DEGRADED, Reason: problem.GetReason(), Message: problem.GetMessage()}
		switch problem.GetState() {
		case api.HealthInaccessible:
			entry.Status = csi.VolumeHealthErrorType_INACCESSIBLE
		case api.HealthDataLoss:
			entry.Status = csi.VolumeHealthErrorType_DATA_LOSS
		}
		repeats := func(e *csi.VolumeHealth_VolumeHealthEntry) bool {
			return e.Status == entry.Status && e.Reason == entry.Reason
		}
		if problem != nil && !slices.ContainsFunc(health.HealthStatuses, repeats) {
			health.HealthStatuses = append(health.HealthStatuses, entry)
		}
	}
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: health}, nil
}

// problems may return nil entries.
func (s *Server) problems(ctx context.Context, id string, paths ...string) ([]*v1.Health, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	if _, err := s.cfg.Inventory.Volume(ctx, id); errors.Is(err, ErrNotFound) && isMountedAt(id, paths) {
		return []*v1.Health{{
			State: api.HealthInaccessible, Reason: "VolumeMissing",
			Message: "the volume is mounted, but lvm2 no longer finds it: check the node's disks",
		}}, nil
	}
	v, err := s.lookUp(ctx, id)
	if err != nil {
		return nil, err
	}
	if op := s.operation(id); op != nil && op.age() >= s.cfg.Timeout {
		return []*v1.Health{v.LV.GetHealth(), v.GroupHealth, {
			State: api.HealthInaccessible, Reason: "OperationHung",
			Message: fmt.Sprintf("a call to %s the volume has been running for %s", op.verb, op.age()),
		}}, nil
	}
	waiting, cancel := context.WithTimeout(ctx, examinePatience)
	defer cancel()
	s.examine(waiting, id, func() { s.refresh(v) })
	// The volume's own health repeats the finding, which may just have changed.
	current, err := s.lookUp(ctx, id)
	if err != nil {
		return nil, err
	}
	return []*v1.Health{current.LV.GetHealth(), current.GroupHealth, s.faults.Get(id)}, nil
}

// isMountedAt reports whether a volume that the agent cannot find is still at one of the paths.
func isMountedAt(id string, paths []string) bool {
	table, _ := mounts.Read()
	return slices.ContainsFunc(paths, func(path string) bool {
		resolved, _ := resolve("", path)
		m, ok := table.At(resolved)
		return ok && isLeftOver(id, presence{}, m)
	})
}

// NodeGetStorageHealth reports what is wrong with the node's volume groups, one entry for each reason.
func (s *Server) NodeGetStorageHealth(context.Context, *csi.NodeGetStorageHealthRequest) (*csi.NodeGetStorageHealthResponse, error) {
	type entry = csi.NodeGetStorageHealthResponse_StorageBackendHealth
	var entries []*entry
	for _, group := range s.cfg.Inventory.Groups() {
		health := group.GetHealth()
		if health == nil && group.GetState() == agentv1.GroupState_GROUP_STATE_FAILED {
			health = &v1.Health{State: api.HealthInaccessible, Reason: group.GetProblem().GetReason(), Message: group.GetProblem().GetMessage()}
		}
		if health == nil || group.GetState() == agentv1.GroupState_GROUP_STATE_FOREIGN {
			continue
		}
		e := &entry{
			Status:  csi.StorageHealthErrorType_STORAGE_UNREACHABLE,
			Reason:  cmp.Or(health.GetReason(), "VolumeGroupFailed"),
			Message: fmt.Sprintf("class %q: %s", group.GetDeviceClass(), health.GetMessage()),
		}
		if health.GetState() == api.HealthDegraded {
			e.Status = csi.StorageHealthErrorType_STORAGE_DEGRADED
		}
		if i := slices.IndexFunc(entries, func(o *entry) bool { return o.Status == e.Status && o.Reason == e.Reason }); i >= 0 {
			entries[i].Message += "; " + e.Message
		} else {
			entries = append(entries, e)
		}
	}
	return &csi.NodeGetStorageHealthResponse{BackendHealth: entries}, nil
}
