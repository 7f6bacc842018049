package backup_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/backup"
	"github.com/lvmplane/lvmplane/internal/backup/fault"
	"github.com/lvmplane/lvmplane/internal/backup/format"
	"github.com/lvmplane/lvmplane/internal/backup/membucket"
	. "github.com/lvmplane/lvmplane/test/backuptest"
)

var errCut = errors.New("cut")

// threeBackups share some packs and pages, and each has some of its own.
func threeBackups(t *testing.T) (*rig, *membucket.Bucket) {
	t.Helper()
	r, bucket := inMemory(t)
	r.volume = NewVolume(format.PageBytes + mi)
	r.touch(0, 1, format.PageChunks)
	r.backUp("b1")
	r.touch(0, 2)
	r.backUp("b2")
	r.touch(format.PageChunks)
	r.backUp("b3")
	return r, bucket
}

// cutEach runs some work from the same start again and again: cut at its first request, then
// at its second, and so on until it gets through. After each cut it calls after.
func cutEach(r *rig, bucket *membucket.Bucket, work func() error, after func()) {
	reset := r.checkpoint()
	defer reset()
	for allowed := int64(0); ; allowed++ {
		var requests atomic.Int64
		bucket.Before = func(context.Context, string, string) error {
			if requests.Add(1) > allowed {
				return errCut
			}
			return nil
		}
		err := work()
		bucket.Before = nil
		if requests.Load() <= allowed {
			must(r.t, err)
			r.t.Logf("it was cut at each of %d requests", allowed)
			return
		}
		if err == nil {
			r.t.Fatalf("it has succeeded, though it was cut after %d requests", allowed)
		}
		r.restoreAll()
		after()
		reset()
	}
}

func (r *rig) abandon(id string) error {
	d := r.deletion(id)
	d.Tombstone = true
	_, err := r.store.Delete(r.t.Context(), d)
	return err
}

func TestABackupIsCutAtEachStep(t *testing.T) {
	t.Parallel()
	r, bucket := threeBackups(t)
	r.delete("b1")
	r.delete("b2")
	r.touch(1, format.PageChunks)
	before := r.objects("", "")
	cutEach(r, bucket, func() error { return r.try("b4") }, func() {
		reset := r.checkpoint()
		r.backUp("b4")
		r.delete("b3")
		r.restoreAll()

		reset()
		must(t, r.abandon("b4"))
		if now := slices.DeleteFunc(r.objects("", ""), func(name string) bool { return name == Ref("b4").Tombstone() }); !slices.Equal(now, before) {
			t.Fatalf("an abandoned backup has left %v, want %v", now, before)
		}
	})
}

func TestAManifestThatArrivesLateFindsItsObjects(t *testing.T) {
	t.Parallel()
	r, bucket := threeBackups(t)
	r.touch(1)
	r.backUp("b4")
	name := Ref("b4").Manifest()
	late := r.get(name)
	must(t, bucket.Remove(t.Context(), name))
	r.ready = r.ready[:3]

	r.backUp("b4")
	r.delete("b1")
	r.put(name, late)
	r.restoreAll()
}

func TestADeleteIsCutAtEachStep(t *testing.T) {
	t.Parallel()
	r, bucket := threeBackups(t)
	for _, id := range []string{"b1", "b3"} {
		reset := r.checkpoint()
		if r.delete(id) == 0 {
			t.Errorf("deleting %s has freed nothing", id)
		}
		want := r.objects("", "")
		reset()
		cutEach(r, bucket, func() error {
			_, err := r.store.Delete(t.Context(), r.deletion(id))
			return err
		}, func() {
			r.delete(id)
			if got := r.objects("", ""); !slices.Equal(got, want) {
				t.Fatalf("a repeated delete has left %v, want %v", got, want)
			}
		})
	}
}

func TestEachRequestMayReachAnotherLeaderAndComeTwice(t *testing.T) {
	t.Parallel()
	r, _ := threeBackups(t)
	r.touch(1)
	cfg := r.agent(nil)
	cfg.Ask = func(ctx context.Context, request *agentv1.StoreRequest) (*agentv1.StoreResponse, error) {
		r.store.BackupJob(Upload("b4", "b3")).Serve(ctx, request)
		return r.store.BackupJob(Upload("b4", "b3")).Serve(ctx, request), nil
	}
	must(t, r.tryWith("b4", cfg))
	r.delete("b3")
	r.restoreAll()
}

func TestADeposedLeaderHarmsNoBackup(t *testing.T) {
	t.Parallel()
	r, bucket := threeBackups(t)
	before := r.objects("", "")
	deposed := func(context.Context) error { return errCut }
	if _, err := r.store.Delete(t.Context(), backup.Deletion{Ref: Ref("b1"), Fence: deposed}); err == nil || !slices.Equal(r.objects("", ""), before) {
		t.Fatalf("a deposed leader's delete has returned %v, and left %v", err, r.objects("", ""))
	}
	upload := Upload("fenced", "b3")
	upload.Fence = deposed
	if err := r.tryWith("fenced", r.agent(r.store.BackupJob(upload))); err == nil || slices.Contains(r.listed(), "fenced") {
		t.Fatalf("a deposed leader's backup has returned %v, and the store lists %v", err, r.listed())
	}

	// It is paused before its listing, or after its second fence, while the next leader makes a backup.
	d, fences := r.deletion("b3"), 0
	d.Fence = func(context.Context) error {
		if fences++; fences == 2 {
			r.touch(3)
			r.backUp("b4")
		}
		return nil
	}
	_, err := r.store.Delete(t.Context(), d)
	must(t, err)
	r.restoreAll()

	// Its manifest arrives after the next leader has given the backup up.
	r.touch(4)
	bucket.Before = func(_ context.Context, method, name string) error {
		if method == "PUT" && name == Ref("late").Manifest() {
			must(t, r.abandon("late"))
		}
		return nil
	}
	must(t, BackUp(t.Context(), r.agent(r.store.BackupJob(Upload("late", ""))), r.volume, nil))
	bucket.Before = nil
	if slices.Contains(r.listed(), "late") {
		t.Fatal("a backup that was given up is listed")
	}
	wantFault(t, r.try("late"), fault.StoreFailed, "given up")
	r.delete("b1")
	r.restoreAll()
}

// forgetful leaves the manifests out of its listings.
type forgetful struct{ backup.Bucket }

func (f forgetful) List(ctx context.Context, folder string, recursive bool) ([]backup.Object, error) {
	objects, err := f.Bucket.List(ctx, folder, recursive)
	return slices.DeleteFunc(objects, func(o backup.Object) bool { return strings.HasSuffix(o.Name, ".manifest") }), err
}

func TestADeleteSparesWhatItCannotAccountFor(t *testing.T) {
	t.Parallel()
	r, bucket := threeBackups(t)
	reset := r.checkpoint()

	_, err := newRig(t, forgetful{bucket}).store.Delete(t.Context(), r.deletion("b1"))
	must(t, err)
	r.restoreAll()

	reset()
	foreign := Ref("b1").Data() + "b1/of-a-later-format.index"
	r.put(foreign, []byte("kept"))
	d := r.deletion("b1")
	d.Keep = nil // the records are lost
	_, err = r.store.Delete(t.Context(), d)
	must(t, err)
	r.restoreAll()
	r.get(foreign)

	for _, suffix := range []string{".manifest", ".page"} {
		reset()
		name := r.objects("b3", suffix)[0]
		sound := r.get(name)
		r.put(name, sound[:len(sound)-1])
		_, err = r.store.Delete(t.Context(), r.deletion("b1"))
		wantFault(t, err, fault.Damaged, "b3", name)
		r.put(name, sound)
		r.restoreAll()
	}
}

func TestAPackThatIsMostlyUnusedIsLetGo(t *testing.T) {
	t.Parallel()
	r, _ := inMemory(t)
	r.touch(0, 1, 2, 3, 4)
	r.backUp("b1")
	r.touch(0, 1, 2, 3)
	if read := r.backUp("b2").GetReadBytes(); read != 5*mi {
		t.Errorf("it has read %d bytes, want the four chunks that have changed and the one that is left", read)
	}
	r.delete("b1")
	if left := r.objects("b1", ""); len(left) > 0 {
		t.Errorf("these are left: %v", left)
	}
	r.restoreAll()
}
