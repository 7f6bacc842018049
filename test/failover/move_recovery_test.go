package failover

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
	"github.com/lvmplane/lvmplane/test/cluster"
)

func hasCopy(h *simhost.Host, role tags.Role) bool {
	return slices.ContainsFunc(h.Copies(), func(c simhost.Copy) bool { return c.Role == role })
}

// failWhen makes every step on a simulated host fail while something holds.
func failWhen(h *simhost.Host, holds func() bool) {
	h.SetHook(func(_ context.Context, step simhost.Step) error {
		if !step.After && holds() {
			return errors.New("input/output error")
		}
		return nil
	})
}

// stoppedMove starts to move a volume from node-0 to node-1, and stops one of their agents once the source is
// sealed: the target's before it has been promoted, or the source's after that.
func stoppedMove(c *cluster.Cluster, promoted bool) (volume *v1.Volume, operation string, stopped *cluster.Agent) {
	source, target := c.Agents[0], c.Agents[1]
	volume = create(c, "db", source.Name)
	source.Host.Write(volume.GetId(), "the only copy")
	reached := func() bool { return hasCopy(source.Host, tags.RoleSealed) }
	stopped = target
	if promoted {
		stopped, reached = source, func() bool { return len(target.Host.Volumes()) > 0 }
	}
	failWhen(stopped.Host, reached)
	operation = cluster.Call(c, c.MoveVolumes, &v1.MoveVolumesRequest{Volumes: []string{"db"}}).GetMoves()[0].GetOperation().GetId()
	c.Poll("the move to get that far", reached)
	stopped.Stop()
	stopped.Host.SetHook(nil)
	return volume, operation, stopped
}

// expectOnlyOn waits until a volume is all that is left on the disks, on one node and with its data.
func expectOnlyOn(t *testing.T, c *cluster.Cluster, volume *v1.Volume, holder *cluster.Agent) {
	t.Helper()
	c.Poll("the copies to go", func() bool {
		unfinished := cluster.Call(c, c.ListOperations, &v1.ListOperationsRequest{Filter: &v1.OperationFilter{Unfinished: true}}).GetOperations()
		return len(c.Agents[0].Host.Copies())+len(c.Agents[1].Host.Copies())+len(unfinished) == 0
	})
	volume.Node = holder.Name
	expectVolumes(t, c, volume)
	if got := holder.Host.Volumes()[0].Content; got != "the only copy" {
		t.Errorf("the volume holds %q", got)
	}
}

func TestAMoveIsSettledFromTheDisksAfterEtcdIsLost(t *testing.T) {
	for name, promoted := range map[string]bool{"before the promotion": false, "after it": true} {
		t.Run(name, func(t *testing.T) {
			g := &grace{over: true}
			c := simulated(t, cluster.Options{Configure: g.configure}, 2)
			volume, _, stopped := stoppedMove(c, promoted)
			restart(c, (*cluster.Replica).Wipe)
			c.Apply(thinSpec)
			holder := c.Agents[1]
			if !promoted {
				holder = c.Agents[0]
				// Only the target knows whether it was promoted, so the source stays sealed, and keeps its name.
				c.Poll("the move to wait for its target", func() bool {
					all := cluster.Call(c, c.ListOperations, &v1.ListOperationsRequest{}).GetOperations()
					return len(all) == 1 && strings.Contains(all[0].GetMessage(), "cancel --force")
				})
				if _, err := c.CreateVolume(c.Context(), request("db")); connect.CodeOf(err) != connect.CodeAborted {
					t.Errorf("a create of the sealed volume's name: %v", err)
				}
				if _, err := c.DeleteVolume(c.Context(), &v1.DeleteVolumeRequest{Volume: volume.GetId()}); connect.CodeOf(err) != connect.CodeAborted {
					t.Errorf("a delete of the sealed volume: %v", err)
				}
				if !hasCopy(holder.Host, tags.RoleSealed) {
					t.Fatal("the source was unsealed without the target's word")
				}
			}
			stopped.Start()
			expectOnlyOn(t, c, volume, holder)
		})
	}
}

func TestARemovedTargetIsGivenUpOnlyByForce(t *testing.T) {
	c := simulated(t, cluster.Options{}, 2)
	volume, id, target := stoppedMove(c, false)
	c.Poll("the source to report the seal", func() bool {
		return cluster.Call(c, c.GetVolume, &v1.GetVolumeRequest{Volume: "db"}).GetVolume().GetLogicalVolume() == ""
	})
	cluster.Call(c, c.RemoveNode, &v1.RemoveNodeRequest{Name: target.Name})
	awaitOperation(c, id, "the move to wait for an operator", func(op *v1.Operation) bool { return strings.Contains(op.GetMessage(), "cancel --force") })
	if !hasCopy(c.Agents[0].Host, tags.RoleSealed) {
		t.Fatal("the source was unsealed without the target's word")
	}
	cluster.Call(c, c.CancelOperation, &v1.CancelOperationRequest{Id: id, Force: true})
	if op := awaitOperation(c, id, "the move to end", hasFinished); op.GetReason() != "NodeRemoved" || len(c.Agents[0].Host.Volumes()) != 1 {
		t.Errorf("the move ended as %v, and the source has %v", op, c.Agents[0].Host.Volumes())
	}
	// It was not gone after all, and what it holds is cleaned up.
	target.Start()
	expectOnlyOn(t, c, volume, c.Agents[0])
}

func TestASourceThatReturnsAfterItsMoveHasEndedIsCleanedUp(t *testing.T) {
	c := simulated(t, cluster.Options{}, 2)
	volume, id, source := stoppedMove(c, true)
	awaitOperation(c, id, "the cleaning", func(op *v1.Operation) bool { return op.GetStep() == api.MoveCleaning })
	// Meanwhile the volume can be snapshotted, but not deleted.
	cluster.Call(c, c.CreateSnapshot, &v1.CreateSnapshotRequest{Name: "early", SourceVolume: "db"})
	cluster.Call(c, c.DeleteSnapshot, &v1.DeleteSnapshotRequest{Snapshot: "early"})
	if _, err := c.DeleteVolume(c.Context(), &v1.DeleteVolumeRequest{Volume: "db"}); connect.CodeOf(err) != connect.CodeAborted {
		t.Errorf("a delete during the cleaning: %v", err)
	}
	cluster.Call(c, c.RemoveNode, &v1.RemoveNodeRequest{Name: source.Name})
	if op := awaitOperation(c, id, "the move to end", hasFinished); op.GetState() != api.OperationSucceeded {
		t.Fatalf("the move ended as %v", op)
	}
	// The sealed copy must not bring back a volume that has been deleted since.
	cluster.Call(c, c.DeleteVolume, &v1.DeleteVolumeRequest{Volume: volume.GetId()})
	source.Start()
	c.Poll("the sealed copy to go", func() bool { return len(source.Host.Copies()) == 0 })
	expectVolumes(t, c)
}

// loseEtcd starts the control plane on an empty store, and waits until it has recovered.
func loseEtcd(c *cluster.Cluster) {
	restart(c, (*cluster.Replica).Wipe)
	c.Apply(thinSpec)
	c.Poll("the recovery to end", func() bool {
		_, err := c.DeleteVolume(c.Context(), &v1.DeleteVolumeRequest{Volume: "absent"})
		return err == nil
	})
}

// awaitDoubt returns the id of the move that asks an operator about its sealed copy.
func awaitDoubt(t *testing.T, c *cluster.Cluster, source *cluster.Agent) string {
	t.Helper()
	var ops []*v1.Operation
	c.Poll("a move to be in doubt", func() bool {
		ops = cluster.Call(c, c.ListOperations, &v1.ListOperationsRequest{Filter: &v1.OperationFilter{Unfinished: true}}).GetOperations()
		return len(ops) == 1 && ops[0].GetReason() == api.MoveInDoubt || len(source.Host.Volumes()) > 0
	})
	if !hasCopy(source.Host, tags.RoleSealed) {
		t.Fatalf("the old copy is no longer sealed: its node has %v", source.Host.Volumes())
	}
	expectVolumes(t, c)
	return ops[0].GetId()
}

func TestAnOldCopyBringsBackNoVolumeThatWasDeletedAfterEtcdsLoss(t *testing.T) {
	for _, then := range []string{"the delete is remembered", "an operator discards it", "an operator keeps it"} {
		t.Run(then, func(t *testing.T) {
			g := &grace{over: true}
			c := simulated(t, cluster.Options{Configure: g.configure}, 2)
			volume, id, source := stoppedMove(c, true)
			if _, err := c.CancelOperation(c.Context(), &v1.CancelOperationRequest{Id: id, Discard: true}); connect.CodeOf(err) != connect.CodeFailedPrecondition {
				t.Errorf("a discard of a copy that is not in doubt: %v", err)
			}
			loseEtcd(c)
			c.Poll("the volume to be listed", func() bool {
				return len(cluster.Call(c, c.ListVolumes, &v1.ListVolumesRequest{}).GetVolumes()) == 1
			})
			c.Poll("its delete", func() bool {
				_, err := c.DeleteVolume(c.Context(), &v1.DeleteVolumeRequest{Volume: volume.GetId()})
				return err == nil
			})
			if then != "the delete is remembered" {
				loseEtcd(c)
			}
			source.Start()
			switch then {
			case "an operator keeps it":
				cluster.Call(c, c.CancelOperation, &v1.CancelOperationRequest{Id: awaitDoubt(t, c, source), Force: true})
				expectOnlyOn(t, c, volume, source)
				return
			case "an operator discards it":
				cluster.Call(c, c.CancelOperation, &v1.CancelOperationRequest{Id: awaitDoubt(t, c, source), Discard: true})
			}
			c.Poll("the sealed copy to go", func() bool { return len(source.Host.Copies()) == 0 })
			if left := source.Host.Volumes(); len(left) > 0 {
				t.Errorf("the old copy has come back as %v", left)
			}
			expectVolumes(t, c)
		})
	}
}

func TestACancelledMoveIsUndoneAfterEtcdIsLost(t *testing.T) {
	g := &grace{over: true}
	c := simulated(t, cluster.Options{Configure: g.configure}, 2)
	volume, id, target := stoppedMove(c, false)
	source := c.Agents[0]
	failWhen(source.Host, func() bool { return true })
	cluster.Call(c, c.CancelOperation, &v1.CancelOperationRequest{Id: id})
	target.Start()
	c.Poll("the target to give its copy up", func() bool { return hasCopy(target.Host, tags.RoleDroppingTarget) })
	source.Stop()
	source.Host.SetHook(nil)
	target.Stop()
	restart(c, (*cluster.Replica).Wipe)
	source.Start()
	target.Start()
	c.Apply(thinSpec)
	expectOnlyOn(t, c, volume, source)
}
