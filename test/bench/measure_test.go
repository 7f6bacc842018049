package bench

import (
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/prometheus/procfs"

	"github.com/lvmplane/lvmplane/internal/quantity"
)

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func median(samples []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

func reportTime(b *testing.B, d time.Duration, what string) {
	b.ReportMetric(float64(d)/float64(time.Millisecond), what+"-ms")
}

// compare takes turns between two things, so that both see the same machine, and reports their medians.
func compare(b *testing.B, rounds int, ours, plain func()) {
	compareWith(b, rounds, timing(ours), baseline{"plain", timing(plain)})
}

// baseline is what lvmplane is compared with. Run returns how long the part that counts has taken.
type baseline struct {
	name string
	run  func() time.Duration
}

func timing(f func()) func() time.Duration { return func() time.Duration { return timed(f) } }

// compareWith is compare for several baselines.
func compareWith(b *testing.B, rounds int, ours func() time.Duration, baselines ...baseline) {
	own, theirs := []time.Duration{}, make([][]time.Duration, len(baselines))
	for range rounds {
		own = append(own, ours())
		for i, base := range baselines {
			theirs[i] = append(theirs[i], base.run())
		}
	}
	b.ReportMetric(0, "ns/op")
	reportTime(b, median(own), "lvmplane")
	for i, base := range baselines {
		reportTime(b, median(theirs[i]), base.name)
		b.ReportMetric(float64(median(own))/float64(median(theirs[i])), "x-"+base.name)
	}
}

func stat(b *testing.B, pid int) procfs.ProcStat {
	process, err := procfs.NewProc(pid)
	check(b, err)
	s, err := process.Stat()
	check(b, err)
	return s
}

func residentMiB(b *testing.B, pid int) float64 {
	return float64(stat(b, pid).RSS*os.Getpagesize()) / float64(quantity.Mi)
}

// cpuOf returns the processor time that a process uses while f runs.
func cpuOf(b *testing.B, pid int, f func()) time.Duration {
	before := stat(b, pid).CPUTime()
	f()
	return time.Duration((stat(b, pid).CPUTime() - before) * float64(time.Second))
}

// scrape sums a metric's series. A histogram counts its observations.
func scrape(b *testing.B, address, name string) (sum float64) {
	resp, err := http.Get("http://" + address + "/metrics")
	check(b, err)
	defer func() { _ = resp.Body.Close() }()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(resp.Body)
	check(b, err)
	if families[name] == nil {
		b.Fatalf("%s exports no %s", address, name)
	}
	for _, m := range families[name].GetMetric() {
		sum += value(m)
	}
	return sum
}

func value(m *dto.Metric) float64 {
	return m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
}
