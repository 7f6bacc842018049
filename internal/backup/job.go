package backup

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync/atomic"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	backupv1 "github.com/lvmplane/lvmplane/gen/lvmplane/backup/v1"
	"github.com/lvmplane/lvmplane/internal/backup/fault"
	"github.com/lvmplane/lvmplane/internal/backup/format"
)

// Job answers the requests of the agent that has one order, and gives it nothing that the order does not name.
// It only caches, so another leader's Job can take over at any request. It is safe for concurrent use.
type Job struct {
	store *Store
	// upload is nil in a restore.
	upload *Upload
	// source is the backup that is restored, or the parent.
	source Ref

	loaded    atomic.Pointer[stored]
	lastPage  atomic.Pointer[loadedPage]
	listed    atomic.Pointer[listing]
	committed atomic.Bool
}

type loadedPage struct {
	ref  *backupv1.PageRef
	page *backupv1.Page
}

// RestoreJob returns the job that lets an agent read one backup.
func (s *Store) RestoreJob(ref Ref) *Job { return &Job{store: s, source: ref} }

// Unavailable is the answer to a request that cannot be served yet. The agent asks again.
func Unavailable(request *agentv1.StoreRequest, message string) *agentv1.StoreResponse {
	return &agentv1.StoreResponse{Id: request.GetId(), Failure: &agentv1.StoreFailure{Reason: fault.StoreUnreachable, Message: message, Transient: true}}
}

// Serve answers one request. It may take as long as the bucket does.
func (j *Job) Serve(ctx context.Context, request *agentv1.StoreRequest) *agentv1.StoreResponse {
	serve := j.serveRestore
	if j.upload != nil {
		serve = j.serveBackup
	}
	response := &agentv1.StoreResponse{Id: request.GetId()}
	if err := serve(ctx, request, response); err != nil {
		failure := &agentv1.StoreFailure{Reason: Reason(err), Message: err.Error(), Transient: Transient(err) || ctx.Err() != nil}
		return &agentv1.StoreResponse{Id: request.GetId(), Failure: failure}
	}
	return response
}

func (j *Job) serveRestore(ctx context.Context, request *agentv1.StoreRequest, response *agentv1.StoreResponse) error {
	b, err := j.load(ctx)
	if err != nil {
		return err
	}
	if err := checkKey(request, b.key); err != nil {
		return err
	}
	switch step := request.GetStep().(type) {
	case *agentv1.StoreRequest_Open:
		response.Opened = j.opened(b.ref, b.key)
		response.Opened.Content = b.manifest.GetContent()
		for _, page := range b.manifest.GetPages() {
			response.Opened.Pages = append(response.Opened.Pages, page.GetNumber())
		}
	case *agentv1.StoreRequest_ReadPage:
		_, response.Page, err = j.page(ctx, step.ReadPage)
	case *agentv1.StoreRequest_GetPack:
		response.Url, err = j.packURL(ctx, step.GetPack)
	default:
		err = fault.New(fault.BadRequest, "a restore does not allow this request")
	}
	return err
}

func checkKey(request *agentv1.StoreRequest, key *format.Key) error {
	if request.GetOpen() == nil && !bytes.Equal(request.GetKeyId(), key.ID()) {
		return fault.New(fault.KeyChanged, "the store's key has changed since the work began")
	}
	return nil
}

func (j *Job) opened(ref Ref, key *format.Key) *agentv1.Opened {
	_, certificates := j.store.bucket.Access()
	return &agentv1.Opened{BackupId: ref.ID, Folder: ref.Data(), KeyId: key.ID(), VolumeKey: key.VolumeKey(ref.Data()), CaCertificates: certificates}
}

func (j *Job) packURL(ctx context.Context, request *agentv1.GetPack) (string, error) {
	_, page, err := j.page(ctx, request.GetPage())
	if err != nil {
		return "", err
	}
	if int64(request.GetIndex()) >= int64(len(page.GetPacks())) {
		return "", fault.New(fault.BadRequest, "page %d of backup %s has no pack %d", request.GetPage(), j.source.ID, request.GetIndex())
	}
	return j.store.bucket.Presign(ctx, http.MethodGet, format.PackName(j.source.Data(), page.GetPacks()[request.GetIndex()]))
}

func (j *Job) load(ctx context.Context) (*stored, error) {
	if b := j.loaded.Load(); b != nil {
		return b, nil
	}
	b, err := j.store.read(ctx, j.source)
	if err != nil {
		return nil, err
	}
	j.loaded.Store(b)
	return b, nil
}

// page returns a page of the source, or nils if that part of it is all zeros.
func (j *Job) page(ctx context.Context, number uint32) (*backupv1.PageRef, *backupv1.Page, error) {
	if last := j.lastPage.Load(); last != nil && last.ref.GetNumber() == number {
		return last.ref, last.page, nil
	}
	b, err := j.load(ctx)
	if err != nil {
		return nil, nil, err
	}
	ref := findPage(b.manifest, number)
	if ref == nil {
		return nil, nil, nil
	}
	page, err := j.store.readPage(ctx, b, ref)
	if err != nil {
		return nil, nil, err
	}
	j.lastPage.Store(&loadedPage{ref: ref, page: page})
	return ref, page, nil
}

func findPage(m *backupv1.Manifest, number uint32) *backupv1.PageRef {
	i, found := slices.BinarySearchFunc(m.GetPages(), number, func(page *backupv1.PageRef, n uint32) int { return cmp.Compare(page.GetNumber(), n) })
	if !found {
		return nil
	}
	return m.GetPages()[i]
}
