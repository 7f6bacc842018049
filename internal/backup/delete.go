package backup

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lvmplane/lvmplane/internal/backup/fault"
	"github.com/lvmplane/lvmplane/internal/backup/format"
)

// tombstoneAge is how long a tombstone stays: far longer than a request for its manifest can be under way.
const tombstoneAge = 7 * 24 * time.Hour

// Deletion describes a delete. No backup of the same volume may be uploaded to the store meanwhile.
type Deletion struct {
	Ref Ref
	// Tombstone is set if a manifest of the backup may still be on its way: its upload has failed, or has sent more than one.
	Tombstone bool
	// Keep has the ids of the volume's other good backups. They are spared even if a listing leaves them out.
	Keep []string
	// Fence is called before anything is removed, and again once it is known what. It fails unless the caller still leads.
	Fence func(context.Context) error
}

// Delete removes a backup's manifest, and then every page and pack of its volume that no other backup uses. It can be repeated.
// What is unused at the second fence stays so, since a new backup inherits only from one that is kept: a deposed leader may go on.
func (s *Store) Delete(ctx context.Context, d Deletion) (freedBytes int64, err error) {
	if err := checkRef(d.Ref); err != nil {
		return 0, err
	}
	if err := d.Fence(ctx); err != nil {
		return 0, err
	}
	bury := func() error { return s.bucket.Put(ctx, d.Ref.Tombstone(), []byte(d.Ref.ID)) }
	// A full store takes the tombstone only afterwards.
	buryLater := d.Tombstone && bury() != nil
	if err := s.bucket.Remove(ctx, d.Ref.Manifest()); err != nil {
		return 0, err
	}
	garbage, err := s.garbage(ctx, d)
	if err != nil {
		return 0, err
	}
	if err := d.Fence(ctx); err != nil {
		return 0, err
	}
	freedBytes, err = s.remove(ctx, garbage)
	if err == nil && buryLater {
		err = bury()
	}
	return freedBytes, err
}

func (s *Store) garbage(ctx context.Context, d Deletion) ([]Object, error) {
	data, err := s.bucket.List(ctx, d.Ref.Data(), true)
	if err != nil {
		return nil, err
	}
	manifests, err := s.bucket.List(ctx, d.Ref.Manifests(), true)
	if err != nil {
		return nil, err
	}
	keep := slices.Clone(d.Keep)
	for _, ref := range finished(manifests) {
		keep = append(keep, ref.ID)
	}
	slices.Sort(keep)
	keep = slices.DeleteFunc(slices.Compact(keep), func(id string) bool { return id == d.Ref.ID })
	used := map[string]bool{}
	for _, id := range keep {
		err := s.markUsed(ctx, d.Ref.Sibling(id), used)
		if reason := Reason(err); reason == fault.Damaged || reason == fault.NotFound {
			return nil, fmt.Errorf("no space is freed until backup %s is mended or deleted too, since what it needs is unknown: %w", id, err)
		} else if err != nil {
			return nil, err
		}
	}
	// The manifest of an attempt that was cut short may yet arrive and replace a kept one, so all that a kept backup has uploaded stays.
	data = slices.DeleteFunc(data, func(object Object) bool {
		id, _, _ := strings.Cut(strings.TrimPrefix(object.Name, d.Ref.Data()), "/")
		_, kept := slices.BinarySearch(keep, id)
		return kept
	})
	return unused(slices.Concat(data, manifests), used, time.Now()), nil
}

// markUsed adds the names of all that a backup needs.
func (s *Store) markUsed(ctx context.Context, ref Ref, used map[string]bool) error {
	b, err := s.read(ctx, ref)
	if err != nil {
		return err
	}
	used[ref.Manifest()] = true
	for _, pageRef := range b.manifest.GetPages() {
		name := format.PageName(ref.Data(), pageRef)
		if used[name] {
			continue
		}
		page, err := s.readPage(ctx, b, pageRef)
		if err != nil {
			return err
		}
		used[name] = true
		for _, pack := range page.GetPacks() {
			used[format.PackName(ref.Data(), pack)] = true
		}
	}
	return nil
}

// unused returns those of a volume's objects that may go. An object that this format does not know stays.
func unused(objects []Object, used map[string]bool, now time.Time) []Object {
	present := map[string]bool{}
	for _, object := range objects {
		present[object.Name] = true
	}
	var garbage []Object
	for _, object := range objects {
		ref, ok := format.ParseName(object.Name)
		switch {
		case used[object.Name]:
		case ok && object.Name == ref.Tombstone() && (present[ref.Manifest()] || now.Sub(object.Modified) < tombstoneAge):
		case ok || format.IsData(object.Name):
			garbage = append(garbage, object)
		}
	}
	return garbage
}

func (s *Store) remove(ctx context.Context, objects []Object) (int64, error) {
	var freed atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for _, object := range objects {
		group.Go(func() error {
			if err := s.bucket.Remove(ctx, object.Name); err != nil {
				return err
			}
			freed.Add(object.Size)
			return nil
		})
	}
	err := group.Wait()
	return freed.Load(), err
}
