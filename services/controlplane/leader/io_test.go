package leader_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
)

// sampled returns a sample's volumes and then its missing nodes, in one line.
func (r *rig) sampled(req *v1.SampleIoRequest) (string, *v1.SampleIoResponse) {
	r.t.Helper()
	resp, err := r.SampleIo(r.t.Context(), req)
	r.ok(err)
	var words []string
	for _, v := range resp.GetVolumes() {
		words = append(words, v.GetName())
	}
	for _, n := range resp.GetUnsampledNodes() {
		words = append(words, strings.TrimSuffix(fmt.Sprintf("%s:%s:%s", n.GetNode(), n.GetReason(), n.GetMessage()), ":"))
	}
	return strings.Join(words, " "), resp
}

func TestASampleOfIOListsTheNodesThatItLacks(t *testing.T) {
	run(t, leader.Config{}, func(t *testing.T, r *rig) {
		nodes := map[string]*agent{}
		for _, name := range []string{"a", "empty", "failing", "gone", "old", "silent"} {
			nodes[name] = r.join(name)
		}
		r.apply(thickSpec)
		r.pass(time.Second)
		ids := map[string]string{}
		for name, node := range map[string]string{"many": "a", "large": "a", "slow": "a", "hung": "a", "f": "failing", "g": "gone", "o": "old", "s": "silent"} {
			ids[name] = r.volume(name, 4*mi, node).GetId()
		}
		answers := map[string]*agentv1.Answer{
			"failing": {Problem: &agentv1.Problem{Message: "no counters"}},
			"a": {Io: &agentv1.IoSample{Elapsed: durationpb.New(2 * time.Second), Volumes: []*agentv1.VolumeTraffic{
				{Id: ids["many"], Read: &agentv1.Traffic{Requests: 992, Bytes: 4000, Milliseconds: 500}},
				{Id: ids["large"], Write: &agentv1.Traffic{Requests: 20, Bytes: 9000, Milliseconds: 100}},
				{Id: ids["slow"], Read: &agentv1.Traffic{Requests: 8, Bytes: 80, Milliseconds: 1500}},
				{Id: ids["hung"], InFlight: 7},
				{Id: ids["s"], InFlight: 1000}, // another node's
				{Id: "vol-unknown", InFlight: 1000},
			}}},
		}
		asked := map[string]int{}
		for _, name := range []string{"a", "empty", "failing", "gone", "silent"} {
			r.upgrade(nodes[name], api.FeatureSampleIO)
			nodes[name].do(func() {
				nodes[name].query = func(*agentv1.Query) *agentv1.Answer {
					r.store.mu.Lock()
					defer r.store.mu.Unlock()
					asked[name]++
					return answers[name]
				}
			})
		}
		nodes["gone"].hangUp()
		r.pass(time.Second)
		wantAsked := func(want string) { r.store.with(func() { equal(t, "the queries so far", fmt.Sprint(asked), want) }) }
		wantAsked("map[]")

		start := time.Now()
		got, resp := r.sampled(&v1.SampleIoRequest{Limit: 2})
		equal(t, "the sample", got, "many large failing:Failed:no counters gone:NotConnected old:UpgradeNeeded silent:NoAnswer")
		equal(t, "the wait for a silent node", time.Since(start), 5*time.Second)
		equal(t, "the counts", [2]int32{resp.GetActiveVolumes(), resp.GetSampledNodes()}, [2]int32{4, 1})
		read := resp.GetTotal().GetRead()
		equal(t, "all reads", [3]float64{read.GetIops(), read.GetBytesPerSecond(), read.GetLatencySeconds()}, [3]float64{500, 2040, 0.002})
		equal(t, "in flight", resp.GetTotal().GetInFlight(), 7)
		wantAsked("map[a:1 failing:1 silent:1]")

		for order, want := range map[string]string{
			api.ByIOPS: "many large slow hung", api.ByThroughput: "large many slow hung", api.ByLatency: "slow large many hung",
			api.ByQueue: "hung large many slow", api.ByName: "hung large many slow",
		} {
			got, _ = r.sampled(&v1.SampleIoRequest{Filter: &v1.VolumeFilter{Node: "a"}, OrderBy: order})
			equal(t, "by "+order, got, want)
		}
		got, _ = r.sampled(&v1.SampleIoRequest{Filter: &v1.VolumeFilter{Name: "slow"}})
		equal(t, "one volume", got, "slow")
		r.pass(time.Minute)
		wantAsked("map[a:7 failing:1 silent:1]")

		for _, bad := range []*v1.SampleIoRequest{
			{Interval: durationpb.New(0)}, {Interval: durationpb.New(time.Hour)}, {OrderBy: "size"}, {Limit: -1}, {Filter: &v1.VolumeFilter{Claim: "shop"}},
		} {
			_, err := r.SampleIo(t.Context(), bad)
			r.fails(err, connect.CodeInvalidArgument, api.ReasonInvalidArgument)
		}
		_, err := r.SampleIo(t.Context(), &v1.SampleIoRequest{Filter: &v1.VolumeFilter{Node: "typo"}})
		r.fails(err, connect.CodeNotFound, api.ReasonNotFound)

		time.AfterFunc(time.Second, func() { r.store.with(func() { r.store.fenced = true }); _, _ = r.create("last", 4*mi) })
		_, err = r.SampleIo(t.Context(), &v1.SampleIoRequest{})
		r.fails(err, connect.CodeUnavailable, api.ReasonNoLeader)
	})
}
