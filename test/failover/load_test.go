package failover

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"
	"go.uber.org/goleak"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/apierr"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/test/cluster"
)

const (
	thinSpec  = `deviceClasses: [{name: fast, devices: [{match: {}}], thinPool: {}}]`
	thickSpec = `deviceClasses: [{name: fast, devices: [{match: {}}]}]`
	step      = 4 * quantity.Mi
)

// The tests whose replicas are processes run at once, and more of them than there are
// cores, since they mostly wait for leases. The others must not join them: a process that
// is being started holds, for a moment, the ports and locks that a restart here needs.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "5"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(untilEtcdHangsUp{m})
}

// untilEtcdHangsUp gives a stopped member's connections the time to end. etcd sets a new deadline on each
// read, which can undo net/http's cancelling of that read, so one may stay open until that deadline.
type untilEtcdHangsUp struct{ *testing.M }

func (m untilEtcdHangsUp) Run() int {
	code := m.M.Run()
	for deadline := time.Now().Add(2 * rafthttp.DefaultConnReadTimeout); time.Now().Before(deadline); {
		if goleak.Find() == nil { // it waits a moment itself
			break
		}
	}
	return code
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// simulated starts a cluster of simulated nodes with a thin class.
func simulated(t testing.TB, options cluster.Options, nodes int) *cluster.Cluster {
	c := cluster.Start(t, options)
	for i := range nodes {
		c.AddSimulated(fmt.Sprint("node-", i))
	}
	c.Apply(thinSpec)
	c.WaitReady(nodes)
	return c
}

func create(c *cluster.Cluster, name string, nodes ...string) *v1.Volume {
	return cluster.Call(c, c.CreateVolume, request(name, nodes...)).GetVolume()
}

func request(name string, nodes ...string) *v1.CreateVolumeRequest {
	return &v1.CreateVolumeRequest{Name: name, SizeBytes: step, Block: true, Nodes: nodes}
}

// load creates, grows and deletes volumes, repeating each call until its outcome
// is known, and remembers what it was told.
type load struct {
	t       testing.TB
	cluster *cluster.Cluster
	stop    func()
	// acknowledged counts the changes that succeeded.
	acknowledged atomic.Int64

	mu      sync.Mutex
	volumes map[string]*v1.Volume
}

func startLoad(t testing.TB, c *cluster.Cluster, workers int) *load {
	l := &load{t: t, cluster: c, volumes: map[string]*v1.Volume{}}
	var stopping atomic.Bool
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			var mine []*v1.Volume
			for i := 0; !stopping.Load() && !t.Failed(); i++ {
				ctx, cancel := context.WithTimeout(t.Context(), cluster.Patience)
				mine = l.change(ctx, mine, fmt.Sprintf("w%d-%d", worker, i))
				cancel()
			}
			l.mu.Lock()
			defer l.mu.Unlock()
			for _, volume := range mine {
				l.volumes[volume.GetId()] = volume
			}
		})
	}
	l.stop = func() { stopping.Store(true); group.Wait() }
	t.Cleanup(l.stop)
	return l
}

func (l *load) change(ctx context.Context, mine []*v1.Volume, name string) []*v1.Volume {
	c := l.cluster
	// A worker's volumes number about ten.
	i := rand.IntN(20)
	switch {
	case i >= len(mine):
		if res, err := cluster.Retry(ctx, c.CreateVolume, request(name)); l.succeeded(err) {
			mine = append(mine, res.GetVolume())
		}
	case rand.IntN(3) == 0:
		size := mine[i].GetSizeBytes() + step
		if res, err := cluster.Retry(ctx, c.ExpandVolume, &v1.ExpandVolumeRequest{Volume: mine[i].GetId(), SizeBytes: size}); l.succeeded(err) {
			if mine[i] = res.GetVolume(); mine[i].GetSizeBytes() != size {
				l.t.Errorf("asked for %d bytes: %v", size, res)
			}
		}
	default:
		if _, err := cluster.Retry(ctx, c.DeleteVolume, &v1.DeleteVolumeRequest{Volume: mine[i].GetId(), ById: true}); l.succeeded(err) {
			mine = slices.Delete(mine, i, i+1)
		}
	}
	return mine
}

// succeeded allows one refusal: while agents are down there may be no room.
func (l *load) succeeded(err error) bool {
	if err == nil {
		l.acknowledged.Add(1)
	} else if apierr.ReasonOf(err) != api.ReasonNoSpace && l.t.Context().Err() == nil {
		l.t.Errorf("under load: %v", err)
	}
	return err == nil
}

// progress waits for more changes to succeed.
func (l *load) progress(more int64) {
	l.t.Helper()
	goal := l.acknowledged.Load() + more
	l.cluster.Poll("the load to make progress", func() bool { return l.acknowledged.Load() >= goal || l.t.Failed() })
	if l.t.Failed() {
		l.t.FailNow()
	}
}

// check stops the load, and requires that the callers, the API and the disks agree exactly.
func (l *load) check() {
	l.t.Helper()
	l.stop()
	l.t.Logf("%d changes were acknowledged, and %d volumes remain", l.acknowledged.Load(), len(l.volumes))
	expectVolumes(l.t, l.cluster, slices.Collect(maps.Values(l.volumes))...)
}

type place struct {
	Node string
	Size int64
}

func expectVolumes(t testing.TB, c *cluster.Cluster, volumes ...*v1.Volume) {
	t.Helper()
	want, listed, onDisk := map[string]place{}, map[string]place{}, map[string]place{}
	for _, volume := range volumes {
		want[volume.GetId()] = place{volume.GetNode(), volume.GetSizeBytes()}
	}
	c.WaitReady(len(c.Agents))
	for id, volume := range c.WaitVolumes("every volume to be Ready", func(all map[string]*v1.Volume) bool {
		maps.DeleteFunc(all, func(_ string, volume *v1.Volume) bool { return volume.GetState() == api.VolumeReady })
		return len(all) == 0
	}) {
		listed[id] = place{volume.GetNode(), volume.GetSizeBytes()}
	}
	if diff := cmp.Diff(want, listed); diff != "" {
		t.Errorf("acknowledged (-) and listed (+):\n%s", diff)
	}
	for _, snapshot := range cluster.Call(c, c.ListSnapshots, &v1.ListSnapshotsRequest{}).GetSnapshots() {
		want[snapshot.GetId()] = place{snapshot.GetNode(), snapshot.GetSizeBytes()}
	}
	for _, agent := range c.Agents {
		for name, size := range agent.LogicalVolumes() {
			if other, twice := onDisk[name]; twice {
				t.Errorf("%s is on both %s and %s", name, other.Node, agent.Name)
			}
			onDisk[name] = place{agent.Name, size}
		}
	}
	if diff := cmp.Diff(want, onDisk); diff != "" {
		t.Errorf("acknowledged (-) and on the disks (+):\n%s", diff)
	}
}
