package dev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/cli/dev/memstore"
	"github.com/lvmplane/lvmplane/internal/cli/dev/sample"
	"github.com/lvmplane/lvmplane/internal/cli/view"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/internal/socket"
	"github.com/lvmplane/lvmplane/services/controlplane"
	"github.com/lvmplane/lvmplane/services/nodeagent"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
)

// Each node's disks. The spec tells them apart by size, since a loop device's name is not known beforehand.
const (
	thinDisk  = 32 * quantity.Gi
	thickDisk = 16 * quantity.Gi
	spareDisk = 8 * quantity.Gi
)

const (
	simulatedLabel = "lvmplane.io/simulated"
	// startTimeout allows for lvm2 under emulation on a busy machine.
	startTimeout = 10 * time.Minute
)

// system is the running services.
type system struct {
	folder   *folder
	kernel   kernel
	simulate bool
	log      *slog.Logger
	// sample is nil unless one was asked for.
	sample *sample.Sample

	// ctx ends when the user stops the system or a service fails.
	ctx  context.Context
	fail context.CancelFunc
	// The agents stop first, so that none sees its control plane go.
	agents, plane errgroup.Group
	stopPlane     context.CancelFunc

	address string
	client  *client.Client
	nodes   int
	sockets []csiSocket
	loops   []*os.File
}

type csiSocket struct{ owner, path string }

func newSystem(ctx context.Context, f *folder, k kernel, simulate bool, log *slog.Logger) *system {
	s := &system{folder: f, kernel: k, simulate: simulate, log: log, stopPlane: func() {}}
	s.ctx, s.fail = context.WithCancel(ctx)
	return s
}

func (s *system) start(listener net.Listener, nodes int, secretsDir string) error {
	s.address, s.nodes = listener.Addr().String(), nodes
	agents, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	csi, err := s.listen("controller")
	if err != nil {
		agents.Close()
		return err
	}
	var planeCtx context.Context
	planeCtx, s.stopPlane = context.WithCancel(context.Background())
	s.plane.Go(func() error {
		defer s.fail()
		return controlplane.Run(planeCtx, controlplane.Config{
			Name: "dev", DataDir: filepath.Join(s.folder.path, "etcd"), API: listener, Agents: agents, CSI: csi, Logger: s.log, SecretsDir: secretsDir,
			// In one process, silence means a busy or sleeping machine, not a dead node or leader.
			NodeTimeout: 2 * time.Minute, Lease: 2 * time.Minute,
		})
	})
	if s.client, err = client.Connect(s.ctx, client.Options{Server: s.address, Patient: true}); err != nil {
		return err
	}
	// Agents that came before the leader would log their retries.
	if _, err := s.client.Cluster.GetCluster(s.ctx, &v1.GetClusterRequest{}); err != nil {
		return err
	}
	for i := 1; i <= nodes; i++ {
		if err := s.startAgent(i, agents.Addr().String()); err != nil {
			return err
		}
	}
	return nil
}

func (s *system) startAgent(i int, controlPlane string) (err error) {
	name := fmt.Sprintf("node-%d", i)
	config := nodeagent.Config{NodeName: name, ControlPlane: []string{controlPlane}, Logger: s.log.With("node", name)}
	sizes := []int64{thinDisk, thickDisk, spareDisk}
	if !s.kernel.thin {
		sizes = sizes[1:]
	}
	if s.simulate {
		host := simhost.New(name, sizes...)
		config.Host, config.Labels = host, map[string]string{simulatedLabel: "true"}
		if s.sample != nil {
			s.sample.AddNode(host, &config)
		}
	} else {
		config.StateDir, config.NoActivation = filepath.Join(s.folder.path, name), !s.kernel.deviceMapper
		config.VGPrefix = fmt.Sprintf("%s%d_", s.folder.vgPrefix(), i)
		for n, size := range sizes {
			loop, err := attach(s.ctx, filepath.Join(s.folder.path, fmt.Sprintf("%s-disk-%d.img", name, n+1)), size)
			if err != nil {
				return err
			}
			s.loops, config.Devices = append(s.loops, loop), append(config.Devices, loop.Name())
		}
	}
	if config.Peer, err = new(net.ListenConfig).Listen(s.ctx, "tcp", "127.0.0.1:0"); err != nil {
		return err
	}
	if config.CSI, err = s.listen(name); err != nil {
		return err
	}
	s.agents.Go(func() error {
		defer s.fail()
		return nodeagent.Run(s.ctx, config)
	})
	return nil
}

func (s *system) listen(owner string) (net.Listener, error) {
	path := filepath.Join(s.folder.sockets, owner+".sock")
	listener, err := socket.Listen(path)
	if err != nil {
		return nil, err
	}
	s.sockets = append(s.sockets, csiSocket{owner, path})
	return listener, nil
}

// stop ends the services, and returns the error of any that failed.
func (s *system) stop() error {
	s.fail()
	if s.client != nil {
		s.client.Close()
	}
	err := s.agents.Wait()
	s.stopPlane()
	for _, loop := range s.loops {
		loop.Close()
	}
	return errors.Join(err, s.plane.Wait())
}

func (s *system) spec() *v1.ClusterSpec {
	fsType := api.XFS
	if _, err := exec.LookPath("mkfs.xfs"); err != nil && !s.simulate {
		fsType = api.Ext4
	}
	class := func(name string, disk int64) *v1.DeviceClass {
		match := &v1.DeviceMatch{MinSize: quantity.Format(disk), MaxSize: quantity.Format(disk)}
		return &v1.DeviceClass{Name: name, FsType: fsType, Devices: []*v1.DeviceRule{{Match: match}}}
	}
	spec := &v1.ClusterSpec{MaxUnavailable: "100%"}
	if s.kernel.thin {
		thin := class("thin", thinDisk)
		thin.ThinPool = &v1.ThinPool{}
		spec.DeviceClasses = append(spec.DeviceClasses, thin)
	}
	spec.DeviceClasses = append(spec.DeviceClasses, class("thick", thickDisk))
	spec.DeviceClasses[0].Default = true
	return spec
}

// settle applies the spec once every agent has reported its disks, and waits until every node runs it.
func (s *system) settle(out io.Writer) error {
	ctx, cancel := context.WithTimeout(s.ctx, startTimeout)
	defer cancel()
	c := s.client
	ready := func(*v1.Node) bool { return true }
	awaitNodes := func() error {
		done, said := map[string]bool{}, map[string]bool{}
		return c.NodeSource(&v1.NodeFilter{IncludeUnselected: true}).Follow(ctx, func(changed, _ []*v1.Node) error {
			for _, n := range changed {
				if ready(n) {
					done[n.GetName()] = true
				}
				for _, text := range troubles(n) {
					if !said[text] {
						said[text] = true
						fmt.Fprintln(out, "Waiting for", text)
					}
				}
			}
			if len(done) == s.nodes {
				return client.ErrDone
			}
			return nil
		})
	}
	if err := awaitNodes(); err != nil {
		return fmt.Errorf("wait for the agents: %w", err)
	}
	if _, err := c.Cluster.ApplyCluster(ctx, &v1.ApplyClusterRequest{Spec: s.spec()}); err != nil {
		return fmt.Errorf("apply the spec: %w", err)
	}
	ready = func(n *v1.Node) bool { return n.GetState() == api.NodeReady && n.GetObservedGeneration() > 0 }
	if err := awaitNodes(); err != nil {
		return fmt.Errorf("wait for the volume groups: %w", err)
	}
	return c.ClusterSource().Follow(ctx, func(changed, _ []*v1.Cluster) error {
		if view.Condition(changed[0], api.Progressing).GetStatus() != api.True {
			return client.ErrDone
		}
		return nil
	})
}

// fill makes the sample, and keeps its work going until the system stops.
func (s *system) fill(out io.Writer, secretsDir string) error {
	fmt.Fprintln(out, "Making the sample.")
	store, stop, err := memstore.Start(secretsDir)
	if err != nil {
		return err
	}
	s.plane.Go(func() error {
		<-s.ctx.Done()
		stop()
		return nil
	})
	ctx, cancel := context.WithTimeout(s.ctx, startTimeout)
	defer cancel()
	if err := s.sample.Fill(ctx, s.client, store); err != nil {
		return err
	}
	s.agents.Go(func() error {
		s.sample.Run(s.ctx, s.client, s.log)
		return nil
	})
	return nil
}

// troubles says what keeps a node from getting ready. The agent keeps trying, so the user may put it right meanwhile.
func troubles(n *v1.Node) (found []string) {
	for _, check := range n.GetPreconditions() {
		if !check.GetPassed() {
			found = append(found, n.GetName()+": "+check.GetMessage())
		}
	}
	for _, group := range n.GetVolumeGroups() {
		if group.GetState() == api.GroupFailed {
			found = append(found, n.GetName()+": class "+group.GetDeviceClass()+": "+group.GetMessage())
		}
	}
	return found
}
