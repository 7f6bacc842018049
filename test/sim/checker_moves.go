package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// moveChecker checks promise 11: a volume never has two live copies, and always has one whole copy with its latest write.
type moveChecker struct{ *world }

// stepKey is a step of a transfer that has been on record.
type stepKey struct {
	transfer, incarnation string
	step                  storev1.TransferStep
}

// movesIn decodes those among some records that are of moves and copies.
func movesIn(values map[string][]byte) (moves []*storev1.Operation) {
	var set records.Set
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if strings.HasPrefix(key, records.OperationKey("")) && set.Add(key, values[key]) == nil && set.Operations[len(set.Operations)-1].GetMove() != nil {
			moves = append(moves, set.Operations[len(set.Operations)-1])
		}
	}
	return moves
}

func (w *world) unfinishedMoves() []*storev1.Operation {
	return slices.DeleteFunc(movesIn(w.store.values), func(op *storev1.Operation) bool { return op.GetFinishTime() != nil })
}

// recordMoves takes in the moves of a commit, and describes them.
func (w moveChecker) recordMoves(ops []records.Op) (said []string) {
	written := map[string][]byte{}
	for _, op := range ops {
		if !op.Delete {
			written[op.Key] = op.Value
		}
	}
	for _, op := range movesIn(written) {
		if w.store.meta.GetFormat() < records.ExtendedFormat {
			w.fail("a move is on record in a store that the first release would open")
		}
		for _, t := range op.GetMove().GetTransfers() {
			w.model.steps[stepKey{t.GetId(), op.GetIncarnation(), t.GetStep()}] = true
			said = append(said, fmt.Sprintf("%s %s %s %s>%s %s %s", op.GetId(), t.GetId(), w.label(t.GetMembers()[len(t.GetMembers())-1].GetId()),
				op.GetNode(), op.GetMove().GetTargetNode(), strings.TrimPrefix(t.GetStep().String(), "TRANSFER_STEP_"), op.GetReason()))
		}
		if op.GetFinishTime() != nil && op.GetMove().GetRecovered() {
			w.Counts["recovered move"]++
		}
	}
	return said
}

// checkTransferOrder checks that an order follows from a step that its leader's incarnation has committed. It reports whether it is a transfer's.
func (w moveChecker) checkTransferOrder(l *link, order *agentv1.Order) bool {
	send, receive := order.GetSend(), order.GetReceive()
	step := storev1.TransferStep_TRANSFER_STEP_COPYING
	switch {
	case send == nil && receive == nil:
		return false
	case send.GetState() == agentv1.SendState_SEND_STATE_SEALED, receive.GetState() == agentv1.ReceiveState_RECEIVE_STATE_COMPLETE:
		step = storev1.TransferStep_TRANSFER_STEP_SEALED
	case receive.GetState() == agentv1.ReceiveState_RECEIVE_STATE_LIVE && !receive.GetClone():
		step = storev1.TransferStep_TRANSFER_STEP_COMMITTED
	case send.GetState() == agentv1.SendState_SEND_STATE_DROPPED:
		step = storev1.TransferStep_TRANSFER_STEP_CLEANING
	case send.GetState() == agentv1.SendState_SEND_STATE_UNSEALED, receive.GetState() == agentv1.ReceiveState_RECEIVE_STATE_DROPPED,
		receive.GetState() == agentv1.ReceiveState_RECEIVE_STATE_DROPPING:
		step = storev1.TransferStep_TRANSFER_STEP_UNDOING
	}
	// One commit may take a move through several steps, and then holds only the last.
	for ; step <= storev1.TransferStep_TRANSFER_STEP_UNDOING; step++ {
		if w.model.steps[stepKey{send.GetTransferId() + receive.GetTransferId(), l.incarnation, step}] {
			return true
		}
		if step >= storev1.TransferStep_TRANSFER_STEP_CLEANING {
			break
		}
	}
	w.broken(6, "%s sent %s an order that it has not committed: %v", l.replica.name, l.node.name, order)
	return true
}

func describeOrder(order *agentv1.Order) string {
	switch {
	case order.GetSend() != nil:
		return " " + order.GetSend().GetState().String()
	case order.GetReceive() != nil:
		return " " + order.GetReceive().GetState().String()
	}
	return ""
}

// checkRoles follows the volumes that a step on a node has sealed or made live, and the copies that it has removed.
func (w moveChecker) checkRoles(n *node, live []simhost.Volume) {
	before := n.copies
	n.copies = map[string]simhost.Copy{}
	for _, c := range n.host.Copies() {
		n.copies[c.LVUUID] = c
		if v := w.model.volumes[c.ID]; v != nil && v.node == n.name && v.disk != nil && v.disk.LVUUID == c.LVUUID {
			if v.staged || c.Open && v.disk.Open {
				w.broken(11, "%s was sealed while a pod has it", v)
			}
			v.sealed, v.disk = v.disk, nil
			w.strikeHandover(n)
		}
	}
	for _, lv := range live {
		was, wasCopy := before[lv.LVUUID]
		delete(before, lv.LVUUID)
		if v := w.model.volumes[lv.ID]; v != nil && wasCopy && (v.made || was.Role.OnSource()) {
			w.checkMadeLive(n, v, lv, was)
		}
	}
	for _, v := range w.model.order {
		if v.sealed == nil || v.node != n.name {
			continue
		}
		if c := n.copies[v.sealed.LVUUID]; c.Role != tags.RoleSealed || c.Content != v.content {
			w.broken(11, "%s is live nowhere, and its sealed copy, which held %q, is now %+v", v, v.content, c)
		}
	}
	for uuid, c := range before {
		if _, kept := n.copies[uuid]; !kept && !c.Thin && c.Content != "" {
			w.broken(9, "a copy of %s was removed with a tenant's bytes on its extents", w.label(c.ID))
		}
	}
}

// checkMadeLive checks a copy that has been promoted or unsealed.
func (w moveChecker) checkMadeLive(n *node, v *volume, lv simhost.Volume, was simhost.Copy) {
	switch {
	case v.disk != nil:
		w.broken(11, "%s has two writable copies, on %s and on %s", v, v.node, n.name)
	case v.sealed == nil && v.filled && !was.Role.OnSource():
		return // it is being made again
	case v.sealed == nil:
		w.broken(11, "%s has been deleted, and a copy on %s has been made live", v, n.name)
	case lv.Content != v.content:
		w.broken(11, "%s held %q when it was sealed, and its live copy on %s holds %q", v, v.content, n.name, lv.Content)
	case lv.Size < v.sealed.Size || lv.Stage < v.sealed.Stage || lv.Generation <= v.sealed.Generation:
		w.broken(11, "%s has gone back, from %+v to %+v", v, *v.sealed, lv)
	case was.Role.OnSource():
		w.Counts["unseal"]++
	default:
		w.Counts["move"]++
		w.strikeHandover(n)
	}
	v.node, v.thin, v.disk, v.sealed = n.name, lv.Thin, &lv, nil
}

// checkFilled checks that a copy made outside its source's pool holds what its source held at some instant since it was asked for.
func (w moveChecker) checkFilled(v *volume, lv *simhost.Volume) {
	source := w.model.volumes[v.source]
	w.Counts["filled copy"]++
	if !slices.Contains(source.written[max(v.sourceWrites-1, 0):], lv.Content) || lv.Content != "" && lv.Stage < used {
		w.broken(3, "%s holds %q at %s, and is not a copy of %s", v, lv.Content, lv.Stage, source)
	}
}

// zeroedCopy checks the zeroing of a logical volume that is not live. It reports whether it is one.
func (w moveChecker) zeroedCopy(n *node, lv *lvm.LV) bool {
	if _, isCopy := n.copies[lv.UUID]; !isCopy {
		return false
	}
	w.checkVolumes(n)
	return true
}

// becomesSnapshot reports whether a logical volume is a transfer's copy of a snapshot, which is writable while it is filled.
func becomesSnapshot(lv *lvm.LV) bool {
	own := tags.DecodeLV(lv.Tags)
	return own.Copy != nil && own.Copy.Identity.GetSnapshot()
}

// unsettled says what transfers have left, if anything.
func (w moveChecker) unsettled() string {
	if ops := w.unfinishedMoves(); len(ops) > 0 {
		return fmt.Sprintf("promise 11: a move has not finished: %v", ops[0])
	}
	for _, n := range w.nodes {
		for _, vg := range n.host.Groups() {
			for _, lv := range vg.LVs {
				if own := tags.DecodeLV(lv.Tags); own.Copy != nil || own.Role == tags.RoleScratch {
					return fmt.Sprintf("promise 4: %s still has %s, which is %s", n.name, w.label(lv.Name), own.Role)
				}
			}
		}
	}
	return ""
}
