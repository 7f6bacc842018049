// Package moving is Kubernetes' part in a move. It tells the leader which volumes go together and
// where their pods can run, points their PersistentVolumes at the target, evicts the pods, and
// points back if the move is undone. It restarts the pods of a rollback in the same way.
package moving

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/moves"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumeapi"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/repoint"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/site"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/watch"
)

// The queue's keys are one of these, and then an id.
const (
	keyMove   = "move/"
	keyVolume = "volume/"
)

// schedulerLag is how long the scheduler may go on placing pods by a PersistentVolume's old node.
const schedulerLag = 2 * time.Second

// looks spaces out the looks at a move's pods, which are not watched.
var looks = retry.Policy{First: 500 * time.Millisecond, Limit: 10 * time.Second}

// Leader runs the moves.
type Leader interface {
	GetCluster(context.Context, *v1.GetClusterRequest) (*v1.GetClusterResponse, error)
	GetVolume(context.Context, *v1.GetVolumeRequest) (*v1.GetVolumeResponse, error)
	GetOperation(context.Context, *v1.GetOperationRequest) (*v1.GetOperationResponse, error)
	ListOperations(context.Context, *v1.ListOperationsRequest) (*v1.ListOperationsResponse, error)
	WatchOperations(context.Context, *v1.WatchOperationsRequest, func(*v1.WatchOperationsResponse) error) error
	SetAdvisor(moves.Advisor)
	SetSwitch(operationID string, s moves.Switch)
	SetPodAdvisor(volumeapi.PodAdvisor)
	SetRollbackObstacle(operationID string, problem *agentv1.Problem)
}

// Controller follows the moves. It has one worker, so that no two moves spend one disruption budget.
type Controller struct {
	site      *site.Site
	objects   *watch.Objects
	leader    Leader
	events    record.EventRecorder
	repointer *repoint.Repointer
	queue     *watch.Queue
	started   time.Time

	tracked map[string]*progress
	// returned holds when each volume's PersistentVolumes were found to name its own node again.
	returned map[string]time.Time
}

// progress is what this term has done about one move.
type progress struct {
	// told is the last that its claims have heard.
	told string
	// failures counts the switches that had to be taken back.
	failures int
	// switched is set once its pods have been evicted.
	switched          bool
	looking, retrying retry.Backoff
}

// New returns a controller for the term that ctx spans.
func New(ctx context.Context, s *site.Site, objects *watch.Objects, l Leader, events record.EventRecorder) *Controller {
	c := &Controller{
		site: s, objects: objects, leader: l, events: events, repointer: repoint.New(s, events), queue: watch.NewQueue(ctx, s.Logger, "moves"),
		started: time.Now(), tracked: map[string]*progress{}, returned: map[string]time.Time{},
	}
	l.SetAdvisor(c.advise)
	l.SetPodAdvisor(c.advisePods)
	objects.Volumes.OnTouch(func(pv *corev1.PersistentVolume) {
		if watch.Moving(pv) {
			c.queue.Add(keyVolume + watch.VolumeID(pv))
		}
	})
	objects.Saved.OnTouch(func(saved *corev1.ConfigMap) {
		for _, id := range watch.SavedVolumes(saved) {
			c.queue.Add(keyVolume + id)
		}
	})
	return c
}

func (c *Controller) filled(ctx context.Context) bool {
	return watch.Await(ctx, c.objects.Nodes.Filled, c.objects.Volumes.Filled, c.objects.Claims.Filled)
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	if !c.filled(ctx) {
		return
	}
	var following sync.WaitGroup
	following.Go(func() { c.followRollbacks(ctx) })
	following.Go(func() {
		// Progress changes often, and is nothing to act on.
		stages := map[string]string{}
		request := &v1.WatchOperationsRequest{Filter: &v1.OperationFilter{Kind: api.KindMoveVolume}}
		watch.Follow(ctx, c.leader.WatchOperations, request, func(change *v1.WatchOperationsResponse) {
			for _, op := range change.GetOperations() {
				if stage := op.GetState() + op.GetStep(); stages[op.GetId()] != stage {
					stages[op.GetId()] = stage
					c.queue.Add(keyMove + op.GetId())
				}
			}
			for _, op := range change.GetRemoved() {
				delete(stages, op.GetId())
				c.queue.Add(keyMove + op.GetId())
				c.wakeVolumes(op)
			}
		})
	})
	c.queue.Run(ctx, 1, func(ctx context.Context, key string) error {
		if id, isMove := strings.CutPrefix(key, keyMove); isMove {
			return c.reconcileMove(ctx, id)
		}
		if id, isRollback := strings.CutPrefix(key, keyRollback); isRollback {
			return c.reconcileRollback(ctx, id)
		}
		return c.reconcileVolume(ctx, strings.TrimPrefix(key, keyVolume))
	})
	following.Wait()
}

func (c *Controller) wakeVolumes(op *v1.Operation) {
	for _, id := range volumesOf(op) {
		c.queue.Add(keyVolume + id)
	}
}

// volumesOf returns the ids of a move's volumes, without its snapshots, or that of a rollback's.
func volumesOf(op *v1.Operation) []string {
	if rollback := op.GetRollback(); rollback != nil {
		return []string{rollback.GetVolumeId()}
	}
	var ids []string
	for _, member := range op.GetMove().GetVolumes() {
		if !member.GetSnapshot() {
			ids = append(ids, member.GetId())
		}
	}
	return ids
}

// destination returns the node that a move wants its PersistentVolumes to name, or "" for the node that has the volumes.
func destination(op *v1.Operation) string {
	move := op.GetMove()
	if op.GetState() != api.OperationRunning {
		return ""
	}
	switch op.GetStep() {
	case api.MoveSwitching, api.MoveSealed:
		if move.GetSourceNode() == move.GetTargetNode() {
			// The next pod could otherwise come before the volumes are unstaged, and keep them so.
			return repoint.Nowhere
		}
		return move.GetTargetNode()
	case api.MoveCommitted, api.MoveCleaning:
		return move.GetTargetNode()
	}
	return ""
}

// track returns an operation, and what this term has done about it. Both are nil for one that is gone, or had finished before the term.
func (c *Controller) track(ctx context.Context, id string) (*v1.Operation, *progress, error) {
	answer, err := c.leader.GetOperation(ctx, &v1.GetOperationRequest{Id: id})
	if connect.CodeOf(err) == connect.CodeNotFound {
		delete(c.tracked, id)
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	op := answer.GetOperation()
	if op.GetFinishTime() != nil && op.GetFinishTime().AsTime().Before(c.started.Truncate(time.Second)) {
		return nil, nil, nil
	}
	if c.tracked[op.GetId()] == nil {
		c.tracked[op.GetId()] = &progress{}
	}
	return op, c.tracked[op.GetId()], nil
}

func (c *Controller) reconcileMove(ctx context.Context, id string) error {
	op, progress, err := c.track(ctx, id)
	if progress == nil {
		return err
	}
	c.announce(op, progress)
	node := destination(op)
	if node == "" {
		progress.switched = false
		c.wakeVolumes(op)
		return nil
	}
	pvs, err := c.persistentVolumes(ctx, volumesOf(op)...)
	if err != nil {
		if !progress.switched && ctx.Err() == nil {
			c.leader.SetSwitch(id, moves.Switch{Reason: "SwitchFailed", Message: err.Error()})
		}
		return err
	}
	c.queue.AddAfter(keyMove+id, progress.looking.Next(looks))
	if op.GetStep() == api.MoveSwitching && !progress.switched {
		return c.cutOver(ctx, op, progress, pvs)
	}
	// A pod may have reached the source at the last moment.
	return c.bring(ctx, pvs, node)
}

// reconcileVolume finishes what was begun on a volume's PersistentVolumes, and has them name its node unless a move wants another.
func (c *Controller) reconcileVolume(ctx context.Context, id string) error {
	pvs, err := c.persistentVolumes(ctx, id)
	if err != nil {
		return err
	}
	home := ""
	if pvs = marked(pvs); len(pvs) > 0 {
		if home, err = c.homeOf(ctx, id); err != nil {
			return err
		}
	}
	if home == "" {
		delete(c.returned, id)
		return nil
	}
	if c.returned[id].IsZero() || !allPointAt(pvs, home) {
		c.returned[id] = time.Now()
	}
	wait := schedulerLag - time.Since(c.returned[id])
	if err := c.bring(ctx, pvs, home); err != nil {
		return err
	}
	if wait > 0 {
		c.queue.AddAfter(keyVolume+id, wait)
		return nil
	}
	for _, pv := range pvs {
		if err := c.repointer.Unmark(ctx, pv.Name); err != nil {
			return err
		}
	}
	delete(c.returned, id)
	return nil
}

// homeOf returns the node that has a volume, or "" while a move, a rollback or a recovery has a say in that.
func (c *Controller) homeOf(ctx context.Context, id string) (string, error) {
	cluster, err := c.leader.GetCluster(ctx, &v1.GetClusterRequest{})
	if err != nil {
		return "", err
	}
	list, err := c.leader.ListOperations(ctx, &v1.ListOperationsRequest{Filter: &v1.OperationFilter{Volume: id, Unfinished: true}})
	if err != nil {
		return "", err
	}
	for _, op := range list.GetOperations() {
		if destination(op) != "" || restarts(op) || op.GetState() == api.OperationPaused {
			return "", nil
		}
	}
	answer, err := c.leader.GetVolume(ctx, &v1.GetVolumeRequest{Volume: id, ById: true})
	if connect.CodeOf(err) == connect.CodeNotFound || cluster.GetCluster().GetStatus().GetRecovering() {
		c.queue.AddAfter(keyVolume+id, looks.Limit)
		return "", nil
	}
	return answer.GetVolume().GetNode(), err
}

// persistentVolumes finishes any replacement of some volumes' PersistentVolumes, and returns them as the API server has them.
func (c *Controller) persistentVolumes(ctx context.Context, volumeIDs ...string) ([]*corev1.PersistentVolume, error) {
	var pvs []*corev1.PersistentVolume
	for _, id := range volumeIDs {
		names, err := c.repointer.Finish(ctx, id)
		if err != nil {
			return nil, err
		}
		for _, cached := range c.objects.Volumes.Find(id) {
			names.Insert(cached.Name)
		}
		for name := range names {
			pv, err := c.readVolume(ctx, name)
			if err != nil {
				return nil, err
			}
			if watch.VolumeID(pv) == id {
				pvs = append(pvs, pv)
			}
		}
	}
	return pvs, nil
}

// readVolume returns a whole PersistentVolume, or nil.
func (c *Controller) readVolume(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	pv, err := c.site.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read PersistentVolume %s: %w", name, err)
	}
	return pv, nil
}

// claimsOf returns the claims that are bound to a volume.
func (c *Controller) claimsOf(volumeID string) []*corev1.PersistentVolumeClaim {
	return c.boundTo(c.objects.Volumes.Find(volumeID))
}

func (c *Controller) boundTo(pvs []*corev1.PersistentVolume) []*corev1.PersistentVolumeClaim {
	var claims []*corev1.PersistentVolumeClaim
	for _, pv := range pvs {
		if claim := c.objects.ClaimOf(pv); claim != nil {
			claims = append(claims, claim)
		}
	}
	return claims
}

func keyOf(object metav1.Object) string { return object.GetNamespace() + "/" + object.GetName() }
