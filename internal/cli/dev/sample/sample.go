// Package sample gives a simulated cluster something to show: volumes in use, snapshots, backups, work under way and sick nodes.
// It acts only through the API and the simulated hosts.
package sample

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/services/nodeagent"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
)

// The classes of dev's spec.
const (
	thin  = "thin"
	thick = "thick"
)

// fate is what becomes of a node.
type fate int

const (
	healthy fate = iota
	filling
	lostDisk
	cordoned
)

// Sample is the made-up life of one cluster.
type Sample struct {
	size  int
	nodes []*node
}

type node struct {
	name string
	// index counts from 0.
	index   int
	host    *simhost.Host
	fate    fate
	random  *rand.Rand
	volumes []*volume
	// data is what its pool holds from the start, so that the trend shows no jump. scans is held while the volumes take that over.
	data  int64
	scans sync.Mutex
}

// New returns a sample for a cluster of so many nodes. It is the same on each run.
func New(nodes int) *Sample { return &Sample{size: nodes} }

// AddNode takes the next node's host, and adapts its agent's config.
func (s *Sample) AddNode(host *simhost.Host, config *nodeagent.Config) {
	index := len(s.nodes)
	n := &node{name: config.NodeName, index: index, host: host, random: rand.New(rand.NewPCG(uint64(index), 1))}
	// The first three are the same in any fleet. Of the rest, about one in forty is not healthy.
	switch luck := n.random.IntN(1000); {
	case index == 0:
	case index == 1, index > 2 && luck < 14:
		n.fate = filling
	case index == 2, luck < 19:
		n.fate = lostDisk
	case luck < 27:
		n.fate = cordoned
	}
	if n.data = int64(float64(quantity.Gi) * (2 + 10*(n.random.Float64()+n.random.Float64()))); n.fate == filling {
		n.data = fillingBytes
	}
	s.nodes = append(s.nodes, n)
	host.SetHook(n.hook)
	config.Host = slowHost{host}
	config.Labels["topology.kubernetes.io/zone"] = fmt.Sprintf("zone-%c", 'a'+rune(index*3/s.size))
	// Figures and trends come at multiples of this, and should not keep anybody waiting.
	config.ScanInterval = max(2*time.Second, time.Duration(s.size)*10*time.Millisecond)
}

// Fill makes the volumes, snapshots and backups, and then brings on the faults. Every node must be Ready.
func (s *Sample) Fill(ctx context.Context, c *client.Client, store *v1.BackupStore) error {
	err := s.eachNode(ctx, func(ctx context.Context, n *node) error { return n.fill(ctx, c, s.size) })
	if err != nil {
		return err
	}
	if err := s.addStore(ctx, c, store); err != nil {
		return err
	}
	if err := s.nodes[0].backUp(ctx, c); err != nil {
		return err
	}
	return s.eachNode(ctx, func(ctx context.Context, n *node) error { return n.meetFate(ctx, c) })
}

func (s *Sample) eachNode(ctx context.Context, do func(context.Context, *node) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for _, n := range s.nodes {
		group.Go(func() error { return do(ctx, n) })
	}
	return group.Wait()
}

func (s *Sample) addStore(ctx context.Context, c *client.Client, store *v1.BackupStore) error {
	found, err := c.Cluster.GetCluster(ctx, &v1.GetClusterRequest{})
	if err != nil {
		return err
	}
	spec := found.GetCluster().GetSpec()
	spec.BackupStores = []*v1.BackupStore{store}
	if _, err := c.Cluster.ApplyCluster(ctx, &v1.ApplyClusterRequest{Spec: spec}); err != nil {
		return err
	}
	_, err = c.Backups.RefreshBackups(ctx, &v1.RefreshBackupsRequest{})
	return err
}

// hook fills a new pool, and slows copies down.
func (n *node) hook(ctx context.Context, step simhost.Step) error {
	switch {
	case step.Name == "write" && !step.After:
		return retry.Sleep(ctx, tick)
	case step.Name == "vgcreate" && step.After:
		n.scans.Lock()
		defer n.scans.Unlock()
		n.host.FillPools(min(n.data, mostAtFirst), poolMetadata)
	case step.Name == "fullreport":
		n.scans.Lock()
		defer n.scans.Unlock()
	}
	return nil
}

// meetFate also tells the host what its volumes hold, and how busy they are.
func (n *node) meetFate(ctx context.Context, c *client.Client) error {
	n.scans.Lock()
	for _, v := range n.volumes {
		v.report(n.host)
		n.host.SetLoad(v.id, &v1.IoRates{Read: n.traffic(), Write: n.traffic()})
	}
	n.data = 0
	n.host.FillPools(0, poolMetadata)
	n.scans.Unlock()
	switch n.fate {
	case lostDisk:
		n.host.PullDisk(n.name + "-disk-2") // that of the thick class
	case cordoned:
		_, err := c.Nodes.CordonNode(ctx, &v1.CordonNodeRequest{Name: n.name, Cordoned: true})
		return err
	}
	return nil
}
