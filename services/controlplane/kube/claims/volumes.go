// Package claims ties volumes to their PersistentVolumeClaims: it finds volumes
// that nothing claims, warns the claims of sick ones, and keeps a restore or a
// clone beside its source if nothing speaks against that.
package claims

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/site"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/watch"
)

const (
	// provisioning is how long a new volume may be without its PersistentVolume.
	provisioning = 5 * time.Second
	// repeat is how often a warning is given again. Kubernetes keeps an event for an hour.
	repeat = 30 * time.Minute
	// keyAll stands for the volume of every PersistentVolume.
	keyAll = ""
)

// Leader knows the volumes.
type Leader interface {
	GetCluster(context.Context, *v1.GetClusterRequest) (*v1.GetClusterResponse, error)
	GetVolume(context.Context, *v1.GetVolumeRequest) (*v1.GetVolumeResponse, error)
	GetSnapshot(context.Context, *v1.GetSnapshotRequest) (*v1.GetSnapshotResponse, error)
	WatchVolumes(context.Context, *v1.WatchVolumesRequest, func(*v1.WatchVolumesResponse) error) error
	SetUnclaimed(volumeID string, unclaimed bool)
}

// Volumes compares each volume with Kubernetes. Its keys are volume ids.
type Volumes struct {
	site    *site.Site
	objects *watch.Objects
	leader  Leader
	events  record.EventRecorder
	queue   *watch.Queue
	settle  time.Duration
	// sick has the volumes whose claims have been warned.
	sick map[string]*sickness
	// rebound says when the leader was last asked to record a volume's new claim.
	rebound map[string]time.Time
	// auditor is nil unless the leader is one.
	auditor auditor
}

type sickness struct {
	reason, message string
	// since is when this term first saw the reason.
	since, warned time.Time
}

// NewVolumes returns a controller for the term that ctx spans. It deletes no claim
// before it has itself seen the volume Lost for settle, or for the class's delay if that is less.
func NewVolumes(ctx context.Context, s *site.Site, objects *watch.Objects, l Leader, events record.EventRecorder, settle time.Duration) *Volumes {
	c := &Volumes{
		site: s, settle: settle, objects: objects, leader: l, events: events, queue: watch.NewQueue(ctx, s.Logger, "volumes"),
		sick: map[string]*sickness{}, rebound: map[string]time.Time{},
	}
	wake := func(pv *corev1.PersistentVolume) {
		if id := watch.VolumeID(pv); id != "" {
			c.queue.Add(id)
		}
	}
	c.auditor, _ = l.(auditor)
	if c.auditor != nil {
		c.auditor.SetBoundClaims(c.boundClaims)
	}
	objects.Volumes.OnTouch(wake)
	objects.Saved.OnTouch(func(saved *corev1.ConfigMap) {
		for _, id := range watch.SavedVolumes(saved) {
			c.queue.Add(id)
		}
	})
	objects.Nodes.OnChange(func(before, after *corev1.Node) {
		if before != nil && after == nil {
			c.queue.Add(keyAll)
		}
	})
	objects.Claims.OnTouch(func(claim *corev1.PersistentVolumeClaim) { wake(objects.Volumes.Get(claim.Spec.VolumeName)) })
	return c
}

// Run works until ctx ends.
func (c *Volumes) Run(ctx context.Context) {
	if !watch.Await(ctx, c.objects.Volumes.Filled, c.objects.Claims.Filled, c.objects.Nodes.Filled, c.objects.StorageClasses.Filled, c.objects.Saved.Filled) {
		return
	}
	var following sync.WaitGroup
	following.Go(func() {
		watch.Follow(ctx, c.leader.WatchVolumes, &v1.WatchVolumesRequest{}, func(change *v1.WatchVolumesResponse) {
			for _, volume := range slices.Concat(change.GetVolumes(), change.GetRemoved()) {
				c.queue.Add(volume.GetId())
			}
		})
	})
	c.queue.Run(ctx, 1, c.reconcile)
	following.Wait()
}

func (c *Volumes) reconcile(ctx context.Context, id string) error {
	if id == keyAll {
		for _, pv := range c.objects.Volumes.List() {
			if id := watch.VolumeID(pv); id != "" {
				c.queue.Add(id)
			}
		}
		return nil
	}
	answer, err := c.leader.GetVolume(ctx, &v1.GetVolumeRequest{Volume: id, ById: true})
	if err != nil && connect.CodeOf(err) != connect.CodeNotFound {
		return err
	}
	volume := answer.GetVolume()
	recorded := volume.GetId() == id
	if unclaimed := recorded && c.unclaimed(volume); unclaimed != volume.GetUnclaimed() {
		c.leader.SetUnclaimed(id, unclaimed)
	}
	pv, claim := c.bound(id)
	if claim == nil {
		delete(c.sick, id)
		delete(c.rebound, id)
		c.audit(id, "")
		return nil
	}
	var found finding
	if recorded {
		c.followClaim(volume, claim)
		found = c.examine(volume, pv)
	} else {
		volume, found = c.examineUnrecorded(ctx, pv)
	}
	if found.mismatch == "" {
		c.audit(id, "")
	} else {
		c.audit(id, fmt.Sprintf("%s/%s (%s)", claim.Namespace, claim.Name, found.mismatch))
	}
	if sick := c.warn(volume, claim, found); sick != nil && volume.GetState() == api.VolumeLost {
		return c.expire(ctx, volume, claim, sick.since)
	}
	return c.reprieve(ctx, claim)
}

// forKubernetes reports whether a volume was made for Kubernetes, and not only given to it.
func forKubernetes(volume *v1.Volume) bool {
	return volume.GetLabels()[api.LabelProvisioner] != "" || volume.GetClaim().GetName() != ""
}

// unclaimed reports whether a volume was made for Kubernetes, which has no hold on it.
func (c *Volumes) unclaimed(volume *v1.Volume) bool {
	if !forKubernetes(volume) || volume.GetState() == api.VolumeDeleting || len(c.objects.Volumes.Find(volume.GetId())) > 0 {
		return false
	}
	if slices.Contains(watch.SavedVolumes(c.objects.Saved.Get(c.site.Namespace+"/"+c.site.SavedName())), volume.GetId()) {
		return false // a move is replacing its PersistentVolume
	}
	// The provisioner names a volume after its claim's UID, and keeps trying while that claim waits.
	claim := c.objects.Claims.Get(volume.GetClaim().GetNamespace() + "/" + volume.GetClaim().GetName())
	awaited := claim != nil && claim.Spec.VolumeName == "" && strings.HasSuffix(volume.GetName(), string(claim.UID))
	if awaited || time.Since(volume.GetCreateTime().AsTime()) < provisioning {
		c.queue.AddAfter(volume.GetId(), provisioning)
		return false
	}
	return true
}

// bound returns a volume's PersistentVolume and the claim that is bound to that, or neither.
func (c *Volumes) bound(id string) (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim) {
	for _, pv := range c.objects.Volumes.Find(id) {
		if claim := c.objects.ClaimOf(pv); claim != nil {
			return pv, claim
		}
	}
	return nil, nil
}

// warn tells a claim what is wrong with its volume, and returns that, or nil.
func (c *Volumes) warn(volume *v1.Volume, claim *corev1.PersistentVolumeClaim, found finding) *sickness {
	id := volume.GetId()
	reason, message := found.reason, found.message
	sick := c.sick[id]
	if reason == "" {
		if sick != nil && volume.GetState() == api.VolumeReady {
			c.events.Eventf(claim, corev1.EventTypeNormal, "VolumeRecovered", "Volume %s on node %s is healthy again", id, volume.GetNode())
		}
		delete(c.sick, id)
		return nil
	}
	if sick == nil || sick.reason != reason {
		sick = &sickness{reason: reason, since: time.Now()}
		c.sick[id] = sick
	}
	if sick.message != message || time.Since(sick.warned) >= repeat {
		sick.message, sick.warned = message, time.Now()
		c.events.Event(claim, corev1.EventTypeWarning, reason, message)
	}
	c.queue.AddAfter(id, repeat-time.Since(sick.warned))
	return sick
}

func diagnose(volume *v1.Volume) (reason, message string) {
	id, node := volume.GetId(), volume.GetNode()
	switch health := volume.GetHealth(); {
	case volume.GetState() == api.VolumeLost:
		return "VolumeLost", fmt.Sprintf("Volume %s is lost: its node, %s, was removed. It returns if the node does, with its disks", id, node)
	case volume.GetState() == api.VolumeMissing:
		return "VolumeMissing", fmt.Sprintf("Volume %s is missing: node %s no longer has its logical volume", id, node)
	case health != nil:
		return "VolumeUnhealthy", fmt.Sprintf("Volume %s on node %s: %s (%s): %s", id, node, health.GetState(), health.GetReason(), health.GetMessage())
	}
	return "", ""
}
