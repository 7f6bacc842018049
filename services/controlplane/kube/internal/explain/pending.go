// Package explain says why a claim is Pending: in an event and in the status if it fits
// nowhere, and node by node for whoever asks. It works from the claims and their pods,
// since the driver is never called for a claim that the scheduler holds back.
package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	volumehelper "k8s.io/component-helpers/storage/volume"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumeapi"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/fit"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/warnings"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/workloads"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/site"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/watch"
)

const (
	// key is the queue's only one: each pass looks at all the unbound claims.
	key = "claims"
	// settle gathers the changes to claims and pods, most of which are bound and scheduled at once.
	settle = time.Second
	// recheck is how soon an unbound claim follows a change to the nodes.
	recheck = 10 * time.Second
	// rest is how many times as long as a pass took the next one waits.
	rest = 10
	// named is how many claims the status names.
	named = 10
)

// Leader knows the room on the nodes, and shows what is found.
type Leader interface {
	GetVolume(context.Context, *v1.GetVolumeRequest) (*v1.GetVolumeResponse, error)
	SurveyClass(ctx context.Context, name string) (volumeapi.Survey, error)
	ObservePendingClaims(*v1.PendingClaims)
	SetClaimExplainer(func(context.Context, *v1.Claim) (*v1.ClaimExplanation, error))
}

// GrowthDescriber says how a bound claim grows by itself, or returns nil.
type GrowthDescriber func(context.Context, *corev1.PersistentVolumeClaim, *corev1.PersistentVolume) (*v1.Growth, error)

// Controller finds the claims that fit nowhere, and explains any claim.
type Controller struct {
	site     *site.Site
	objects  *watch.Objects
	leader   Leader
	growth   GrowthDescriber
	warnings *warnings.Standing
	queue    *watch.Queue
	// listing lets one caller at a time hold all of the cluster's pods.
	listing *semaphore.Weighted

	// These belong to the queue's one worker.
	stuck     map[types.UID]bool
	notBefore time.Time
}

// New returns a controller for the term that ctx spans.
func New(ctx context.Context, s *site.Site, objects *watch.Objects, l Leader, events record.EventRecorder, growth GrowthDescriber) *Controller {
	c := &Controller{
		site: s, objects: objects, leader: l, growth: growth, warnings: warnings.New(events),
		queue: watch.NewQueue(ctx, s.Logger, "pending"), listing: semaphore.NewWeighted(1),
	}
	objects.Claims.OnTouch(func(claim *corev1.PersistentVolumeClaim) {
		if claim.Spec.VolumeName == "" {
			c.queue.AddAfter(key, settle)
		}
	})
	objects.Unscheduled.OnTouch(func(pod *corev1.Pod) {
		if watch.SchedulerRefusal(pod) != "" {
			c.queue.AddAfter(key, settle)
		}
	})
	objects.StorageClasses.OnTouch(func(*storagev1.StorageClass) { c.queue.AddAfter(key, settle) })
	l.SetClaimExplainer(c.explain)
	return c
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	if c.filled(ctx) {
		c.queue.Run(ctx, 1, c.reconcile)
	}
}

func (c *Controller) filled(ctx context.Context) bool {
	o := c.objects
	return watch.Await(ctx, o.Claims.Filled, o.Volumes.Filled, o.StorageClasses.Filled, o.Nodes.Filled, o.Unscheduled.Filled)
}

// pass holds what one look at the unbound claims has read, so that it reads nothing twice.
type pass struct {
	nodes []*corev1.Node
	// surveys is by device class. The others are by namespace, and then refused by claim.
	surveys    map[string]volumeapi.Survey
	neighbours map[string]*fit.Cluster
	refused    map[string]map[string][]*corev1.Pod
}

func (c *Controller) reconcile(ctx context.Context, _ string) error {
	began := time.Now()
	if began.Before(c.notBefore) {
		c.queue.AddAfter(key, c.notBefore.Sub(began))
		return nil
	}
	defer func() { c.notBefore = time.Now().Add(min(rest*time.Since(began), time.Minute)) }()

	claims := c.objects.UnboundClaims()
	slices.SortFunc(claims, func(a, b *corev1.PersistentVolumeClaim) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	p := &pass{nodes: c.objects.Nodes.List(), surveys: map[string]volumeapi.Survey{}, neighbours: map[string]*fit.Cluster{}, refused: map[string]map[string][]*corev1.Pod{}}
	var pending *v1.PendingClaims
	stuck := map[types.UID]bool{}
	for _, claim := range claims {
		r := request{claim: claim, class: c.classOf(claim)}
		if r.class == nil || r.class.Provisioner != api.DriverName || claim.DeletionTimestamp != nil {
			continue
		}
		c.queue.AddAfter(key, recheck)
		v, err := c.examine(ctx, p, &r)
		if err != nil {
			return err
		}
		if !v.stuck() {
			continue
		}
		stuck[claim.UID] = true
		c.warnings.Warn(string(claim.UID), claim, v.reason, fmt.Sprintf("%s; see `lvmplane describe claim %s`", v.message, keyOf(claim)))
		pending = cmp.Or(pending, &v1.PendingClaims{})
		if pending.Count++; pending.GetCount() <= named {
			e := outline(claim)
			e.DeviceClass, e.Reason, e.Message, e.NextStep = r.survey.Class, v.reason, v.message, v.next
			pending.Oldest = append(pending.Oldest, e)
		}
	}
	for uid := range c.stuck {
		if !stuck[uid] {
			c.warnings.End(string(uid))
		}
	}
	c.stuck = stuck
	c.leader.ObservePendingClaims(pending)
	return nil
}

// examine completes a request, and judges it.
func (c *Controller) examine(ctx context.Context, p *pass, r *request) (v verdict, err error) {
	class := r.class.Parameters[api.ParamDeviceClass]
	if _, read := p.surveys[class]; !read {
		if p.surveys[class], err = c.leader.SurveyClass(ctx, class); err != nil {
			return v, err
		}
	}
	r.survey = p.surveys[class]
	if v = r.refusal(); v.reason != "" {
		return v, nil
	}
	if r.waitsForPod() {
		if r.waiters, err = c.refusedWaiters(ctx, p, r.claim); err != nil {
			return v, err
		}
	}
	if slices.ContainsFunc(p.nodes, func(node *corev1.Node) bool { return suits(r.judge(node)) }) {
		return v, nil
	}
	// Its own volume may be what has taken the room. That is read after the survey, so it cannot have come in between.
	if volume, err := c.volumeFor(ctx, r.claim); volume != nil || err != nil {
		return v, err
	}
	return r.sumUp(r.judgeAll(p.nodes)), nil
}

// refusedWaiters returns the pods of a claim that the scheduler could not place. Of the other pods it reads
// only those of the namespace, and only if they matter, so it can take a node that is too busy for one that suits.
func (c *Controller) refusedWaiters(ctx context.Context, p *pass, claim *corev1.PersistentVolumeClaim) ([]waiter, error) {
	namespace := claim.Namespace
	if p.refused[namespace] == nil {
		p.refused[namespace] = map[string][]*corev1.Pod{}
		for _, pod := range c.objects.Unscheduled.Find(namespace) {
			for _, used := range workloads.Claims(pod) {
				if watch.SchedulerRefusal(pod) != "" {
					p.refused[namespace][used] = append(p.refused[namespace][used], pod)
				}
			}
		}
	}
	pods := p.refused[namespace][keyOf(claim)]
	if !slices.ContainsFunc(pods, fit.MindsOthers) {
		return c.waitersOf(pods, fit.NewCluster(nil, nil)), nil
	}
	if p.neighbours[namespace] == nil {
		others, err := workloads.List(ctx, c.site.Client, namespace, "")
		if err != nil {
			return nil, err
		}
		p.neighbours[namespace] = fit.NewCluster(p.nodes, others)
	}
	return c.waitersOf(pods, p.neighbours[namespace]), nil
}

func (c *Controller) waitersOf(pods []*corev1.Pod, cluster *fit.Cluster) []waiter {
	var waiters []waiter
	for _, pod := range pods {
		w := waiter{name: pod.Name, placed: cluster.Place(pod), bound: map[string]*corev1.PersistentVolume{}}
		for _, used := range workloads.Claims(pod) {
			if claim := c.objects.Claims.Get(used); claim != nil {
				if pv := c.objects.Volumes.Get(claim.Spec.VolumeName); pv != nil {
					w.bound[claim.Name] = pv
				}
			}
		}
		waiters = append(waiters, w)
	}
	return waiters
}

func (c *Controller) classOf(claim *corev1.PersistentVolumeClaim) *storagev1.StorageClass {
	return c.objects.StorageClasses.Get(volumehelper.GetPersistentVolumeClaimClass(claim))
}

// volumeFor returns the volume that the provisioner has asked for on behalf of a claim, or nil.
func (c *Controller) volumeFor(ctx context.Context, claim *corev1.PersistentVolumeClaim) (*v1.Volume, error) {
	return c.volume(ctx, &v1.GetVolumeRequest{Volume: "pvc-" + string(claim.UID)})
}

func (c *Controller) volume(ctx context.Context, request *v1.GetVolumeRequest) (*v1.Volume, error) {
	answer, err := c.leader.GetVolume(ctx, request)
	if connect.CodeOf(err) == connect.CodeNotFound {
		return nil, nil
	}
	return answer.GetVolume(), err
}

func keyOf(claim *corev1.PersistentVolumeClaim) string { return claim.Namespace + "/" + claim.Name }

// outline returns what the claim itself says.
func outline(claim *corev1.PersistentVolumeClaim) *v1.ClaimExplanation {
	return &v1.ClaimExplanation{
		Claim: &v1.Claim{Namespace: claim.Namespace, Name: claim.Name}, StorageClass: volumehelper.GetPersistentVolumeClaimClass(claim),
		RequestedBytes: claim.Spec.Resources.Requests.Storage().Value(), CreateTime: timestamppb.New(claim.CreationTimestamp.Time),
	}
}
