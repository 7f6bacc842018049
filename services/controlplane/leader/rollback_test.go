package leader_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

// withSnapshot makes the volume db and its snapshot mon, on a node whose agent then does only what the test has it do.
func (r *rig) withSnapshot() *agent {
	a := r.join("n1")
	r.upgrade(a, api.FeatureRollback)
	r.apply(thinSpec)
	r.volume("db", gi)
	_, err := r.CreateSnapshot(r.t.Context(), &v1.CreateSnapshotRequest{Name: "mon", SourceVolume: "db"})
	r.ok(err)
	a.do(func() { a.paused = true })
	return a
}

func (r *rig) rollBack(dryRun bool) (*v1.RollBackVolumeResponse, error) {
	defer synctest.Wait()
	return r.RollBackVolume(r.t.Context(), &v1.RollBackVolumeRequest{Volume: "db", Snapshot: "mon", SaveAs: "saved", DryRun: dryRun})
}

func (r *rig) startRollback() string {
	r.t.Helper()
	resp, err := r.rollBack(false)
	r.ok(err)
	return resp.GetOperation().GetId()
}

// snapshotStates returns NAME=STATE for each snapshot.
func (r *rig) snapshotStates() string {
	r.t.Helper()
	synctest.Wait()
	resp, err := r.ListSnapshots(r.t.Context(), &v1.ListSnapshotsRequest{})
	r.ok(err)
	var states []string
	for _, s := range resp.GetSnapshots() {
		states = append(states, s.GetName()+"="+s.GetState())
	}
	return strings.Join(states, " ")
}

// rollbackOrder returns the rollback that the agent has been sent on its present stream, or nil.
func (a *agent) rollbackOrder() (found *agentv1.Order) {
	a.do(func() {
		for _, order := range a.orders {
			if order.GetRollBack() != nil {
				found = order
			}
		}
	})
	return found
}

// carryOutRollback gives the node the snapshot that an order saves.
func (a *agent) carryOutRollback(order *agentv1.Order) {
	what := order.GetRollBack()
	identity := &agentv1.Identity{Id: order.GetId(), Name: what.GetSavedName(), Snapshot: true, DeviceClass: "main", SourceId: what.GetVolumeId(), CreateTime: timestamppb.Now()}
	a.do(func() {
		a.volumes[order.GetId()] = &agentv1.LogicalVolume{Identity: identity, VgUuid: order.GetVgUuid(), SizeBytes: gi, Thin: true}
	})
}

func (a *agent) answerRollback(outcome agentv1.Outcome, reason string) {
	order := a.rollbackOrder()
	result := &agentv1.Result{Id: order.GetId(), Serial: order.GetSerial(), Outcome: outcome, Problem: &agentv1.Problem{Reason: reason, Message: "says the node"}}
	a.do(func() {
		a.up <- &agentv1.SyncRequest{Message: &agentv1.SyncRequest_Report{Report: &agentv1.Report{Results: []*agentv1.Result{result}}}}
	})
}

func TestARollbackHoldsItsVolumeThroughAFailover(t *testing.T) {
	for _, doneFirst := range []bool{false, true} {
		run(t, leader.Config{}, func(t *testing.T, r *rig) {
			a := r.withSnapshot()
			_, err := r.rollBack(true)
			r.ok(err)
			equal(t, "the snapshots after a dry run", r.snapshotStates(), "mon=Ready")
			id := r.startRollback()
			equal(t, "a repeat", r.startRollback(), id)
			a.answerRollback(agentv1.Outcome_OUTCOME_RETRYING, "InUse")
			equal(t, "it waits for its volume", r.onlyOperation(api.OperationRunning).GetRollback().GetInUse(), true)

			order := a.rollbackOrder()
			r.pass(time.Hour)
			r.failover(r.store)
			set := &records.Set{}
			r.ok(set.Add(records.MetaKey, r.store.backup().values[records.MetaKey]))
			equal(t, "the store's format", set.Meta.GetFormat(), records.ExtendedFormat)
			if doneFirst {
				a.carryOutRollback(order)
			}
			r.connect(a)
			if !doneFirst {
				r.fails(r.remove("db"), connect.CodeAborted, api.ReasonBusy)
				_, err = r.ExpandVolume(t.Context(), &v1.ExpandVolumeRequest{Volume: "db", SizeBytes: 2 * gi})
				r.fails(err, connect.CodeAborted, api.ReasonBusy)
				for _, name := range []string{"mon", "saved"} {
					_, err = r.DeleteSnapshot(t.Context(), &v1.DeleteSnapshotRequest{Snapshot: name})
					r.fails(err, connect.CodeAborted, api.ReasonBusy)
				}
				a.carryOutRollback(a.rollbackOrder())
			}
			r.onlyOperation(api.OperationSucceeded)
			saved, err := r.GetSnapshot(t.Context(), &v1.GetSnapshotRequest{Snapshot: "saved"})
			r.ok(err)
			if s := saved.GetSnapshot(); s.GetState() != api.VolumeReady || s.GetRecovered() || time.Since(s.GetCreateTime().AsTime()) > time.Minute {
				t.Errorf("the saved snapshot is %v", s)
			}
			equal(t, "a repeat after its end", r.startRollback(), id)
			_, err = r.rollBack(true)
			r.fails(err, connect.CodeAlreadyExists, api.ReasonNameTaken)
		})
	}
}

func TestOnlyItsNodeSaysHowARollbackEnds(t *testing.T) {
	run(t, leader.Config{}, func(t *testing.T, r *rig) {
		a := r.withSnapshot()
		last := func() string {
			all := r.operations()
			op := all[len(all)-1]
			r.pass(time.Second)
			return strings.TrimSpace(op.GetState() + " " + op.GetReason())
		}
		r.startRollback()
		a.answerRollback(agentv1.Outcome_OUTCOME_REFUSED, "NoSpace")
		equal(t, "after a refusal", last(), "Failed NoSpace")
		equal(t, "the snapshots", r.snapshotStates(), "mon=Ready")

		r.upgrade(a, api.FeatureRollback)
		r.ok(r.cancel(r.startRollback()))
		r.failover(r.store)
		r.connect(a)
		equal(t, "before the node has answered", last(), "Cancelling")
		equal(t, "the order is a cancel", a.rollbackOrder().GetRollBack().GetCancel(), true)
		a.answerRollback(agentv1.Outcome_OUTCOME_REFUSED, "Cancelled")
		equal(t, "after a cancel", last(), "Cancelled")
		equal(t, "the snapshots", r.snapshotStates(), "mon=Ready")

		r.upgrade(a, api.FeatureRollback)
		r.ok(r.cancel(r.startRollback()))
		a.carryOutRollback(a.rollbackOrder())
		equal(t, "after a cancel that came too late", last(), "Succeeded")
	})
}

func TestARestoredRollbackIsNeverOrderedAgain(t *testing.T) {
	for _, carriedOut := range []bool{false, true} {
		run(t, leader.Config{}, func(t *testing.T, r *rig) {
			a := r.withSnapshot()
			id := r.startRollback()
			old := r.store.backup()
			r.ok(r.cancel(id))
			state, snapshots := api.OperationFailed, "mon=Ready"
			if carriedOut {
				state, snapshots = api.OperationSucceeded, "mon=Ready saved=Ready"
				a.carryOutRollback(a.rollbackOrder())
			}
			r.failover(old)
			r.connect(a)
			r.pass(2 * leader.DefaultGrace)
			equal(t, "the order", a.rollbackOrder(), nil)
			if op := r.onlyOperation(state); !carriedOut {
				equal(t, "the reason", op.GetReason(), "NeedsConfirming")
			}
			equal(t, "the snapshots", r.snapshotStates(), snapshots)
		})
	}
}

func TestARollbackEndsWithItsNode(t *testing.T) {
	run(t, leader.Config{}, func(t *testing.T, r *rig) {
		a := r.withSnapshot()
		r.startRollback()
		a.hangUp()
		r.pass(time.Minute)
		_, err := r.RemoveNode(t.Context(), &v1.RemoveNodeRequest{Name: "n1"})
		r.ok(err)
		equal(t, "the reason", r.onlyOperation(api.OperationFailed).GetReason(), "NodeRemoved")
		r.connect(a)
		equal(t, "the order once the node is back", a.rollbackOrder(), nil)
		equal(t, "the snapshots", r.snapshotStates(), "mon=Ready")
	})
}

func TestRollbackRequestsThatAreRefused(t *testing.T) {
	run(t, leader.Config{}, func(t *testing.T, r *rig) {
		a := r.withSnapshot()
		refuses := func(req *v1.RollBackVolumeRequest, code connect.Code, reason api.Reason) {
			t.Helper()
			_, err := r.RollBackVolume(t.Context(), req)
			r.fails(err, code, reason)
		}
		refuses(&v1.RollBackVolumeRequest{Snapshot: "mon"}, connect.CodeInvalidArgument, api.ReasonInvalidArgument)
		refuses(&v1.RollBackVolumeRequest{Volume: "db"}, connect.CodeInvalidArgument, api.ReasonInvalidArgument)
		refuses(&v1.RollBackVolumeRequest{Volume: "db", Snapshot: "mon", SaveAs: "a\nb"}, connect.CodeInvalidArgument, api.ReasonInvalidArgument)
		refuses(&v1.RollBackVolumeRequest{Volume: "db", Snapshot: "mon", RestartPods: true}, connect.CodeInvalidArgument, api.ReasonInvalidArgument)
		refuses(&v1.RollBackVolumeRequest{Volume: "db", Snapshot: "mon", ById: true}, connect.CodeNotFound, api.ReasonNotFound)
		refuses(&v1.RollBackVolumeRequest{Volume: "db", Snapshot: "db"}, connect.CodeNotFound, api.ReasonNotFound)
		refuses(&v1.RollBackVolumeRequest{Volume: "db", Snapshot: "mon", SaveAs: "mon"}, connect.CodeAlreadyExists, api.ReasonNameTaken)
		r.upgrade(a)
		refuses(&v1.RollBackVolumeRequest{Volume: "db", Snapshot: "mon"}, connect.CodeFailedPrecondition, api.ReasonUpgradeNeeded)
		equal(t, "the operations", len(r.operations()), 0)

		// The default name fits, however long the volume's is.
		a.do(func() { a.paused = false })
		r.upgrade(a, api.FeatureRollback)
		long := strings.Repeat("é", api.MaxNameBytes/2)
		r.volume(long, gi)
		_, err := r.CreateSnapshot(t.Context(), &v1.CreateSnapshotRequest{Name: "long", SourceVolume: long})
		r.ok(err)
		refuses(&v1.RollBackVolumeRequest{Volume: "db", Snapshot: "long"}, connect.CodeInvalidArgument, api.ReasonInvalidArgument)
		plan, err := r.RollBackVolume(t.Context(), &v1.RollBackVolumeRequest{Volume: long, Snapshot: "long", DryRun: true})
		r.ok(err)
		equal(t, "the default name", plan.GetRollback().GetSavedName(), long[:96]+time.Now().UTC().Format("-before-rollback-20060102-150405"))
	})
}
