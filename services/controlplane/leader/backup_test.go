package leader_test

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/csicontroller"
)

func TestOneBaseSnapshotStaysWhileItsVolumeDoes(t *testing.T) {
	runBackups(t, storeSpec, func(t *testing.T, r *rig, a *agent, _ *bucket) {
		r.volume("db", gi)
		first := r.backUp(a, "first", "db")
		second := r.backUp(a, "second", "db")
		equal(t, "increments", fmt.Sprint(first.GetIncremental(), second.GetIncremental()), "false true")
		equal(t, "snapshots", r.snapshotNames(), "backup-"+second.GetId())
		equal(t, "a repeat", r.startBackup("second", "db").GetId(), second.GetId())

		_, err := r.deleteBackup("second")
		r.ok(err)
		r.backupIs("second", "")
		equal(t, "snapshots", r.snapshotNames(), "")
		third := r.startBackup("third", "db")
		a.uploadAll()
		if message := r.workIs(third.GetOperationId(), api.OperationSucceeded, "").GetMessage(); !strings.Contains(message, "full copy, since the snapshot of its last backup") {
			t.Errorf("the operation says %q", message)
		}

		// A user's snapshot is not taken for a base, whatever its labels.
		_, err = r.CreateSnapshot(t.Context(), &v1.CreateSnapshotRequest{Name: "mine", SourceVolume: "db", Labels: map[string]string{api.LabelBackup: first.GetId()}})
		r.ok(err)
		r.ok(r.remove("db"))
		r.pass(time.Minute)
		equal(t, "snapshots", r.snapshotNames(), "mine")
		r.backupIs("third", api.BackupReady)
	})
}

func TestANodeReachesOnlyTheBackupThatItsOrderNames(t *testing.T) {
	runBackups(t, storeSpec, func(t *testing.T, r *rig, a *agent, b *bucket) {
		other := r.joinForBackups("n2")
		r.volume("db", gi, "n1")
		started := r.startBackup("b", "db")
		order := a.transfers()[0]
		if answer := other.openStore(order); answer.GetFailure() == nil || answer.GetOpened() != nil {
			t.Fatalf("another node was answered %v", answer)
		}
		other.conclude(order, "Lie")
		equal(t, "its own node's backup", a.openStore(order).GetOpened().GetBackupId(), started.GetId())

		_, err := r.CancelOperation(t.Context(), &v1.CancelOperationRequest{Id: started.GetOperationId()})
		r.ok(err)
		equal(t, "orders", len(a.transfers()), 0)
		equal(t, "a commit after the cancel", a.commit(order), false)
		r.backupIs("b", api.BackupFailed)
		equal(t, "manifests", len(b.names(".manifest")), 0)
		equal(t, "snapshots", r.snapshotNames(), "")
		if again := r.backUp(a, "b", "db"); again.GetId() == started.GetId() || len(r.backups(nil)) != 1 {
			t.Errorf("a repeat left %v", r.backups(nil))
		}
	})
}

func TestANodesWordMakesNoBackupReady(t *testing.T) {
	runBackups(t, storeSpec, func(_ *testing.T, r *rig, a *agent, _ *bucket) {
		r.volume("db", gi)
		r.startBackup("b", "db")
		a.conclude(a.transfers()[0], "")
		r.backupIs("b", api.BackupFailed)
	})
}

func TestAnOldAgentIsGivenNoBackupWork(t *testing.T) {
	runBackups(t, storeSpec, func(t *testing.T, r *rig, a *agent, _ *bucket) {
		r.join("old")
		r.volume("db", 2*gi, "n1")
		r.volume("legacy", gi, "old")
		_, err := r.CreateBackup(t.Context(), &v1.CreateBackupRequest{Name: "b", Volume: "legacy"})
		r.fails(err, connect.CodeFailedPrecondition, api.ReasonUpgradeNeeded)
		r.backUp(a, "b", "db")
		_, err = r.RestoreBackup(t.Context(), &v1.RestoreBackupRequest{Backup: "b", Volume: &v1.CreateVolumeRequest{Name: "copy", Nodes: []string{"old"}}})
		if err == nil || !strings.Contains(err.Error(), "upgrade node old first") {
			t.Fatalf("got %v", err)
		}
		restored, err := r.restore("copy", "b")
		r.ok(err)
		equal(t, "the node, though the old one has more room", restored.GetVolume().GetNode(), "n1")
	})
}

func TestAStoreThatIsDownHoldsUpNoVolume(t *testing.T) {
	runBackups(t, storeSpec, func(t *testing.T, r *rig, a *agent, b *bucket) {
		b.down()
		r.failover(r.store)
		r.connect(a)
		r.volume("db", gi)
		equal(t, "the store", r.cluster().GetStatus().GetBackupStores()[0].GetReason(), "StoreUnreachable")
		r.is(api.Degraded, api.False, "AsExpected")
		_, err := r.CreateBackup(t.Context(), &v1.CreateBackupRequest{Name: "b", Volume: "db"})
		r.fails(err, connect.CodeFailedPrecondition, api.ReasonBackupStoreFailed)
		_, err = r.deleteBackup("unknown") // the store may have it
		r.fails(err, connect.CodeFailedPrecondition, api.ReasonBackupStoreFailed)
		b.fail()
		r.backUp(a, "b", "db")
	})
}

func TestUploadsAndDeletesTakeTurns(t *testing.T) {
	runBackups(t, storeSpec, func(t *testing.T, r *rig, a *agent, b *bucket) {
		r.volume("db", gi)
		r.backUp(a, "parent", "db")
		r.startBackup("child", "db")
		waiting := r.startBackup("grandchild", "db")
		deletion, err := r.deleteBackup("parent")
		r.ok(err)
		r.failover(r.store)
		r.connect(a)
		r.workIs(deletion, api.OperationRunning, "Queued")
		r.workIs(waiting.GetOperationId(), api.OperationRunning, "Queued")
		equal(t, "snapshots, the parent's among them", len(strings.Fields(r.snapshotNames())), 3)

		// A delete that fails keeps no upload waiting.
		b.fail(http.MethodDelete)
		a.uploadAll()
		equal(t, "an increment", r.backupIs("child", api.BackupReady).GetIncremental(), true)
		r.workIs(deletion, api.OperationRunning, "StoreUnreachable")
		r.backUp(a, "next", "db")
		b.fail()
		r.pass(time.Minute)
		r.workIs(deletion, api.OperationSucceeded, "")
		equal(t, "manifests", len(b.names(".manifest")), 3)
	})
}

func TestARestoreEndsInAWholeVolumeOrNone(t *testing.T) {
	runBackups(t, storeSpec, func(t *testing.T, r *rig, a *agent, _ *bucket) {
		r.volume("db", gi)
		r.backUp(a, "b", "db")
		free := r.free()
		_, err := r.RestoreBackup(t.Context(), &v1.RestoreBackupRequest{Backup: "b", Volume: &v1.CreateVolumeRequest{Name: "small", SizeBytes: gi / 2}})
		r.fails(err, connect.CodeOutOfRange, api.ReasonSizeOutOfRange)
		_, err = r.restore("db", "b")
		r.fails(err, connect.CodeAlreadyExists, api.ReasonNameTaken)

		started, err := r.restore("copy", "b")
		r.ok(err)
		_, err = r.deleteBackup("b")
		r.fails(err, connect.CodeAborted, api.ReasonBusy)
		_, err = r.create("copy", gi)
		r.fails(err, connect.CodeAlreadyExists, api.ReasonNameTaken)
		r.failover(r.store)
		r.connect(a)
		equal(t, "the volume", r.state("copy"), api.VolumeCreating)
		a.conclude(a.transfers()[0], "")
		r.workIs(started.GetOperationId(), api.OperationSucceeded, "")
		r.ok(r.remove("copy"))

		started, err = r.restore("cancelled", "b")
		r.ok(err)
		_, err = r.CancelOperation(t.Context(), &v1.CancelOperationRequest{Id: started.GetOperationId()})
		r.ok(err)
		equal(t, "a cancelled restore", r.state("cancelled"), "")

		started, err = r.restore("spoilt", "b")
		r.ok(err)
		a.conclude(a.transfers()[0], "BackupDamaged")
		r.workIs(started.GetOperationId(), api.OperationFailed, "BackupDamaged")
		equal(t, "a failed restore", r.state("spoilt"), "")
		equal(t, "free space", r.free(), free)
		r.backupIs("b", api.BackupDamaged)

		verify, err := r.VerifyBackup(t.Context(), &v1.VerifyBackupRequest{Backup: "b"})
		r.ok(err)
		r.workIs(verify.GetOperation().GetId(), api.OperationSucceeded, "")
		r.backupIs("b", api.BackupReady)
		equal(t, "an increment after damage", r.backUp(a, "next", "db").GetIncremental(), false)
	})
}

func TestARolledBackStoreDeletesNoBackup(t *testing.T) {
	runBackups(t, storeSpec, func(t *testing.T, r *rig, a *agent, b *bucket) {
		r.volume("db", gi)
		r.backUp(a, "deleted", "db")
		r.startBackup("finished", "db")
		old := r.store.backup()
		a.uploadAll()
		r.backUp(a, "unknown", "db")
		_, err := r.deleteBackup("deleted")
		r.ok(err)
		r.backupIs("deleted", "")

		r.failover(old)
		r.connect(a)
		r.pass(2 * time.Minute)
		r.backupIs("deleted", api.BackupMissing)
		r.backupIs("finished", api.BackupReady)
		r.backupIs("unknown", api.BackupReady)
		equal(t, "manifests", len(b.names(".manifest")), 2)
		equal(t, "an increment", r.backUp(a, "next", "db").GetIncremental(), true)
	})
}

// The node has lost its state folder, so the leader does not learn of the rollback.
func TestABackupWhoseSnapshotIsGoneIsReadyIfItsStoreHasIt(t *testing.T) {
	for _, tc := range []struct {
		name                  string
		snapshotted, uploaded bool
		state, reason         string
	}{
		{"rolled back to its upload", true, true, api.BackupReady, ""},
		{"rolled back to its snapshot", false, true, api.BackupReady, ""},
		{"never uploaded", true, false, api.BackupFailed, "SourceGone"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			runBackups(t, storeSpec, func(t *testing.T, r *rig, a *agent, _ *bucket) {
				r.volume("db", gi)
				a.do(func() { a.paused = !tc.snapshotted })
				_, err := r.CreateBackup(t.Context(), &v1.CreateBackupRequest{Name: "b", Volume: "db"})
				equal(t, "the call has waited in vain", err != nil, !tc.snapshotted)
				id := r.backupIs("b", api.BackupCreating).GetId()
				old := r.store.backup()
				a.do(func() { a.paused = false })
				if tc.uploaded {
					a.uploadAll()
					r.backupIs(id, api.BackupReady)
				}

				r.failover(old)
				a.do(func() {
					a.position, a.refusal = nil, &agentv1.Problem{Reason: "NoSpace", Message: "the pool is full"}
					maps.DeleteFunc(a.volumes, func(_ string, lv *agentv1.LogicalVolume) bool { return lv.GetIdentity().GetSnapshot() })
				})
				r.connect(a)
				r.pass(time.Minute)
				_, err = r.RefreshBackups(t.Context(), &v1.RefreshBackupsRequest{})
				r.ok(err)
				equal(t, "the reason", r.backupIs(id, tc.state).GetReason(), tc.reason)
			})
		})
	}
}

func TestANewClusterListsTheBucket(t *testing.T) {
	runBackups(t, storeSpec, func(t *testing.T, r *rig, a *agent, b *bucket) {
		r.ObserveClaims(func(string) (*v1.Claim, *v1.ClaimDetails) {
			return &v1.Claim{Namespace: "shop", Name: "data"}, &v1.ClaimDetails{StorageClass: "fast", AccessModes: []string{"ReadWriteOnce"}, Labels: map[string]string{"app": "db"}}
		})
		r.volume("db", gi)
		made := r.backUp(a, "b", "db")
		spoilt := r.backUp(a, "spoilt", "db")
		for _, name := range b.names(spoilt.GetId() + ".manifest") {
			r.ok(b.Put(t.Context(), name, []byte("half")))
		}

		r.failover(&journal{values: map[string][]byte{}})
		fresh := r.joinForBackups("n2")
		r.apply(storeSpec)
		r.backupIs(spoilt.GetId(), api.BackupDamaged)
		found := r.backups(&v1.BackupFilter{Claim: "shop/"})
		if len(found) != 1 || !found[0].GetForeign() || found[0].GetName() != "b" || found[0].GetClaimDetails().String() != made.GetClaimDetails().String() {
			t.Fatalf("found %v, want %v", found, made)
		}
		equal(t, "the backups of a volume named by its claim", len(r.backups(&v1.BackupFilter{Volume: "shop/" + made.GetClaim().GetName()})), 1)
		equal(t, "those of another claim", len(r.backups(&v1.BackupFilter{Volume: "shop/other"})), 0)
		_, err := r.restore("db", "b")
		r.ok(err)
		fresh.conclude(fresh.transfers()[0], "")
		equal(t, "the volume", r.state("db"), api.VolumeReady)
		_, err = r.deleteBackup("b")
		r.fails(err, connect.CodeFailedPrecondition, api.ReasonWrongState)

		r.apply(thinSpec)
		equal(t, "backups of a store that has left", len(r.backups(nil)), 0)
		equal(t, "manifests", len(b.names(".manifest")), 2)
	})
}

func TestAnUnfinishedRestoreWithNoRecordIsDeleted(t *testing.T) {
	for _, role := range []agentv1.CopyRole{agentv1.CopyRole_COPY_ROLE_INCOMING, agentv1.CopyRole_COPY_ROLE_COMPLETE, agentv1.CopyRole_COPY_ROLE_DROPPING_TARGET} {
		runBackups(t, storeSpec, func(t *testing.T, r *rig, a *agent, _ *bucket) {
			free := r.free()
			a.do(func() {
				a.paused = true
				lv := &agentv1.LogicalVolume{Identity: &agentv1.Identity{Id: "vol-half", Name: "half", DeviceClass: "main"}, VgUuid: "vg-n1", SizeBytes: gi, Thin: true}
				a.status.Copies = []*agentv1.Copy{{Volume: lv, Role: role, TransferId: "bak-lost"}}
			})
			a.do(func() { equal(t, "a delete is ordered at once", a.orders["vol-half"].GetDelete() != nil, true) })
			equal(t, "the space that is held meanwhile", free-r.free(), gi)
			found, err := r.GetVolume(t.Context(), &v1.GetVolumeRequest{Volume: "vol-half"})
			r.ok(err)
			equal(t, "its record is marked as rebuilt from tags", found.GetVolume().GetRecovered(), true)
		})
	}
}

// The snapshotter keeps the first id that it is given, and takes any later "ready" to be about that one.
func TestACSIBackupNeverChangesItsID(t *testing.T) {
	runBackups(t, storeSpec, func(t *testing.T, r *rig, a *agent, _ *bucket) {
		id := r.volume("db", gi).GetId()
		snapshot := func(name string) (*csi.Snapshot, error) {
			controller := csicontroller.New(r.Leader, nil).WithBackups(r.Leader)
			res, err := controller.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: id, Parameters: map[string]string{api.ParamBackupStore: "offsite"}})
			return res.GetSnapshot(), err
		}
		old := r.store.backup()
		first, err := snapshot("forgotten")
		r.ok(err)
		equal(t, "ready before its upload", first.GetReadyToUse(), false)
		r.failover(old)
		r.connect(a)
		r.pass(time.Minute)
		_, err = snapshot("forgotten")
		r.ok(err)
		a.uploadAll()
		again, err := snapshot("forgotten")
		r.ok(err)
		if !again.GetReadyToUse() || again.GetSnapshotId() != first.GetSnapshotId() || !again.GetCreationTime().AsTime().Equal(first.GetCreationTime().AsTime()) {
			t.Errorf("%v has become %v", first, again)
		}

		_, err = snapshot("failed")
		r.ok(err)
		a.conclude(a.transfers()[0], "StoreFull")
		if got, err := snapshot("failed"); status.Code(err) != codes.FailedPrecondition {
			t.Errorf("after its upload has failed: %v, %v", got, err)
		}
	})
}
