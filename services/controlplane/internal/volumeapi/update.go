package volumeapi

import (
	"context"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
)

// update orders what plan returns for an idle volume, until that returns no event.
func (s *Service) update(ctx context.Context, c call.Call, byID bool, version string, plan func(v *volumes.Volume) (volumes.Event, error)) (view *v1.Volume, err error) {
	if c.Subject == "" {
		return nil, c.Invalid("an id or a name is required")
	}
	var v *volumes.Volume
	// serial is that of the order which this call waits for.
	var serial uint64
	err = s.pipeline.Do(ctx, func(tx *commit.Tx) error {
		if v == nil {
			var err error
			if v, err = s.find(c, reference{volumes.KindVolume, c.Subject, byID}); err != nil {
				return err
			}
			if v == nil {
				return s.absent(c, c.NotFound("there is no such volume"))
			}
			if err := c.CheckVersion(version, v.Version()); err != nil {
				return err
			}
		}
		if err := s.updatable(c, v, serial); err != nil {
			return err
		}
		event, err := plan(v)
		switch {
		case err != nil:
			return err
		case event == nil:
			view = s.volumes.View(v)
			return nil
		case serial == v.Record().GetSerial() && serial != 0:
			return c.Busy("node %s does not show the change; try again", v.Node())
		}
		s.operations.Displace(tx, v.ID())
		s.volumes.Apply(tx, v, event)
		serial = v.Record().GetSerial()
		return waitFor(v)
	})
	return view, err
}

// absent returns notFound once it is certain that a volume with no record does not exist.
func (s *Service) absent(c call.Call, notFound error) error {
	if err := s.cluster.ConfirmAbsent(c); err != nil {
		return err
	}
	return notFound
}

// updatable fails, or waits, unless a volume's node can be asked to change it.
func (s *Service) updatable(c call.Call, v *volumes.Volume, serial uint64) error {
	if v.Dropped() || v.Phase() == volumes.Deleting {
		return c.NotFound("it has been deleted")
	}
	if err := refusal(c, v, serial); err != nil {
		return err
	}
	if err := s.idle(c, v); err != nil {
		return err
	}
	return s.notBeingCopied(c, v)
}

// ExpandVolume implements VolumeService.
func (s *Service) ExpandVolume(ctx context.Context, req *v1.ExpandVolumeRequest) (*v1.ExpandVolumeResponse, error) {
	c := call.New("expand volume", req.GetVolume())
	if err := checkSize(c, req.GetSizeBytes(), req.GetLimitBytes()); err != nil {
		return nil, err
	}
	if req.GetSizeBytes() == 0 {
		return nil, c.Invalid("a size is required")
	}
	view, err := s.update(ctx, c, req.GetById(), req.GetVersion(), func(v *volumes.Volume) (volumes.Event, error) {
		have := v.Record().GetSizeBytes()
		if have >= req.GetSizeBytes() {
			return nil, nil
		}
		n := s.nodes.Get(v.Node())
		group := n.Reported(v.Record().GetVgUuid())
		room := s.nodes.Room(n, group)
		size := room.Round(grownSize(v.Record().GetIdentity(), req.GetSizeBytes()))
		switch {
		case req.GetLimitBytes() > 0 && size > req.GetLimitBytes():
			return nil, overLimit(c, size, req.GetLimitBytes())
		case size-have > room.Free():
			return nil, c.NoSpace("%s more asked, %s free in class %q on %s", quantity.Format(size-have), quantity.Format(room.Free()), v.Class(), n.Name())
		case group.GetFull() != nil:
			return nil, c.NoSpace("on %s, %s", n.Name(), group.GetFull().GetMessage())
		}
		return volumes.Expand{Bytes: size}, nil
	})
	if err != nil {
		return nil, err
	}
	return &v1.ExpandVolumeResponse{Volume: view}, nil
}

// RecordClaim orders the claim that a volume is now bound to into its record and its tags, and does not wait.
// It does nothing while the volume cannot be changed, so the caller repeats it until the volume shows the claim.
func (s *Service) RecordClaim(volumeID string, claim *v1.Claim) {
	c := call.New("record the claim of", volumeID)
	s.pipeline.Update(func(tx *commit.Tx) {
		v := s.volumes.WithID(volumes.KindVolume, volumeID)
		if v == nil || s.updatable(c, v, 0) != nil || s.nodes.Get(v.Node()).RequireFeature(c, api.FeatureSetClaim) != nil {
			return
		}
		s.volumes.Apply(tx, v, volumes.SetClaim{Claim: claim})
	})
}

// ModifyVolume implements VolumeService.
func (s *Service) ModifyVolume(ctx context.Context, req *v1.ModifyVolumeRequest) (*v1.ModifyVolumeResponse, error) {
	c := call.New("modify volume", req.GetVolume())
	if err := checkLimits(c, req.GetIoLimits()); err != nil {
		return nil, err
	}
	view, err := s.update(ctx, c, req.GetById(), req.GetVersion(), func(v *volumes.Volume) (volumes.Event, error) {
		if volumes.SameLimits(v.Record().GetIdentity().GetIoLimits(), req.GetIoLimits()) {
			return nil, nil
		}
		return volumes.SetLimits{Limits: known(req.GetIoLimits())}, nil
	})
	if err != nil {
		return nil, err
	}
	return &v1.ModifyVolumeResponse{Volume: view}, nil
}
