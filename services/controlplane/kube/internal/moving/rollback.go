package moving

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumeapi"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/repoint"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/workloads"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/watch"
)

// A rollback needs its volume unstaged, and a Deployment's next pod comes before the last has gone. So, as
// in a change of class, the PersistentVolume names no node from the eviction until the rollback has ended.

// keyRollback begins the queue's key for a rollback.
const keyRollback = "rollback/"

// followRollbacks queues each rollback that changes, until ctx ends.
func (c *Controller) followRollbacks(ctx context.Context) {
	request := &v1.WatchOperationsRequest{Filter: &v1.OperationFilter{Kind: api.KindRollBackVolume}}
	watch.Follow(ctx, c.leader.WatchOperations, request, func(change *v1.WatchOperationsResponse) {
		for _, op := range slices.Concat(change.GetOperations(), change.GetRemoved()) {
			c.queue.Add(keyRollback + op.GetId())
		}
	})
}

// restarts reports whether an operation is a rollback that wants its volume's pods gone.
func restarts(op *v1.Operation) bool {
	return op.GetRollback().GetRestartPods() && op.GetState() == api.OperationRunning
}

func (c *Controller) reconcileRollback(ctx context.Context, id string) error {
	op, progress, err := c.track(ctx, id)
	if progress == nil {
		return err
	}
	c.announceRollback(op, progress)
	if !restarts(op) {
		c.wakeVolumes(op)
		return nil
	}
	// No pod is disturbed before the node is ready.
	if !op.GetRollback().GetInUse() {
		return nil
	}
	c.queue.AddAfter(keyRollback+id, progress.looking.Next(looks))
	if time.Now().Before(progress.retrying.Due()) {
		return nil
	}
	obstacle, err := c.restartPods(ctx, op)
	if err != nil {
		progress.retrying.Postpone(time.Now(), retries)
		obstacle = &agentv1.Problem{Reason: "RestartFailed", Message: err.Error()}
	}
	c.leader.SetRollbackObstacle(id, obstacle)
	if obstacle == nil {
		return nil
	}
	c.tell(op, progress, corev1.EventTypeWarning, "RollbackWaiting", "The rollback waits, since "+obstacle.GetMessage())
	// While pods stay, their PersistentVolume must name their node.
	pvs, err := c.persistentVolumes(ctx, volumesOf(op)...)
	if err != nil {
		return err
	}
	return c.bring(ctx, marked(pvs), op.GetNode())
}

// restartPods evicts the pods that use a rollback's volume, and keeps the next ones from being scheduled. It may say why not.
func (c *Controller) restartPods(ctx context.Context, op *v1.Operation) (*agentv1.Problem, error) {
	pvs, err := c.persistentVolumes(ctx, volumesOf(op)...)
	if err != nil {
		return nil, err
	}
	leaving, advice, err := c.examinePods(ctx, pvs)
	if err != nil || advice.Obstacle != nil || len(leaving) == 0 {
		return advice.Obstacle, err
	}
	for _, pv := range pvs {
		if err := c.repointer.Point(ctx, pv.Name, repoint.Nowhere); err != nil {
			return nil, err
		}
	}
	for _, pod := range leaving {
		if failure := workloads.Evict(ctx, c.site.Client, pod); failure != nil {
			err = errors.Join(err, failure)
			continue
		}
		c.events.Eventf(pod, corev1.EventTypeNormal, "EvictedForRollback", "Evicted while its volume is rolled back to snapshot %s", op.GetRollback().GetSnapshotName())
	}
	return nil, err
}

// advisePods is the volumeapi.PodAdvisor.
func (c *Controller) advisePods(ctx context.Context, volumeID string) (volumeapi.Pods, error) {
	if !c.filled(ctx) {
		return volumeapi.Pods{}, fmt.Errorf("wait for the list of claims: %w", ctx.Err())
	}
	_, advice, err := c.examinePods(ctx, c.objects.Volumes.Find(volumeID))
	return advice, err
}

// examinePods returns the pods that keep some PersistentVolumes staged, and says whether they can be restarted.
func (c *Controller) examinePods(ctx context.Context, pvs []*corev1.PersistentVolume) ([]*corev1.Pod, volumeapi.Pods, error) {
	var advice volumeapi.Pods
	pods, err := c.usersOf(ctx, pvs)
	if err != nil {
		return nil, advice, err
	}
	pods = strays(pods, repoint.Nowhere)
	for _, pod := range pods {
		advice.Names = append(advice.Names, keyOf(pod))
	}
	if err := checkRestartable(c.boundTo(pvs), pods); err != nil {
		advice.Obstacle, advice.Lasting = &agentv1.Problem{Reason: "PodCannotRestart", Message: err.Error()}, true
	} else if err := workloads.CheckEvictable(ctx, c.site.Client, pods); err != nil {
		advice.Obstacle = &agentv1.Problem{Reason: "EvictionRefused", Message: err.Error()}
	}
	return pods, advice, nil
}

// checkRestartable fails if evicting some pods would not free their claims, or would lose a pod or a claim.
func checkRestartable(claims []*corev1.PersistentVolumeClaim, pods []*corev1.Pod) error {
	for _, claim := range claims {
		if pod := workloads.OwningPod(claim); pod != "" {
			return fmt.Errorf("claim %s is an ephemeral volume of pod %s, and would be deleted with it", keyOf(claim), pod)
		}
	}
	for _, pod := range pods {
		if err := checkControlled(pod); err != nil {
			return err
		}
		if workloads.Pinned(pod) {
			return fmt.Errorf("pod %s has a nodeName, so its successor could not be held back: scale its workload to zero yourself", keyOf(pod))
		}
	}
	return nil
}

// announceRollback tells a rollback's claim of its start and its end.
func (c *Controller) announceRollback(op *v1.Operation, progress *progress) {
	to := "to snapshot " + op.GetRollback().GetSnapshotName()
	switch op.GetState() {
	case api.OperationRunning:
		if progress.told == "" {
			c.tell(op, progress, corev1.EventTypeNormal, "RollbackStarted", "The volume will be rolled back "+to+" as soon as no pod has it")
		}
	case api.OperationSucceeded:
		c.tell(op, progress, corev1.EventTypeNormal, "RollbackSucceeded", "The volume has been rolled back "+to+"; "+op.GetMessage())
	case api.OperationCancelled:
		c.tell(op, progress, corev1.EventTypeNormal, "RollbackCancelled", "The rollback "+to+" was cancelled, and the volume is as it was")
	case api.OperationFailed:
		c.tell(op, progress, corev1.EventTypeWarning, "RollbackFailed", "The rollback "+to+" failed: "+op.GetMessage())
	}
}
