package sim

import (
	"context"
	"errors"
	"net/http"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/backup"
	"github.com/lvmplane/lvmplane/internal/backup/membucket"
)

const bucketFault = "the bucket fails a request"

// vault is the backup store. It is opened once for all seeds, since deriving its key costs more than a seed does, and each seed puts its own bucket behind it.
type vault struct {
	backup.Bucket
	store *backup.Store
}

var theVault = func() *vault {
	v := &vault{Bucket: membucket.New()}
	var err error
	if v.store, err = backup.Open(context.Background(), v, "passphrase"); err != nil {
		panic(err)
	}
	return v
}()

// Open implements leader.StoreOpener.
func (v *vault) Open(ctx context.Context, _ *v1.BackupStore) (*backup.Store, error) {
	return v.store, v.store.Check(ctx)
}

// bucket is one seed's. Its requests take time and may fail, and each removal is checked.
type bucket struct {
	*membucket.Bucket
	w *world
	// used is set in the seeds whose spec has a store, and whose traffic has backups.
	used bool
}

// auditing marks the checker's own requests, which take no time and never fail.
type auditing struct{}

func (w *world) addBucket() {
	d := w.dice("bucket")
	w.bucket = &bucket{Bucket: membucket.New(), w: w, used: d.chance(0.35)}
	w.bucket.Before = func(ctx context.Context, method, _ string) (err error) {
		if ctx.Value(auditing{}) != nil {
			return nil
		}
		var pause time.Duration
		w.do(func() {
			if pause = d.latency(60 * time.Millisecond); !w.weather.calm && d.chance(0.02) {
				w.fault("bucket", bucketFault, "")
				err = errors.New("connection reset")
			}
		})
		// A request that changes something arrives even if its sender has died meanwhile.
		if method == http.MethodPut || method == http.MethodDelete {
			ctx = w.ctx
		}
		if !sleep(ctx, pause) {
			return ctx.Err()
		}
		return err
	}
	theVault.Bucket = w.bucket
}

// stores returns the spec's backup stores.
func (b *bucket) stores() []*v1.BackupStore {
	if !b.used {
		return nil
	}
	return []*v1.BackupStore{{Name: "offsite", Secret: "offsite", S3: &v1.S3Bucket{Endpoint: "https://s3.example.com", Bucket: "volumes"}}}
}

// Remove implements backup.Bucket.
func (b *bucket) Remove(ctx context.Context, name string) error {
	err := b.Bucket.Remove(ctx, name)
	if err == nil {
		b.w.do(func() { b.w.backupChecks.checkRemoval(name) })
	}
	return err
}
