package iostat

import (
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
)

// collector exports the counters of the active volumes.
type collector struct {
	meter                              Meter
	log                                *slog.Logger
	requests, bytes, seconds, inFlight *prometheus.Desc
}

// Collector returns a collector that reads the counters at each scrape.
func (m Meter) Collector(log *slog.Logger) prometheus.Collector {
	// The id keeps two volumes of one name apart, which would otherwise fail the whole scrape.
	desc := func(name, help string, more ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, append([]string{"volume", "volume_id", "device_class", "claim_namespace", "claim"}, more...), nil)
	}
	return collector{
		meter: m, log: log,
		requests: desc("lvmplane_volume_io_requests_total", "Reads or writes that a volume has served.", "direction"),
		bytes:    desc("lvmplane_volume_io_bytes_total", "Bytes read from or written to a volume.", "direction"),
		seconds:  desc("lvmplane_volume_io_seconds_total", "The sum of the times that a volume's reads or writes took.", "direction"),
		inFlight: desc("lvmplane_volume_io_in_flight", "A volume's requests that have not ended."),
	}
}

func (c collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.requests, c.bytes, c.seconds, c.inFlight} {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	readings, _, err := c.meter.read()
	if err != nil { // The agent's other metrics are still worth having.
		c.log.Warn("cannot read the I/O counters", "error", err)
		return
	}
	for id, r := range readings {
		send := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, more ...string) {
			claim := r.identity.GetClaim()
			labels := []string{r.identity.GetName(), id, r.identity.GetDeviceClass(), claim.GetNamespace(), claim.GetName()}
			out <- prometheus.MustNewConstMetric(desc, kind, value, append(labels, more...)...)
		}
		for direction, totals := range map[string]Totals{"read": r.Read, "write": r.Write} {
			send(c.requests, prometheus.CounterValue, float64(totals.Requests), direction)
			send(c.bytes, prometheus.CounterValue, float64(totals.Bytes), direction)
			send(c.seconds, prometheus.CounterValue, float64(totals.Milliseconds)/1000, direction)
		}
		send(c.inFlight, prometheus.GaugeValue, float64(r.InFlight))
	}
}
