package controlplane

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	dto "github.com/prometheus/client_model/go"

	"github.com/lvmplane/lvmplane/services/controlplane/metrics"
	"github.com/lvmplane/lvmplane/services/controlplane/server"
)

// exportMetrics sets up the replica's series, and returns what a scrape reads.
func (r *replica) exportMetrics() (prometheus.Gatherer, error) {
	state, registry := metrics.New(r.metricsSource), r.cfg.Metrics
	if registry != nil {
		return registry, errors.Join(registry.Register(state), r.registerOwn(registry))
	}
	registry = prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	both := func() ([]*dto.MetricFamily, error) {
		own, ownErr := registry.Gather()
		fleet, fleetErr := state.Gather()
		return append(own, fleet...), errors.Join(ownErr, fleetErr)
	}
	return prometheus.GathererFunc(both), r.registerOwn(registry)
}

// registerOwn registers the series whose number does not grow with the fleet.
func (r *replica) registerOwn(registry *prometheus.Registry) (err error) {
	if r.metrics, err = server.NewMetrics(registry); err != nil {
		return err
	}
	return registry.Register(metrics.NewMoves(r.moveSource))
}
