// Package workloads finds and evicts the pods that use claims. It asks the API
// server each time: a cache of every pod would cost more than all else that we hold.
package workloads

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-helpers/storage/ephemeral"
)

// annotationPinned is set, in memory only, on a pod that was given its node by its creator, and not by the scheduler.
const annotationPinned = "lvmplane.io/pinned"

// List returns the pods that have not ended, with only what bears on their place. An empty namespace or node means all.
func List(ctx context.Context, client kubernetes.Interface, namespace, node string) ([]*corev1.Pod, error) {
	options := metav1.ListOptions{Limit: 500, FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	if node != "" {
		options.FieldSelector += ",spec.nodeName=" + node
	}
	var pods []*corev1.Pod
	for {
		page, err := client.CoreV1().Pods(namespace).List(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("list pods: %w", err)
		}
		for _, pod := range page.Items {
			pods = append(pods, Trimmed(pod))
		}
		if page.Continue == "" {
			return pods, nil
		}
		options.Continue = page.Continue
	}
}

// Trimmed returns a pod with only what bears on its place.
func Trimmed(pod corev1.Pod) *corev1.Pod {
	pod.Annotations = nil
	// A binding has no field manager.
	if slices.ContainsFunc(pod.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:nodeName"`))
	}) {
		pod.Annotations = map[string]string{annotationPinned: "true"}
	}
	pod.ManagedFields = nil
	pod.Status = corev1.PodStatus{Phase: pod.Status.Phase}
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim == nil && v.Ephemeral == nil })
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{Name: c.Name, Ports: c.Ports, Resources: c.Resources, RestartPolicy: c.RestartPolicy}
		}
	}
	return &pod
}

// Pinned reports whether the manifest of a pod from List names its node.
func Pinned(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.Annotations[annotationPinned] != ""
}

// Claims returns the claims that a pod uses, each as "namespace/name".
func Claims(pod *corev1.Pod) []string {
	var keys []string
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			keys = append(keys, pod.Namespace+"/"+volume.PersistentVolumeClaim.ClaimName)
		} else if volume.Ephemeral != nil {
			keys = append(keys, pod.Namespace+"/"+ephemeral.VolumeClaimName(pod, &volume))
		}
	}
	return keys
}

// Split separates the pods that use one of some claims from the others.
func Split(pods []*corev1.Pod, claims ...string) (users, others []*corev1.Pod) {
	for _, pod := range pods {
		if slices.ContainsFunc(Claims(pod), func(key string) bool { return slices.Contains(claims, key) }) {
			users = append(users, pod)
		} else {
			others = append(others, pod)
		}
	}
	return users, others
}

// Without returns the pods that are not among some others.
func Without(pods, others []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(others, func(other *corev1.Pod) bool { return other.UID == pod.UID })
	})
}

// OwningPod returns the name of the pod whose ephemeral volume a claim is, or "".
func OwningPod(claim *corev1.PersistentVolumeClaim) string {
	if owner := metav1.GetControllerOf(claim); owner != nil && owner.Kind == "Pod" {
		return owner.Name
	}
	return ""
}

// Expected returns the pod that a StatefulSet would make for a claim, if one would.
func Expected(ctx context.Context, client kubernetes.Interface, claim *corev1.PersistentVolumeClaim) ([]*corev1.Pod, error) {
	sets, err := client.AppsV1().StatefulSets(claim.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list StatefulSets: %w", err)
	}
	for _, set := range sets.Items {
		for _, template := range set.Spec.VolumeClaimTemplates {
			ordinal, ours := strings.CutPrefix(claim.Name, template.Name+"-"+set.Name+"-")
			if _, err := strconv.ParseUint(ordinal, 10, 32); ours && err == nil {
				return []*corev1.Pod{member(&set, ordinal)}, nil
			}
		}
	}
	return nil, nil
}

func member(set *appsv1.StatefulSet, ordinal string) *corev1.Pod {
	pod := &corev1.Pod{Spec: *set.Spec.Template.Spec.DeepCopy()}
	pod.Namespace, pod.Name = set.Namespace, set.Name+"-"+ordinal
	pod.Labels = labels.Merge(set.Spec.Template.Labels, labels.Set{appsv1.StatefulSetPodNameLabel: pod.Name, appsv1.PodIndexLabel: ordinal})
	pod.Annotations = map[string]string{annotationPinned: pod.Spec.NodeName}
	for _, template := range set.Spec.VolumeClaimTemplates {
		source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: template.Name + "-" + pod.Name}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: template.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}})
	}
	return pod
}

// CheckEvictable fails unless all of some pods could be evicted now.
func CheckEvictable(ctx context.Context, client kubernetes.Interface, pods []*corev1.Pod) error {
	for _, pod := range pods {
		if err := evict(ctx, client, pod, true); err != nil {
			return err
		}
	}
	if len(pods) < 2 {
		return nil
	}
	// Each dry run has had the whole budget.
	budgets, err := client.PolicyV1().PodDisruptionBudgets(pods[0].Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list disruption budgets: %w", err)
	}
	for _, budget := range budgets.Items {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil {
			continue // the API server ignores it too
		}
		var covered int32
		for _, pod := range pods {
			if pod.Namespace == budget.Namespace && pod.Status.Phase == corev1.PodRunning && selector.Matches(labels.Set(pod.Labels)) {
				covered++
			}
		}
		if covered > 1 && covered > budget.Status.DisruptionsAllowed {
			return fmt.Errorf("%d pods must leave together, and the disruption budget %s/%s allows %d", covered, budget.Namespace, budget.Name, budget.Status.DisruptionsAllowed)
		}
	}
	return nil
}

// Evict evicts this very pod if its disruption budget allows. One that is gone is no error.
func Evict(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) error {
	return evict(ctx, client, pod, false)
}

func evict(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod, dryRun bool) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID))}
	// The typed client would sit out each Retry-After, while the caller has something to undo.
	request := client.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0)
	if dryRun {
		request.Param("dryRun", metav1.DryRunAll)
	}
	err := request.Body(eviction).Do(ctx).Error()
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	if cause, has := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); has {
		return fmt.Errorf("pod %s/%s cannot be evicted: %s", pod.Namespace, pod.Name, cause.Message)
	}
	return fmt.Errorf("pod %s/%s cannot be evicted: %w", pod.Namespace, pod.Name, err)
}
