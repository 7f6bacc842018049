// Package published holds the node's state as the leader and the CSI Node service are given it.
// It is written under the lvm lock, so it never goes back in time, and is read without that lock.
package published

import (
	"errors"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/protoequal"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// State is safe for concurrent use. Its messages are replaced, never changed.
type State struct {
	mu      sync.Mutex
	status  *agentv1.NodeStatus
	records map[string]record
	// findings holds, by id, what the CSI Node service has found wrong with volumes.
	findings map[string]*v1.Health
	// measured holds, by the UUID of a volume group, what its thin devices held when they were last measured.
	measured map[string]Measurement
	// known is set once lvm2 has been read.
	known bool
	jobs  map[string]*agentv1.JobProgress
	feed  *Feed
	// republished, if anyone waits for it, is closed when the volumes are next published.
	republished chan struct{}
}

type record struct {
	lv     *agentv1.LogicalVolume
	vgName string
	// storage is what lvm2 shows to be wrong with the volume.
	storage     *v1.Health
	fingerprint string
	// unsure says why the record must not be acted on.
	unsure error
}

// ErrUnknown means that lvm2 has never been read.
var ErrUnknown = errors.New("lvm2 has not answered yet")

// New returns the state of a node that has not read lvm2.
func New() *State {
	return &State{
		status: &agentv1.NodeStatus{Blind: true}, records: map[string]record{},
		findings: map[string]*v1.Health{}, jobs: map[string]*agentv1.JobProgress{}, measured: map[string]Measurement{},
	}
}

// Known reports whether lvm2 has ever been read.
func (s *State) Known() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known
}

// Status returns all about the node but its volumes.
func (s *State) Status() *agentv1.NodeStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status
}

// VolumeCount counts the node's volumes and snapshots.
func (s *State) VolumeCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.records)
}

// Volume returns a volume as csinode.Inventory does.
func (s *State) Volume(id string) (csinode.Volume, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, ok := s.records[id]
	switch {
	case !s.known:
		return csinode.Volume{}, ErrUnknown
	case !ok:
		return csinode.Volume{}, s.absence(id)
	case r.unsure != nil:
		return csinode.Volume{}, r.unsure
	}
	return s.forCSI(r), nil
}

func (s *State) forCSI(r record) csinode.Volume {
	return csinode.Volume{LV: r.lv, Device: lvm.DevicePath(r.vgName, r.lv.GetLvName()), GroupHealth: s.groupHealth(r), Fingerprint: r.fingerprint}
}

// ForCSI describes a volume of the inventory, whatever has been published of it.
func (s *State) ForCSI(v *inventory.Volume) csinode.Volume {
	s.mu.Lock()
	defer s.mu.Unlock()
	return csinode.Volume{LV: s.describe(v).lv, Device: lvm.DevicePath(v.Group.VG.Name, v.LV.Name)}
}

func (s *State) describe(v *inventory.Volume) record {
	g, lv := v.Group, v.LV
	r := record{vgName: g.VG.Name, fingerprint: tags.Fingerprint(lv.Tags), lv: &agentv1.LogicalVolume{
		Identity: v.Tags.Identity, VgUuid: g.VG.UUID, LvName: lv.Name, LvUuid: lv.UUID, SizeBytes: lv.Size,
		Stage: v.Tags.Stage, Thin: lv.Type == lvm.Thin, UsedBytes: lv.Size, Health: g.Health(lv),
		Generation: v.Tags.Generation, TransferId: v.Tags.Transfer,
	}}
	if r.lv.Thin && lv.Active {
		r.lv.UsedBytes = plan.Share(lv.Size, lv.DataPercent)
	} else if r.lv.Thin {
		r.lv.UsedBytes = s.records[v.ID()].lv.GetUsedBytes()
	}
	if v.Replaced != nil { // its device is about to get another name
		r.unsure = fmt.Errorf("the rollback of volume %s is being finished", v.ID())
	}
	r.lv.Space = s.space(r.lv, lv, s.records[v.ID()].lv.GetSpace().GetFilesystem())
	if v.Twin != nil {
		r.unsure = fmt.Errorf("volume groups %s and %s both hold volume %s; detach the copy", g.VG.UUID, v.Twin.VG.UUID, v.ID())
		r.lv.Health = &v1.Health{State: api.HealthInaccessible, Reason: "Duplicate", Message: r.unsure.Error()}
	}
	r.storage = r.lv.GetHealth()
	r.lv.Health = s.health(v.ID(), r)
	return r
}

// PutVolume publishes one volume.
func (s *State) PutVolume(v *inventory.Volume) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.put(v)
}

func (s *State) put(v *inventory.Volume) {
	r := s.describe(v)
	if old := s.records[v.ID()].lv; protoequal.Encoded(old, r.lv) {
		r.lv = old
	} else {
		s.feed.volumeChanged(v.ID())
	}
	s.records[v.ID()] = r
}

// DeleteVolume publishes that a volume is gone.
func (s *State) DeleteVolume(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.records, id)
	s.feed.volumeChanged(id)
}

// Withhold keeps a volume from the CSI Node service until it is published again.
func (s *State) Withhold(id string, why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, ok := s.records[id]; ok {
		r.unsure = fmt.Errorf("the state of volume %s is being read again: %w", id, why)
		s.records[id] = r
	}
}

// PutAll publishes the status and every volume at once. Other volumes are gone.
func (s *State) PutAll(status *agentv1.NodeStatus, volumes map[string]*inventory.Volume) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known = true
	s.putStatus(status)
	for id := range s.records {
		if volumes[id] == nil {
			delete(s.records, id)
			s.feed.volumeChanged(id)
		}
	}
	for _, v := range volumes {
		s.put(v)
	}
	if s.republished != nil {
		close(s.republished)
		s.republished = nil
	}
}

// PutStatus publishes the status, and keeps what it said of the CSI socket and the registration.
func (s *State) PutStatus(status *agentv1.NodeStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.putStatus(status)
}

func (s *State) putStatus(status *agentv1.NodeStatus) {
	status.Blind = !s.known
	status.CsiServing = s.status.GetCsiServing()
	status.Registration = s.status.GetRegistration()
	s.setStatus(status)
}

// EditStatus publishes an edited copy of the status.
func (s *State) EditStatus(edit func(*agentv1.NodeStatus)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := proto.CloneOf(s.status)
	edit(status)
	s.setStatus(status)
}

func (s *State) setStatus(status *agentv1.NodeStatus) {
	if !proto.Equal(s.status, status) {
		s.status = status
		s.feed.statusChanged()
	}
}

// PutJob publishes a job's progress.
func (s *State) PutJob(progress *agentv1.JobProgress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs[progress.GetId()] = progress
	if s.feed != nil {
		s.feed.notify()
	}
}

// DeleteJob keeps a job that has ended out of later reports.
func (s *State) DeleteJob(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.jobs, id)
}
