package nodes

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// reasonNotSelected marks the view of a node that lists leave out unless asked.
const reasonNotSelected = "NotSelected"

// View returns a node as the API shows it.
func (t *Table) View(n *Node) *v1.Node {
	s := n.rec.GetStanding()
	view := &v1.Node{
		Name: n.Name(), State: s.GetState(), Reason: s.GetReason(), Message: s.GetMessage(), StateTime: s.GetStateTime(),
		Labels: n.rec.GetLabels(), Cordoned: n.rec.GetCordoned(), Selected: n.share.selected,
		ObservedGeneration: s.GetAppliedGeneration(), Preconditions: n.report.GetPreconditions(), Warnings: n.warnings(),
		VolumeCount: int64(t.listedVolumes(n)), AgentVersion: n.agentVersion,
		Simulated: n.rec.GetSimulated(), Topology: api.TopologyValue(n.Name()), Version: n.Version(),
		Unschedulable: !n.facts.DrainedAt.IsZero(), Evacuating: n.facts.Evacuating,
	}
	if !n.lastHeard.IsZero() {
		view.LastHeartbeatTime = timestamppb.New(n.lastHeard)
	}
	if !n.share.listed {
		view.Reason, view.Message = reasonNotSelected, "no device class selects this node"
	}
	for _, rec := range n.rec.GetGroups() {
		view.VolumeGroups = append(view.VolumeGroups, t.groupView(n, rec))
	}
	for _, class := range n.classes {
		if n.primary(class.Name) == nil && n.Known() {
			group := &v1.VolumeGroup{DeviceClass: class.Name, Capacity: &v1.Capacity{}}
			group.State, group.Message = t.classState(n, class.Name)
			view.VolumeGroups = append(view.VolumeGroups, group)
		}
	}
	for _, seen := range n.report.GetGroups() {
		if seen.GetState() == agentv1.GroupState_GROUP_STATE_FOREIGN {
			view.VolumeGroups = append(view.VolumeGroups, &v1.VolumeGroup{
				DeviceClass: seen.GetDeviceClass(), Name: seen.GetName(), Uuid: seen.GetUuid(), Owner: seen.GetOwner(),
				State: api.GroupForeign, Reason: "TaggedWithAnotherNode", Capacity: &v1.Capacity{},
				Message: "it belongs to " + seen.GetOwner() + " and is left alone; if its disks have moved here, run `lvmplane node adopt " + n.Name() + "`",
			})
		}
	}
	return view
}

// groupView shows a volume group on record. Its capacity is absent while the node has yet to report to this leader.
func (t *Table) groupView(n *Node, rec *storev1.Group) *v1.VolumeGroup {
	seen := n.Reported(rec.GetUuid())
	view := &v1.VolumeGroup{
		DeviceClass: rec.GetDeviceClass(), Name: rec.GetName(), Uuid: rec.GetUuid(), Existing: rec.GetExisting(), State: api.GroupReady,
		Reason:   cmp.Or(seen.GetProblem().GetReason(), seen.GetHealth().GetReason(), seen.GetFull().GetReason()),
		Message:  cmp.Or(seen.GetProblem().GetMessage(), seen.GetHealth().GetMessage(), seen.GetFull().GetMessage()),
		ThinPool: n.poolView(seen.GetThinPool()), Raid: seen.GetRaid(),
		MetadataSizeBytes: seen.GetMetadataSizeBytes(), MetadataFreeBytes: seen.GetMetadataFreeBytes(),
	}
	// A missing disk is why the group's steps fail, and it is what a person can put right.
	if health := seen.GetHealth(); health.GetReason() == api.DiskMissing {
		view.Reason, view.Message = health.GetReason(), health.GetMessage()
	}
	if n.report != nil || !n.Expected() {
		view.Capacity = &v1.Capacity{}
	}
	for _, share := range n.share.groups {
		if share.uuid == rec.GetUuid() {
			view.Capacity, view.MaxVolumeBytes = share.capacity.view(), share.largest
		}
	}
	switch {
	case !n.Known():
	case slices.Contains(n.config.GetRemoveGroups(), rec.GetUuid()):
		view.State = api.GroupRemoving
	case n.primary(rec.GetDeviceClass()) == rec:
		state, problem := t.classState(n, rec.GetDeviceClass())
		view.State, view.Message = state, cmp.Or(problem, view.GetMessage())
	case seen == nil:
		view.State = api.GroupAbsent
	}
	return view
}
