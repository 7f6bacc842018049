// Package checkpoint lets the records follow the leadership from one store to another.
// A lease outside etcd lets one store lead at a time, and a copy of the records is kept beside it.
package checkpoint

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
	"github.com/lvmplane/lvmplane/services/controlplane/store"
)

const (
	// lastWords bounds the final checkpoint, and then the release. Both fit in a pod's time to stop.
	lastWords = 10 * time.Second
	// tolerated is how many saves in a row may fail before that is reported.
	tolerated = 2
)

// ErrLapsed says that the lease has run out, or is another's.
var ErrLapsed = errors.New("this replica no longer holds the lease")

// Keeper is the place outside etcd.
type Keeper interface {
	// Acquire waits until no other store holds the lease, and takes it.
	Acquire(ctx context.Context, storeID string) (Lease, Copy, error)
}

// Lease is one store's right to lead.
type Lease interface {
	// Held reports whether no other store can have taken the lease yet.
	Held() bool
	// Renew returns ErrLapsed, or nil when ctx ends.
	Renew(ctx context.Context) error
	Release(ctx context.Context) error
}

// Copy is the kept copy of the records, as the holder of one lease sees it.
type Copy interface {
	Load(ctx context.Context) (Saved, error)
	// Claim marks the copy, if it is still as Load found it, as this store's and not final. Earlier holders can no longer save.
	Claim(ctx context.Context) error
	// Save returns ErrTooLarge, and changes nothing, if the data does not fit.
	Save(ctx context.Context, data []byte, final bool) error
}

// Saved is a checkpoint.
type Saved struct {
	// Data is a backup of the store, or empty.
	Data []byte
	// StoreID is that of the store that led last.
	StoreID string
	// Final is set if nothing was committed after Data was taken.
	Final bool
}

// Journal commits records.
type Journal interface {
	Commit(ctx context.Context, ops []records.Op) (uint64, error)
}

// Config describes one replica's part.
type Config struct {
	Keeper Keeper
	// Interval is the time between checkpoints, while there are commits.
	Interval time.Duration
	// Prepare checks an archive that is about to be restored. Unless it is final, it must start a recovery.
	Prepare func(archive *store.Archive, final bool) error
	// Report is told when checkpoints keep failing, and with nil when they no longer do.
	Report func(error)
	Logger *slog.Logger
}

// Run takes the lease, brings the store up to date, and calls lead with the journal to commit through.
func Run(parent context.Context, cfg Config, term *store.Term, lead func(context.Context, Journal) error) error {
	identity, err := term.Identity(parent)
	if err != nil {
		return err
	}
	known := identity.ID != ""
	if !known {
		identity.ID = rand.Text()
	}
	lease, kept, err := cfg.Keeper.Acquire(parent, identity.ID)
	if err != nil {
		return err
	}
	t := &tenure{cfg: cfg, term: term, lease: lease, kept: kept}
	ctx, end := context.WithCancelCause(parent)
	var helpers sync.WaitGroup
	helpers.Go(func() { end(lease.Renew(ctx)) })

	if err = t.begin(ctx, identity, known); err == nil {
		helpers.Go(func() { t.saveOften(ctx) })
		err = lead(ctx, t)
	}
	if cause := context.Cause(ctx); errors.Is(cause, ErrLapsed) && !errors.Is(err, store.ErrUnusable) {
		err = cause
	}
	end(nil)
	helpers.Wait()
	t.finish(context.WithoutCancel(parent))
	return err
}

// tenure is one term under the lease.
type tenure struct {
	cfg   Config
	term  *store.Term
	lease Lease
	kept  Copy
	// claimed is set once the copy is this term's to write.
	claimed  bool
	sequence atomic.Uint64
}

// begin puts the checkpoint in place of the store's records if another store has led since this one did.
// Records that have never been under the lease are an earlier release's, or were restored by hand, and stand.
func (t *tenure) begin(ctx context.Context, identity store.Identity, known bool) error {
	saved, err := t.kept.Load(ctx)
	if err != nil {
		return fmt.Errorf("read the checkpoint: %w", err)
	}
	if len(saved.Data) > 0 && saved.StoreID != identity.ID && (known || !identity.Used) {
		if archive, err := store.ReadArchive(saved.Data); err != nil {
			t.cfg.Logger.Error("the checkpoint cannot be used, so the nodes' disks will have to tell what exists", "error", err)
		} else if archive.Set.Meta != nil {
			if err := t.cfg.Prepare(archive, saved.Final); err != nil {
				return fmt.Errorf("%w: the checkpoint: %w", store.ErrUnusable, err)
			}
			if err := t.term.Replace(ctx, identity, archive); err != nil {
				return err
			}
			t.cfg.Logger.Info("restored the checkpoint", "taken", archive.Time, "final", saved.Final, "records", len(archive.Records))
			known = true
		}
	}
	if err := t.kept.Claim(ctx); err != nil {
		return fmt.Errorf("claim the checkpoint: %w", err)
	}
	t.claimed = true
	if known {
		return nil
	}
	return t.term.SetIdentity(ctx, identity)
}

// Commit fails unless the lease was still held afterwards, so nobody is told of a commit that a successor may not know of.
func (t *tenure) Commit(ctx context.Context, ops []records.Op) (uint64, error) {
	if !t.lease.Held() {
		return 0, ErrLapsed
	}
	sequence, err := t.term.Commit(ctx, ops)
	if err != nil {
		return 0, err
	}
	t.sequence.Store(sequence)
	if !t.lease.Held() {
		return 0, ErrLapsed
	}
	return sequence, nil
}

func (t *tenure) saveOften(ctx context.Context) {
	var saved uint64
	for failures := 0; retry.Sleep(ctx, t.cfg.Interval) == nil; {
		sequence := t.sequence.Load()
		if sequence == saved {
			continue
		}
		switch err := t.save(ctx, false); {
		case err == nil:
			if failures > tolerated {
				t.cfg.Report(nil)
			}
			saved, failures = sequence, 0
		case ctx.Err() == nil:
			t.cfg.Logger.Warn("cannot save the checkpoint", "error", err)
			if failures++; failures > tolerated {
				t.cfg.Report(err)
			}
		}
	}
}

func (t *tenure) save(ctx context.Context, final bool) error {
	var data bytes.Buffer
	if err := t.term.Backup(ctx, &data); err != nil {
		return err
	}
	return save(ctx, t.kept, data.Bytes(), final)
}

// save keeps all of a backup of the store or, if that does not fit, what cannot be rebuilt.
func save(ctx context.Context, kept Copy, data []byte, final bool) error {
	if err := kept.Save(ctx, data, final); !errors.Is(err, ErrTooLarge) {
		return err
	}
	trimmed, err := trim(data)
	if err != nil {
		return err
	}
	return kept.Save(ctx, trimmed, final)
}

// finish hands everything over. A term that has committed nothing saves nothing, since its store may be unusable.
func (t *tenure) finish(ctx context.Context) {
	if t.claimed && t.sequence.Load() > 0 {
		saving, cancel := context.WithTimeout(ctx, lastWords)
		defer cancel()
		if err := t.save(saving, true); err != nil {
			t.cfg.Logger.Warn("cannot save the final checkpoint, so a leader on another store would recover", "error", err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lastWords)
	defer cancel()
	if err := t.lease.Release(ctx); err != nil {
		t.cfg.Logger.Warn("cannot release the lease, so it will run out", "error", err)
	}
}
