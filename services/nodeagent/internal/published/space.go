package published

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/blocks"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
)

// ThinDevice names a device of a pool. Its id alone is used again once its volume is gone.
type ThinDevice struct {
	Pool            string
	ID, Transaction int64
}

// DeviceOf returns a thin volume's device.
func DeviceOf(lv *lvm.LV) ThinDevice {
	return ThinDevice{Pool: lv.Pool, ID: lv.ThinID, Transaction: lv.Transaction}
}

// Measurement is what the devices of one pool held at one instant.
type Measurement map[ThinDevice]blocks.ThinUse

// PutMeasurement publishes the figures of a volume group's thin volumes, given the inventory's. Those that it lacks become unknown.
func (s *State) PutMeasurement(vgUUID string, m Measurement, volumes map[string]*inventory.Volume) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.measured[vgUUID] = m; m == nil {
		delete(s.measured, vgUUID)
	}
	for id, r := range s.records {
		if v := volumes[id]; v != nil && r.lv.GetVgUuid() == vgUUID {
			s.putSpace(id, s.space(r.lv, v.LV, r.lv.GetSpace().GetFilesystem()))
		}
	}
}

// SetFilesystemUse publishes the use of a volume's file system, or with nil that it is not mounted. It needs no lvm lock.
func (s *State) SetFilesystemUse(id string, use *v1.FilesystemUse) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, ok := s.records[id]; ok && !proto.Equal(use, r.lv.GetSpace().GetFilesystem()) {
		last := cmp.Or(r.lv.GetSpace(), &v1.Space{})
		s.putSpace(id, &v1.Space{MappedBytes: last.MappedBytes, ExclusiveBytes: last.ExclusiveBytes, Filesystem: use})
	}
}

func (s *State) putSpace(id string, space *v1.Space) {
	if r := s.records[id]; !proto.Equal(space, r.lv.GetSpace()) {
		r.lv = proto.CloneOf(r.lv)
		r.lv.Space = space
		s.records[id] = r
		s.feed.volumeChanged(id)
	}
}

// space returns what is known of a volume's space, or nil.
func (s *State) space(reported *agentv1.LogicalVolume, lv *lvm.LV, use *v1.FilesystemUse) *v1.Space {
	switch held, measured := s.measured[reported.GetVgUuid()][DeviceOf(lv)]; {
	case measured:
		return &v1.Space{MappedBytes: new(held.Mapped), ExclusiveBytes: new(held.Exclusive), Filesystem: use}
	case reported.GetThin() && reported.GetUsedBytes() > 0: // lvm2's figure is zero also for a volume that has not been active
		return &v1.Space{MappedBytes: new(reported.GetUsedBytes()), Filesystem: use}
	case use != nil:
		return &v1.Space{Filesystem: use}
	}
	return nil
}
