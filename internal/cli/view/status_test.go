package view_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/view"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/internal/trouble"
)

func TestATroubledFleetFitsOneScreen(t *testing.T) {
	now := time.Unix(1e9, 0)
	condition := func(conditionType, status, reason, message string) *v1.Condition {
		return &v1.Condition{Type: conditionType, Status: status, Reason: reason, Message: message, LastTransitionTime: timestamppb.New(now.Add(-5 * time.Minute))}
	}
	conditions := []*v1.Condition{condition(api.Available, api.True, "AsExpected", ""), condition(api.Degraded, api.True, "NodesUnavailable", "500 nodes\nare away")}
	status := view.Status{Cluster: &v1.Cluster{Id: "prod", Spec: &v1.ClusterSpec{}, Generation: 7, Status: &v1.ClusterStatus{
		Leader: "cp-0", ControlPlaneVersion: "v1", Conditions: conditions, History: conditions[1:],
		Nodes:   &v1.NodeCounts{Ready: 4500, Unreachable: 500},
		Volumes: &v1.VolumeCounts{Volumes: 250000, Unclaimed: 2},
		DeviceClasses: []*v1.ClassStatus{{Name: "fast", Thin: true, DesiredNodes: 5000, ReadyNodes: 4500, Capacity: &v1.Capacity{
			TotalBytes: 10 * quantity.Pi, ReservedBytes: 4 * quantity.Pi, AvailableBytes: 5 * quantity.Pi, PhysicalBytes: 1000 * quantity.Ti, UsedBytes: 900 * quantity.Ti,
		}}},
	}}}
	for i := range 5000 {
		node := &v1.Node{Name: fmt.Sprint("n", i), State: api.NodeReady}
		if i%10 == 9 {
			node.State, node.Message = api.NodeUnreachable, "no heartbeat"
		}
		status.Nodes = append(status.Nodes, node)
	}
	want := strings.TrimPrefix(`
Cluster prod is DEGRADED.
Managed, generation 7, led by cp-0 (v1)

CONDITION   STATUS   REASON             SINCE   MESSAGE
Available   True     AsExpected         5m      -
Degraded    True     NodesUnavailable   5m      500 nodes
                                                are away

CLASS   TYPE   NODES       RESERVED                     USED                             AVAILABLE
fast    thin   4500/5000   [####......]  40% 4Pi/10Pi   [#########.]  90% 900Ti/1000Ti   5Pi

Nodes:    4500 ready, 500 unreachable
Volumes:  250000, and 0 snapshots

Problems:
  * node n9: Unreachable: no heartbeat
    next: lvmplane describe node n9
  * node n19: Unreachable: no heartbeat
    next: lvmplane describe node n19
  * node n29: Unreachable: no heartbeat
    next: lvmplane describe node n29
  * 497 more nodes in trouble
    next: lvmplane get nodes
  * class fast is 40% reserved and 90% used
    next: add disks, or free space: lvmplane space --class fast
  * 2 volumes unclaimed, holding space
    next: lvmplane get volumes --unclaimed, then lvmplane volume delete --unclaimed

Latest changes:
  5m ago   Degraded=True   NodesUnavailable
`, "\n")
	if diff := cmp.Diff(want, status.Text(now)); diff != "" {
		t.Error(diff)
	}
}

// The status names only the nodes that the leader lists as troubled.
func TestTheLeaderAndTheStatusAgreeOnWhatIsTrouble(t *testing.T) {
	for name, c := range map[string]struct {
		group    *v1.VolumeGroup
		troubled bool
	}{
		"well":          {&v1.VolumeGroup{ThinPool: &v1.PoolStatus{SizeBytes: 100, UsedBytes: 81, MetadataSizeBytes: 100, MetadataUsedBytes: 69}}, false},
		"pool data":     {&v1.VolumeGroup{ThinPool: &v1.PoolStatus{SizeBytes: 100, UsedBytes: 83}}, true},
		"pool metadata": {&v1.VolumeGroup{ThinPool: &v1.PoolStatus{MetadataSizeBytes: 100, MetadataUsedBytes: 71}}, true},
		"metadata area": {&v1.VolumeGroup{MetadataSizeBytes: 100, MetadataFreeBytes: 9}, true},
		"degraded":      {&v1.VolumeGroup{Raid: &v1.RaidStatus{Degraded: true}}, true},
		"foreign":       {&v1.VolumeGroup{State: api.GroupForeign}, true},
		"absent":        {&v1.VolumeGroup{State: api.GroupAbsent}, true},
		"failed":        {&v1.VolumeGroup{State: api.GroupFailed}, true},
	} {
		node := &v1.Node{State: api.NodeReady, VolumeGroups: []*v1.VolumeGroup{c.group}}
		if listed, problems := trouble.Node(node), view.NodeProblems(node); listed != c.troubled || (len(problems) > 0) != c.troubled {
			t.Errorf("%s: listed %t, with the problems %v", name, listed, problems)
		}
	}
}
