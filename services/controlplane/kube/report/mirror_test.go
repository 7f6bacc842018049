package report

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

func TestReadyNeedsAnAvailableClusterThatIsNotRecovering(t *testing.T) {
	for _, c := range []struct {
		available  string
		recovering bool
		want       string
	}{
		{api.True, false, "True 1045"},
		{api.True, true, "False 0"},
		{api.False, false, "False 0"},
		{api.Unknown, false, "Unknown 0"},
		{"", false, "False 0"},
	} {
		status := &v1.ClusterStatus{Recovering: c.recovering, Conditions: []*v1.Condition{{Type: api.Available, Status: c.available}}}
		data, err := mirror(status, time.Unix(1000, 0))
		if got := data[keyReady] + " " + data[keyReadyUntil]; err != nil || got != c.want {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func thinNode(name string, used int64) *v1.Node {
	return &v1.Node{Name: name, State: "Ready", VolumeGroups: []*v1.VolumeGroup{{
		DeviceClass: "fast", ThinPool: &v1.PoolStatus{MetadataSizeBytes: 100, MetadataUsedBytes: 7},
		Capacity: &v1.Capacity{PhysicalBytes: quantity.Ti, UsedBytes: used, ReservedBytes: 1536 * quantity.Gi, AvailableBytes: 512 * quantity.Gi},
	}}}
}

func TestTheTableHasTheFullestFirst(t *testing.T) {
	var f fleet
	f.observe(&v1.WatchNodesResponse{Nodes: []*v1.Node{thinNode("of an earlier watch", 0)}}, true)
	f.observe(&v1.WatchNodesResponse{Nodes: []*v1.Node{thinNode("a", quantity.Gi), thinNode("b", 0), thinNode("gone", 0), {Name: "new", State: "NotReady", Selected: true}}}, true)
	f.observe(&v1.WatchNodesResponse{Nodes: []*v1.Node{thinNode("b", 768*quantity.Gi)}, Removed: []*v1.Node{{Name: "gone"}}}, false)
	const want = `NODE  STATE     CLASS  SIZE  USED   USE%  METADATA%  RESERVED  AVAILABLE
b     Ready     fast   1Ti   768Gi  75%   7%         1.5Ti     512Gi
a     Ready     fast   1Ti   1Gi    0%    7%         1.5Ti     512Gi
new   NotReady  -      0     0      0%    -          0         0
`
	if got := f.table(); got != want {
		t.Errorf("got\n%s", got)
	}
	for i := range maxRows {
		f.observe(&v1.WatchNodesResponse{Nodes: []*v1.Node{thinNode(fmt.Sprint("n", i), 0)}}, false)
	}
	if got := f.table(); strings.Count(got, "\n") != maxRows+2 || !strings.Contains(got, "75%") || !strings.Contains(got, "and 3 emptier rows") {
		t.Errorf("got\n%s", got)
	}
}

func TestTableShowsBothCordons(t *testing.T) {
	var f fleet
	f.observe(&v1.WatchNodesResponse{Nodes: []*v1.Node{{Name: "a", State: "Ready", Selected: true, Cordoned: true, Unschedulable: true}}}, true)
	if table := f.table(); !strings.Contains(table, "Ready,Cordoned,SchedulingDisabled") {
		t.Errorf("the table is:\n%s", table)
	}
}
