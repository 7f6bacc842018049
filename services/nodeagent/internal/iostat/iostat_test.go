package iostat

import (
	"math"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/durationpb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode"
)

// readings is a Host that gives its entries one after the other, a second apart.
type readings []map[string]Counters

func (r *readings) CountIO([]string) (map[string]Counters, time.Time, error) {
	next := (*r)[0]
	*r = (*r)[1:]
	return next, time.Unix(int64(-len(*r)), 0), nil
}

func TestOnlyCountersThatRanThroughoutAreSampled(t *testing.T) {
	reads := func(requests uint64, milliseconds uint32) Counters {
		return Counters{Read: Totals{Requests: requests, Bytes: 512 * requests, Milliseconds: milliseconds}}
	}
	host := &readings{
		{"wrapped": reads(100, math.MaxUint32-4), "reactivated": reads(100, 100), "deactivated": reads(100, 100)},
		{"wrapped": reads(110, 15), "reactivated": reads(3, 3), "activated": reads(5000, 5000)},
	}
	var volumes []csinode.Volume
	for _, id := range []string{"wrapped", "reactivated", "deactivated", "activated"} {
		volumes = append(volumes, csinode.Volume{Device: id, LV: &agentv1.LogicalVolume{Identity: &agentv1.Identity{Id: id}}})
	}
	got, err := Meter{Host: host, Volumes: func() []csinode.Volume { return volumes }}.Sample(t.Context(), 0)
	if err != nil {
		t.Fatal(err)
	}
	want := &agentv1.IoSample{Elapsed: durationpb.New(time.Second), Volumes: []*agentv1.VolumeTraffic{
		{Id: "wrapped", Read: &agentv1.Traffic{Requests: 10, Bytes: 5120, Milliseconds: 20}, Write: &agentv1.Traffic{}},
	}}
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Error(diff)
	}
}
