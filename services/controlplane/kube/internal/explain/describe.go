package explain

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/fit"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/workloads"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/watch"
)

// inquiry is one claim that a caller has asked about.
type inquiry struct {
	claim *corev1.PersistentVolumeClaim
	// users is the pods that use it, and waiting those of them that have no node.
	users, waiting []*corev1.Pod
	answer         *v1.ClaimExplanation
}

// explain serves ExplainClaim. It asks the API server, since the caller may have made the claim a moment ago.
func (c *Controller) explain(ctx context.Context, name *v1.Claim) (*v1.ClaimExplanation, error) {
	if !c.filled(ctx) {
		return nil, fmt.Errorf("wait for the lists of Nodes, claims and pods: %w", ctx.Err())
	}
	claim, err := c.site.Client.CoreV1().PersistentVolumeClaims(name.GetNamespace()).Get(ctx, name.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the claim: %w", err)
	}
	pods, err := workloads.List(ctx, c.site.Client, claim.Namespace, "")
	if err != nil {
		return nil, err
	}
	q := &inquiry{claim: claim, answer: outline(claim)}
	q.users, _ = workloads.Split(pods, keyOf(claim))
	for _, pod := range q.users {
		q.answer.Pods = append(q.answer.Pods, pod.Name)
		if pod.Spec.NodeName == "" {
			q.waiting = append(q.waiting, pod)
		}
	}
	if len(q.waiting) > 0 {
		if err := c.listing.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer c.listing.Release(1)
	}
	explain := c.explainUnbound
	if claim.Spec.VolumeName != "" {
		explain = c.explainBound
	}
	v, err := explain(ctx, q)
	q.answer.Reason, q.answer.Message, q.answer.NextStep = v.reason, v.message, v.next
	return q.answer, err
}

// waiters judges a claim's waiting pods against all the pods of the cluster.
func (c *Controller) waiters(ctx context.Context, q *inquiry) ([]waiter, error) {
	if len(q.waiting) == 0 {
		return nil, nil
	}
	all, err := workloads.List(ctx, c.site.Client, "", "")
	return c.waitersOf(q.waiting, fit.NewCluster(c.objects.Nodes.List(), all)), err
}

func (c *Controller) explainUnbound(ctx context.Context, q *inquiry) (v verdict, err error) {
	r := request{claim: q.claim, class: c.classOf(q.claim)}
	switch name := q.answer.GetStorageClass(); {
	case name == "":
		return verdict{"NoStorageClass", "it names no StorageClass, so it waits for a PersistentVolume that someone else makes", "give it one of those in kubectl get storageclass"}, nil
	case r.class == nil:
		return verdict{"NoStorageClass", fmt.Sprintf("there is no StorageClass %q", name), "make the claim again with one of those in kubectl get storageclass"}, nil
	case r.class.Provisioner != api.DriverName:
		return q.otherDriver("its StorageClass is for " + r.class.Provisioner), nil
	}
	if r.survey, err = c.leader.SurveyClass(ctx, r.class.Parameters[api.ParamDeviceClass]); err != nil {
		return v, err
	}
	q.answer.DeviceClass = r.survey.Class
	if v = r.refusal(); v.reason != "" {
		return v, nil
	}
	if q.answer.Volume, err = c.volumeFor(ctx, q.claim); err != nil {
		return v, err
	}
	if volume := q.answer.GetVolume(); volume != nil {
		return verdict{"Provisioning", fmt.Sprintf("its volume is %s on node %s", volume.GetState(), volume.GetNode()), "if it lasts: lvmplane describe volume " + volume.GetName()}, nil
	}
	if r.waiters, err = c.waiters(ctx, q); err != nil {
		return v, err
	}
	q.answer.Nodes = r.judgeAll(c.objects.Nodes.List())
	if v = r.sumUp(q.answer.GetNodes()); v.reason != "" {
		return v, nil
	}
	switch {
	case !r.waitsForPod() || q.claim.Annotations[watch.AnnotationSelectedNode] != "":
		return verdict{"WaitingForProvisioner", "a node has room, and the provisioner has yet to make the volume", "if it lasts: " + q.events("pvc", q.claim.Name)}, nil
	case len(q.users) == 0:
		return verdict{"WaitingForPod", "its volume is made once a pod uses the claim, and none does", "start a pod with the claim"}, nil
	case len(q.waiting) == 0:
		return verdict{"PodHasNodeName", fmt.Sprintf("pod %s has a nodeName, so the scheduler never selects a node for the claim", q.users[0].Name), "give the pod a nodeSelector instead"}, nil
	}
	return c.waitingForScheduler(q), nil
}

func (c *Controller) explainBound(ctx context.Context, q *inquiry) (v verdict, err error) {
	pv, err := c.site.Client.CoreV1().PersistentVolumes().Get(ctx, q.claim.Spec.VolumeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return verdict{"NoPersistentVolume", fmt.Sprintf("there is no PersistentVolume %q", q.claim.Spec.VolumeName), q.events("pvc", q.claim.Name)}, nil
	}
	if err != nil {
		return v, fmt.Errorf("read the claim's PersistentVolume: %w", err)
	}
	if q.answer.Bound = q.claim.Status.Phase == corev1.ClaimBound; !q.answer.GetBound() {
		return verdict{"WaitingForBinding", "Kubernetes has yet to bind it to PersistentVolume " + pv.Name, "if it lasts: " + q.events("pvc", q.claim.Name)}, nil
	}
	id := watch.VolumeID(pv)
	if id == "" {
		return q.otherDriver("its PersistentVolume is not lvmplane's"), nil
	}
	volume, err := c.volume(ctx, &v1.GetVolumeRequest{Volume: id, ById: true})
	if volume == nil {
		return verdict{"NoVolume", "volume " + id + " has no record", q.events("pvc", q.claim.Name)}, err
	}
	q.answer.Volume, q.answer.DeviceClass = volume, volume.GetDeviceClass()
	if q.answer.Growth, err = c.growth(ctx, q.claim, pv); err != nil {
		return v, err
	}
	home := c.objects.Nodes.Get(volume.GetNode())
	if home != nil && watch.Misplaced(pv, home) {
		return verdict{
			"VolumeMisplaced", fmt.Sprintf("its volume is on node %s, which PersistentVolume %s does not allow, so no pod can mount it", home.Name, pv.Name),
			"set that PersistentVolume to Retain, delete it and the claim, and apply the output of lvmplane volume manifests " + volume.GetName(),
		}, nil
	}
	if len(q.waiting) == 0 {
		return v, nil
	}
	if home == nil {
		return verdict{"PodFitsNowhere", "its volume is on node " + volume.GetNode() + ", whose Node is gone", "bring that node back with its disks"}, nil
	}
	waiters, err := c.waiters(ctx, q)
	if why := podObstacle(waiters, home); why != "" {
		return verdict{"PodFitsNowhere", fmt.Sprintf("its volume is on node %s, which does not suit %s", home.Name, why), "change the pod or the node, or: lvmplane volume move " + keyOf(q.claim)}, err
	}
	return c.waitingForScheduler(q), err
}

// waitingForScheduler is the verdict when nothing that we can see keeps a pod from its node.
func (c *Controller) waitingForScheduler(q *inquiry) verdict {
	name := q.waiting[0].Name
	v := verdict{"WaitingForScheduler", "a node suits, and the scheduler has yet to place pod " + name, "if it lasts: " + q.events("pod", name)}
	if pod := c.objects.Unscheduled.Get(q.claim.Namespace + "/" + name); pod != nil && watch.SchedulerRefusal(pod) != "" {
		v.message += "; it last said: " + watch.SchedulerRefusal(pod)
	}
	return v
}

func (q *inquiry) otherDriver(message string) verdict {
	return verdict{"OtherDriver", message, q.events("pvc", q.claim.Name)}
}

// events returns the command that shows the events of an object beside the claim.
func (q *inquiry) events(kind, name string) string {
	return fmt.Sprintf("kubectl events --namespace %s --for %s/%s", q.claim.Namespace, kind, name)
}
