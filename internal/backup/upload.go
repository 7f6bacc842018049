package backup

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	backupv1 "github.com/lvmplane/lvmplane/gen/lvmplane/backup/v1"
	"github.com/lvmplane/lvmplane/internal/backup/fault"
	"github.com/lvmplane/lvmplane/internal/backup/format"
)

// commitTimeout starts before the fence, so that a leader which is paused after it does not write a manifest much later.
const commitTimeout = time.Minute

// Upload describes a backup that is to be made.
type Upload struct {
	Ref Ref
	// Parent is the id of the backup of the same volume to build on, which must not be deleted meanwhile.
	// If it is empty, FullReason says why.
	Parent, FullReason string
	Description        *backupv1.Description
	// Fence is called just before each request that writes the manifest. It fails unless the caller still leads, and still wants the backup.
	Fence func(context.Context) error
}

// BackupJob returns the job that lets an agent upload one backup, and that writes its pages and, last, its manifest.
func (s *Store) BackupJob(upload Upload) *Job {
	return &Job{store: s, upload: &upload, source: upload.Ref.Sibling(upload.Parent)}
}

func (j *Job) serveBackup(ctx context.Context, request *agentv1.StoreRequest, response *agentv1.StoreResponse) (err error) {
	if j.store.key == nil {
		return fault.New(fault.BadRequest, "the store is open only for reading")
	}
	if err := cmp.Or(checkRef(j.upload.Ref), checkKey(request, j.store.key)); err != nil {
		return err
	}
	switch step := request.GetStep().(type) {
	case *agentv1.StoreRequest_Open:
		response.Opened, err = j.open(ctx)
	case *agentv1.StoreRequest_PlanPage:
		response.Rewrite, err = j.planPage(ctx, step.PlanPage)
	case *agentv1.StoreRequest_PutPack:
		if !format.ValidID(step.PutPack) || j.committed.Load() {
			return fault.New(fault.BadRequest, "backup %s takes no such pack", j.upload.Ref.ID)
		}
		name := format.PackName(j.upload.Ref.Data(), &backupv1.Pack{BackupId: j.upload.Ref.ID, Id: step.PutPack})
		response.Url, err = j.store.bucket.Presign(ctx, http.MethodPut, name)
	case *agentv1.StoreRequest_WritePage:
		response.PageRef, err = j.writePage(ctx, step.WritePage, request.GetIncremental())
	case *agentv1.StoreRequest_Commit:
		err = j.commit(ctx, step.Commit, request.GetIncremental())
	default:
		err = fault.New(fault.BadRequest, "a backup does not allow this request")
	}
	return err
}

// written returns the backup's content if its manifest is there already. It fails if the backup has been given up.
func (j *Job) written(ctx context.Context) (*backupv1.Content, error) {
	ref := j.upload.Ref
	if _, err := j.store.bucket.Stat(ctx, ref.Tombstone()); err == nil {
		return nil, fault.New(fault.StoreFailed, "backup %s has been given up: make a new one", ref.ID)
	} else if Reason(err) != fault.NotFound {
		return nil, err
	}
	manifest, err := j.store.Read(ctx, ref)
	if reason := Reason(err); err != nil && reason != fault.NotFound && reason != fault.Damaged { // some servers keep half of a cut upload
		return nil, err
	}
	if manifest != nil {
		j.committed.Store(true)
	}
	return manifest.GetContent(), nil
}

func (j *Job) open(ctx context.Context) (*agentv1.Opened, error) {
	content, err := j.written(ctx)
	if err != nil || content != nil {
		return &agentv1.Opened{Content: content}, err
	}
	opened := j.opened(j.upload.Ref, j.store.key)
	parent, err := j.parent(ctx)
	switch {
	case err == nil:
		opened.BaseId = parent.manifest.GetContent().GetSourceId()
	case Reason(err) == fault.ParentUnusable:
		opened.FullReason = err.Error()
	default:
		return nil, err
	}
	return opened, nil
}

// parent fails with ParentUnusable if there is none to build on.
func (j *Job) parent(ctx context.Context) (*stored, error) {
	if j.upload.Parent == "" {
		return nil, fault.New(fault.ParentUnusable, "%s", cmp.Or(j.upload.FullReason, "the volume has no earlier backup in this store"))
	}
	parent, err := j.load(ctx)
	if err != nil {
		return nil, unusable(err)
	}
	if !bytes.Equal(parent.key.ID(), j.store.key.ID()) {
		return nil, fault.New(fault.ParentUnusable, "the last backup was made with another key")
	}
	return parent, nil
}

func unusable(err error) error {
	switch Reason(err) {
	case fault.NotFound, fault.Damaged, fault.WrongPassphrase, fault.NewerFormat:
		return fault.New(fault.ParentUnusable, "the last backup cannot be built on: %v", err)
	default:
		return err
	}
}

func (j *Job) parentPage(ctx context.Context, number uint32) (*backupv1.PageRef, *backupv1.Page, error) {
	if _, err := j.parent(ctx); err != nil {
		return nil, nil, err
	}
	ref, page, err := j.page(ctx, number)
	return ref, page, unusable(err)
}

// planPage looks at each pack that the backup would inherit, so that damage to an old backup is not passed on to a new one.
func (j *Job) planPage(ctx context.Context, request *agentv1.PlanPage) ([]uint32, error) {
	changed, err := format.SetOf(request.GetChanged())
	if err != nil {
		return nil, err
	}
	_, page, err := j.parentPage(ctx, request.GetNumber())
	if err != nil {
		return nil, err
	}
	kept := format.Without(page, changed)
	listed, err := j.listIfMany(ctx, page, len(kept), len(request.GetChanged()))
	if err != nil {
		return nil, err
	}
	lost := make([]bool, len(kept))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for i, pack := range kept {
		name := format.PackName(j.source.Data(), pack)
		if intact(listed[name], pack) {
			continue
		}
		group.Go(func() error {
			object, err := j.store.bucket.Stat(ctx, name)
			if err != nil && Reason(err) != fault.NotFound {
				return err
			}
			lost[i] = err != nil || !intact(object, pack)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var rewrite []uint32
	var sound []*backupv1.Pack
	for i, pack := range kept {
		if lost[i] {
			rewrite = append(rewrite, pack.GetChunks()...)
		} else {
			sound = append(sound, pack)
		}
	}
	return append(rewrite, format.Compact(sound, len(request.GetChanged()))...), nil
}

// listIfMany returns the volume's objects if a HEAD for each pack that is kept of a page would be too many requests, or else nil.
// One listing serves the rest of the job.
func (j *Job) listIfMany(ctx context.Context, page *backupv1.Page, kept, changed int) (listing, error) {
	if listed := j.listed.Load(); listed != nil {
		return *listed, nil
	}
	if format.FewRequests(page, kept, changed) {
		return nil, nil
	}
	listed, err := j.store.listData(ctx, j.source)
	if err == nil {
		j.listed.Store(&listed)
	}
	return listed, err
}

func (j *Job) writePage(ctx context.Context, request *agentv1.WritePage, incremental bool) (*backupv1.PageRef, error) {
	own := j.upload.Ref
	page := &backupv1.Page{}
	if incremental {
		replaced, err := format.SetOf(request.GetReplaced())
		if err != nil {
			return nil, err
		}
		oldRef, old, err := j.parentPage(ctx, request.GetNumber())
		if err != nil {
			return nil, err
		}
		if len(request.GetReplaced()) == 0 && len(request.GetPacks()) == 0 {
			return oldRef, nil
		}
		page.Packs = format.Without(old, replaced)
	}
	for _, pack := range request.GetPacks() {
		if pack.GetBackupId() != own.ID {
			return nil, fault.New(fault.BadRequest, "a new pack of backup %s belongs to %q", own.ID, pack.GetBackupId())
		}
		page.Packs = append(page.Packs, pack)
	}
	if len(page.GetPacks()) == 0 {
		return nil, nil
	}
	ref := &backupv1.PageRef{Number: request.GetNumber(), BackupId: own.ID, Id: format.NewID()}
	object, err := j.store.key.SealPage(own.Data(), ref, page)
	if err != nil {
		return nil, err
	}
	return ref, j.store.put(ctx, format.PageName(own.Data(), ref), object)
}

func (j *Job) commit(ctx context.Context, request *agentv1.CommitBackup, incremental bool) error {
	if content, err := j.written(ctx); err != nil || content != nil {
		return err
	}
	own := j.upload.Ref
	content := &backupv1.Content{}
	proto.Merge(content, request.GetContent())
	content.ParentId, content.DataBytes, content.StoredBytes = "", 0, 0
	var inherited *backupv1.Manifest
	if incremental {
		parent, err := j.parent(ctx)
		if err != nil {
			return err
		}
		if was := parent.manifest.GetContent().GetSizeBytes(); content.GetSizeBytes() < was {
			return fault.New(fault.ParentUnusable, "the volume has %d bytes, and had %d in the last backup", content.GetSizeBytes(), was)
		}
		inherited = parent.manifest
		content.ParentId = parent.ref.ID
	}
	for _, page := range request.GetPages() {
		if page.GetBackupId() != own.ID && !proto.Equal(page, findPage(inherited, page.GetNumber())) {
			return fault.New(fault.BadRequest, "page %d is neither backup %s's nor its parent's", page.GetNumber(), own.ID)
		}
		content.DataBytes += int64(page.GetChunks()) * format.ChunkBytes
		content.StoredBytes += page.GetStoredBytes()
	}
	content.Blank = content.GetBlank() && content.GetDataBytes() == 0
	object, err := j.store.key.SealManifest(own.Manifest(), &backupv1.Manifest{Description: j.upload.Description, Content: content, Pages: request.GetPages()})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	if err := j.upload.Fence(ctx); err != nil {
		return fault.Passing(fault.StoreUnreachable, "the manifest cannot be written now: %v", err)
	}
	if err := j.store.put(ctx, own.Manifest(), object); err != nil {
		return err
	}
	j.committed.Store(true)
	return nil
}
