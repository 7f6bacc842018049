package leader_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/backup/mover"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
	"github.com/lvmplane/lvmplane/test/backuptest"
)

// uploadBytes carries out the node's next upload with the real mover, and returns what the volume held. Base is what it held in the last one.
func (r *rig) uploadBytes(a *agent, b *bucket, v, base *backuptest.Volume) *backuptest.Volume {
	r.t.Helper()
	order := a.transfers()[0]
	ask := func(_ context.Context, request *agentv1.StoreRequest) (*agentv1.StoreResponse, error) {
		request.OrderId = order.GetId()
		return a.ask(request), nil
	}
	r.ok(backuptest.BackUp(r.t.Context(), mover.Config{Ask: ask, Transport: b.Bucket}, v, base))
	a.conclude(order, "")
	return v.Snapshot()
}

func (r *rig) refreshBackups() {
	r.t.Helper()
	_, err := r.RefreshBackups(r.t.Context(), &v1.RefreshBackupsRequest{})
	r.ok(err)
}

func TestALateManifestBringsBackNoDeletedBackup(t *testing.T) {
	for _, how := range []string{"it was sent once", "it was sent again", "the next leader sent it again", "its record was rebuilt"} {
		t.Run(how, func(t *testing.T) {
			runBackups(t, storeSpec, func(t *testing.T, r *rig, a *agent, b *bucket) {
				r.volume("db", gi)
				id := r.startBackup("b", "db").GetId()
				if how != "it was sent once" {
					b.fail(http.MethodPut)
					equal(t, "a commit whose request is lost on its way", a.commit(a.transfers()[0]), false)
					b.fail()
				}
				if how == "the next leader sent it again" {
					r.failover(r.store)
					r.connect(a)
				}
				a.uploadAll()
				if how == "its record was rebuilt" {
					r.stop()
					r.store.with(func() { delete(r.store.values, records.BackupKey(id)) })
					r.failover(r.store)
					r.connect(a)
					r.refreshBackups()
				}
				r.backupIs("b", api.BackupReady)
				name := b.names(".manifest")[0]
				late, err := b.Get(t.Context(), name)
				r.ok(err)

				_, err = r.deleteBackup("b")
				r.ok(err)
				r.backupIs("b", "")
				if how == "it was sent once" {
					equal(t, "what is left in the bucket", fmt.Sprint(b.names("")), "[lvmplane-store]")
					return
				}
				r.ok(b.Put(t.Context(), name, late))
				r.refreshBackups()
				r.backupIs("b", "")
			})
		})
	}
}

func TestDamageIsFoundInEachBackupThatSharesIt(t *testing.T) {
	spec := strings.Replace(everyFiveMinutes, "last: 2", "last: 3", 1)
	runBackups(t, spec, func(t *testing.T, r *rig, a *agent, b *bucket) {
		r.volume("db", gi)
		volume, random := backuptest.NewVolume(gi), rand.New(rand.NewPCG(1, 2))
		var base *backuptest.Volume
		for chunk := range int64(3) { // the last two share the second's pack
			volume.Write(random, chunk<<20, backuptest.Block)
			r.pass(5*time.Minute + time.Second)
			base = r.uploadBytes(a, b, volume, base)
		}
		equal(t, "backups", r.backupNames(), "0005 0010 0015")
		hurt := r.backupIs("often-db-20000101-0010", api.BackupReady).GetId()
		for _, name := range b.names(".pack") {
			if strings.Contains(name, hurt) {
				b.Rot(name)
			}
		}

		// The store cannot be listed at first, so the others are not checked until the next run has been made.
		b.fail("LIST")
		verify, err := r.VerifyBackup(t.Context(), &v1.VerifyBackupRequest{Backup: hurt})
		r.ok(err)
		r.workIs(verify.GetOperation().GetId(), api.OperationFailed, "BackupDamaged")
		r.apply(everyFiveMinutes)
		r.pass(5 * time.Minute)
		r.uploadBytes(a, b, volume, base)
		r.pass(2 * time.Second)
		equal(t, "whether the next is an increment", r.backupIs("often-db-20000101-0020", api.BackupReady).GetIncremental(), false)
		equal(t, "backups while they are in question", r.backupNames(), "0005 0015 0020")

		b.fail()
		r.failover(r.store)
		r.connect(a)
		r.pass(time.Minute)
		r.backupIs("often-db-20000101-0015", api.BackupDamaged)
		equal(t, "the good backups", r.backupNames(), "0005 0020")
	})
}

func TestAFinishedUploadHoldsNothingAndOutlastsItsStoresFailure(t *testing.T) {
	runBackups(t, thickStoreSpec, func(t *testing.T, r *rig, a *agent, b *bucket) {
		r.volume("db", gi)
		r.startBackup("b", "db")
		order := a.transfers()[0]
		equal(t, "the commit", a.commit(order), true)
		b.down()
		a.conclude(order, "")
		r.pass(time.Minute)
		r.ok(r.remove("db"))
		b.fail()
		r.pass(5 * time.Minute)
		r.backupIs("b", api.BackupReady)
	})
}
