// Package metrics exports the cluster's state to Prometheus. It keeps nothing:
// each scrape reads the leader anew, so a removed node leaves no series behind.
package metrics

import (
	"context"
	"slices"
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
	leader  *prometheus.Desc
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
		leader:  prometheus.NewDesc("lvmplane_leader", "Whether this replica leads and can read the cluster's state.", nil, nil),
		cluster: clusterGauges(),
		class:   classGauges(),
		node:    nodeGauges(),
		group:   groupGauges(),
		backups: newBackupGauges(),
	}
}

// Describe sends every metric that Collect may send.
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	ch <- c.leader
	describe(ch, c.cluster)
	describe(ch, c.class)
	describe(ch, c.node)
	describe(ch, c.group)
	c.backups.describe(ch)
}

// Collect sends the whole of the cluster's state, or none of it.
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	cluster, nodes := c.read()
	ch <- prometheus.MustNewConstMetric(c.leader, prometheus.GaugeValue, number(cluster != nil))
	if cluster == nil {
		return
	}
	collect(ch, c.cluster, cluster)
	c.backups.collect(ch, c.current(), cluster.GetStatus())
	for _, class := range cluster.GetStatus().GetDeviceClasses() {
		collect(ch, c.class, class, class.GetName())
	}
	for _, node := range nodes {
		collect(ch, c.node, node, node.GetName())
		// One repeated series would fail the whole scrape, and a cloned disk repeats a UUID.
		seen := map[[2]string]bool{}
		for _, g := range node.GetVolumeGroups() {
			if key := [2]string{g.GetDeviceClass(), g.GetUuid()}; !seen[key] {
				seen[key] = true
				collect(ch, c.group, g, node.GetName(), g.GetDeviceClass(), g.GetUuid())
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

// emit sends one series of a gauge, with the values of the gauge's own labels.
type emit func(value float64, labels ...string)

// gauge is a metric and the way to read its series from a T.
type gauge[T any] struct {
	desc *prometheus.Desc
	read func(T, emit)
}

func newGauge[T any](name, help string, labels []string, read func(T, emit)) gauge[T] {
	return gauge[T]{prometheus.NewDesc("lvmplane_"+name, help, labels, nil), read}
}

func describe[T any](ch chan<- *prometheus.Desc, gauges []gauge[T]) {
	for _, g := range gauges {
		ch <- g.desc
	}
}

// collect sends each gauge's series for one subject, whose labels come first and have
// the same names in every gauge. The series that have no others share them.
func collect[T any](ch chan<- prometheus.Metric, gauges []gauge[T], subject T, identity ...string) {
	var desc *prometheus.Desc
	var shared []*dto.LabelPair
	send := func(value float64, own ...string) {
		s := &series{desc: desc, labels: shared, value: value}
		if len(own) > 0 || shared == nil {
			s.labels = prometheus.MakeLabelPairs(desc, slices.Concat(identity, own))
		}
		if len(own) == 0 {
			shared = s.labels
		}
		ch <- s
	}
	for _, g := range gauges {
		desc = g.desc
		g.read(subject, send)
	}
}

// series is a gauge's value. prometheus.NewConstMetric would make its labels anew for each of a fleet's series.
type series struct {
	desc   *prometheus.Desc
	labels []*dto.LabelPair
	value  float64
}

func (s *series) Desc() *prometheus.Desc { return s.desc }

func (s *series) Write(out *dto.Metric) error {
	out.Label, out.Gauge = s.labels, &dto.Gauge{Value: &s.value}
	return nil
}

func number(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
