package cluster

import (
	"context"
	"crypto/rand"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/internal/tlsconfig"
	"github.com/lvmplane/lvmplane/services/nodeagent"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/services/nodeagent/uplink"
	"github.com/lvmplane/lvmplane/test/host"
)

// SimulatedDisk is the size of the disk that AddSimulated gives a node by default.
const SimulatedDisk = 100 * quantity.Gi

// Agent is one node's agent. Changes to its fields take effect at the next Start.
type Agent struct {
	*member
	Labels map[string]string
	TLS    tlsconfig.Files

	// Host is the simulated machine of an agent that runs in this process, and
	// Configure may change that agent's configuration.
	Host      *simhost.Host
	Configure func(*nodeagent.Config)

	// With neither of those the agent is a process on real lvm2, which sees only Devices.
	// It runs with --no-activation, except in the tests that are written for a guest.
	Devices                       []string
	VGPrefix, StateDir, CSISocket string
	// AllDevices lets an agent in a guest run with no Devices, and see every disk.
	AllDevices bool
	// Flags are added to its command line.
	Flags []string
}

// NewAgent adds an agent that is not started. Give it a Host or Devices first.
func (c *Cluster) NewAgent(name string) *Agent {
	c.t.Helper()
	dir, err := os.MkdirTemp(c.dir, "agent")
	c.must(err)
	a := &Agent{
		member: c.newMember(name), TLS: c.Issue(tlsconfig.Node, name),
		VGPrefix: "t" + strings.ToLower(rand.Text()[:8]) + "-", StateDir: filepath.Join(dir, "state"), CSISocket: filepath.Join(dir, "csi.sock"),
	}
	c.t.Cleanup(a.Stop)
	c.Agents = append(c.Agents, a)
	return a
}

// AddSimulated starts an agent on a simulated host with blank disks of these sizes, or with one SimulatedDisk.
func (c *Cluster) AddSimulated(name string, diskSizes ...int64) *Agent {
	c.t.Helper()
	if len(diskSizes) == 0 {
		diskSizes = []int64{SimulatedDisk}
	}
	a := c.NewAgent(name)
	a.Host = simhost.New(name, diskSizes...)
	a.Start()
	return a
}

// SharedDialer returns a dialer whose streams share one plain-text connection to
// each replica. A connection has more goroutines than an agent, and the race detector
// needs a quarter of a MiB for each.
func (c *Cluster) SharedDialer() uplink.Dialer {
	clients := map[string]agentv1.AgentServiceClient{}
	for _, address := range c.AgentAddresses() {
		clients[address] = agentv1.NewAgentServiceClient(c.dialGRPC("passthrough:///" + address))
	}
	return func(ctx context.Context, address string) (uplink.Stream, error) { return clients[address].Sync(ctx) }
}

// AddReal starts an agent on devices that the test has made, with host.Loop or as a guest's disks.
func (c *Cluster) AddReal(name string, devices ...string) *Agent {
	c.t.Helper()
	a := c.NewAgent(name)
	a.Devices = devices
	a.Start()
	return a
}

// Start starts an agent that is down. It does not wait for it to connect.
func (a *Agent) Start() {
	c := a.cluster
	c.t.Helper()
	if a.Host != nil || a.Configure != nil {
		cfg := nodeagent.Config{NodeName: a.Name, Labels: a.Labels, ControlPlane: c.AgentAddresses(), TLS: a.TLS, Logger: a.logger()}
		if a.Host != nil {
			cfg.Host = a.Host
		}
		listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
		c.must(err)
		cfg.Peer = listener
		if a.Configure != nil {
			a.Configure(&cfg)
		}
		if cfg.Peer != listener {
			c.must(listener.Close())
		}
		if cfg.Host == nil && len(cfg.Devices) == 0 {
			c.t.Fatalf("%s has no Host or Devices, and would see all of this machine's disks", a.Name)
		}
		a.runHere(func(ctx context.Context) error { return nodeagent.Run(ctx, cfg) })
		return
	}
	if len(a.Devices) == 0 && (!a.AllDevices || !host.InGuest()) {
		c.t.Fatalf("%s has no Devices, and would see all of this machine's disks", a.Name)
	}
	args := []string{
		"--node-name", a.Name, "--control-plane", strings.Join(c.AgentAddresses(), ","), "--state-dir", a.StateDir, "--csi-socket", a.CSISocket,
		"--vg-prefix", a.VGPrefix, "--no-activation=" + strconv.FormatBool(!host.InGuest() || host.Deferred()),
		"--ca-file", a.TLS.CA, "--cert-file", a.TLS.Cert, "--key-file", a.TLS.Key,
	}
	if a.Programs == "" { // a released agent lacks the flag
		args = append(args, "--peer-listen", "127.0.0.1:0")
	}
	if len(a.Devices) > 0 {
		args = append(args, "--devices", strings.Join(a.Devices, ","))
	}
	for key, value := range a.Labels {
		args = append(args, "--label", key+"="+value)
	}
	a.runProcess("lvmplane-nodeagent", append(args, a.Flags...)...)
}

// CSI returns a client of a real agent's CSI Node service.
func (a *Agent) CSI() csi.NodeClient { return csi.NewNodeClient(a.cluster.DialSocket(a.CSISocket)) }

// LogicalVolumes returns the size of every logical volume but the thin pools, by
// name, which is its id, as lvs or the simulated host has them. The agent is not asked.
func (a *Agent) LogicalVolumes() map[string]int64 {
	c := a.cluster
	c.t.Helper()
	sizes := map[string]int64{}
	if a.Host != nil {
		for _, volume := range a.Host.Volumes() {
			sizes[volume.ID] = volume.Size
		}
		return sizes
	}
	report := host.Run(c.t, "lvm", "lvs", "--devices", strings.Join(a.Devices, ","), "--driverloaded", "n",
		"--noheadings", "--units", "b", "--nosuffix", "--options", "lv_name,lv_size", "--select", `lv_attr!~"^t"`)
	for line := range strings.Lines(report) {
		fields := strings.Fields(line)
		size, err := strconv.ParseInt(fields[len(fields)-1], 10, 64)
		c.must(err)
		sizes[fields[0]] = size
	}
	return sizes
}
