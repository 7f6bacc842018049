package nodeapi

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodes"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/operations"
)

// EvacuateDevice implements NodeService.
func (s *Service) EvacuateDevice(ctx context.Context, req *v1.EvacuateDeviceRequest) (*v1.EvacuateDeviceResponse, error) {
	r, err := s.retire(ctx, call.New("evacuate disk", req.GetDevice()), req.GetNode(), "", req.GetDryRun())
	if err != nil {
		return nil, err
	}
	return &v1.EvacuateDeviceResponse{Device: r.device, OperationId: r.operationID}, nil
}

// ReplaceDevice implements NodeService.
func (s *Service) ReplaceDevice(ctx context.Context, req *v1.ReplaceDeviceRequest) (*v1.ReplaceDeviceResponse, error) {
	c := call.New("replace disk", req.GetDevice())
	if req.GetReplacement() == "" {
		return nil, c.Invalid("a replacement is required")
	}
	r, err := s.retire(ctx, c, req.GetNode(), req.GetReplacement(), req.GetDryRun())
	if err != nil {
		return nil, err
	}
	return &v1.ReplaceDeviceResponse{Device: r.device, OperationId: r.operationID}, nil
}

// retiring is the answer to an evacuation or a replacement.
type retiring struct {
	// device is the replacement, or else the disk that leaves.
	device      *v1.Device
	operationID string
}

// retire records that the disk which is a call's subject is to leave its volume group, if its node says that it can.
func (s *Service) retire(ctx context.Context, c call.Call, node, replacement string, dryRun bool) (answer retiring, err error) {
	var checked *agentv1.Retirement
	err = s.requests.View(ctx, c, node, func(n *nodes.Node) (err error) {
		checked, err = s.planRetirement(c, n, replacement)
		if err != nil {
			return err
		}
		answer, err = s.describeRetiring(c, n, replacement)
		return err
	})
	if dryRun {
		answer.operationID = ""
	}
	if err != nil || checked == nil {
		return answer, err
	}
	_, err = s.requests.Ask(ctx, c, node, &agentv1.Query{Question: &agentv1.Query_Retirement{Retirement: checked}})
	if err != nil || dryRun {
		return answer, err
	}
	err = s.pipeline.Do(ctx, func(tx *commit.Tx) error {
		n, err := s.nodes.Connected(c, node)
		if err != nil {
			return err
		}
		r, err := s.planRetirement(c, n, replacement)
		switch {
		case err != nil:
			return err
		case r != nil && !proto.Equal(r, checked):
			return c.WrongState("the node's disks changed meanwhile; look again")
		case r != nil:
			s.nodes.Retire(tx, n, r)
			tx.Settle()
		}
		answer, err = s.describeRetiring(c, n, replacement)
		return err
	})
	return answer, err
}

func (s *Service) describeRetiring(c call.Call, n *nodes.Node, replacement string) (retiring, error) {
	leaving, err := deviceOn(c, n, c.Subject)
	if err != nil {
		return retiring{}, err
	}
	op := s.operations.Holder(n.Name(), operations.HoldDevice(leaving.GetDisk().GetId()))
	device, err := deviceOn(c, n, cmp.Or(replacement, c.Subject))
	return retiring{device: device, operationID: op.ID()}, err
}

// planRetirement returns the retirement to record, or nil if it is under way or done.
func (s *Service) planRetirement(c call.Call, n *nodes.Node, replacement string) (*agentv1.Retirement, error) {
	d, err := deviceOn(c, n, c.Subject)
	if err != nil || d.GetState() == api.DeviceRetired {
		return nil, err
	}
	if err := s.cluster.Admit(c, cluster.ChangeVolumeGroup); err != nil {
		return nil, err
	}
	r := &agentv1.Retirement{DiskId: d.GetDisk().GetId()}
	for _, disk := range n.Record().GetDisks() {
		if disk.GetDiskId() == r.GetDiskId() {
			r.VgUuid, r.PvUuid = disk.GetVgUuid(), disk.GetPvUuid()
		}
	}
	switch group := n.Reported(r.GetVgUuid()); {
	case group == nil && d.GetState() == api.DeviceMissing:
		return nil, c.WrongState("no disk of its volume group is left; bring them back or, to give up its volumes, run `lvmplane node remove %s`", n.Name())
	case group == nil || group.GetExisting():
		return nil, c.WrongState("it is not in a volume group that lvmplane made")
	}
	if err := s.operations.CheckFree(c, n.Name(), operations.HoldVolumeGroup(r.GetVgUuid())); err != nil {
		return nil, err
	}
	var spare *v1.Device
	if replacement != "" {
		if spare, err = deviceOn(c, n, replacement); err != nil {
			return nil, err
		}
		r.ReplacementDiskId = spare.GetDisk().GetId()
	}
	underWay := n.Record().GetRetirements()
	if slices.ContainsFunc(underWay, func(other *agentv1.Retirement) bool { return proto.Equal(other, r) }) {
		return nil, nil
	}
	for _, other := range underWay {
		// A repair never waits for a retirement, which may itself be waiting for that repair.
		repair := d.GetState() == api.DeviceMissing || spare != nil && nodes.SameMember(other, r)
		if other.GetVgUuid() == r.GetVgUuid() && !repair {
			return nil, c.WrongState("disk %s is still leaving the same group; one leaves at a time", other.GetDiskId())
		}
	}
	if spare != nil {
		if err := s.checkReplacement(c, n, r, d, spare); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (s *Service) checkReplacement(c call.Call, n *nodes.Node, r *agentv1.Retirement, leaving, spare *v1.Device) error {
	// A rule that matches new disks may have added the replacement to the volume group already.
	disk := spare.GetDisk()
	hold := operations.HoldDevice(disk.GetId())
	if holder := s.operations.Holder(n.Name(), hold); holder != s.operations.Working(n.Name(), r.GetPvUuid()) {
		if err := s.operations.CheckFree(c, n.Name(), hold); err != nil {
			return err
		}
	}
	switch owner := s.nodes.OtherOwner(n, disk.GetWwn()); {
	case disk.GetId() == r.GetDiskId():
		return c.Invalid("a disk cannot replace itself")
	case owner != "":
		return c.WrongState("node %s has claimed the replacement", owner)
	case spare.GetDeviceClass() != "" && spare.GetDeviceClass() != leaving.GetDeviceClass() && spare.GetState() != api.DeviceRetired:
		return c.WrongState("the replacement belongs to class %q", spare.GetDeviceClass())
	case len(disk.GetObstacles()) > 0 && disk.GetVgUuid() != r.GetVgUuid():
		return c.WrongState("the replacement is not blank: %s", strings.Join(disk.GetObstacles(), "; "))
	}
	return nil
}
