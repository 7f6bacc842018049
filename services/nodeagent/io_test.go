package nodeagent_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/types/known/durationpb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent"
	"github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
)

func steadyWrites() *v1.IoRates {
	return &v1.IoRates{Write: &v1.IoRate{Iops: 100, BytesPerSecond: 4096, LatencySeconds: 0.25}, InFlight: 25}
}

func ioQuery(interval time.Duration) *agentv1.Query {
	return &agentv1.Query{Question: &agentv1.Query_Io{Io: &agentv1.IoQuery{Interval: durationpb.New(interval)}}}
}

func TestIOIsSampledWhileLVMHangs(t *testing.T) {
	simulate(t, 1, func(t *testing.T, n *node) {
		equal(t, "the feature", slices.Contains(n.Seen().Hello.GetFeatures(), api.FeatureSampleIO), true)
		g := n.Build(agenttest.Thick("c", "n-disk-1"))
		n.Do(agenttest.Create(g, "busy", 8*mi))
		n.Do(agenttest.Create(g, "inactive", 8*mi))
		n.SetLoad("busy", steadyWrites())
		n.inject(func(ctx context.Context, _ simhost.Step) error {
			<-ctx.Done()
			return ctx.Err()
		})
		n.Send(agenttest.Create(g, "stuck", 8*mi))
		n.ran()

		start := time.Now()
		volumes := n.Ask(ioQuery(2 * time.Second)).GetIo().GetVolumes()
		equal(t, "the time to the answer", time.Since(start), 2*time.Second)
		equal(t, "the volumes", len(volumes), 1)
		write := volumes[0].GetWrite()
		equal(t, "the id", volumes[0].GetId(), "busy")
		equal(t, "the figures", [4]uint64{write.GetRequests(), write.GetBytes(), uint64(write.GetMilliseconds()), uint64(volumes[0].GetInFlight())}, [4]uint64{200, 8192, 50000, 25})
		wantSteps(t, n.ran())

		n.Tell(&agentv1.SyncResponse{Message: &agentv1.SyncResponse_Query{Query: ioQuery(api.MaxIOInterval)}})
		synctest.Wait()
		start = time.Now()
		n.Stop()
		equal(t, "the time that a sample holds up the agent's end", time.Since(start), 0)
	})
}

func TestVolumeMetricsAreExportedOnlyOnRequest(t *testing.T) {
	const labels = "claim=data claim_namespace=shop device_class=c direction="
	for enabled, want := range map[bool][]string{false: nil, true: {
		labels + "read volume=twin volume_id=a 0", labels + "read volume=twin volume_id=b 0",
		labels + "write volume=twin volume_id=a 100", labels + "write volume=twin volume_id=b 100",
	}} {
		synctest.Test(t, func(t *testing.T) {
			host, registry := simhost.New("n", gi), prometheus.NewPedanticRegistry()
			r := agenttest.New(t, nodeagent.Config{NodeName: "n", Host: host, Metrics: registry, VolumeMetrics: enabled}).Start()
			g := r.Build(agenttest.Thick("c", "n-disk-1"))
			for _, id := range []string{"a", "b", "inactive"} {
				order := agenttest.Create(g, id, 8*mi)
				identity := order.GetCreate().GetIdentity()
				identity.Name, identity.Claim = "twin", &v1.Claim{Namespace: "shop", Name: "data"}
				r.Do(order)
			}
			host.SetLoad("a", steadyWrites())
			host.SetLoad("b", steadyWrites())
			pass(4 * time.Second)
			families, err := registry.Gather()
			equal(t, "the scrape's error", err, nil)
			var got []string
			for _, family := range families {
				if family.GetName() != "lvmplane_volume_io_seconds_total" {
					continue
				}
				for _, series := range family.GetMetric() {
					text := ""
					for _, label := range series.GetLabel() {
						text += label.GetName() + "=" + label.GetValue() + " "
					}
					got = append(got, fmt.Sprint(text, series.GetCounter().GetValue()))
				}
			}
			equal(t, "the series", strings.Join(got, "\n"), strings.Join(want, "\n"))
		})
	}
}
