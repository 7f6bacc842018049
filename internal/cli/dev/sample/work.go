package sample

import (
	"context"
	"log/slog"
	"sync"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
)

const (
	// tick is how often a growing volume gets growthStep more, and how long a piece of work rests before it is done again.
	tick       = 3 * time.Second
	growthStep = quantity.Mi
	// growthTicks ends the growth before a pool is full.
	growthTicks = 1500
	// eraseStep is what a host zeroes in a second.
	eraseStep = 64 * quantity.Mi
)

// slowHost takes its time to erase, so that there is progress to watch.
type slowHost struct{ *simhost.Host }

// Zero implements engine.Blocks.
func (h slowHost) Zero(ctx context.Context, z lvm.Zeroing) error {
	for at, to := z.Range(); at+eraseStep < to; at += eraseStep {
		if err := retry.Sleep(ctx, time.Second); err != nil {
			return err
		}
		z.Reached(at + eraseStep)
	}
	return h.Host.Zero(ctx, z)
}

// Run grows the filling pools, and keeps an erasure and a move going, until ctx ends. Fill comes first.
func (s *Sample) Run(ctx context.Context, c *client.Client, log *slog.Logger) {
	var all sync.WaitGroup
	repeat := func(work func(context.Context, *client.Client) error) {
		all.Go(func() {
			for ctx.Err() == nil {
				if err := work(ctx, c); err != nil && ctx.Err() == nil {
					log.Info("The sample's work failed, as it may once you have changed the cluster", "error", err)
				}
				_ = retry.Sleep(ctx, tick) // The loop looks at ctx.
			}
		})
	}
	repeat(s.erase)
	if s.size > 1 {
		repeat(s.shuttle)
	}
	for i := 0; i < growthTicks && retry.Sleep(ctx, tick) == nil; i++ {
		for _, n := range s.nodes {
			if v := n.volumes[0]; n.fate == filling {
				v.mapped += growthStep
				v.report(n.host)
			}
		}
	}
	all.Wait()
}

// erase makes a thick volume on the first node, and deletes it.
func (s *Sample) erase(ctx context.Context, c *client.Client) error {
	v, err := s.scratch(ctx, c, "sample-scratch", 4*quantity.Gi)
	if err != nil {
		return err
	}
	if _, err := c.Volumes.DeleteVolume(ctx, &v1.DeleteVolumeRequest{Volume: v.GetId(), ById: true}); err != nil {
		return err
	}
	return await(ctx, c, &v1.OperationFilter{Kind: api.KindEraseVolume, Node: v.GetNode()})
}

// shuttle moves an idle volume from one of the first two nodes to the other.
func (s *Sample) shuttle(ctx context.Context, c *client.Client) error {
	v, err := s.scratch(ctx, c, "sample-archive", 2*quantity.Gi)
	if err != nil {
		return err
	}
	target := s.nodes[0].name
	if v.GetNode() == target {
		target = s.nodes[1].name
	}
	if _, err := c.Moves.MoveVolumes(ctx, &v1.MoveVolumesRequest{Volumes: []string{v.GetId()}, ById: true, Node: target}); err != nil {
		return err
	}
	return await(ctx, c, &v1.OperationFilter{Volume: v.GetId()})
}

// scratch returns a thick volume on one of the first two nodes, and makes it on the first if there is none.
func (s *Sample) scratch(ctx context.Context, c *client.Client, name string, size int64) (*v1.Volume, error) {
	nodes := []string{s.nodes[0].name, s.nodes[min(1, s.size-1)].name}
	created, err := c.Volumes.CreateVolume(ctx, &v1.CreateVolumeRequest{Name: name, SizeBytes: size, DeviceClass: thick, Nodes: nodes})
	return created.GetVolume(), err
}

// await waits until no operation that matches a filter is unfinished.
func await(ctx context.Context, c *client.Client, filter *v1.OperationFilter) error {
	filter.Unfinished = true
	left := map[string]bool{}
	return c.OperationSource(filter).Follow(ctx, func(changed, removed []*v1.Operation) error {
		for _, o := range changed {
			left[o.GetId()] = true
		}
		for _, o := range removed {
			delete(left, o.GetId())
		}
		if len(left) == 0 {
			return client.ErrDone
		}
		return nil
	})
}
