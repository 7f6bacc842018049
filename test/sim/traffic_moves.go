package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// moveVolumes moves a volume, empties a node, or makes a copy outside its source's pool.
func (c client) moveVolumes() {
	// A small volume is likelier to find room.
	most := pick(c.dice, []int64{2, 2, 100}) * quantity.Gi
	v := c.choose(func(v *volume) bool { return v.given > 0 && v.given <= most })
	switch roll := c.IntN(100); {
	case v == nil:
		small := c.blank()
		small.size = 1 + c.Int64N(quantity.Gi)
		c.create(c.request(small))
	case roll < 6:
		c.evacuate(pick(c.dice, c.nodes))
	case roll < 20 || v.snapshot:
		c.create(c.request(request{class: pick(c.dice, []string{"thick", "thin"}), node: pick(c.dice, c.nodes).name, size: c.size(v), source: v}))
	default:
		// A pod often writes while its volume moves, and so holds the move up.
		if c.chance(0.5) {
			c.startPod(v)
		}
		c.meddle(v, c.move(v))
	}
}

// move returns the id of the operation, if the caller has learnt it.
func (c client) move(v *volume) (operation string) {
	req := &v1.MoveVolumesRequest{
		Volumes: []string{v.id}, LeaveSnapshots: true,
		Node: pick(c.dice, []string{"", "", "n1", "n2"}), DeviceClass: pick(c.dice, []string{"", "", "thick", "thin"}),
	}
	c.call(fmt.Sprintf("move %s to node %q, class %q", v, req.GetNode(), req.GetDeviceClass()), func(ctx context.Context, r *replica) error {
		res, err := r.MoveVolumes(ctx, req)
		for _, m := range res.GetMoves() {
			operation = m.GetOperation().GetId()
		}
		return err
	}, nil)
	return operation
}

// meddle does what pods and people do during a move.
func (c client) meddle(v *volume, operation string) {
	if operation == "" {
		return
	}
	pause := func(c client) {
		sleep(c.storm, c.upTo(pick(c.dice, []time.Duration{100 * time.Millisecond, 500 * time.Millisecond, 2 * time.Second})))
	}
	c.together(func(c client) {
		for range c.IntN(3) {
			pause(c)
			c.startPod(v)
		}
		pause(c)
		_ = c.unstage(v) // it need not be staged
		pause(c)
		if c.chance(0.3) {
			c.startPod(v)
		}
	}, func(c client) {
		if pause(c); c.chance(0.3) {
			c.cancel(operation, false)
		}
	})
}

func (c client) cancel(operation string, force bool) {
	c.call(fmt.Sprintf("cancel %s, force %t", operation, force), func(ctx context.Context, r *replica) error {
		_, err := r.CancelOperation(ctx, &v1.CancelOperationRequest{Id: operation, Force: force})
		return err
	}, c.tally("cancelled move"))
}

func (c client) evacuate(n *node) {
	a := c.call("evacuate "+n.name, func(ctx context.Context, r *replica) error {
		_, err := r.EvacuateNode(ctx, &v1.EvacuateNodeRequest{Node: n.name})
		return err
	}, c.tally("evacuation"))
	if a.code == codes.OK || !a.final() {
		sleep(c.storm, c.upTo(3*time.Second))
		c.persist(func() answer { return c.cordon(n, false) })
	}
}

// giveUpGhosts does what a move says to do when the volume group that it waits for is gone for good.
func (c client) giveUpGhosts() {
	for _, op := range locked(c.world, c.unfinishedMoves) {
		gone := locked(c.world, func() bool {
			transfer := op.GetMove().GetTransfers()[0]
			return c.node(op.GetNode()).groups[transfer.GetSourceVgUuid()] == nil || c.node(op.GetMove().GetTargetNode()).groups[transfer.GetTargetVgUuid()] == nil
		})
		if gone {
			c.cancel(op.GetId(), true)
		}
	}
}

// settleDoubts answers the moves that ask whether their sealed copy is still the volume, as an operator who knows would.
func (c client) settleDoubts() {
	for _, op := range locked(c.world, c.unfinishedMoves) {
		leading := locked(c.world, func() *replica { return c.leading })
		if leading == nil {
			return
		}
		res, err := leading.GetOperation(c.ctx, &v1.GetOperationRequest{Id: op.GetId()})
		if err != nil || res.GetOperation().GetReason() != api.MoveInDoubt {
			continue
		}
		keep := locked(c.world, func() bool { return slices.ContainsFunc(op.GetMove().GetTransfers(), c.holdsTheVolume) })
		c.call(fmt.Sprintf("settle the doubt of %s, keep %t", op.GetId(), keep), func(ctx context.Context, r *replica) error {
			_, err := r.CancelOperation(ctx, &v1.CancelOperationRequest{Id: op.GetId(), Force: keep, Discard: !keep})
			return err
		}, c.tally("old copy in doubt"))
	}
}

// holdsTheVolume reports whether a transfer's source has the latest copy of a member that is live nowhere.
func (w *world) holdsTheVolume(t *storev1.Transfer) bool {
	return slices.ContainsFunc(t.GetMembers(), func(member *storev1.TransferMember) bool {
		v := w.model.volumes[member.GetId()]
		return v != nil && v.sealed != nil && v.sealed.VGUUID == t.GetSourceVgUuid()
	})
}
