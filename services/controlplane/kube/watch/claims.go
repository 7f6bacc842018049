package watch

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/workloads"
)

const unbound = "unbound"

// UnboundClaims returns the claims, of any driver, that have no PersistentVolume.
func (o *Objects) UnboundClaims() []*corev1.PersistentVolumeClaim { return o.Claims.Find(unbound) }

func indexClaim(claim *corev1.PersistentVolumeClaim) string {
	if claim.Spec.VolumeName == "" {
		return unbound
	}
	return ""
}

// GrowthAnnotations returns the keys of a claim's annotations that are about its growth, misspelt ones included.
func GrowthAnnotations(claim *corev1.PersistentVolumeClaim) (keys []string) {
	for key := range claim.Annotations {
		if strings.HasPrefix(key, api.GrowPrefix) {
			keys = append(keys, key)
		}
	}
	return keys
}

// SchedulerRefusal returns what the scheduler said when it could not place a pod, or "".
func SchedulerRefusal(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return condition.Message
		}
	}
	return ""
}

func trimUnscheduled(pod *corev1.Pod) {
	conditions := slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type != corev1.PodScheduled })
	*pod = *workloads.Trimmed(*pod)
	if len(pod.Spec.Volumes) == 0 {
		pod.Labels, pod.Spec = nil, corev1.PodSpec{}
		return
	}
	pod.Status.Conditions = conditions
}

func indexUnscheduled(pod *corev1.Pod) string {
	if len(pod.Spec.Volumes) == 0 {
		return ""
	}
	return pod.Namespace
}
