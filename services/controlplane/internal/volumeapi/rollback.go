package volumeapi

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodes"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/operations"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

// Pods is what the platform knows of the pods that use a volume.
type Pods struct {
	// Names has each as "namespace/name".
	Names []string
	// Obstacle says why they cannot be restarted now, and Lasting is set if waiting would not help.
	Obstacle *agentv1.Problem
	Lasting  bool
}

// PodAdvisor finds the pods that use a volume. It is called without the leader's lock.
type PodAdvisor func(ctx context.Context, volumeID string) (Pods, error)

// Rollbacks implements RollbackService for one term.
type Rollbacks struct {
	s        *Service
	platform bool
	// advisor is guarded by the pipeline's lock.
	advisor PodAdvisor
}

// NewRollbacks returns the service. Only under a platform are there pods to restart.
func NewRollbacks(s *Service, platform bool) *Rollbacks { return &Rollbacks{s: s, platform: platform} }

// SetPodAdvisor is how the platform says which pods a rollback concerns.
func (r *Rollbacks) SetPodAdvisor(advisor PodAdvisor) {
	r.s.pipeline.Locked(func() { r.advisor = advisor })
}

// SetRollbackObstacle is how the platform says why it cannot restart a rollback's pods or, with nil, that it can.
func (r *Rollbacks) SetRollbackObstacle(operationID string, problem *agentv1.Problem) {
	r.s.pipeline.Update(func(tx *commit.Tx) { r.s.operations.SetRollbackObstacle(tx, operationID, problem) })
}

// rollbackPlan is a request that the records allow.
type rollbackPlan struct {
	volume *volumes.Volume
	node   string
	// earlier is the operation that the request repeats, or nil.
	earlier *operations.Operation
	answer  *v1.RollBackVolumeResponse
}

func (p rollbackPlan) order() *agentv1.RollBackVolume {
	what := p.answer.GetRollback()
	return &agentv1.RollBackVolume{VolumeId: what.GetVolumeId(), SnapshotId: what.GetSnapshotId(), SavedName: what.GetSavedName()}
}

// RollBackVolume implements RollbackService.
func (r *Rollbacks) RollBackVolume(ctx context.Context, req *v1.RollBackVolumeRequest) (*v1.RollBackVolumeResponse, error) {
	c := call.New("roll back volume", req.GetVolume())
	if err := r.checkRequest(c, req); err != nil {
		return nil, err
	}
	var p rollbackPlan
	var advisor PodAdvisor
	err := r.s.pipeline.Do(ctx, func(*commit.Tx) (err error) {
		advisor = r.advisor
		p, err = r.plan(c, req)
		return err
	})
	if err != nil {
		return nil, err
	}
	answer := p.answer
	if answer.GetOperation().GetFinishTime() != nil {
		return answer, nil
	}
	if p.earlier == nil {
		found, err := nodes.Requests{Pipeline: r.s.pipeline, Nodes: r.s.nodes}.Ask(ctx, c, p.node, &agentv1.Query{Question: &agentv1.Query_Rollback{Rollback: p.order()}})
		if err != nil {
			return nil, err
		}
		answer.Rollback.InUse = found.GetMessage() != ""
	}
	if err := r.addPods(ctx, c, advisor, answer); err != nil {
		return nil, err
	}
	if req.GetDryRun() {
		return answer, nil
	}
	// The names are resolved once: what takes one of them meanwhile is not what was checked.
	req = proto.CloneOf(req)
	req.Volume, req.Snapshot, req.ById = p.order().GetVolumeId(), p.order().GetSnapshotId(), true
	err = r.s.pipeline.Do(ctx, func(tx *commit.Tx) error {
		op, err := r.start(tx, c, req)
		if err == nil {
			answer.Operation = r.s.operations.View(op)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	inUse := answer.GetRollback().GetInUse()
	answer.Rollback = proto.CloneOf(answer.GetOperation().GetRollback())
	answer.Rollback.InUse = inUse
	return answer, nil
}

func (r *Rollbacks) checkRequest(c call.Call, req *v1.RollBackVolumeRequest) error {
	switch {
	case req.GetVolume() == "":
		return c.Invalid("an id or a name is required")
	case req.GetSnapshot() == "":
		return c.Invalid("a snapshot is required")
	case req.GetRestartPods() && !r.platform:
		return c.Invalid("pods are restarted only under Kubernetes; unmount the volume yourself")
	case req.GetSaveAs() != "":
		return CheckName(call.New("save as snapshot", req.GetSaveAs()), nil)
	}
	return nil
}

// plan fails, or waits, unless the records allow a rollback now.
func (r *Rollbacks) plan(c call.Call, req *v1.RollBackVolumeRequest) (p rollbackPlan, err error) {
	s := r.s
	v, err := MakerOf(s).Find(c, req.GetVolume(), req.GetById())
	if err != nil {
		return p, err
	}
	snapshot, err := s.find(c, reference{volumes.KindSnapshot, req.GetSnapshot(), req.GetById()})
	if err != nil {
		return p, err
	}
	if snapshot == nil || snapshot.Phase() == volumes.Deleting {
		return p, s.absent(c, c.NotFound("there is no snapshot %.200q", req.GetSnapshot()))
	}
	p = rollbackPlan{volume: v, node: v.Node(), earlier: r.repeated(req, v, snapshot), answer: &v1.RollBackVolumeResponse{Warnings: rollbackWarnings(v, snapshot)}}
	if p.earlier != nil {
		p.answer.Operation = s.operations.View(p.earlier)
		p.answer.Rollback = proto.CloneOf(p.answer.GetOperation().GetRollback())
		p.answer.Rollback.RestartPods = p.answer.GetRollback().GetRestartPods() || req.GetRestartPods()
		return p, nil
	}
	if err := r.checkPair(c, v, snapshot); err != nil {
		return p, err
	}
	name := cmp.Or(req.GetSaveAs(), r.freeName(v))
	if s.volumes.Named(volumes.KindSnapshot, name) != nil {
		return p, c.Fail(connect.CodeAlreadyExists, api.ReasonNameTaken, "a snapshot named %q exists; save the present content under another name", name)
	}
	p.answer.Rollback = &v1.Rollback{VolumeId: v.ID(), SnapshotId: snapshot.ID(), SnapshotName: snapshot.Name(), SavedName: name, RestartPods: req.GetRestartPods()}
	return p, nil
}

// repeated returns the operation that a request repeats, or nil.
func (r *Rollbacks) repeated(req *v1.RollBackVolumeRequest, v, snapshot *volumes.Volume) *operations.Operation {
	matches := func(op *operations.Operation, state storev1.OperationState) bool {
		what := op.Record().GetRollBackVolume()
		return op.Record().GetState() == state && what.GetVolumeId() == v.ID() && what.GetSnapshotId() == snapshot.ID()
	}
	if op := r.s.operations.Holder(v.Node(), operations.HoldVolume(v.ID())); op != nil && matches(op, storev1.OperationState_OPERATION_STATE_RUNNING) {
		return op
	}
	saved := r.s.volumes.Named(volumes.KindSnapshot, req.GetSaveAs())
	if saved == nil || req.GetDryRun() {
		return nil
	}
	for _, op := range r.s.operations.History(api.KindRollBackVolume) {
		if matches(op, storev1.OperationState_OPERATION_STATE_SUCCEEDED) && op.Record().GetRollBackVolume().GetSavedId() == saved.ID() {
			return op
		}
	}
	return nil
}

// checkPair fails, or waits, unless a volume's node can be asked to take it back to a snapshot.
func (r *Rollbacks) checkPair(c call.Call, v, snapshot *volumes.Volume) error {
	s := r.s
	const instead = "restore it as a new volume instead"
	switch {
	case snapshot.Record().GetIdentity().GetSourceId() != v.ID() && v.Record().GetIdentity().GetSourceId() != snapshot.ID():
		return c.Invalid("snapshot %q is of another volume; %s", snapshot.Name(), instead)
	case s.volumes.MovedBy(v.ID()) != "": // the two may be apart only for the moment
	case !v.Record().GetThin():
		return c.Fail(connect.CodeInvalidArgument, api.ReasonNotThin, "it is thick, and snapshot %q is in class %q on %s; %s", snapshot.Name(), snapshot.Class(), snapshot.Node(), instead)
	case snapshot.Record().GetVgUuid() != v.Record().GetVgUuid():
		return c.WrongState("it is in class %q on %s, and snapshot %q is in class %q on %s; %s", v.Class(), v.Node(), snapshot.Name(), snapshot.Class(), snapshot.Node(), instead)
	}
	if err := cmp.Or(s.cluster.Admit(c, cluster.CreateVolume), s.idle(c, v), s.idle(c, snapshot), s.notBeingCopied(c, v)); err != nil {
		return err
	}
	return s.nodes.Get(v.Node()).RequireFeature(c, api.FeatureRollback)
}

// freeName returns the default name of the snapshot that saves a volume's content.
func (r *Rollbacks) freeName(v *volumes.Volume) string {
	for at := time.Now().UTC(); ; at = at.Add(time.Second) {
		suffix := at.Format("-before-rollback-20060102-150405")
		name := strings.ToValidUTF8(v.Name()[:min(len(v.Name()), api.MaxNameBytes-len(suffix))], "") + suffix
		if r.s.volumes.Named(volumes.KindSnapshot, name) == nil {
			return name
		}
	}
}

func rollbackWarnings(v, snapshot *volumes.Volume) (warnings []string) {
	identity := v.Record().GetIdentity()
	if now, then := v.Record().GetSizeBytes(), snapshot.Record().GetSizeBytes(); now > then {
		rest := "its file system grows when it is next mounted"
		if identity.GetFsType() == "" {
			rest = "what was added is blank"
		}
		warnings = append(warnings, fmt.Sprintf("the volume has grown from %s since the snapshot; it stays %s, and %s", quantity.Format(then), quantity.Format(now), rest))
	}
	if identity.GetEncrypted() {
		warnings = append(warnings, "the volume is encrypted, and will need the passphrase that it had when the snapshot was taken")
	}
	return warnings
}

// addPods adds what the platform knows to an answer. It fails if pods are to be restarted that never could be.
func (r *Rollbacks) addPods(ctx context.Context, c call.Call, advisor PodAdvisor, answer *v1.RollBackVolumeResponse) error {
	if advisor == nil {
		if answer.GetRollback().GetRestartPods() {
			return c.Fail(connect.CodeUnavailable, api.ReasonBusy, "the leader has not read the cluster's pods yet")
		}
		return nil
	}
	pods, err := advisor(ctx, answer.GetRollback().GetVolumeId())
	if err != nil {
		return c.Fail(connect.CodeUnavailable, api.ReasonBusy, "find its pods: %w", err)
	}
	answer.Pods = pods.Names
	switch {
	case pods.Obstacle == nil || !answer.GetRollback().GetRestartPods():
	case pods.Lasting:
		return c.WrongState("%s", pods.Obstacle.GetMessage())
	default:
		answer.Warnings = append(answer.Warnings, "the rollback will wait, since "+pods.Obstacle.GetMessage())
	}
	return nil
}

// start records a rollback, unless the request repeats one.
func (r *Rollbacks) start(tx *commit.Tx, c call.Call, req *v1.RollBackVolumeRequest) (*operations.Operation, error) {
	s := r.s
	p, err := r.plan(c, req)
	if err != nil {
		return nil, err
	}
	if op := p.earlier; op != nil {
		if req.GetRestartPods() && !op.Finished() && !op.Record().GetRollBackVolume().GetRestartPods() {
			next := proto.CloneOf(op.Record())
			next.GetRollBackVolume().RestartPods = true
			s.operations.Update(tx, op, next)
		}
		return op, nil
	}
	what := p.answer.GetRollback()
	saved, err := s.order(tx, creation{
		Call: call.New("save as snapshot", what.GetSavedName()), kind: volumes.KindSnapshot,
		draft: func() (*storev1.Volume, error) {
			rec, err := s.draftSnapshot(c, &v1.CreateSnapshotRequest{}, reference{volumes.KindVolume, what.GetVolumeId(), true})
			if err == nil {
				rec.Rollback = p.order()
			}
			return rec, err
		},
	})
	if err != nil {
		return nil, err
	}
	what.SavedId = saved.ID()
	// The first release would take the record for that of a plain snapshot, and the rollback would then seem to be done.
	s.cluster.History.RaiseFormat(tx, records.ExtendedFormat)
	return s.operations.Start(tx, &storev1.Operation{
		Node: p.node, VgUuid: p.volume.Record().GetVgUuid(), Subject: p.volume.Name(), Kind: &storev1.Operation_RollBackVolume{RollBackVolume: what},
	}), nil
}
