package orders

import (
	"context"
	"errors"
	"slices"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/copier"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// This file changes the roles of a transfer's logical volumes. Nothing else makes one live, or takes that from it.

// TransferChanged lets a transfer's order run again, with the refusal that its job has ended in, if any.
func (q *Queue) TransferChanged(id string, refusal *agentv1.Problem) {
	for _, t := range q.tasks {
		if t.Order.GetId() == id {
			t.refusal = refusal
			t.retryNow()
		}
	}
	q.resume(id)
}

// copies returns a transfer's logical volumes, on its source or on its target, that are not live.
func copies(g *plan.Group, transfer string, onSource bool) (list []*inventory.Volume) {
	for _, v := range g.Copies {
		if v.Tags.Transfer == transfer && v.Tags.Role.OnSource() == onSource {
			list = append(list, &inventory.Volume{Volume: v, Group: g})
		}
	}
	return list
}

func hasRole(list []*inventory.Volume, role tags.Role) bool {
	return slices.ContainsFunc(list, func(v *inventory.Volume) bool { return v.Tags.Role == role })
}

// retag gives logical volumes another role, one commit each. The order runs again once lvm2 has been read.
func (q *Queue) retag(ctx context.Context, t *task, list []*inventory.Volume, edit func([]string) tags.Edit) verdict {
	if t.failure != nil {
		return failed(t.failure)
	}
	if problem := q.cfg.Pools.Busy(list[0].Group); problem != nil {
		return later(problem)
	}
	defer func() { q.cfg.Scan(ctx, q.inv.Stale()) }()
	for _, v := range list {
		if err := q.exec.Retag(ctx, v, edit(v.LV.Tags)); err != nil {
			return failed(err)
		}
	}
	t.failure = errors.New("lvchange succeeded, but the tags are as before")
	return verdict{}
}

// send brings a transfer's source to the state that its order names.
func (q *Queue) send(ctx context.Context, t *task, g *plan.Group) verdict {
	order := t.Order.GetSend()
	if !tags.ValidID(order.GetTransferId()) {
		return refuse(plan.Problem("BadOrder", "the order %q has no valid transfer id", t.Order.GetId()))
	}
	switch order.GetState() {
	case agentv1.SendState_SEND_STATE_SERVING, agentv1.SendState_SEND_STATE_SEALED:
		return q.serve(ctx, t, g)
	case agentv1.SendState_SEND_STATE_UNSEALED, agentv1.SendState_SEND_STATE_DROPPED:
	default:
		return refuse(plan.Problem("Unsupported", "this agent does not know the order's state; upgrade it"))
	}
	if q.cfg.Jobs.Running(t.Order.GetId()) {
		return t.suspend()
	}
	sealed := copies(g, order.GetTransferId(), true)
	switch {
	case order.GetState() == agentv1.SendState_SEND_STATE_DROPPED:
		if v := q.drop(ctx, t, g); v.outcome != agentv1.Outcome_OUTCOME_DONE {
			return v
		}
	case hasRole(sealed, tags.RoleDroppingSource):
		return refuse(plan.Problem(api.TransferDropping, "the source of transfer %s is being dropped", order.GetTransferId()))
	case len(sealed) > 0:
		return q.retag(ctx, t, sealed, tags.Unseal)
	}
	if err := q.cfg.Transfers.RemoveScratch(ctx, g.VG.UUID, func(v *plan.Volume) bool { return v.Tags.Transfer != order.GetTransferId() }); err != nil {
		return failed(err)
	}
	return done()
}

// serve lets the target read, and seals the members if the order says so.
func (q *Queue) serve(ctx context.Context, t *task, g *plan.Group) verdict {
	order := t.Order.GetSend()
	sealing := order.GetState() == agentv1.SendState_SEND_STATE_SEALED
	members, problem := q.cfg.Transfers.Members(g, order)
	switch {
	case order.GetClone() && sealing:
		return refuse(plan.Problem("BadOrder", "the source of a clone is never sealed"))
	case problem == nil && order.GetClone():
		problem = q.cfg.Transfers.CheckClone(members[0])
	}
	switch {
	case problem != nil && !t.scanned:
		return t.afterScan()
	case problem != nil:
		return refuse(problem)
	case !q.cfg.Transfers.Serve(t.Order):
		return t.suspend()
	}
	live := func(members []*inventory.Volume) []*inventory.Volume {
		return slices.DeleteFunc(members, func(v *inventory.Volume) bool { return v.Tags.Identity == nil })
	}
	if members = live(members); len(members) == 0 {
		q.cfg.Transfers.Sealed(t.Order.GetId())
	}
	if len(members) == 0 || !sealing {
		return done()
	}
	for _, v := range members {
		if problem := q.cfg.Usage.Staged(v); problem != nil {
			return later(problem)
		}
	}
	q.cfg.Transfers.Release(t.Order.GetId(), members)
	g, err := q.cfg.Copier.Group(g.VG.UUID) // that may have taken a scan
	if err != nil {
		return failed(err)
	}
	if members, problem = q.cfg.Transfers.Members(g, order); problem != nil {
		return later(problem)
	}
	return q.seal(ctx, t, live(members))
}

func (q *Queue) seal(ctx context.Context, t *task, members []*inventory.Volume) verdict {
	if len(members) == 0 {
		return verdict{}
	}
	for _, v := range members {
		if q.cfg.Usage.Pinned(v) || v.LV.Entangled {
			return later(q.cfg.Usage.InUse(v))
		}
		// Only a deactivation proves that nobody has a volume open, whatever the last scan has seen.
		if q.inv.Node().NoActivation || v.Tags.Identity.GetSnapshot() && !v.LV.Active {
			continue
		}
		if err := q.exec.Deactivate(ctx, v); err != nil {
			if _, refused := errors.AsType[*lvm.Error](err); refused {
				return later(plan.Problem(plan.InUse, "volume %s is open on its node: %v", v.ID(), err))
			}
			return failed(err)
		}
	}
	order := t.Order.GetSend()
	slices.Reverse(members) // the volume first, since only it can be written to
	return q.retag(ctx, t, members, func(current []string) tags.Edit {
		return tags.Seal(current, order.GetTransferId(), order.GetTarget().GetNode(), order.GetTarget().GetVgUuid())
	})
}

// receive brings a transfer's target to the state that its order names.
func (q *Queue) receive(ctx context.Context, t *task, g *plan.Group) verdict {
	order, running := t.Order.GetReceive(), q.cfg.Jobs.Running(t.Order.GetId())
	transfer, state := order.GetTransferId(), order.GetState()
	list := copies(g, transfer, false)
	promoted := slices.ContainsFunc(g.Volumes, func(v *plan.Volume) bool { return v.Tags.Transfer == transfer })
	// Every copy exists before the first is complete, and all are dropping before the first is gone.
	whole := (promoted || len(list) > 0) && !hasRole(list, tags.RoleIncoming) && !hasRole(list, tags.RoleDroppingTarget)
	promoting := state == agentv1.ReceiveState_RECEIVE_STATE_LIVE
	dropping := state == agentv1.ReceiveState_RECEIVE_STATE_DROPPING || state == agentv1.ReceiveState_RECEIVE_STATE_DROPPED
	switch {
	case !tags.ValidID(transfer):
		return refuse(plan.Problem("BadOrder", "the order %q has no valid transfer id", t.Order.GetId()))
	case state < agentv1.ReceiveState_RECEIVE_STATE_INCOMING || state > agentv1.ReceiveState_RECEIVE_STATE_DROPPING:
		return refuse(plan.Problem("Unsupported", "this agent does not know the order's state; upgrade it"))
	case dropping && promoted:
		return refuse(plan.Problem(api.TransferLive, "transfer %s has made its volumes live in volume group %s", transfer, g.VG.Name))
	case dropping:
		return q.drop(ctx, t, g)
	case whole && (!promoting || len(list) == 0):
		return done()
	case whole && !running:
		return q.retag(ctx, t, list, tags.Promote)
	case whole:
		q.cfg.Jobs.Cancel(t.Order.GetId()) // it may have missed that its last command took effect, and be waiting for its source
		return t.suspend()
	case promoting && !order.GetClone() && running:
		return t.suspend()
	case promoting && !order.GetClone() && !t.scanned:
		return t.afterScan()
	case promoting && !order.GetClone():
		return refuse(plan.Problem(api.TransferNotComplete, "volume group %s has no complete copies from transfer %s", g.VG.Name, transfer))
	case hasRole(list, tags.RoleDroppingTarget):
		return refuse(plan.Problem(api.TransferDropping, "the copies of transfer %s are being dropped", transfer))
	case t.refusal != nil:
		return refuse(t.refusal)
	}
	switch progress := q.cfg.Transfers.Receive(t.Order); {
	case progress.CaughtUp && state == agentv1.ReceiveState_RECEIVE_STATE_INCOMING:
		return done()
	case progress.Problem != nil:
		t.troubled = true
		return later(progress.Problem)
	case t.troubled:
		t.troubled = false
		t.Report(agentv1.Outcome_OUTCOME_RETRYING, nil, "") // the last problem is over
	}
	return t.suspend()
}

// drop destroys the copies that an order drops, unless it says only to mark them. All of them are marked before the first is touched.
func (q *Queue) drop(ctx context.Context, t *task, g *plan.Group) verdict {
	if instead, ready := q.awaitErasure(t); !ready {
		return instead
	}
	if !t.scanned {
		return t.afterScan()
	}
	var doomed, unmarked []*inventory.Volume
	for _, c := range g.Copies {
		if v := (&inventory.Volume{Volume: c, Group: g}); lvm.Drops(t.Order, c.Tags) && c.Tags.Role.Dropping() {
			doomed = append(doomed, v)
		} else if marks(t.Order, c.Tags) && !c.Tags.Role.Dropping() {
			unmarked = append(unmarked, v)
		}
	}
	if len(unmarked) > 0 {
		return q.retag(ctx, t, unmarked, tags.Drop)
	}
	if len(doomed) == 0 {
		unmade := slices.ContainsFunc(g.VG.LVs, func(lv *lvm.LV) bool {
			own := tags.DecodeLV(lv.Tags)
			return lvm.Drops(t.Order, own) || marks(t.Order, own) && !own.Role.Dropping()
		})
		if obstacle := q.cfg.Pools.Obstacle(g); obstacle != nil && unmade { // the pool may turn out to have it
			return later(obstacle)
		}
		delete(q.erasures, t.Order.GetId())
		return done()
	}
	v := doomed[0]
	if t.destroying != v.LV.UUID {
		t.destroying, t.failure = v.LV.UUID, nil
	}
	if problem := q.cfg.Usage.InUse(v); problem != nil {
		return later(problem)
	}
	return q.destroy(ctx, t, v)
}

// marks reports whether an order says that the copy with these tags is never to be live.
func marks(order *agentv1.Order, own tags.LV) bool {
	if receive := order.GetReceive(); receive.GetState() == agentv1.ReceiveState_RECEIVE_STATE_DROPPING {
		return own.Copy != nil && !own.Role.OnSource() && receive.GetTransferId() == own.Transfer
	}
	return lvm.Drops(order, own)
}

// moving says why an order for a volume must wait, if all that a volume group has of it is a move's copy.
func moving(g *plan.Group, id string) *agentv1.Problem {
	if c := g.CopyOf(id); c != nil && !c.Tags.Copy.Clone && !c.Tags.Role.Dropping() {
		return plan.Problem("Moving", "volume %s is %s for transfer %s, which must end first", id, c.Tags.Role, c.Tags.Transfer)
	}
	return nil
}

// sendable answers once the members' pool has been asked, which takes no lvm lock.
func (q *Queue) sendable(t *task, query *agentv1.SendableQuery) {
	answer := &agentv1.Answer{}
	q.background(t, func(ctx context.Context) (err error) {
		answer.Sendable, err = q.cfg.Transfers.Sendable(ctx, query)
		return err
	}, func(err error) {
		if err != nil {
			answer.Problem, _ = copier.Explain(err)
		}
		t.Answer(answer)
	})
}

func (q *Queue) receivable(query *agentv1.ReceivableQuery) *agentv1.Problem {
	g := q.inv.Group(query.GetVgUuid())
	if g == nil || g.Foreign {
		return plan.Problem(plan.NotFound, "volume group %s is not on this node now", query.GetVgUuid())
	}
	return q.cfg.Copier.CheckUsable(g, query.GetSectorBytes(), query.GetFsType(), query.GetEncrypted())
}
