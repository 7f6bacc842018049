package backups

import (
	"cmp"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/backup"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodes"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
)

// maxRequests bounds the requests of one node that are being answered.
const maxRequests = 256

// ApplyReport takes in what a node says of its uploads and restores.
func (t *Table) ApplyReport(tx *commit.Tx, n *nodes.Node, report *agentv1.Report) {
	if len(n.Report().GetCopies()) > 0 {
		t.withCopies[n.Name()] = true
		tx.Announce()
	}
	if len(t.works) == 0 {
		return
	}
	tx.Announce()
	for _, job := range report.GetJobs() {
		if w := t.byOrder[job.GetId()]; w != nil && w.rec().GetNode() == n.Name() {
			t.setProgress(tx, w, job.GetDoneBytes(), job.GetTotalBytes())
		}
	}
	for _, result := range report.GetResults() {
		if w := t.byOrder[result.GetId()]; w != nil && w.told == n.Session() {
			w.result = result
		}
	}
}

// Serve answers a node's request for a part of a backup or a restore, if that node has the order that it names.
func (t *Table) Serve(n *nodes.Node, request *agentv1.StoreRequest) {
	session, node := n.Session(), n.Name()
	answer := func(response *agentv1.StoreResponse) {
		session.Send(&agentv1.SyncResponse{Message: &agentv1.SyncResponse_Store{Store: response}})
	}
	w := t.byOrder[request.GetOrderId()]
	if w == nil || !t.ordered(w, n) {
		answer(backup.Unavailable(request, "this node has no such order"))
		return
	}
	b := t.byID[w.what().GetBackupId()]
	s := t.Stores.Get(b.rec.GetStore())
	switch {
	case s.Handle() == nil:
		answer(backup.Unavailable(request, t.storeProblem(b).GetMessage()))
		return
	case t.serving[node] >= maxRequests:
		answer(backup.Unavailable(request, "the node has too many requests under way"))
		return
	case cmp.Or(w.what().GetPlace(), s.Place()) != s.Place():
		answer(backup.Unavailable(request, "the backup store has changed"))
		return
	}
	job := t.jobFor(w, b, s.Handle())
	t.serving[node]++
	t.Tasks.Go(func() {
		response := job.Serve(w.ctx, request)
		t.Pipeline.Locked(func() {
			if t.serving[node]--; t.serving[node] == 0 {
				delete(t.serving, node)
			}
			answer(response)
		})
	})
}

// ordered reports whether a node has an operation's order outstanding.
func (t *Table) ordered(w *work, n *nodes.Node) bool {
	switch {
	case w.rec().GetNode() != n.Name() || t.void(w) || t.byID[w.what().GetBackupId()] == nil:
		return false
	case w.rec().GetRestoreBackup() != nil:
		v := t.sourceOf(w)
		return v != nil && !v.Dropped() && v.Phase() == volumes.Creating
	}
	return w.step() == api.BackupStepUploading && w.told == n.Session()
}

func (t *Table) jobFor(w *work, b *Backup, store *backup.Store) *backup.Job {
	switch {
	case w.jobIn == store:
	case w.rec().GetRestoreBackup() != nil:
		w.job = store.RestoreJob(b.ref())
	default:
		w.job = store.BackupJob(backup.Upload{
			Ref: b.ref(), Parent: b.rec.GetParentId(), FullReason: b.rec.GetFullReason(), Description: t.describe(b.rec, w.rec().GetNode()),
			Fence: t.fence(w, func(tx *commit.Tx) {
				if !b.dropped {
					t.edit(tx, b, func(rec *storev1.Backup) { rec.ManifestWrites++ })
				}
			}),
		})
	}
	w.jobIn = store
	return w.job
}
