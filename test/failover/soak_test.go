package failover

import (
	"flag"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/lvmplane/lvmplane/test/cluster"
)

var (
	soakFor      = flag.Duration("soak", 10*time.Minute, "how long BenchmarkSoak runs")
	soakCallers  = flag.Int("soak-callers", 32, "how many callers BenchmarkSoak has for each cluster")
	soakSpinners = flag.Int("soak-spinners", runtime.NumCPU(), "how many processes BenchmarkSoak adds that only use processor time")
)

// BenchmarkSoak counts the elections of two healthy clusters, one on each kind of etcd, while every core is busy.
func BenchmarkSoak(b *testing.B) {
	clusters, loads := map[string]*cluster.Cluster{}, map[string]*load{}
	for _, etcd := range []string{"external", "embedded"} {
		clusters[etcd] = simulated(b, threeProcesses(b, etcd), 10)
	}
	before := map[string]int{}
	for etcd, c := range clusters {
		before[etcd], loads[etcd] = countTerms(c), startLoad(b, c, *soakCallers)
	}
	for range *soakSpinners {
		spinner := exec.CommandContext(b.Context(), "bash", "-c", fmt.Sprintf("while ((SECONDS < %.0f)); do :; done", soakFor.Seconds()))
		must(b, spinner.Start())
		b.Cleanup(func() { _ = spinner.Wait() })
	}
	time.Sleep(*soakFor)

	b.ReportMetric(0, "ns/op")
	for etcd, c := range clusters {
		b.ReportMetric(float64(countTerms(c)-before[etcd]), etcd+"-elections")
		b.ReportMetric(float64(loads[etcd].acknowledged.Load())/soakFor.Seconds(), etcd+"-changes/s")
	}
	for _, load := range loads {
		load.check()
	}
}

// countTerms counts the terms that a cluster's replicas have begun.
func countTerms(c *cluster.Cluster) (n int) {
	for _, r := range c.Replicas {
		n += strings.Count(r.Log(), "msg=leading")
	}
	return n
}
