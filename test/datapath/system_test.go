//go:build linux

package datapath

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/gen/lvmplane/v1/lvmplanev1connect"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/store"
	"github.com/lvmplane/lvmplane/test/cluster"
	"github.com/lvmplane/lvmplane/test/host"
)

const (
	nodeName = "node-1"
	// patience allows for an emulated processor on a busy machine.
	patience = 5 * time.Minute
)

// system is a control plane and one agent.
type system struct {
	// address is the API's.
	dir, address string
	// disks is what lvm is given when a test looks for itself.
	disks []string

	controlPlane, agent *process

	controller csi.ControllerClient
	node       csi.NodeClient
	cluster    lvmplanev1connect.ClusterServiceClient
	nodes      lvmplanev1connect.NodeServiceClient
	volumes    lvmplanev1connect.VolumeServiceClient
	rollbacks  lvmplanev1connect.RollbackServiceClient
}

// newSystem prepares the processes, and starts neither. The agent sees only
// these disks; with none, it sees all of the guest's. Dir holds all state.
func newSystem(t *testing.T, dir string, disks ...string) *system {
	host.NeedGuest(t)
	c := cluster.New(t, cluster.Options{Dir: dir, Processes: true, NodeTimeout: 2 * time.Minute, Lease: store.DefaultLease})
	replica, agent := c.Replicas[0], c.NewAgent(nodeName)
	s := &system{dir: dir, address: replica.API, disks: disks, cluster: c, nodes: c, volumes: c, rollbacks: c}
	replica.CSISocket, agent.CSISocket = s.socket("controller"), s.socket("node")
	agent.StateDir, agent.VGPrefix = dir+"/agent", filepath.Base(dir)+"-"
	agent.Devices, agent.AllDevices = disks, true
	s.controller, s.node = replica.CSI(), agent.CSI()
	s.controlPlane = newProcess(t, replica, &replica.Flags, &replica.Env)
	s.agent = newProcess(t, agent, &agent.Flags, &agent.Env)
	return s
}

func (s *system) socket(name string) string { return filepath.Join(s.dir, name+".sock") }

// start runs both processes with a class "thin" on xfs and a class "thick" on ext4, and waits until they are ready.
func (s *system) start(t *testing.T, thinDisk, thickDisk string) {
	t.Helper()
	s.controlPlane.start(t)
	s.agent.start(t)
	spec := &v1.ClusterSpec{DeviceClasses: []*v1.DeviceClass{
		{Name: "thin", Default: true, Devices: []*v1.DeviceRule{{Paths: []string{thinDisk}}}, ThinPool: &v1.ThinPool{SizePercent: 100}},
		{Name: "thick", Devices: []*v1.DeviceRule{{Paths: []string{thickDisk}}}, FsType: api.Ext4, MkfsOptions: []string{"-L", "from-class"}},
	}}
	await(t, "the spec is applied", func(ctx context.Context) error {
		_, err := s.cluster.ApplyCluster(ctx, &v1.ApplyClusterRequest{Spec: spec})
		return err
	})
	s.awaitReady(t)
}

func (s *system) awaitReady(t *testing.T) {
	t.Helper()
	s.awaitClasses(t, 2)
}

func (s *system) awaitClasses(t *testing.T, count int) {
	t.Helper()
	await(t, "all classes have room on a ready node", func(ctx context.Context) error {
		resp, err := s.nodes.GetNode(ctx, &v1.GetNodeRequest{Name: nodeName})
		if err != nil {
			return err
		}
		groups := resp.Node.VolumeGroups
		unready := func(g *v1.VolumeGroup) bool { return g.State != api.GroupReady || g.MaxVolumeBytes == 0 }
		if resp.Node.State != api.NodeReady || len(groups) != count || slices.ContainsFunc(groups, unready) {
			return fmt.Errorf("the node is %v", resp.Node)
		}
		return nil
	})
}

// lvs returns lvm2's own view of this system's logical volumes.
func (s *system) lvs(t *testing.T, args ...string) string {
	t.Helper()
	// lvm2 passes over a link that is outside /dev.
	devices := strings.Fields(host.Run(t, "realpath", s.disks...))
	return host.Run(t, "lvm", slices.Concat([]string{"lvs", "--devices", strings.Join(devices, ","), "--noheadings", "--units", "b", "--nosuffix"}, args)...)
}

// member is a replica or an agent of package cluster.
type member interface {
	Start()
	Stop()
	Kill()
	PID() int
	Log() string
}

// process is one of the programs, which a test may kill and start again.
type process struct {
	member
	// args are added to its command line, and env, if set, is its whole environment.
	args, env []string
	configure func()
}

func newProcess(t *testing.T, m member, flags, env *[]string) *process {
	p := &process{member: m}
	p.configure = func() { *flags, *env = p.args, p.env }
	t.Cleanup(p.kill)
	return p
}

func (p *process) start(t *testing.T) {
	t.Helper()
	p.configure()
	p.Start()
}

func (p *process) kill() { p.Kill() }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bounded returns the context for one call.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), patience)
	t.Cleanup(cancel)
	return ctx
}

// await tries something until it works, as kubelet and the sidecars do.
func await(t *testing.T, what string, try func(context.Context) error) {
	t.Helper()
	ctx := bounded(t)
	var last error
	report := time.Tick(30 * time.Second)
	for tick := time.Tick(500 * time.Millisecond); ; {
		err := try(ctx)
		if err == nil {
			return
		}
		if ctx.Err() != nil {
			t.Fatalf("waiting until %s: %v", what, errors.Join(last, err))
		}
		last = err
		select {
		case <-tick:
		case <-report:
			t.Logf("still waiting until %s: %v", what, err)
		}
	}
}

// shell runs a script whose arguments are $1, $2 and so on.
func shell(t *testing.T, script string, args ...string) string {
	t.Helper()
	return host.Run(t, "bash", append([]string{"-euo", "pipefail", "-c", script, "script"}, args...)...)
}
