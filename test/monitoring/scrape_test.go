// Package monitoring tests the chart's alerts and dashboard, and the manual,
// against what the three services really export.
package monitoring

import (
	"context"
	"maps"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/test/cluster"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func read(path string) string { return string(must(os.ReadFile("../../" + path))) }

// target is a service's endpoint, and the labels that the PodMonitors add to its series.
type target struct {
	address string
	labels  model.LabelSet
}

// troubled runs all three services, on a cluster with something for most metrics to say:
// node "sick" has a full pool on a degraded array and no kubelet, and node "gone"
// has been removed with its volume.
func troubled(t *testing.T) []target {
	t.Helper()
	c := cluster.Start(t, cluster.Options{})
	agentHTTP := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))

	sick := c.NewAgent("sick")
	sick.Host = simhost.New("sick", 10*quantity.Gi, 10*quantity.Gi)
	sick.Configure = func(cfg *nodeagent.Config) {
		cfg.HTTP, cfg.Metrics, cfg.VolumeMetrics = agentHTTP, prometheus.NewRegistry(), true
		cfg.ScanInterval = 200 * time.Millisecond // a trend needs five scans
	}
	sick.Start()
	gone := c.AddSimulated("gone", 10*quantity.Gi, 10*quantity.Gi)
	// The store has no secret, so it fails without a request.
	c.Apply(`deviceClasses: [{name: fast, devices: [{match: {}}], thinPool: {sizePercent: 100}, layout: {type: raid1}}]
backupStores: [{name: offsite, secret: absent, s3: {endpoint: "http://127.0.0.1:1", bucket: volumes}}]
schedules: [{name: yearly, cron: "@yearly", volumes: {}, store: offsite, keep: {last: 1}}]`)
	c.WaitReady(2)
	for _, node := range []string{"sick", "gone"} {
		cluster.Call(c, c.CreateVolume, &v1.CreateVolumeRequest{Name: node, Nodes: []string{node}, SizeBytes: quantity.Gi})
	}
	sick.Host.SetLoad(sick.Host.Volumes()[0].ID, &v1.IoRates{})
	gone.Stop()
	cluster.Call(c, c.RemoveNode, &v1.RemoveNodeRequest{Name: "gone"})

	// One lvm process fails, and one caller is refused, since a counter with labels has no series until then.
	var once sync.Once
	sick.Host.SetHook(func(context.Context, simhost.Step) (err error) {
		once.Do(func() { err = os.ErrDeadlineExceeded })
		return err
	})
	request := must(http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+c.Replicas[0].API+"/lvmplane.v1.ClusterService/GetCluster", strings.NewReader("{}")))
	request.Header = http.Header{"Origin": {"https://example.com"}, "Content-Type": {"application/json"}}
	request.Close = true
	_ = must(http.DefaultClient.Do(request)).Body.Close()

	pool := cluster.Call(c, c.GetNode, &v1.GetNodeRequest{Name: "sick"}).GetNode().GetVolumeGroups()[0].GetThinPool()
	sick.Host.PullDisk("sick-disk-1")
	sick.Host.FillPools(pool.GetSizeBytes()*95/100, pool.GetMetadataSizeBytes()*85/100)
	c.WaitNodes("a full pool on a degraded array", func(nodes map[string]*v1.Node) bool {
		g := nodes["sick"].GetVolumeGroups()[0]
		return g.GetRaid().GetDegraded() && g.GetThinPool().GetUsedBytes() > g.GetThinPool().GetSizeBytes()/2 && g.GetThinPool().GetTrend() != nil
	})
	c.WaitCondition("Degraded", "True")
	c.WaitCluster("a schedule with volumes, and a store that has failed", func(cluster *v1.Cluster) bool {
		return cluster.GetStatus().GetSchedules()[0].GetVolumes() == 2 && cluster.GetStatus().GetBackupStores()[0].GetState() == "Failed"
	})

	registrar := sick.NewRegistrar()
	registrar.Start()

	return []target{
		{c.Replicas[0].HTTP, model.LabelSet{"namespace": "lvmplane", "container": "controlplane"}},
		{agentHTTP.Addr().String(), model.LabelSet{"namespace": "lvmplane", "container": "agent", "node": "sick"}},
		{registrar.HTTP, model.LabelSet{"namespace": "lvmplane", "container": "registrar", "node": "sick"}},
	}
}

// exported is our metrics, as Prometheus would store them.
type exported struct {
	families map[string]*dto.MetricFamily
	samples  model.Vector
}

func scrape(t *testing.T, targets []target) exported {
	t.Helper()
	all := exported{families: map[string]*dto.MetricFamily{}}
	for _, target := range targets {
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+target.address+"/metrics", nil))
		request.Close = true
		response := must(http.DefaultClient.Do(request))
		parser := expfmt.NewTextParser(model.LegacyValidation)
		families, err := parser.TextToMetricFamilies(response.Body)
		_ = response.Body.Close()
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("scrape %v: %s, %v", target.labels, response.Status, err)
		}
		maps.DeleteFunc(families, func(name string, _ *dto.MetricFamily) bool { return !strings.HasPrefix(name, "lvmplane_") })
		for name, family := range families {
			for _, problem := range must(promlint.NewWithMetricFamilies([]*dto.MetricFamily{family}).Lint()) {
				t.Errorf("promlint: %s: %s", problem.Metric, problem.Text)
			}
			all.families[name] = family
			for _, sample := range must(expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)) {
				for label, value := range target.labels {
					if _, taken := sample.Metric[label]; taken {
						t.Errorf("%v has the label %s, which the PodMonitor would rename", sample.Metric, label)
					}
					sample.Metric[label] = value
				}
				all.samples = append(all.samples, sample)
			}
		}
	}
	return all
}
