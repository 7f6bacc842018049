package bench

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/internal/tlsconfig"
	"github.com/lvmplane/lvmplane/services/controlplane/store"
	"github.com/lvmplane/lvmplane/services/nodeagent"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/test/cluster"
	"github.com/lvmplane/lvmplane/test/host"
)

var (
	largeFleet     = flag.Int("fleet-nodes", 5000, "how many nodes the larger fleet of BenchmarkFleet has")
	volumesPerNode = flag.Int("volumes-per-node", 50, "how many volumes BenchmarkFleet makes for each node")
	fleetIdleFor   = flag.Duration("fleet-idle", 30*time.Second, "how long BenchmarkFleet watches the idle fleet with scrapes, and then without")
)

const (
	// callers is how many creates are under way at once.
	callers       = 256
	heartbeatEach = 5 * time.Second
	scrapeEach    = 15 * time.Second
	statusChanges = 15000
	otherDisk     = "other"
)

// fleet is real agents on simulated hosts, in this process, each with its own gRPC
// connection over mutual TLS. Two replicas and their etcd are processes of their own.
type fleet struct {
	*cluster.Cluster
	// b is the step that is running.
	b       *testing.B
	hosts   []*simhost.Host
	etcdPID int
}

// BenchmarkFleet measures one control plane under a fleet, with the product's default timings.
func BenchmarkFleet(b *testing.B) {
	// The simulated fleet shares the machine with what is measured, so it collects its garbage seldom.
	defer debug.SetGCPercent(debug.SetGCPercent(300))
	for _, nodes := range []int{500, *largeFleet} {
		b.Run(fmt.Sprint(nodes), func(b *testing.B) {
			f := startFleet(b, nodes)
			leader := f.Leader()
			f.step(b, "create", leader, f.fill)
			f.step(b, "idle", leader, f.idle)
			f.step(b, "scrape", leader, f.scrape)
			f.step(b, "read", leader, f.read)
			f.b = b
			f.addDisks()
			f.step(b, "status", leader, f.changeStatus)
			f.step(b, "failover", f.Follower(), f.failover)
		})
	}
}

func startFleet(b *testing.B, nodes int) *fleet {
	etcd, pid := startEtcd(b)
	f := &fleet{etcdPID: pid, Cluster: cluster.Start(b, cluster.Options{
		Processes: true, Flags: []string{"--pprof"}, Replicas: 2, TLS: true, Etcd: etcd, Lease: store.DefaultLease,
	})}
	f.Apply(thickSpec)
	for i := range nodes {
		name := fmt.Sprintf("node-%04d", i)
		agent := f.NewAgent(name)
		agent.Host = simhost.New(name, quantity.Ti)
		agent.Configure = func(cfg *nodeagent.Config) { cfg.ScanInterval, cfg.Logger = time.Hour, slog.New(slog.DiscardHandler) }
		agent.Start()
		f.hosts = append(f.hosts, agent.Host)
	}
	f.WaitReady(nodes)
	return f
}

// step runs one part of the benchmark, which is about one replica, and says where the processor time went.
func (f *fleet) step(parent *testing.B, name string, r *cluster.Replica, run func()) {
	parent.Run(name, func(b *testing.B) {
		f.b = b
		defer profile(b, fmt.Sprint(len(f.hosts), "-", name), r.HTTP)()
		var took, etcd, agents time.Duration
		replica := cpuOf(b, r.PID(), func() {
			etcd = cpuOf(b, f.etcdPID, func() {
				agents = cpuOf(b, os.Getpid(), func() { took = timed(run) })
			})
		})
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(took.Seconds(), "s")
		b.ReportMetric(replica.Seconds(), "replica-cpu-s")
		b.ReportMetric(etcd.Seconds(), "etcd-cpu-s")
		b.ReportMetric(agents.Seconds(), "agents-cpu-s")
	})
}

func (f *fleet) perEach(cpu time.Duration, n int, what string) {
	f.b.ReportMetric(float64(cpu.Microseconds())/float64(n), "cpu-µs/"+what)
}

func (f *fleet) fill() {
	leader, total := f.Leader(), len(f.hosts)**volumesPerNode
	var next atomic.Int64
	var took time.Duration
	cpu := cpuOf(f.b, leader.PID(), func() {
		took = timed(func() {
			var group errgroup.Group
			for range callers {
				group.Go(func() (err error) {
					for i := next.Add(1); i <= int64(total) && err == nil; i = next.Add(1) {
						name := fmt.Sprintf("pvc-%08x-0000-4000-8000-%012x", uint32(i*2654435761), i)
						_, err = leader.Client.CreateVolume(f.b.Context(), &v1.CreateVolumeRequest{
							Name: name, SizeBytes: quantity.Gi, Claim: &v1.Claim{Namespace: "default", Name: fmt.Sprint("data-", i)},
						})
					}
					return err
				})
			}
			check(f.b, group.Wait())
		})
	})
	f.b.ReportMetric(float64(total)/took.Seconds(), "creates/s")
	f.perEach(cpu, total, "create")
}

func (f *fleet) idle() {
	leader := f.Leader()
	commits := func() float64 { return scrape(f.b, leader.HTTP, "lvmplane_controlplane_commit_duration_seconds") }
	before, fetch := commits(), f.metricsFetcher()
	// Prometheus scrapes an idle fleet too.
	cpu := cpuOf(f.b, leader.PID(), func() {
		for left := *fleetIdleFor; left > 0; left -= scrapeEach {
			time.Sleep(min(left, scrapeEach) - timed(fetch))
		}
	})
	f.b.ReportMetric(cpu.Seconds()/fleetIdleFor.Seconds(), "idle-cores")
	f.b.ReportMetric(residentMiB(f.b, leader.PID()), "idle-MiB")
	cpu = cpuOf(f.b, leader.PID(), func() { time.Sleep(*fleetIdleFor) })
	f.perEach(cpu, len(f.hosts)*int(*fleetIdleFor/heartbeatEach), "heartbeat")
	f.b.ReportMetric(commits()-before, "idle-etcd-writes")
	for what, name := range map[string]string{"heap": "go_memstats_heap_inuse_bytes", "stacks": "go_memstats_stack_inuse_bytes"} {
		f.b.ReportMetric(scrape(f.b, leader.HTTP, name)/float64(quantity.Mi), what+"-MiB")
	}
}

// metricsFetcher's function reads the leader's metrics as Prometheus does, compressed, but does not parse them.
func (f *fleet) metricsFetcher() func() {
	url := "http://" + f.Leader().HTTP + "/metrics"
	return func() { check(f.b, download(url, os.DevNull)) }
}

// scrape times scrapes, and the slowest of the calls that are made during each, one after another.
// The calls during a pause of the same length show what the machine adds by itself.
func (f *fleet) scrape() {
	fetch := f.metricsFetcher()
	var alone, during, between []time.Duration
	for range singles {
		took := timed(fetch)
		alone = append(alone, took)
		during = append(during, f.slowestCall(fetch))
		between = append(between, f.slowestCall(func() { time.Sleep(took) }))
	}
	reportTime(f.b, median(alone), "scrape")
	reportTime(f.b, median(during), "slowest-call-in-scrape")
	reportTime(f.b, median(between), "slowest-call-otherwise")
}

func (f *fleet) slowestCall(meanwhile func()) (slowest time.Duration) {
	client := f.Leader().Client
	var over atomic.Bool
	var group errgroup.Group
	group.Go(func() (err error) {
		for err == nil && !over.Load() {
			slowest = max(slowest, timed(func() { _, err = client.GetNode(f.b.Context(), &v1.GetNodeRequest{Name: "node-0000"}) }))
			time.Sleep(time.Millisecond)
		}
		return err
	})
	meanwhile()
	over.Store(true)
	check(f.b, group.Wait())
	return slowest
}

func (f *fleet) read() {
	leader, cli := f.Leader(), host.Program(f.b, "lvmplane")
	viewer := f.Issue(tlsconfig.Viewer, "viewer")
	args := []string{"--server", leader.API, "--ca-file", viewer.CA, "--cert-file", viewer.Cert, "--key-file", viewer.Key, "status"}
	var calls, starts, status, pages []time.Duration
	req := &v1.ListVolumesRequest{}
	for range singles {
		calls = append(calls, timed(func() { cluster.Call(f.Cluster, leader.Client.GetCluster, &v1.GetClusterRequest{}) }))
		starts = append(starts, timed(func() { host.Run(f.b, cli, "--help") }))
		status = append(status, timed(func() { host.Run(f.b, cli, args...) }))
		pages = append(pages, timed(func() { req.PageToken = cluster.Call(f.Cluster, leader.Client.ListVolumes, req).GetNextPageToken() }))
	}
	reportTime(f.b, median(calls), "GetCluster")
	reportTime(f.b, median(starts), "cli-start")
	reportTime(f.b, median(status), "status")
	reportTime(f.b, median(pages), "page")
}

// addDisks gives each node a disk that is not ours. The scan that follows is each agent's
// first since its creates, and reports every volume again, so it is not measured.
func (f *fleet) addDisks() {
	for _, machine := range f.hosts {
		machine.AddDisk(&v1.Disk{Id: otherDisk, SizeBytes: quantity.Gi, Model: "new", Removable: true})
	}
	f.awaitModel("new")
}

// changeStatus changes that disk on one node after another.
func (f *fleet) changeStatus() {
	cpu := cpuOf(f.b, f.Leader().PID(), func() {
		for round := range statusChanges / len(f.hosts) {
			model := fmt.Sprint("round-", round)
			for _, machine := range f.hosts {
				machine.EditDisk(otherDisk, func(d *v1.Disk) { d.Model = model })
			}
			f.awaitModel(model)
		}
	})
	f.perEach(cpu, statusChanges, "status")
}

// awaitModel waits until every node has reported a disk of a model.
func (f *fleet) awaitModel(model string) {
	ctx, cancel := context.WithCancel(f.Context())
	defer cancel()
	stream, err := f.Leader().Client.WatchDevices(ctx, &v1.WatchDevicesRequest{})
	check(f.b, err)
	for seen := map[string]bool{}; len(seen) < len(f.hosts); {
		if !stream.Receive() {
			f.b.Fatal(stream.Err())
		}
		for _, d := range stream.Msg().GetDevices() {
			if d.GetDisk().GetModel() == model {
				seen[d.GetNode()] = true
			}
		}
	}
}

func (f *fleet) failover() {
	before, old := f.WaitReady(len(f.hosts)).GetStatus(), f.Leader()
	if terms := strings.Count(f.Replicas[0].Log()+f.Replicas[1].Log(), "msg=leading"); terms != 1 {
		f.b.Errorf("there were %d terms before the leader was killed", terms)
	}
	var after *v1.ClusterStatus
	took := timed(func() {
		old.Kill()
		// A node adds its capacity once it has reported its groups and volumes to the new leader.
		after = f.WaitCluster("every node to report", func(c *v1.Cluster) bool {
			s := c.GetStatus()
			return s.GetLeader() != old.Name && s.GetDeviceClasses()[0].GetCapacity().GetTotalBytes() == before.GetDeviceClasses()[0].GetCapacity().GetTotalBytes()
		}).GetStatus()
	})
	if terms := strings.Count(f.Leader().Log(), "msg=leading"); terms != 1 {
		f.b.Errorf("the next leader needed %d terms", terms)
	}
	f.b.ReportMetric(took.Seconds(), "failover-s")
	f.b.ReportMetric(float64(len(after.GetHistory())-len(before.GetHistory())), "condition-changes")
}
