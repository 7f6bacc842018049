package bench

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/test/cluster"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/kubelet"
	"github.com/lvmplane/lvmplane/test/port"
)

const (
	thickSpec = "deviceClasses: [{name: main, devices: [{match: {}}]}]"
	idleFor   = 3 * time.Minute
)

var createCrowd = flag.Int("create-crowd", 2000, "how many volumes the node has in BenchmarkCreate/crowded")

// plain runs lvm2 by hand on one device. Its settings are the stock ones, but
// for activation, which this kernel may lack, and the folders for its archives.
type plain struct {
	b                  *testing.B
	device, group, dir string
}

func newPlain(b *testing.B, device, group string) plain {
	dir := b.TempDir()
	conf := fmt.Sprintf("global { activation=0 }\nbackup { backup_dir=%q archive_dir=%q }\n", dir+"/backup", dir+"/archive")
	check(b, os.WriteFile(filepath.Join(dir, "lvm.conf"), []byte(conf), 0o600))
	return plain{b, device, group, dir}
}

func (p plain) run(command string, args ...string) {
	cmd := exec.Command("lvm", append([]string{command, "--devices", p.device}, args...)...)
	cmd.Env = append(os.Environ(), "LVM_SYSTEM_DIR="+p.dir)
	if out, err := cmd.CombinedOutput(); err != nil {
		p.b.Fatalf("%s: %v: %s", command, err, out)
	}
}

func (p plain) create() string {
	name := "plain" + rand.Text()
	p.run("lvcreate", "-an", "-Zn", "-L", "8m", "-n", name, p.group)
	return p.group + "/" + name
}

// loopNode is a node with a thick class on a loop device, and a volume group beside it for lvm2 by hand.
type loopNode struct {
	*cluster.Cluster
	agent   *cluster.Agent
	metrics string
	beside  plain
}

func startLoopNode(b *testing.B) *loopNode {
	device := host.Loop(b, 100*quantity.Gi)
	n := &loopNode{beside: newPlain(b, host.Loop(b, 100*quantity.Gi), "bench"+rand.Text()), metrics: port.Reserve(b)}
	n.beside.run("vgcreate", n.beside.group, n.beside.device)
	n.Cluster = cluster.Start(b, cluster.Options{Processes: true})
	n.agent = n.NewAgent("node")
	n.agent.Devices, n.agent.Flags = []string{device}, []string{"--http-endpoint", n.metrics}
	n.agent.Start()
	n.Apply(thickSpec)
	n.WaitReady(1)
	return n
}

func (n *loopNode) driver(b *testing.B) *driver {
	return &driver{ControllerClient: n.Replicas[0].CSI(), b: b}
}

// crowd fills the node's volume group, and has lvm2 by hand work in that from now on.
func (n *loopNode) crowd(b *testing.B, volumes int) {
	d := n.driver(b)
	for count := len(n.agent.LogicalVolumes()); count < volumes; count += burst {
		d.createAtOnce()
	}
	n.beside.device, n.beside.group = n.agent.Devices[0], n.agent.VGPrefix+"main"
}

// byHand gives the two baselines for some work: lvm2 with its stock settings, and with the agent's.
func (n *loopNode) byHand(b *testing.B, work func(plain) time.Duration) []baseline {
	stock := n.beside
	stock.b = b
	tuned := stock
	tuned.dir = filepath.Join(n.agent.StateDir, "lvm", "small")
	_, err := os.Stat(filepath.Join(tuned.dir, "lvm.conf")) // without it lvm2 would use its defaults
	check(b, err)
	return []baseline{{"plain", func() time.Duration { return work(stock) }}, {"floor", func() time.Duration { return work(tuned) }}}
}

// BenchmarkCreate times CreateVolume at the CSI socket against lvcreate by hand, on loop devices.
func BenchmarkCreate(b *testing.B) {
	n := startLoopNode(b)
	creates := func(count int) func(plain) time.Duration {
		return func(p plain) time.Duration {
			return timed(func() {
				for range count {
					p.create()
				}
			})
		}
	}
	b.Run("one", func(b *testing.B) {
		compareWith(b, singles, timing(n.driver(b).create), n.byHand(b, creates(1))...)
	})
	b.Run("fifty", func(b *testing.B) {
		compareWith(b, 3, timing(n.driver(b).createAtOnce), n.byHand(b, creates(burst))...)
	})
	b.Run("crowded", func(b *testing.B) {
		n.crowd(b, *createCrowd)
		compareWith(b, singles, timing(n.driver(b).create), n.byHand(b, creates(1))...)
	})
}

// BenchmarkIdleNode watches a registered node with twenty volumes do nothing.
func BenchmarkIdleNode(b *testing.B) {
	device := host.Loop(b, 100*quantity.Gi)
	c := cluster.Start(b, cluster.Options{Processes: true})
	agent, agentHTTP := c.NewAgent("node"), port.Reserve(b)
	registrar := agent.NewRegistrar()
	registrar.Process = true
	agent.Devices, agent.Flags = []string{device}, []string{"--http-endpoint", agentHTTP, "--registrar-endpoint", registrar.HTTP}
	agent.Start()
	registrar.Start()
	c.Poll("the registration", func() bool {
		offers := kubelet.Offers(registrar.Dir)
		return len(offers) > 0 && kubelet.Register(c.Context(), offers[0], kubelet.Accept) == nil
	})
	c.Apply(thickSpec)
	c.WaitReady(1)
	d := &driver{ControllerClient: c.Replicas[0].CSI(), b: b}
	for range 20 {
		d.create()
	}

	counts := func() (commits, processes float64) {
		return scrape(b, c.Replicas[0].HTTP, "lvmplane_controlplane_commit_duration_seconds"), scrape(b, agentHTTP, "lvmplane_agent_lvm_duration_seconds")
	}
	commits, processes := counts()
	time.Sleep(idleFor)
	b.ReportMetric(residentMiB(b, agent.PID()), "agent-MiB")
	b.ReportMetric(residentMiB(b, registrar.PID()), "registrar-MiB")
	commitsAfter, processesAfter := counts()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(commitsAfter-commits, "etcd-writes")
	b.ReportMetric((processesAfter-processes)/idleFor.Minutes(), "lvm/min")
}
