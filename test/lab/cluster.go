package lab

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
)

// The images that every node has. make lab and make e2e build them.
const (
	imageRepository = "localhost/lvmplane"
	imageTag        = "lab"
	// BusyboxImage has one program, busybox.
	BusyboxImage = "localhost/busybox:lab"
)

// Cluster is Kubernetes with guests for nodes. It has pod networking, Services,
// cluster DNS names and the snapshot controller. Each node has two blank disks.
type Cluster struct {
	*Kubernetes
	Nodes []*Node
}

// StartCluster returns once the nodes are Ready. The process must be root, or
// mapped to it, in a new network namespace. The context bounds the start only.
// The nodes have the lab's images, and those of any further archives.
func StartCluster(ctx context.Context, dir string, nodes int, archives ...string) (*Cluster, error) {
	if err := makeNetwork(ctx, nodes); err != nil {
		return nil, err
	}
	k, err := StartKubernetes(ctx, dir, Options{Controllers: "*", Scheduler: true, SnapshotCRDs: true, address: bridgeIP})
	if err != nil {
		return nil, err
	}
	k.stops = slices.Insert(k.stops, 0, func() { removeNetwork(nodes) })
	c := &Cluster{Kubernetes: k}
	if err := c.start(ctx, nodes, archives); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, nodes int, archives []string) error {
	dns, err := net.ListenPacket("udp", bridgeIP+":53")
	if err != nil {
		return err
	}
	c.stops = append(c.stops, func() { _ = dns.Close() })
	go serveDNS(dns, c.Client)

	_, err = c.Start("snapshot-controller", "--kubeconfig="+c.Kubeconfig, "--feature-gates=CSIVolumeGroupSnapshot=false", "--retry-interval-max=10s")
	if err != nil {
		return err
	}
	images := c.path("images")
	if err := importImages(ctx, images, archives); err != nil {
		return fmt.Errorf("import the images: %w", err)
	}
	defer os.RemoveAll(images)
	for i := range nodes {
		node, err := newNode(ctx, c.Kubernetes, i, nodes, filepath.Join(images, "root"))
		if err != nil {
			return fmt.Errorf("prepare node %d: %w", i+1, err)
		}
		c.Nodes = append(c.Nodes, node)
		c.stops = append(c.stops, node.PowerCut)
	}
	boots, ctx := errgroup.WithContext(ctx)
	for _, node := range c.Nodes {
		boots.Go(func() error { return node.Boot(ctx) })
	}
	return boots.Wait()
}
