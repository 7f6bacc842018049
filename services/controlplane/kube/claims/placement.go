package claims

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/fit"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/workloads"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/watch"
)

// podWait is how long a copy's claim waits for a pod, which often comes a moment later, before it is placed without one.
const podWait = 5 * time.Second

// placer is a Leader that can make a copy on any node.
type placer interface {
	GetCapacity(context.Context, *v1.GetCapacityRequest) (*v1.GetCapacityResponse, error)
	ListVolumes(context.Context, *v1.ListVolumesRequest) (*v1.ListVolumesResponse, error)
	SetCopyAdvisor(func(ctx context.Context, claim *v1.Claim) (node string, err error))
}

// request is an unbound claim of our driver that is to be a copy.
type request struct {
	claim  *corev1.PersistentVolumeClaim
	class  *storagev1.StorageClass
	source *corev1.TypedObjectReference
	// origin is nil until the source is known.
	origin origin
}

func (r *request) key() string        { return r.claim.Namespace + "/" + r.claim.Name }
func (r *request) sourceName() string { return r.source.Kind + " " + r.source.Name }

func (r *request) waitsForPod() bool {
	return ptr.Deref(r.class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
}

// verdict is where a copy is to be made.
type verdict struct {
	// node is "" to leave that to the scheduler.
	node string
	// against says what speaks against the source's node.
	against string
	// podless is set if node was chosen with no pod to go by.
	podless bool
}

// requestOf returns nil for a claim that is not, or no longer, a request.
func (c *Steering) requestOf(ctx context.Context, key string) (*request, error) {
	r := &request{claim: c.objects.Claims.Get(key)}
	if r.source = sourceOf(r.claim); r.source != nil {
		r.class = c.objects.StorageClasses.Get(ptr.Deref(r.claim.Spec.StorageClassName, ""))
	}
	if r.class == nil || r.class.Provisioner != api.DriverName {
		return nil, nil
	}
	origin, err := c.originOf(ctx, ptr.Deref(r.source.Namespace, r.claim.Namespace), r.source)
	if err == nil {
		r.origin = origin
	} else if !apierrors.IsNotFound(err) && connect.CodeOf(err) != connect.CodeNotFound {
		return nil, err
	}
	return r, nil
}

// advise returns the node that a claim's copy must be made on, or "" for any. The leader
// asks, since the scheduler's selection can reach the provisioner before ours does.
func (c *Steering) advise(ctx context.Context, claim *v1.Claim) (string, error) {
	if !c.filled(ctx) {
		return "", fmt.Errorf("wait for the list of claims: %w", ctx.Err())
	}
	r, err := c.requestOf(ctx, claim.GetNamespace()+"/"+claim.GetName())
	if r == nil || r.origin == nil || !r.waitsForPod() {
		return "", err
	}
	v, err := c.decide(ctx, r)
	if v.podless {
		return "", err
	}
	return v.node, err
}

func (c *Steering) decide(ctx context.Context, r *request) (verdict, error) {
	if c.placer == nil {
		return verdict{node: r.origin.GetNode()}, nil
	}
	made, err := c.placer.ListVolumes(ctx, &v1.ListVolumesRequest{Filter: &v1.VolumeFilter{Claim: r.key(), States: []string{api.VolumeCreating, api.VolumeReady}}})
	if err != nil {
		return verdict{}, err
	}
	for _, volume := range made.GetVolumes() {
		if strings.HasSuffix(volume.GetName(), string(r.claim.UID)) {
			return verdict{node: volume.GetNode()}, nil
		}
	}
	pods, err := workloads.List(ctx, c.site.Client, r.claim.Namespace, "")
	if err != nil {
		return verdict{}, err
	}
	users, others := workloads.Split(pods, r.key())
	if len(users) == 0 {
		return c.decideWithoutPod(ctx, r, others)
	}
	against, err := c.objection(ctx, r, users, others)
	if against != "" || err != nil {
		return verdict{against: against}, err
	}
	return verdict{node: r.origin.GetNode()}, nil
}

func (c *Steering) decideWithoutPod(ctx context.Context, r *request, others []*corev1.Pod) (verdict, error) {
	// Some tools select the node themselves.
	if selected := r.claim.Annotations[watch.AnnotationSelectedNode]; selected != "" {
		return verdict{node: selected, podless: true}, nil
	}
	expected, err := workloads.Expected(ctx, c.site.Client, r.claim)
	if err != nil {
		return verdict{}, err
	}
	v := verdict{podless: true}
	switch v.against, err = c.objection(ctx, r, expected, others); {
	case err != nil:
	case v.against == "":
		v.node = r.origin.GetNode()
	case len(expected) == 0:
		v.node, err = c.roomiest(ctx, r)
	}
	return v, err
}

// objection says what speaks against the source's node, or returns "".
func (c *Steering) objection(ctx context.Context, r *request, users, others []*corev1.Pod) (string, error) {
	home := c.objects.Nodes.Get(r.origin.GetNode())
	if home == nil || home.Spec.Unschedulable {
		return "its Node is cordoned or gone", nil
	}
	if room, err := c.room(ctx, r, home); room == 0 {
		return "it has no room for the volume in this class", err
	}
	if len(users) == 0 {
		return "", nil
	}
	resident, err := workloads.List(ctx, c.site.Client, "", home.Name)
	if err != nil {
		return "", err
	}
	resident = slices.DeleteFunc(resident, func(pod *corev1.Pod) bool { return pod.Namespace == r.claim.Namespace })
	cluster := fit.NewCluster(c.objects.Nodes.List(), slices.Concat(others, resident))
	for _, pod := range users {
		why, err := c.podObjection(ctx, r, pod, cluster.Place(pod), home)
		// Only the scheduler knows where the pods that it is placing just now will be.
		repels := func(other *corev1.Pod) bool { return other.Spec.NodeName == "" && fit.Repel(pod, other) }
		if why == "" && (fit.DependsOnOthers(pod, slices.Concat(others, resident)) || slices.ContainsFunc(others, repels)) {
			why = "has rules about other pods, which the scheduler must weigh"
		}
		if why != "" || err != nil {
			return fmt.Sprintf("pod %s %s", pod.Name, why), err
		}
	}
	return "", nil
}

func (c *Steering) podObjection(ctx context.Context, r *request, pod *corev1.Pod, placed *fit.Pod, home *corev1.Node) (string, error) {
	if name := pod.Spec.NodeName; name != "" && name != home.Name {
		return "is on node " + name, nil
	}
	if why := placed.Refusal(home); why != "" {
		return "cannot run there, as " + why, nil
	}
	for _, key := range workloads.Claims(pod) {
		if key == r.key() {
			continue
		}
		// The scheduler gives all of a pod's new claims one node, and cannot be kept from making the others there.
		other := c.objects.Claims.Get(key)
		if other == nil || other.Spec.VolumeName == "" {
			return "has another claim that is not yet bound, " + key, nil
		}
		pv, err := c.site.Client.CoreV1().PersistentVolumes().Get(ctx, other.Spec.VolumeName, metav1.GetOptions{})
		if err != nil {
			return "", fmt.Errorf("read the PersistentVolume of claim %s: %w", key, err)
		}
		if !watch.Admits(pv, home) {
			return "has a claim elsewhere, " + key, nil
		}
	}
	penalty := placed.Penalty(home)
	for _, node := range c.objects.Nodes.List() {
		if penalty > 0 && placed.Penalty(node) < penalty && placed.Refusal(node) == "" {
			if room, err := c.room(ctx, r, node); room > 0 || err != nil {
				return "prefers another node", err
			}
		}
	}
	return "", nil
}

// room returns the largest volume that a node could make for a request, or zero if that is too small.
func (c *Steering) room(ctx context.Context, r *request, node *corev1.Node) (int64, error) {
	if !fit.Allows(r.class, node) {
		return 0, nil
	}
	class := cmp.Or(r.class.Parameters[api.ParamDeviceClass], r.origin.GetDeviceClass())
	room, err := c.placer.GetCapacity(ctx, &v1.GetCapacityRequest{DeviceClass: class, Node: api.TopologyValue(node.Name)})
	// Any other refusal means that no volume can be made there.
	if connect.CodeOf(err) == connect.CodeUnavailable {
		return 0, err
	}
	if room.GetMaxVolumeBytes() < r.claim.Spec.Resources.Requests.Storage().Value() {
		return 0, nil
	}
	return room.GetMaxVolumeBytes(), nil
}

// roomiest returns the node with the most room of those that a plain pod could use, or "".
func (c *Steering) roomiest(ctx context.Context, r *request) (best string, err error) {
	var most int64
	plain := fit.NewCluster(nil, nil).Place(&corev1.Pod{})
	for _, node := range c.objects.Nodes.List() {
		if plain.Refusal(node) != "" {
			continue
		}
		room, err := c.room(ctx, r, node)
		if err != nil {
			return "", err
		}
		if room > most {
			best, most = node.Name, room
		}
	}
	return best, nil
}
