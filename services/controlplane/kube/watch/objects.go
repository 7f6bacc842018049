package watch

import (
	"context"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/storage/volume"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/site"
)

// Annotations that the caches keep or index by.
const (
	// AnnotationSelectedNode tells the provisioner and the scheduler where a claim goes.
	AnnotationSelectedNode = "volume.kubernetes.io/selected-node"
	// AnnotationReminded changes on an unbound copy so that the provisioner reads it again.
	AnnotationReminded = "lvmplane.io/reminded-at"
	// AnnotationNode holds a node's whole name, which may be too long for a label.
	AnnotationNode = "lvmplane.io/node"
	// AnnotationLost says since when a claim's volume has been Lost, where that leads to its deletion.
	AnnotationLost = "lvmplane.io/lost-since"
)

// Objects is all that the controllers read from Kubernetes.
type Objects struct {
	// Config, DaemonSet, Deployment and StatefulSet hold at most the one object of ours.
	Config      *Cache[*corev1.ConfigMap]
	DaemonSet   *Cache[*appsv1.DaemonSet]
	Deployment  *Cache[*appsv1.Deployment]
	StatefulSet *Cache[*appsv1.StatefulSet]
	Driver      *Cache[*storagev1.CSIDriver]

	// Nodes have no status but what they can allocate.
	Nodes    *Cache[*corev1.Node]
	CSINodes *Cache[*storagev1.CSINode]
	// Pods are the agents', indexed by node. Spec.NodeName is set even before one is scheduled.
	Pods           *Cache[*corev1.Pod]
	StorageClasses *Cache[*storagev1.StorageClass]
	// Capacities are ours, indexed by node.
	Capacities *Cache[*storagev1.CSIStorageCapacity]
	// Volumes are indexed by our volume id.
	Volumes *Cache[*corev1.PersistentVolume]
	Claims  *Cache[*corev1.PersistentVolumeClaim]
	// Unscheduled has the pods of all namespaces that have no node, indexed by namespace if they use a claim.
	Unscheduled *Cache[*corev1.Pod]

	// Saved holds at most the ConfigMap of the PersistentVolumes that are being replaced.
	Saved *Cache[*corev1.ConfigMap]
	// GuardPods and GuardBudgets are what holds a drain.
	GuardPods    *Cache[*corev1.Pod]
	GuardBudgets *Cache[*policyv1.PodDisruptionBudget]
}

// NewObjects returns caches that stay empty until Run.
func NewObjects(s *site.Site) *Objects {
	core, apps, storage := s.Client.CoreV1().RESTClient(), s.Client.AppsV1().RESTClient(), s.Client.StorageV1().RESTClient()
	guards := labels.FormatLabels(s.Labels()) + "," + LabelGuarded
	return &Objects{
		Config:      newCache(core, "configmaps", &corev1.ConfigMap{}, options[*corev1.ConfigMap]{namespace: s.Namespace, name: s.ConfigName()}),
		DaemonSet:   newCache(apps, "daemonsets", &appsv1.DaemonSet{}, options[*appsv1.DaemonSet]{namespace: s.Namespace, name: s.NodeName()}),
		Deployment:  newCache(apps, "deployments", &appsv1.Deployment{}, options[*appsv1.Deployment]{namespace: s.Namespace, name: s.ControlPlaneName()}),
		StatefulSet: newCache(apps, "statefulsets", &appsv1.StatefulSet{}, options[*appsv1.StatefulSet]{namespace: s.Namespace, name: s.ControlPlaneName()}),
		Driver:      newCache(storage, "csidrivers", &storagev1.CSIDriver{}, options[*storagev1.CSIDriver]{name: api.DriverName}),
		Nodes:       newCache(core, "nodes", &corev1.Node{}, options[*corev1.Node]{trim: trimNode}),
		CSINodes:    newCache(storage, "csinodes", &storagev1.CSINode{}, options[*storagev1.CSINode]{}),
		Pods: newCache(core, "pods", &corev1.Pod{}, options[*corev1.Pod]{
			namespace: s.Namespace, labels: labels.FormatLabels(s.NodePodLabels()),
			trim: trimPod, index: func(pod *corev1.Pod) string { return pod.Spec.NodeName },
		}),
		StorageClasses: newCache(storage, "storageclasses", &storagev1.StorageClass{}, options[*storagev1.StorageClass]{}),
		Capacities: newCache(storage, "csistoragecapacities", &storagev1.CSIStorageCapacity{}, options[*storagev1.CSIStorageCapacity]{
			namespace: s.Namespace, labels: labels.FormatLabels(s.Labels()),
			index: func(c *storagev1.CSIStorageCapacity) string { return c.Annotations[AnnotationNode] },
		}),
		Volumes:     newCache(core, "persistentvolumes", &corev1.PersistentVolume{}, options[*corev1.PersistentVolume]{trim: trimVolume, index: VolumeID}),
		Claims:      newCache(core, "persistentvolumeclaims", &corev1.PersistentVolumeClaim{}, options[*corev1.PersistentVolumeClaim]{trim: trimClaim, index: indexClaim}),
		Unscheduled: newCache(core, "pods", &corev1.Pod{}, options[*corev1.Pod]{fields: "spec.nodeName=", trim: trimUnscheduled, index: indexUnscheduled}),

		Saved:     newCache(core, "configmaps", &corev1.ConfigMap{}, options[*corev1.ConfigMap]{namespace: s.Namespace, name: s.SavedName()}),
		GuardPods: newCache(core, "pods", &corev1.Pod{}, options[*corev1.Pod]{namespace: s.Namespace, labels: guards, trim: trimPod}),
		GuardBudgets: newCache(s.Client.PolicyV1().RESTClient(), "poddisruptionbudgets", &policyv1.PodDisruptionBudget{},
			options[*policyv1.PodDisruptionBudget]{namespace: s.Namespace, labels: guards}),
	}
}

// Run keeps the caches current until ctx ends.
func (o *Objects) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, run := range []func(context.Context){
		o.Config.run, o.DaemonSet.run, o.Deployment.run, o.StatefulSet.run, o.Driver.run, o.Nodes.run,
		o.CSINodes.run, o.Pods.run, o.StorageClasses.run, o.Capacities.run, o.Volumes.run, o.Claims.run,
		o.Saved.run, o.GuardPods.run, o.GuardBudgets.run, o.Unscheduled.run,
	} {
		running.Go(func() { run(ctx) })
	}
	running.Wait()
}

// VolumeID returns the id of the volume behind a PersistentVolume of our driver, or "".
func VolumeID(pv *corev1.PersistentVolume) string {
	if pv == nil || pv.Spec.CSI == nil || pv.Spec.CSI.Driver != api.DriverName {
		return ""
	}
	return pv.Spec.CSI.VolumeHandle
}

// ClaimOf returns the claim that is bound to a PersistentVolume, in both directions, or nil.
func (o *Objects) ClaimOf(pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	ref := pv.Spec.ClaimRef
	if ref == nil {
		return nil
	}
	claim := o.Claims.Get(ref.Namespace + "/" + ref.Name)
	if claim == nil || claim.UID != ref.UID || claim.Spec.VolumeName != pv.Name {
		return nil
	}
	return claim
}

// Admits reports whether a PersistentVolume's node affinity lets a pod use it on a node.
func Admits(pv *corev1.PersistentVolume, node *corev1.Node) bool {
	// Kubelet sets the topology label only once the driver has registered.
	all := labels.Merge(node.Labels, labels.Set{api.TopologyKey: api.TopologyValue(node.Name)})
	return volume.CheckNodeAffinity(pv, all) == nil
}

// Misplaced reports whether a PersistentVolume rules out the node that has its volume, with no move to mend that.
func Misplaced(pv *corev1.PersistentVolume, home *corev1.Node) bool {
	return !Moving(pv) && !Admits(pv, home)
}

// VolumeHomes returns the topology values of the nodes that our PersistentVolumes point at.
func (o *Objects) VolumeHomes() map[string]bool {
	homes := map[string]bool{}
	for _, pv := range o.Volumes.List() {
		if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
			continue
		}
		for _, term := range pv.Spec.NodeAffinity.Required.NodeSelectorTerms {
			for _, match := range term.MatchExpressions {
				if match.Key == api.TopologyKey && match.Operator == corev1.NodeSelectorOpIn {
					for _, value := range match.Values {
						homes[value] = true
					}
				}
			}
		}
	}
	return homes
}

// PodReady reports whether a pod is Ready and is not being deleted.
func PodReady(pod *corev1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	return false
}

func trimPod(pod *corev1.Pod) {
	node := pod.Spec.NodeName
	// The DaemonSet controller names a pod's node in its affinity, and leaves binding to the scheduler.
	if a := pod.Spec.Affinity; node == "" && a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			for _, field := range term.MatchFields {
				if field.Key == metav1.ObjectNameField && len(field.Values) == 1 {
					node = field.Values[0]
				}
			}
		}
	}
	pod.Spec, pod.Status = corev1.PodSpec{NodeName: node}, corev1.PodStatus{Phase: pod.Status.Phase, Conditions: pod.Status.Conditions, StartTime: pod.Status.StartTime}
}

func trimNode(node *corev1.Node) {
	node.Annotations = only(node.Annotations, AnnotationEvacuate, AnnotationEvacuation)
	node.Status = corev1.NodeStatus{Allocatable: node.Status.Allocatable}
}

// only returns the entries that have some keys, or nil.
func only(all map[string]string, keys ...string) (kept map[string]string) {
	for _, key := range keys {
		if value, has := all[key]; has {
			kept = labels.Merge(kept, labels.Set{key: value})
		}
	}
	return kept
}

func trimVolume(pv *corev1.PersistentVolume) {
	kept := corev1.PersistentVolumeSpec{}
	if id := VolumeID(pv); id != "" {
		kept.CSI, kept.ClaimRef = &corev1.CSIPersistentVolumeSource{Driver: api.DriverName, VolumeHandle: id}, pv.Spec.ClaimRef
		kept.NodeAffinity, kept.StorageClassName = pv.Spec.NodeAffinity, pv.Spec.StorageClassName
	}
	pv.Labels, pv.Annotations, pv.Finalizers, pv.Spec, pv.Status = nil, only(pv.Annotations, AnnotationMoving), nil, kept, corev1.PersistentVolumeStatus{}
}

func trimClaim(claim *corev1.PersistentVolumeClaim) {
	kept := corev1.PersistentVolumeClaimSpec{VolumeName: claim.Spec.VolumeName, StorageClassName: claim.Spec.StorageClassName, AccessModes: claim.Spec.AccessModes}
	kept.Resources, kept.VolumeMode = claim.Spec.Resources, claim.Spec.VolumeMode
	var annotations map[string]string
	if kept.VolumeName == "" {
		kept.DataSource, kept.DataSourceRef = claim.Spec.DataSource, claim.Spec.DataSourceRef
		annotations = only(claim.Annotations, AnnotationSelectedNode, corev1.BetaStorageClassAnnotation)
	} else {
		annotations = only(claim.Annotations, append(GrowthAnnotations(claim), AnnotationLost)...)
	}
	claim.Annotations, claim.Finalizers = annotations, nil
	claim.OwnerReferences = slices.DeleteFunc(claim.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind != "Pod" })
	claim.Spec, claim.Status = kept, corev1.PersistentVolumeClaimStatus{}
}
