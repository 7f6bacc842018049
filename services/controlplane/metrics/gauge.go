package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// emit sends one series of a gauge, with the values of the gauge's own labels.
type emit func(value float64, labels ...string)

// sink takes one series, with all its labels.
type sink func(g *gaugeName, labels []*dto.LabelPair, value float64)

// gaugeName is what all the series of a gauge share. A Desc does not give its name and help back.
type gaugeName struct {
	name, help string
	desc       *prometheus.Desc
}

// gauge is a metric and the way to read its series from a T.
type gauge[T any] struct {
	*gaugeName
	read func(T, emit)
}

func newGauge[T any](name, help string, labels []string, read func(T, emit)) gauge[T] {
	name = "lvmplane_" + name
	return gauge[T]{&gaugeName{name, help, prometheus.NewDesc(name, help, labels, nil)}, read}
}

func describe[T any](ch chan<- *prometheus.Desc, gauges []gauge[T]) {
	for _, g := range gauges {
		ch <- g.desc
	}
}

// collect sends each gauge's series for one subject, whose labels come first and have
// the same names in every gauge. The series that have no others share them.
func collect[T any](out sink, gauges []gauge[T], subject T, identity ...string) {
	var current *gaugeName
	var shared []*dto.LabelPair
	send := func(value float64, own ...string) {
		labels := shared
		if len(own) > 0 || shared == nil {
			labels = prometheus.MakeLabelPairs(current.desc, slices.Concat(identity, own))
		}
		if len(own) == 0 {
			shared = labels
		}
		out(current, labels, value)
	}
	for _, g := range gauges {
		current = g.gaugeName
		g.read(subject, send)
	}
}

func sendTo(ch chan<- prometheus.Metric) sink {
	return func(g *gaugeName, labels []*dto.LabelPair, value float64) { ch <- &series{g.desc, labels, value} }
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
