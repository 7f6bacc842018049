// Package metrics exports the cluster's state to Prometheus. It keeps nothing:
// each scrape reads the leader anew, so a removed node leaves no series behind.
package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// readTimeout is below Prometheus' default scrape timeout.
const readTimeout = 8 * time.Second

// Source is the leader of one term.
type Source interface {
	GetCluster(context.Context, *v1.GetClusterRequest) (*v1.GetClusterResponse, error)
	ListNodes(context.Context, *v1.ListNodesRequest) (*v1.ListNodesResponse, error)
}

// fleetSource is a Source that gives all its nodes at once, as the leader does. A released interface gains no method.
type fleetSource interface {
	AllNodes(context.Context) ([]*v1.Node, error)
}

// Collector is a prometheus.Collector. Only the replica that leads exports the
// cluster's series, so a sum over the replicas counts each thing once.
type Collector struct {
	current func() Source
	leader  []gauge[bool]
	cluster []gauge[*v1.Cluster]
	class   []gauge[*v1.ClassStatus]
	node    []gauge[*v1.Node]
	group   []gauge[*v1.VolumeGroup]
	backups backupGauges
}

// New returns a collector. current returns nil while this replica does not lead.
func New(current func() Source) *Collector {
	return &Collector{
		current: current,
		leader: []gauge[bool]{
			newGauge("leader", "Whether this replica leads and can read the cluster's state.", nil, func(leads bool, emit emit) { emit(number(leads)) }),
		},
		cluster: clusterGauges(),
		class:   classGauges(),
		node:    nodeGauges(),
		group:   groupGauges(),
		backups: newBackupGauges(),
	}
}

// Describe sends every metric that Collect may send.
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	describe(ch, c.leader)
	describe(ch, c.cluster)
	describe(ch, c.class)
	describe(ch, c.node)
	describe(ch, c.group)
	c.backups.describe(ch)
}

// Collect sends the whole of the cluster's state, or none of it.
func (c *Collector) Collect(ch chan<- prometheus.Metric) { c.collect(sendTo(ch)) }

// Gather returns the series that Collect sends. A registry would check and sort them, which is slow for a large fleet.
func (c *Collector) Gather() ([]*dto.MetricFamily, error) {
	var families []*dto.MetricFamily
	byGauge := map[*gaugeName]*dto.MetricFamily{}
	c.collect(func(g *gaugeName, labels []*dto.LabelPair, value float64) {
		family := byGauge[g]
		if family == nil {
			family = &dto.MetricFamily{Name: &g.name, Help: &g.help, Type: dto.MetricType_GAUGE.Enum()}
			byGauge[g], families = family, append(families, family)
		}
		family.Metric = append(family.Metric, &dto.Metric{Label: labels, Gauge: &dto.Gauge{Value: &value}})
	})
	return families, nil
}

func (c *Collector) collect(out sink) {
	cluster, nodes := c.read()
	collect(out, c.leader, cluster != nil)
	if cluster == nil {
		return
	}
	collect(out, c.cluster, cluster)
	c.backups.collect(out, c.current(), cluster.GetStatus())
	for _, class := range cluster.GetStatus().GetDeviceClasses() {
		collect(out, c.class, class, class.GetName())
	}
	for _, node := range nodes {
		collect(out, c.node, node, node.GetName())
		// One repeated series would fail the whole scrape, and a cloned disk repeats a UUID.
		seen := map[[2]string]bool{}
		for _, g := range node.GetVolumeGroups() {
			if key := [2]string{g.GetDeviceClass(), g.GetUuid()}; !seen[key] {
				seen[key] = true
				collect(out, c.group, g, node.GetName(), g.GetDeviceClass(), g.GetUuid())
			}
		}
	}
}

// read returns a nil cluster if this replica does not lead, or has just stopped.
func (c *Collector) read() (*v1.Cluster, []*v1.Node) {
	source := c.current()
	if source == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	cluster, err := source.GetCluster(ctx, &v1.GetClusterRequest{})
	if err != nil {
		return nil, nil
	}
	if all, ok := source.(fleetSource); ok {
		nodes, err := all.AllNodes(ctx)
		if err != nil {
			return nil, nil
		}
		return cluster.GetCluster(), nodes
	}
	var nodes []*v1.Node
	for token := ""; ; {
		page, err := source.ListNodes(ctx, &v1.ListNodesRequest{PageSize: api.DefaultPageSize, PageToken: token})
		if err != nil {
			return nil, nil
		}
		nodes = append(nodes, page.GetNodes()...)
		if token = page.GetNextPageToken(); token == "" {
			return cluster.GetCluster(), nodes
		}
	}
}
