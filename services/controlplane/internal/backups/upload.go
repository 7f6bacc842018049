package backups

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	backupv1 "github.com/lvmplane/lvmplane/gen/lvmplane/backup/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/backup"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/stores"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

// maxClaimBytes bounds a claim's details, which a tenant chooses. Past it, the labels are left out.
const maxClaimBytes = 8 << 10

// Request asks for a backup. Its name is the call's subject.
type Request struct {
	Volume   *volumes.Volume
	Store    *stores.Store
	Schedule string
	Labels   map[string]string
	// KeepID is set for a caller who may have been given an id for this name, and takes no other.
	KeepID bool
}

// Create records a backup and starts its operation. The error may be a *commit.Wait.
func (t *Table) Create(tx *commit.Tx, c call.Call, req Request) (*Backup, error) {
	v := req.Volume
	if err := cmp.Or(t.Cluster.Admit(c, cluster.CreateVolume), req.Store.Require(c), t.Maker.Idle(c, v)); err != nil {
		return nil, err
	}
	if err := t.Nodes.Get(v.Node()).RequireFeature(c, api.FeatureBackup); err != nil {
		return nil, err
	}
	rec := &storev1.Backup{
		Id: api.BackupIDPrefix + cluster.RandomID(), Name: c.Subject, Store: req.Store.Name(), Installation: t.Cluster.History.Lineage(),
		Phase: Creating, Volume: proto.CloneOf(v.Record().GetIdentity()), SizeBytes: v.Record().GetSizeBytes(),
		Schedule: req.Schedule, Labels: req.Labels, CreateTime: timestamppb.Now(),
	}
	claim, details := t.ClaimOf(v)
	rec.Volume.Claim, rec.ClaimDetails = cmp.Or(claim, rec.GetVolume().GetClaim()), details
	if proto.Size(details) > maxClaimBytes {
		rec.ClaimDetails = proto.CloneOf(details)
		rec.ClaimDetails.Labels = nil
	}
	source, step := v, api.BackupStepQueued
	if v.Record().GetThin() {
		var err error
		if source, err = t.snapshotFor(tx, c, req, rec.GetId()); err != nil {
			return nil, err
		}
		rec.Id, rec.SnapshotId, step = backupOf(source), source.ID(), api.BackupStepSnapshotting
	}
	t.Cluster.History.RaiseFormat(tx, records.ExtendedFormat)
	rec.OperationId = t.start(tx, &storev1.Operation{
		Node: v.Node(), VgUuid: v.Record().GetVgUuid(), Subject: rec.GetName(), Step: step,
		Kind: &storev1.Operation_BackUpVolume{BackUpVolume: &storev1.BackupWork{BackupId: rec.GetId(), VolumeId: source.ID(), Place: req.Store.Place()}},
	}).op.ID()
	b := t.add(tx, rec)
	t.byOrder[rec.GetOperationId()].source = source
	return b, nil
}

// sourceOf returns the snapshot, or the thick volume, that an upload reads. It is nil, or dropped, if that is gone.
func (t *Table) sourceOf(w *work) *volumes.Volume {
	if w.source == nil {
		id := w.what().GetVolumeId()
		w.source = cmp.Or(t.Volumes.WithID(volumes.KindSnapshot, id), t.Volumes.WithID(volumes.KindVolume, id))
	}
	return w.source
}

// advanceUpload takes a backup one step on, and returns why it waits.
func (t *Table) advanceUpload(tx *commit.Tx, w *work, b *Backup, running *load) *agentv1.Problem {
	switch why := t.doomOf(w, b); {
	case why == nil:
	case w.step() == api.BackupStepUploading && (why.GetReason() == reasonSourceGone || why.GetReason() == reasonNodeRemoved):
		// If etcd has been rolled back, the backup may have been Ready since. Its store decides.
		w.cutShort = why
		t.withdraw(tx, w)
		t.setStep(tx, w, api.BackupStepFinishing)
	default:
		t.failUpload(tx, w, b, why.GetReason(), why.GetMessage())
		return nil
	}
	switch w.step() {
	case api.BackupStepSnapshotting:
		source := t.sourceOf(w)
		if source.Phase() != volumes.Ready {
			return cmp.Or(t.nodeProblem(w), source.Problem())
		}
		t.edit(tx, b, func(rec *storev1.Backup) {
			rec.SnapshotTime, rec.SizeBytes = source.Record().GetIdentity().GetCreateTime(), source.Record().GetSizeBytes()
		})
		t.setStep(tx, w, api.BackupStepQueued)
	case api.BackupStepQueued:
		if why := cmp.Or(t.storeProblem(b), t.nodeProblem(w), t.uploadQueue(w, b, running)); why != nil {
			return why
		}
		t.edit(tx, b, func(rec *storev1.Backup) { rec.ParentId, rec.FullReason = t.parentOf(b) })
		t.setStep(tx, w, api.BackupStepUploading)
		running.add(w, b, t.session(w))
	case api.BackupStepUploading:
		if w.result.GetOutcome() != agentv1.Outcome_OUTCOME_DONE {
			return cmp.Or(t.storeProblem(b), t.nodeProblem(w), w.result.GetProblem())
		}
		t.withdraw(tx, w)
		t.setStep(tx, w, api.BackupStepFinishing)
	default:
		if why := t.storeProblem(b); why != nil {
			return why
		}
		t.readBack(tx, w, b)
		return w.failure
	}
	return nil
}

// doomOf returns why a backup can no longer become Ready, or nil.
func (t *Table) doomOf(w *work, b *Backup) *agentv1.Problem {
	problem := func(reason, format string, args ...any) *agentv1.Problem {
		return &agentv1.Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
	}
	parent, source := t.byID[b.rec.GetParentId()], t.sourceOf(w)
	switch {
	case t.void(w):
		return problem(reasonVoid, "etcd was lost or restored while it ran, so it is not resumed; it becomes Ready if its store turns out to have it")
	case t.Stores.Get(b.rec.GetStore()).Place() != w.what().GetPlace():
		return problem("BackupStoreChanged", "the endpoint, bucket or prefix of store %s changed while it ran", b.rec.GetStore())
	case parent != nil && parent.rec.GetSuspect():
		return problem("ParentDamaged", "damage was found in a backup that it shares data with; the next one is a full copy")
	case w.step() == api.BackupStepFinishing:
		return nil
	case w.result.GetOutcome() == agentv1.Outcome_OUTCOME_REFUSED:
		return problem(cmp.Or(w.result.GetProblem().GetReason(), string(api.ReasonRefusedByNode)), "on %s: %s", w.rec().GetNode(), w.result.GetProblem().GetMessage())
	case source != nil && source.Dropped() && source.Problem() != nil:
		return problem(source.Problem().GetReason(), "the snapshot failed on %s: %s", w.rec().GetNode(), source.Problem().GetMessage())
	case source == nil || source.Dropped() || source.Phase() == volumes.Deleting || source.State() == api.VolumeMissing:
		return problem(reasonSourceGone, "the snapshot or volume that it reads is gone")
	case t.Volumes.Lost(source) || source.Node() != w.rec().GetNode():
		return problem(reasonNodeRemoved, "node %s was removed, or no longer has the volume", w.rec().GetNode())
	}
	return nil
}

func (t *Table) uploadQueue(w *work, b *Backup, running *load) *agentv1.Problem {
	switch {
	case running.writing[b.series()]:
		return queued("another backup of the volume to be uploaded or deleted")
	case running.onNode[w.rec().GetNode()] >= t.UploadsPerNode():
		return queued("the other uploads of node " + w.rec().GetNode())
	case running.uploads >= MaxUploads:
		return queued("the uploads of other nodes")
	}
	return nil
}

// parentOf returns the backup that a new one builds on, or why there is none.
func (t *Table) parentOf(b *Backup) (id, fullReason string) {
	if b.rec.GetSnapshotId() == "" {
		return "", "a thick volume has no snapshot to compare with"
	}
	siblings := slices.DeleteFunc(t.Of(b.rec.GetStore(), b.volumeID()), func(other *Backup) bool { return other.rec.GetInstallation() != b.rec.GetInstallation() })
	switch last := lastReady(siblings); {
	case last == nil:
		return "", "the volume has no good backup in this store"
	case last.rec.GetSuspect():
		return "", "damage was found among the volume's backups"
	case t.baseOf(last) == nil:
		return "", "the snapshot of its last backup is no longer on the node"
	default:
		return last.ID(), ""
	}
}

func lastReady(siblings []*Backup) *Backup {
	for _, b := range slices.Backward(siblings) {
		if b.Phase() == Ready {
			return b
		}
	}
	return nil
}

// readBack makes a backup Ready once the leader has itself read its manifest.
func (t *Table) readBack(tx *commit.Tx, w *work, b *Backup) {
	store, ref := t.Stores.Get(b.rec.GetStore()).Handle(), b.ref()
	t.run(tx, w, func(ctx context.Context) (func(*commit.Tx), error) {
		manifest, err := store.Read(ctx, ref)
		if err != nil && !stores.OfBackup(backup.Reason(err)) {
			return nil, err
		}
		return func(tx *commit.Tx) {
			switch {
			case b.dropped || t.doomOf(w, b) != nil: // Advance ends it
			case err != nil && w.cutShort != nil:
				t.failUpload(tx, w, b, w.cutShort.GetReason(), w.cutShort.GetMessage())
			case err != nil:
				t.failUpload(tx, w, b, backup.Reason(err), clip(err))
			default:
				t.completeUpload(tx, w, b, manifest.GetContent())
			}
		}, nil
	}, nil)
}

func (t *Table) completeUpload(tx *commit.Tx, w *work, b *Backup, content *backupv1.Content) {
	message := fmt.Sprintf("read %s and uploaded %s", quantity.Format(content.GetReadBytes()), quantity.Format(content.GetUploadedBytes()))
	if content.GetParentId() == "" {
		message += "; it is a full copy, since " + api.Clip(cmp.Or(content.GetFullReason(), b.rec.GetFullReason()), api.MaxTextBytes)
	}
	t.edit(tx, b, func(rec *storev1.Backup) {
		takeContent(rec, content)
		rec.OperationId, rec.ParentId, rec.FullReason = "", "", ""
	})
	t.finish(tx, w, succeeded, "", message)
}

// failUpload gives a backup up, and has what it uploaded removed. After a recovery nothing
// is removed, since the backup may have been acknowledged in the history that was lost.
func (t *Table) failUpload(tx *commit.Tx, w *work, b *Backup, reason, message string) {
	state, uploaded := failed, w.step() == api.BackupStepUploading || w.step() == api.BackupStepFinishing
	if reason == reasonCancelled {
		state = cancelled
	}
	if t.void(w) {
		reason, uploaded = reasonVoid, false
	}
	t.finish(tx, w, state, reason, message)
	t.edit(tx, b, func(rec *storev1.Backup) {
		rec.Phase, rec.Reason, rec.Message, rec.Leftovers = Failed, reason, message, uploaded
		rec.OperationId, rec.ParentId, rec.FullReason = "", "", ""
	})
	switch {
	case uploaded:
		t.startDelete(tx, b)
	case t.void(w):
		t.Stores.Get(b.rec.GetStore()).Distrust()
	}
}

// tell gives an upload's order to its node's stream, unless that has it.
func (t *Table) tell(batch *commit.Batch, w *work) {
	session, b := t.session(w), t.byID[w.what().GetBackupId()]
	if w.step() != api.BackupStepUploading || !session.Synced() || session == w.told || b == nil {
		return
	}
	action := &agentv1.BackUpVolume{SourceId: w.what().GetVolumeId(), Bandwidth: t.limits().GetBytesPerSecond()}
	if parent := t.byID[b.rec.GetParentId()]; parent != nil {
		action.BaseId = parent.rec.GetSnapshotId()
	}
	w.told, w.result = session, nil
	session.TellOrder(batch, &agentv1.Order{Id: w.op.ID(), Serial: 1, VgUuid: w.rec().GetVgUuid(), Action: &agentv1.Order_BackUp{BackUp: action}})
}

// withdraw has the next batch tell the node that an upload has no order any more.
func (t *Table) withdraw(tx *commit.Tx, w *work) {
	if w.told != nil {
		t.settled = append(t.settled, settled{w.told, w.op.ID()})
		w.told = nil
		tx.Announce()
	}
}
