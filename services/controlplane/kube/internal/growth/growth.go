// Package growth raises the size of a claim whose file system is filling, as its
// StorageClass or its annotations ask. It stores nothing: each figure of a file
// system says which size of the volume it is for, so none is acted on twice.
package growth

import (
	"context"
	"fmt"
	"time"

	"connectrpc.com/connect"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/keymutex"
	"k8s.io/utils/ptr"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/internal/spec"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumeapi"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/warnings"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/site"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/watch"
)

const (
	workers = 8
	// recheck is how soon a claim that is too full, and cannot grow yet, is looked at again.
	recheck = 5 * time.Second
	// afterRefusal is how long a claim that Kubernetes would not let grow waits, unless a new figure comes.
	afterRefusal = 30 * time.Second
	// expandPatience is how long a worker waits for a node. The order stands if it gives up.
	expandPatience = 5 * time.Second
)

// Leader knows how full the file systems are, and grows volumes.
type Leader interface {
	GetVolume(context.Context, *v1.GetVolumeRequest) (*v1.GetVolumeResponse, error)
	ExpandVolume(context.Context, *v1.ExpandVolumeRequest) (*v1.ExpandVolumeResponse, error)
	HeadroomOf(ctx context.Context, id string) (volumeapi.Headroom, error)
	OnFilesystemUse(changed func(volumeID string))
}

// Controller grows claims. Its keys are volume ids.
type Controller struct {
	site     *site.Site
	objects  *watch.Objects
	leader   Leader
	events   record.EventRecorder
	warnings *warnings.Standing
	queue    *watch.Queue
	// nodes keeps two claims from counting on the same free space.
	nodes keymutex.KeyMutex
}

// New returns a controller for the term that ctx spans.
func New(ctx context.Context, s *site.Site, objects *watch.Objects, l Leader, events record.EventRecorder) *Controller {
	c := &Controller{
		site: s, objects: objects, leader: l, events: events, warnings: warnings.New(events),
		queue: watch.NewQueue(ctx, s.Logger, "growth"), nodes: keymutex.NewHashed(256),
	}
	wake := func(pv *corev1.PersistentVolume) {
		if id := watch.VolumeID(pv); id != "" {
			c.queue.Add(id)
		}
	}
	l.OnFilesystemUse(c.queue.Add)
	objects.Volumes.OnTouch(wake)
	objects.Claims.OnTouch(func(claim *corev1.PersistentVolumeClaim) { wake(objects.Volumes.Get(claim.Spec.VolumeName)) })
	objects.StorageClasses.OnTouch(func(class *storagev1.StorageClass) {
		for _, pv := range objects.Volumes.List() {
			if pv.Spec.StorageClassName == class.Name {
				wake(pv)
			}
		}
	})
	return c
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	if watch.Await(ctx, c.objects.Volumes.Filled, c.objects.Claims.Filled, c.objects.StorageClasses.Filled) {
		c.queue.Run(ctx, workers, c.reconcile)
	}
}

// policyOf returns how a claim grows, and a warning if its settings do not hold as they are written.
func (c *Controller) policyOf(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (spec.Growth, decision) {
	asked := len(watch.GrowthAnnotations(claim)) > 0
	invalid := func(why string) (spec.Growth, decision) {
		return spec.Growth{}, decision{reason: reasonInvalid, message: "The claim does not grow by itself: " + why}
	}
	// The PersistentVolume names the class, since a tenant can write two different ones on a claim.
	class := c.objects.StorageClasses.Get(pv.Spec.StorageClassName)
	block := ptr.Deref(claim.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock
	switch {
	case !asked && (class == nil || block):
		return spec.Growth{}, decision{}
	case class == nil:
		return invalid(fmt.Sprintf("there is no StorageClass %q", pv.Spec.StorageClassName))
	case block:
		return invalid("a raw block volume has no file system to measure")
	}
	policy, err := spec.GrowthOf(class.Parameters, claim.Annotations)
	switch {
	case err != nil:
		return invalid(err.Error())
	case policy.Limit > 0 && !ptr.Deref(class.AllowVolumeExpansion, false):
		return invalid(fmt.Sprintf("StorageClass %s does not have allowVolumeExpansion", class.Name))
	case policy.Capped:
		return policy, decision{reason: reasonCapped, message: fmt.Sprintf(
			"The annotation %s is above the limit of StorageClass %s, which holds: %s", api.ParamGrowLimit, class.Name, quantity.Format(policy.Limit))}
	}
	return policy, decision{}
}

// assess returns a claim's policy, and what follows from that for its volume.
func (c *Controller) assess(ctx context.Context, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (spec.Growth, decision, error) {
	policy, warning := c.policyOf(claim, pv)
	if policy.Limit == 0 {
		return policy, warning, nil
	}
	volume, err := c.volume(ctx, watch.VolumeID(pv))
	if volume == nil {
		return policy, warning, err
	}
	room, err := c.leader.HeadroomOf(ctx, volume.GetId())
	d := decide(situation{policy: policy, requested: claim.Spec.Resources.Requests.Storage().Value(), volume: volume, room: room})
	if d.reason == "" && warning.reason != "" {
		d.reason, d.message = warning.reason, warning.message
	}
	return policy, d, err
}

// volume returns nil if there is none.
func (c *Controller) volume(ctx context.Context, id string) (*v1.Volume, error) {
	answer, err := c.leader.GetVolume(ctx, &v1.GetVolumeRequest{Volume: id, ById: true})
	if connect.CodeOf(err) == connect.CodeNotFound {
		return nil, nil
	}
	return answer.GetVolume(), err
}

// Describe says how a bound claim grows, or returns nil if nothing asks for that.
func (c *Controller) Describe(ctx context.Context, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (*v1.Growth, error) {
	policy, d, err := c.assess(ctx, claim, pv)
	if d.size > 0 {
		d.message = c.warnings.Message(watch.VolumeID(pv)) // Kubernetes may have refused.
	}
	switch {
	case err != nil, policy.Limit == 0 && d.message == "":
		return nil, err
	case policy.Limit == 0:
		return &v1.Growth{Problem: d.message}, nil
	}
	return &v1.Growth{ThresholdPercent: int32(policy.ThresholdPercent), Step: policy.StepText(), LimitBytes: policy.Limit, Problem: d.message}, nil
}

func (c *Controller) reconcile(ctx context.Context, id string) error {
	for _, pv := range c.objects.Volumes.Find(id) {
		if claim := c.objects.ClaimOf(pv); claim != nil && claim.DeletionTimestamp == nil {
			return c.tend(ctx, id, claim, pv)
		}
	}
	c.warnings.End(id)
	return nil
}

func (c *Controller) tend(ctx context.Context, id string, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) error {
	_, d, err := c.assess(ctx, claim, pv)
	if err == nil && d.size > 0 {
		d, err = c.grow(ctx, id, claim, pv)
	}
	switch {
	case err != nil:
		return err
	case d.reason == "" || d.size > 0:
		c.warnings.End(id)
	default:
		c.warnings.Warn(id, claim, d.reason, d.message)
		c.queue.AddAfter(id, warnings.Repeat)
	}
	if d.again {
		c.queue.AddAfter(id, recheck)
	}
	return nil
}

// grow decides again, now as the only one on the volume's node, and returns what it did.
func (c *Controller) grow(ctx context.Context, id string, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (decision, error) {
	volume, err := c.volume(ctx, id)
	if volume == nil {
		return decision{}, err
	}
	c.nodes.LockKey(volume.GetNode())
	defer func() { _ = c.nodes.UnlockKey(volume.GetNode()) }() // It never fails.
	_, d, err := c.assess(ctx, claim, pv)
	if err != nil || d.size == 0 {
		return d, err
	}

	// The version makes this fail if the cache is behind.
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":{"resources":{"requests":{"storage":%q}}}}`, claim.ResourceVersion, resource.NewQuantity(d.size, resource.BinarySI))
	_, err = c.site.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch(ctx, claim.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: api.AppName})
	switch {
	case apierrors.IsNotFound(err):
		return decision{}, nil
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err):
		c.queue.AddAfter(id, afterRefusal)
		return decision{reason: reasonBlocked, message: fmt.Sprintf("Kubernetes does not let the claim grow to %s: %v", quantity.Format(d.size), err)}, nil
	case err != nil:
		return decision{}, err
	}
	c.site.Logger.Info("grew a claim", "claim", claim.Namespace+"/"+claim.Name, "volume", id, "size", quantity.Format(d.size))
	c.events.Event(claim, corev1.EventTypeNormal, d.reason, d.message)

	// The resizer would first wait for kubelet to confirm the last expansion, which takes a minute or two.
	ctx, cancel := context.WithTimeout(ctx, expandPatience)
	defer cancel()
	if _, err := c.leader.ExpandVolume(ctx, &v1.ExpandVolumeRequest{Volume: id, ById: true, SizeBytes: d.size}); err != nil {
		c.site.Logger.Info("the resizer is left to finish an expansion", "volume", id, "error", err)
	}
	return d, nil
}
