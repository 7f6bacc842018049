package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	dto "github.com/prometheus/client_model/go"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/metrics"
)

// leader serves one node a page.
type leader struct {
	cluster *v1.Cluster
	nodes   []*v1.Node
	// deposedAt is the page, from 1, that fails.
	deposedAt int
}

func (l *leader) GetCluster(context.Context, *v1.GetClusterRequest) (*v1.GetClusterResponse, error) {
	return &v1.GetClusterResponse{Cluster: l.cluster}, nil
}

func (l *leader) ListNodes(_ context.Context, req *v1.ListNodesRequest) (*v1.ListNodesResponse, error) {
	at, _ := strconv.Atoi(req.GetPageToken())
	if at+1 == l.deposedAt {
		return nil, errors.New("no leader")
	}
	page := &v1.ListNodesResponse{Nodes: l.nodes[at : at+1]}
	if at+1 < len(l.nodes) {
		page.NextPageToken = strconv.Itoa(at + 1)
	}
	return page, nil
}

func newLeader() *leader {
	capacity := &v1.Capacity{TotalBytes: 1000, ReservedBytes: 300, AvailableBytes: 700, PhysicalBytes: 100, UsedBytes: 20}
	foreign := &v1.VolumeGroup{DeviceClass: "fast", Uuid: "F", State: "Foreign", Capacity: capacity, MetadataSizeBytes: 64}
	return &leader{
		cluster: &v1.Cluster{Id: "c", Generation: 4, Spec: &v1.ClusterSpec{}, Status: &v1.ClusterStatus{
			ControlPlaneVersion: "v1",
			Conditions:          []*v1.Condition{{Type: "Degraded", Status: "True", Reason: "NodesUnavailable", LastTransitionTime: &timestamppb.Timestamp{Seconds: 99}}},
			Preconditions:       []*v1.Check{{Passed: true}, {}},
			DeviceClasses:       []*v1.ClassStatus{{Name: "fast", DesiredNodes: 2, ReadyNodes: 1, Capacity: capacity}},
			Nodes:               &v1.NodeCounts{Ready: 1, NotReady: 2, Unreachable: 3, Cordoned: 4},
			Volumes:             &v1.VolumeCounts{Volumes: 250000, Snapshots: 5, Lost: 6, Missing: 7, Unhealthy: 8, Unclaimed: 9, KeptDeletes: new(int64(10))},
		}},
		nodes: []*v1.Node{
			{Name: "a", State: "Ready", VolumeCount: 3, VolumeGroups: []*v1.VolumeGroup{{
				DeviceClass: "fast", Uuid: "U", State: "Ready", Capacity: capacity, MetadataSizeBytes: 64, MetadataFreeBytes: 30,
				ThinPool: &v1.PoolStatus{SizeBytes: 100, UsedBytes: 20, MetadataSizeBytes: 8, MetadataUsedBytes: 2},
				Raid:     &v1.RaidStatus{Degraded: true, SyncPercent: 50},
			}}},
			{Name: "b", State: "NotReady", Reason: "Why", VolumeGroups: []*v1.VolumeGroup{{DeviceClass: "fast", State: "Failed"}, foreign, foreign}},
		},
	}
}

// scrape returns each series by its name and the values of its labels, in the order of their names.
func scrape(t *testing.T, collector prometheus.Collector) map[string]float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	if problems, err := promlint.NewWithMetricFamilies(families).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v, %v", problems, err)
	}
	if direct, ok := collector.(prometheus.Gatherer); ok {
		gathered, err := prometheus.Gatherers{direct}.Gather() // This checks and sorts them.
		if diff := cmp.Diff(families, gathered, protocmp.Transform()); err != nil || diff != "" {
			t.Errorf("Gather: %v (-registry +direct):\n%s", err, diff)
		}
	}
	return byName(families)
}

func byName(families []*dto.MetricFamily) map[string]float64 {
	series := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			var values []string
			for _, label := range m.GetLabel() {
				values = append(values, label.GetValue())
			}
			series[fmt.Sprintf("%s{%s}", strings.TrimPrefix(family.GetName(), "lvmplane_"), strings.Join(values, ","))] = m.GetGauge().GetValue()
		}
	}
	return series
}

func TestTheLeaderExportsTheClusterAndForgetsARemovedNode(t *testing.T) {
	l := newLeader()
	collector := metrics.New(func() metrics.Source { return l })
	want := map[string]float64{
		"leader{}": 1, "cluster_info{c,Managed,v1}": 1, "cluster_generation{}": 4, "cluster_recovering{}": 0, "cluster_failed_preconditions{}": 1,
		"cluster_condition{NodesUnavailable,True,Degraded}": 1, "cluster_condition_transition_timestamp_seconds{Degraded}": 99,
		"cluster_nodes{Ready}": 1, "cluster_nodes{NotReady}": 2, "cluster_nodes{Unreachable}": 3, "cluster_cordoned_nodes{}": 4,
		"cluster_volumes{}": 250000, "cluster_snapshots{}": 5, "cluster_kept_deletes{}": 10,
		"cluster_troubled_volumes{Lost}": 6, "cluster_troubled_volumes{Missing}": 7, "cluster_troubled_volumes{Unhealthy}": 8, "cluster_troubled_volumes{Unclaimed}": 9,
		"class_desired_nodes{fast}": 2, "class_ready_nodes{fast}": 1, "class_capacity_bytes{fast}": 1000, "class_reserved_bytes{fast}": 300,
		"class_available_bytes{fast}": 700, "class_physical_bytes{fast}": 100, "class_used_bytes{fast}": 20,
		"node_state{b,Why,NotReady}": 1, "node_volumes{b}": 0, "vg_state{fast,b,Failed,}": 1, "vg_state{fast,b,Foreign,F}": 1,
	}
	both := map[string]float64{
		"node_state{a,,Ready}": 1, "node_volumes{a}": 3, "vg_state{fast,a,Ready,U}": 1,
		"vg_capacity_bytes{fast,a,U}": 1000, "vg_reserved_bytes{fast,a,U}": 300, "vg_available_bytes{fast,a,U}": 700,
		"vg_physical_bytes{fast,a,U}": 100, "vg_used_bytes{fast,a,U}": 20, "vg_metadata_size_bytes{fast,a,U}": 64, "vg_metadata_free_bytes{fast,a,U}": 30,
		"pool_size_bytes{fast,a,U}": 100, "pool_used_bytes{fast,a,U}": 20, "pool_metadata_size_bytes{fast,a,U}": 8, "pool_metadata_used_bytes{fast,a,U}": 2,
		"raid_degraded{fast,a,U}": 1, "raid_sync_ratio{fast,a,U}": 0.5,
	}
	maps.Copy(both, want)
	if diff := cmp.Diff(both, scrape(t, collector)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	l.nodes = l.nodes[1:]
	if diff := cmp.Diff(want, scrape(t, collector)); diff != "" {
		t.Errorf("after node a was removed (-want +got):\n%s", diff)
	}
}

func TestOtherReplicasSayOnlyThatTheyDoNotLead(t *testing.T) {
	deposed := newLeader()
	deposed.deposedAt = 2
	for name, source := range map[string]metrics.Source{"a follower": nil, "deposed during the scrape": deposed} {
		got := scrape(t, metrics.New(func() metrics.Source { return source }))
		if diff := cmp.Diff(map[string]float64{"leader{}": 0}, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}
