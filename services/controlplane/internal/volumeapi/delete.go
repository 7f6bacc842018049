package volumeapi

import (
	"context"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
)

// DeleteVolume implements VolumeService.
func (s *Service) DeleteVolume(ctx context.Context, req *v1.DeleteVolumeRequest) (*v1.DeleteVolumeResponse, error) {
	found, err := s.delete(ctx, volumes.KindVolume, req.GetVolume(), req.GetById(), req.GetVersion())
	if err != nil {
		return nil, err
	}
	return &v1.DeleteVolumeResponse{Found: found}, nil
}

// DeleteSnapshot implements VolumeService.
func (s *Service) DeleteSnapshot(ctx context.Context, req *v1.DeleteSnapshotRequest) (*v1.DeleteSnapshotResponse, error) {
	found, err := s.delete(ctx, volumes.KindSnapshot, req.GetSnapshot(), req.GetById(), req.GetVersion())
	if err != nil {
		return nil, err
	}
	return &v1.DeleteSnapshotResponse{Found: found}, nil
}

// delete returns once a volume is gone or certain to go.
func (s *Service) delete(ctx context.Context, k volumes.Kind, subject string, byID bool, version string) (found bool, err error) {
	c := call.New("delete "+k.String(), subject)
	if subject == "" {
		return false, c.Invalid("an id or a name is required")
	}
	// The name is resolved once: a volume that takes it meanwhile is not the one meant.
	var v *volumes.Volume
	// serial is that of the order which this call waits for.
	var serial uint64
	err = s.pipeline.Do(ctx, func(tx *commit.Tx) error {
		if v == nil {
			var err error
			if v, err = s.find(c, reference{k, subject, byID}); err != nil {
				return err
			}
			if v == nil {
				return s.cluster.ConfirmAbsent(c)
			}
			found = v.State() != ""
			if err := c.CheckVersion(version, v.Version()); err != nil {
				return err
			}
		}
		if v.Dropped() || v.Phase() == volumes.Deleting || s.volumes.Lost(v) {
			return s.acknowledgeDelete(tx, c, v)
		}
		if v.Phase() == volumes.Creating && v.Record().GetFilled() {
			return s.cancelFill(tx, c, v)
		}
		if v.Phase() != volumes.DeleteAsked || s.volumes.Void(v) {
			if err := s.deletable(c, v, serial); err != nil {
				return err
			}
			s.orderDelete(tx, v, false)
		}
		serial = v.Record().GetSerial()
		return s.waitIfReachable(c, v)
	})
	return found, err
}

// acknowledgeDelete ends a call for a volume that no node can refuse to delete.
func (s *Service) acknowledgeDelete(tx *commit.Tx, c call.Call, v *volumes.Volume) error {
	notNow := s.cluster.Admit(c, cluster.AcknowledgeDelete)
	ordered := v.Dropped() || v.Phase() == volumes.Deleting && !s.volumes.Void(v)
	// In a recovery the work goes ahead where the node is there, but nothing is
	// promised: should this leader die, the next voids the order.
	if !ordered && (notNow == nil || !s.volumes.Lost(v)) {
		s.orderDelete(tx, v, true)
	}
	return notNow
}

// deletable fails, or waits, unless a volume's node can be asked to delete it.
func (s *Service) deletable(c call.Call, v *volumes.Volume, serial uint64) error {
	if err := refusal(c, v, serial); err != nil {
		return err
	}
	if err := s.reachable(c, v); err != nil {
		return err
	}
	if err := s.notHeld(c, v); err != nil {
		return err
	}
	if err := s.notBeingCopied(c, v); err != nil {
		return err
	}
	if v.Record().GetAdoptLvUuid() != "" {
		return waitFor(v) // until it is tagged, a delete would not find it
	}
	return nil
}

func (s *Service) orderDelete(tx *commit.Tx, v *volumes.Volume, certain bool) {
	s.log.Debug("ordering a delete", "node", v.Node(), "id", v.ID(), "name", v.Name())
	s.operations.Displace(tx, v.ID())
	s.volumes.Apply(tx, v, volumes.Delete{Erase: s.erases(v), Certain: certain})
}

// erases reports whether a volume is zeroed when it is deleted.
func (s *Service) erases(v *volumes.Volume) bool {
	class := s.cluster.Spec().Class(v.Class())
	return class == nil || class.Erase
}
