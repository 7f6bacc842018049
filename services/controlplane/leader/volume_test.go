package leader_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/apierr"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
)

// oneNode runs a test on a cluster of one ready node.
func oneNode(t *testing.T, spec string, test func(*testing.T, *rig, *agent)) {
	run(t, leader.Config{}, func(t *testing.T, r *rig) {
		a := r.join("n1")
		r.apply(spec)
		r.is(api.Available, api.True, "AsExpected")
		test(t, r, a)
	})
}

func TestCreateWaitsOnNoTimerAndOneNameGivesOneVolume(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		start := time.Now()
		ids := make([]string, 20)
		var callers sync.WaitGroup
		for i := range ids {
			callers.Go(func() {
				v, _ := r.create("db", gi+1)
				ids[i] = v.GetId()
			})
		}
		callers.Wait()
		equal(t, "time waited", time.Since(start), 0)
		v := r.volume("db", gi)
		for _, id := range ids {
			equal(t, "id", id, v.GetId())
		}
		equal(t, "size", v.GetSizeBytes(), gi+4*mi)
		equal(t, "volumes on the node", a.count(), 1)
		_, err := r.create("db", 2*gi)
		r.fails(err, connect.CodeAlreadyExists, api.ReasonNameTaken)
	})
}

func TestRacingCreatesNeverOverReserve(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		var refused atomic.Int32
		var callers sync.WaitGroup
		for i := range 5 {
			callers.Go(func() {
				if _, err := r.create(fmt.Sprint("v", i), 3*gi); connect.CodeOf(err) == connect.CodeResourceExhausted {
					refused.Add(1)
				}
			})
		}
		callers.Wait()
		equal(t, "refused", refused.Load(), 2)
		equal(t, "made", a.count(), 3)
		_, err := r.create("db", 12*gi)
		equal(t, "message", apierr.Message(err), `create volume "db": 12Gi asked, 1Gi free in class "main" on n1`)
		_, err = r.create("rest", gi-100*mi)
		equal(t, "the error of a volume that fits", err, nil)
		_, err = r.CreateVolume(t.Context(), &v1.CreateVolumeRequest{Name: "small", SizeBytes: 32 * mi, FsType: "xfs"})
		equal(t, "code", connect.CodeOf(err), connect.CodeResourceExhausted)
		equal(t, "message", apierr.Message(err),
			`create volume "small": 300Mi asked, 100Mi free in class "main" on n1 (32Mi was raised to the least that its file system or encryption needs)`)
	})
}

func TestSizesAndBadRequests(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		resp, err := r.CreateVolume(t.Context(), &v1.CreateVolumeRequest{Name: "tiny", SizeBytes: mi})
		r.ok(err)
		equal(t, "the least xfs", resp.GetVolume().GetSizeBytes(), 300*mi)
		for _, c := range []struct {
			req    *v1.CreateVolumeRequest
			code   connect.Code
			reason api.Reason
		}{
			{&v1.CreateVolumeRequest{Name: "x", SizeBytes: mi, LimitBytes: 200 * mi}, connect.CodeOutOfRange, api.ReasonSizeOutOfRange},
			{&v1.CreateVolumeRequest{Name: "x", SizeBytes: 5 * mi, LimitBytes: 7 * mi, Block: true}, connect.CodeOutOfRange, api.ReasonSizeOutOfRange},
			{&v1.CreateVolumeRequest{Name: "x", SizeBytes: 1<<63 - 1}, connect.CodeOutOfRange, api.ReasonSizeOutOfRange},
			{&v1.CreateVolumeRequest{Name: "x", SizeBytes: -1}, connect.CodeInvalidArgument, api.ReasonInvalidArgument},
			{&v1.CreateVolumeRequest{Name: "x\x1b[2J"}, connect.CodeInvalidArgument, api.ReasonInvalidArgument},
			{&v1.CreateVolumeRequest{Name: strings.Repeat("x", 129)}, connect.CodeInvalidArgument, api.ReasonInvalidArgument},
			{&v1.CreateVolumeRequest{Name: "x", Labels: map[string]string{"a b": "c"}}, connect.CodeInvalidArgument, api.ReasonInvalidArgument},
			{&v1.CreateVolumeRequest{Name: "x", FsType: "--help"}, connect.CodeInvalidArgument, api.ReasonInvalidArgument},
			{&v1.CreateVolumeRequest{Name: "x", DeviceClass: "slow"}, connect.CodeInvalidArgument, api.ReasonUnknownClass},
			{&v1.CreateVolumeRequest{Name: "x", Nodes: []string{"n9"}}, connect.CodeResourceExhausted, api.ReasonNoSpace},
			{&v1.CreateVolumeRequest{Name: "x", Source: &v1.CreateVolumeRequest_SourceVolume{SourceVolume: "tiny"}}, connect.CodeFailedPrecondition, api.ReasonUpgradeNeeded},
			{&v1.CreateVolumeRequest{Name: "x", Source: &v1.CreateVolumeRequest_SourceSnapshot{SourceSnapshot: "no"}}, connect.CodeNotFound, api.ReasonNotFound},
		} {
			_, err := r.CreateVolume(t.Context(), c.req)
			r.fails(err, c.code, c.reason)
		}
		_, err = r.CreateSnapshot(t.Context(), &v1.CreateSnapshotRequest{Name: "x", SourceVolume: "tiny"})
		r.fails(err, connect.CodeInvalidArgument, api.ReasonNotThin)
		equal(t, "volumes on the node", a.count(), 1)
	})
}

func TestCopiesAndExpansionReserveButSnapshotsDoNot(t *testing.T) {
	oneNode(t, thinSpec, func(t *testing.T, r *rig, _ *agent) {
		r.volume("db", 4*gi)
		_, err := r.CreateSnapshot(t.Context(), &v1.CreateSnapshotRequest{Name: "s", SourceVolume: "db"})
		r.ok(err)
		equal(t, "free", r.free(), 16*gi)
		r.ok(r.remove("db"))
		restore := &v1.CreateVolumeRequest{Name: "copy", SizeBytes: 3 * gi, Source: &v1.CreateVolumeRequest_SourceSnapshot{SourceSnapshot: "s"}}
		_, err = r.CreateVolume(t.Context(), restore)
		r.fails(err, connect.CodeOutOfRange, api.ReasonSizeOutOfRange)
		restore.SizeBytes = 6 * gi
		_, err = r.CreateVolume(t.Context(), restore)
		r.ok(err)
		for range 2 {
			resp, err := r.ExpandVolume(t.Context(), &v1.ExpandVolumeRequest{Volume: "copy", SizeBytes: 15*gi - 1})
			r.ok(err)
			equal(t, "size", resp.GetVolume().GetSizeBytes(), 15*gi)
		}
		equal(t, "free", r.free(), 5*gi)
		_, err = r.ExpandVolume(t.Context(), &v1.ExpandVolumeRequest{Volume: "copy", SizeBytes: 21 * gi})
		r.fails(err, connect.CodeResourceExhausted, api.ReasonNoSpace)
		_, err = r.ExpandVolume(t.Context(), &v1.ExpandVolumeRequest{Volume: "copy", SizeBytes: 16 * gi, Version: "1"})
		r.fails(err, connect.CodeAborted, api.ReasonVersionConflict)
	})
}

func TestDeleteIsRefusedWhileOpenAndHoldsSpaceUntilErased(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		id := r.volume("db", 6*gi).GetId()
		a.do(func() { a.open[id] = true })
		r.fails(r.remove("db"), connect.CodeFailedPrecondition, api.ReasonInUse)
		a.do(func() { a.open[id], a.slowErase = false, true })
		r.failover(r.store)
		r.connect(a)
		equal(t, "after a refused delete", r.state(id), api.VolumeReady)

		r.ok(r.remove("db"))
		equal(t, "state", r.state(id), api.VolumeDeleting)
		equal(t, "free", r.free(), 4*gi)
		if r.volume("db", gi).GetId() == id {
			t.Fatal("the name gave the deleted volume")
		}
		r.failover(r.store)
		r.connect(a)
		a.do(func() { a.slowErase = false })
		equal(t, "state", r.state(id), "")
		equal(t, "free", r.free(), 9*gi)
	})
}

func TestAnInterruptedCreateIsFinishedByTheNextLeader(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		a.do(func() { a.paused = true })
		_, err := r.create("db", gi)
		r.fails(err, connect.CodeDeadlineExceeded, api.ReasonStillRunning)
		r.failover(r.store)
		r.connect(a)
		a.do(func() { a.paused = false })
		equal(t, "state", r.state("db"), api.VolumeReady)
		r.volume("db", gi)
		equal(t, "volumes on the node", a.count(), 1)
	})
}

func TestAVanishedVolumeIsMissingAndNotMadeAgain(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		id := r.volume("db", gi).GetId()
		a.do(func() { a.lose(id) })
		r.failover(r.store)
		equal(t, "state", r.state("db"), api.VolumeMissing)
		r.connect(a)
		_, err := r.create("db", gi)
		r.fails(err, connect.CodeFailedPrecondition, api.ReasonWrongState)
		equal(t, "volumes on the node", a.count(), 0)
		r.ok(r.remove("db"))
		equal(t, "state", r.state(id), "")
	})
}

func TestAThinClassPlacesNothingInAGroupWithoutItsPool(t *testing.T) {
	oneNode(t, thinSpec, func(t *testing.T, r *rig, a *agent) {
		var pool *v1.PoolStatus
		a.do(func() { pool, a.status.Groups[0].ThinPool = a.status.GetGroups()[0].GetThinPool(), nil })
		_, err := r.create("db", gi)
		r.fails(err, connect.CodeResourceExhausted, api.ReasonNoSpace)
		a.do(func() { a.status.Groups[0].ThinPool = pool })
		equal(t, "thin", r.volume("db", gi).GetThin(), true)
	})
}

func TestNothingIsSentOrAnsweredBeforeItsCommit(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		r.volume("old", gi)
		stall := make(chan struct{})
		r.store.with(func() { r.store.stalled = stall })
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		_, err := r.DeleteVolume(ctx, &v1.DeleteVolumeRequest{Volume: "old"})
		r.fails(err, connect.CodeDeadlineExceeded, api.ReasonStillRunning)
		_, err = r.create("new", gi)
		r.fails(err, connect.CodeUnavailable, api.ReasonStoreUnavailable)
		r.SetPreconditions("etcd", []*v1.Check{{Name: "EtcdHasNoAlarm", Message: "NOSPACE"}})
		r.is(api.Degraded, api.True, "PreconditionNotFulfilled")

		r.store.with(func() { r.store.fenced = true })
		close(stall)
		equal(t, "volumes on the node", a.count(), 1)
		r.fails(r.remove("old"), connect.CodeUnavailable, api.ReasonNoLeader)
	})
}

func TestADeposedLeaderDoesNotVouchForAnUnknownID(t *testing.T) {
	oneNode(t, thickSpec, func(_ *testing.T, r *rig, _ *agent) {
		r.store.with(func() { r.store.fenced = true })
		r.fails(r.remove("vol-made-by-its-successor"), connect.CodeUnavailable, api.ReasonNoLeader)
	})
}

func TestAnIdleClusterCommitsNothing(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, _ *agent) {
		r.volume("db", gi)
		before := r.store.backup().sequence
		r.pass(time.Hour)
		equal(t, "commits", r.store.backup().sequence, before)
	})
}
