package leader_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"connectrpc.com/connect"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/operations"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

func (r *rig) operations() []*v1.Operation {
	r.t.Helper()
	synctest.Wait()
	resp, err := r.ListOperations(r.t.Context(), &v1.ListOperationsRequest{})
	r.ok(err)
	return resp.GetOperations()
}

// onlyOperation returns the one operation that there is, which must be in a state.
func (r *rig) onlyOperation(state string) *v1.Operation {
	r.t.Helper()
	all := r.operations()
	if len(all) != 1 || all[0].GetState() != state {
		r.t.Fatalf("got %v, want one operation that is %s", all, state)
	}
	return all[0]
}

// cancel returns once the agents have heard of it.
func (r *rig) cancel(id string) error {
	defer synctest.Wait()
	_, err := r.CancelOperation(r.t.Context(), &v1.CancelOperationRequest{Id: id})
	return err
}

func (r *rig) evacuate() string {
	r.t.Helper()
	resp, err := r.EvacuateDevice(r.t.Context(), &v1.EvacuateDeviceRequest{Node: "n1", Device: "sdb"})
	r.ok(err)
	return resp.GetOperationId()
}

// upgrade connects an agent again, with features.
func (r *rig) upgrade(a *agent, features ...string) {
	a.hangUp()
	a.features = features
	r.connect(a)
}

func (a *agent) reportJob(job *agentv1.JobProgress) {
	a.do(func() {
		a.up <- &agentv1.SyncRequest{Message: &agentv1.SyncRequest_Report{Report: &agentv1.Report{Jobs: []*agentv1.JobProgress{job}}}}
	})
}

func (a *agent) retirements() (n int) {
	a.do(func() { n = len(a.config.GetGroups()[0].GetRetirements()) })
	return n
}

func TestAnErasureOutlivesItsLeaderAndItsProgressIsNotStored(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		v := r.volume("db", gi)
		a.do(func() { a.slowErase = true })
		var seen []string
		ctx, stop := context.WithCancel(t.Context())
		watched := make(chan error)
		go func() {
			watched <- r.WatchOperations(ctx, &v1.WatchOperationsRequest{}, func(resp *v1.WatchOperationsResponse) error {
				for _, op := range resp.GetOperations() {
					seen = append(seen, fmt.Sprint(op.GetKind(), " ", op.GetSubject(), " ", op.GetProgress().GetDoneBytes()/mi))
				}
				return nil
			})
		}()
		synctest.Wait()
		r.ok(r.remove("db"))
		id := r.onlyOperation(api.OperationRunning).GetId()
		r.fails(r.cancel(id), connect.CodeFailedPrecondition, api.ReasonWrongState)

		commits := r.store.backup().sequence
		a.reportJob(&agentv1.JobProgress{Id: v.GetId(), DoneBytes: 256 * mi, TotalBytes: gi})
		equal(t, "commits for progress", r.store.backup().sequence-commits, 0)
		stop()
		<-watched
		equal(t, "watched", strings.Join(seen, ", "), "EraseVolume db 0, EraseVolume db 256")

		r.failover(r.store)
		equal(t, "the reason while its node is away", r.onlyOperation(api.OperationRunning).GetReason(), "NodeUnavailable")
		a.do(func() { a.slowErase = false })
		r.connect(a)
		equal(t, "the id", r.onlyOperation(api.OperationSucceeded).GetId(), id)
		equal(t, "the volume", r.state(v.GetId()), "")
	})
}

func TestARecoveryPausesAnErasureAndNeverResumesIt(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		v := r.volume("db", gi)
		a.do(func() { a.slowErase = true })
		r.ok(r.remove("db"))
		old := r.store.backup()
		r.volume("later", gi)
		r.failover(old)
		a.do(func() { a.paused = true })
		r.connect(a)
		r.onlyOperation(api.OperationPaused)
		r.pass(2 * leader.DefaultGrace)
		equal(t, "the reason", r.onlyOperation(api.OperationFailed).GetReason(), "NeedsConfirming")
		says(t, r.onlyOperation(api.OperationFailed).GetMessage(), "`lvmplane volume delete --by-id "+v.GetId()+"`")
		a.do(func() { equal(t, "orders", len(a.orders), 0) })

		r.ok(r.remove(v.GetId()))
		equal(t, "the next operation", r.operations()[1].GetState(), api.OperationRunning)
	})
}

func TestTheHistoryOfOperationsIsBounded(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		const erased = operations.HistoryLength + 30
		for i := range erased {
			r.volume(fmt.Sprint("v", i), 4*mi)
		}
		a.do(func() { a.slowErase = true })
		for i := range erased {
			r.ok(r.remove(fmt.Sprint("v", i)))
		}
		equal(t, "unfinished", len(r.operations()), erased)
		a.do(func() { a.slowErase = false })
		equal(t, "kept", len(r.operations()), operations.HistoryLength)
		r.failover(r.store)
		equal(t, "stored", len(r.operations()), operations.HistoryLength)
		for _, op := range r.operations() {
			equal(t, "the state", op.GetState(), api.OperationSucceeded)
		}
	})
}

func TestAnEvacuationIsCancelledOnlyByAnAgentThatCan(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		id := r.evacuate()
		equal(t, "the id of a repeat", r.evacuate(), id)
		member := func() *agentv1.Member { return a.status.GetGroups()[0].GetMembers()[0] }
		a.do(func() { member().Leaving = true })
		equal(t, "cancellable", r.onlyOperation(api.OperationRunning).GetCancellable(), false)
		err := r.cancel(id)
		r.fails(err, connect.CodeFailedPrecondition, api.ReasonUpgradeNeeded)
		equal(t, "the advice", strings.HasSuffix(err.Error(), "upgrade node n1 first"), true)
		equal(t, "retirements", a.retirements(), 1)

		r.upgrade(a, api.FeatureCancelRetirement)
		r.ok(r.cancel(id))
		r.ok(r.cancel(id))
		r.onlyOperation(api.OperationCancelling)
		equal(t, "retirements", a.retirements(), 0)
		r.failover(r.store)
		r.onlyOperation(api.OperationCancelling)
		r.connect(a)
		a.do(func() { member().Leaving = false })
		r.onlyOperation(api.OperationCancelled)
	})
}

func TestARetirementWithNoOperationIsGivenOne(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		id := r.evacuate()
		released := r.store.backup()
		delete(released.values, records.OperationKey(id))
		r.failover(released)
		r.connect(a)
		a.reportJob(&agentv1.JobProgress{Id: "pv-d-n1", Step: api.StepErasing, DoneBytes: gi, TotalBytes: 10 * gi})
		op := r.onlyOperation(api.OperationRunning)
		equal(t, "what it does", op.GetKind()+" "+op.GetSubject()+" "+op.GetStep(), "EvacuateDevice d-n1 Erasing")
		a.do(func() { a.status.Groups[0].Members = nil })
		equal(t, "done", r.onlyOperation(api.OperationSucceeded).GetProgress().GetDoneBytes(), 10*gi)
	})
}

func TestARepairHoldsItsVolumeGroupThroughAFailover(t *testing.T) {
	oneNode(t, thinSpec, func(t *testing.T, r *rig, a *agent) {
		r.volume("db", gi)
		repair := func(dryRun bool) (string, error) {
			resp, err := r.RepairPool(t.Context(), &v1.RepairPoolRequest{Node: "n1", DryRun: dryRun})
			return resp.GetOperation().GetId(), err
		}
		_, err := repair(false)
		r.fails(err, connect.CodeFailedPrecondition, api.ReasonUpgradeNeeded)
		r.upgrade(a, api.FeatureRepairPool)
		_, err = repair(true)
		r.ok(err)
		equal(t, "operations after a dry run", len(r.operations()), 0)

		a.do(func() { a.paused = true })
		id, err := repair(false)
		r.ok(err)
		r.failover(r.store)
		r.connect(a)
		again, err := repair(false)
		r.ok(err)
		equal(t, "the id of a repeat", again, id)
		a.do(func() { equal(t, "the order is sent again", a.orders[id].GetRepairPool() != nil, true) })
		equal(t, "room", r.free(), 0)
		r.fails(r.remove("db"), connect.CodeAborted, api.ReasonBusy)
		_, err = r.ExpandVolume(t.Context(), &v1.ExpandVolumeRequest{Volume: "db", SizeBytes: 2 * gi})
		r.fails(err, connect.CodeAborted, api.ReasonBusy)
		_, err = r.EvacuateDevice(t.Context(), &v1.EvacuateDeviceRequest{Node: "n1", Device: "sdb"})
		r.fails(err, connect.CodeAborted, api.ReasonBusy)

		a.do(func() { a.paused = false })
		r.onlyOperation(api.OperationSucceeded)
		equal(t, "room", r.free(), 19*gi)
		r.ok(r.remove("db"))
	})
}

// A crash after any commit finds each volume that is being erased with its operation, and no other.
func TestUnderLoadAVolumeAndItsOperationAreCommittedTogether(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		const volumes = 150
		for i := range volumes {
			r.volume(fmt.Sprint("v", i), 4*mi)
		}
		a.do(func() { a.paused, a.slowErase = true, true })
		for i := range volumes {
			go func() { _ = r.remove(fmt.Sprint("v", i)) }()
		}
		checked := 0
		r.store.with(func() {
			r.store.committed = func() {
				set := &records.Set{}
				for key, value := range r.store.values {
					r.ok(set.Add(key, value))
				}
				erasing := 0
				for _, v := range set.Volumes {
					if v.GetPhase() == storev1.Phase_PHASE_DELETING {
						erasing++
					}
				}
				checked++
				if erasing != len(set.Operations) {
					t.Errorf("the store has %d volumes that are being erased, and %d operations", erasing, len(set.Operations))
				}
			}
		})
		a.do(func() { a.paused = false })
		equal(t, "operations", len(r.operations()), volumes)
		r.store.with(func() { equal(t, "the report needed several commits", checked >= 3, true) })
	})
}

func TestTheConditionsStayCurrentWhileNoCommitGetsThrough(t *testing.T) {
	oneNode(t, thickSpec, func(_ *testing.T, r *rig, _ *agent) {
		stall := make(chan struct{})
		defer close(stall)
		r.store.with(func() { r.store.stalled = stall })
		r.SetPreconditions("etcd", []*v1.Check{{Name: "EtcdHasRoom", Message: "it is full"}})
		synctest.Wait()
		r.SetPreconditions("etcd", []*v1.Check{{Name: "EtcdHasRoom", Passed: true}})
		r.is(api.Degraded, api.False, "AsExpected")
	})
}
