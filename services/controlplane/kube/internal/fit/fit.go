// Package fit works out where the scheduler would let a pod run, before its volumes are tied to a node.
// It has no I/O, clock or goroutine.
package fit

import (
	"fmt"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// softTaint is what a PreferNoSchedule taint or a soft spread constraint counts for. It is the greatest weight of a preference.
const softTaint = 100

// Cluster is the nodes, and the pods that stay where they are.
type Cluster struct {
	nodes map[string]*corev1.Node
	// pods has the pods that are bound to each node.
	pods map[string][]*corev1.Pod
}

// NewCluster returns a Cluster. It leaves out the pods that have no node.
func NewCluster(nodes []*corev1.Node, pods []*corev1.Pod) *Cluster {
	c := &Cluster{nodes: map[string]*corev1.Node{}, pods: map[string][]*corev1.Pod{}}
	for _, node := range nodes {
		c.nodes[node.Name] = node
	}
	for _, pod := range pods {
		if name := pod.Spec.NodeName; c.nodes[name] != nil {
			c.pods[name] = append(c.pods[name], pod)
		}
	}
	return c
}

// Pod is a pod that is to be placed in a Cluster.
type Pod struct {
	pod      *corev1.Pod
	cluster  *Cluster
	required nodeaffinity.RequiredNodeAffinity
	requests corev1.ResourceList
	rules    []rule
}

// Place prepares to judge nodes for a pod, which is not among the cluster's.
func (c *Cluster) Place(pod *corev1.Pod) *Pod {
	p := &Pod{pod: pod, cluster: c, required: nodeaffinity.GetRequiredNodeAffinity(pod), requests: requestsOf(pod)}
	p.rules = slices.Concat(p.affinityRules(), p.repulsionRules(), p.spreadRules())
	return p
}

// Refusal says why the pod cannot run on a node, or returns "".
func (p *Pod) Refusal(node *corev1.Node) string {
	cordon := &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	if node.Spec.Unschedulable && !p.tolerates(cordon) {
		return "the Node is cordoned"
	}
	if !p.selects(node) {
		return "its node selector or node affinity does not match"
	}
	if taint := p.barringTaint(node); taint != nil {
		return "it does not tolerate the taint " + taint.ToString()
	}
	for _, r := range p.rules {
		if r.weight == required && !r.allows(node) {
			return r.refusal
		}
	}
	if port := p.takenPort(node); port != 0 {
		return fmt.Sprintf("its host port %d is taken", port)
	}
	return p.shortage(node)
}

// Allows reports whether a StorageClass may have volumes on a node.
func Allows(class *storagev1.StorageClass, node *corev1.Node) bool {
	return len(class.AllowedTopologies) == 0 || slices.ContainsFunc(class.AllowedTopologies, func(term corev1.TopologySelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchLabelExpressions, func(match corev1.TopologySelectorLabelRequirement) bool {
			return !slices.Contains(match.Values, node.Labels[match.Key])
		})
	})
}

// Penalty is the weight of the pod's preferences that a node does not meet.
func (p *Pod) Penalty(node *corev1.Node) int {
	penalty := 0
	if a := p.pod.Spec.Affinity; a != nil && a.NodeAffinity != nil {
		for _, term := range a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
			one, err := nodeaffinity.NewPreferredSchedulingTerms([]corev1.PreferredSchedulingTerm{term})
			if err == nil && one.Score(node) == 0 {
				penalty += int(term.Weight)
			}
		}
	}
	for _, taint := range node.Spec.Taints {
		if taint.Effect == corev1.TaintEffectPreferNoSchedule && !p.tolerates(&taint) {
			penalty += softTaint
		}
	}
	for _, r := range p.rules {
		if r.weight != required && !r.allows(node) {
			penalty += r.weight
		}
	}
	return penalty
}

func (p *Pod) selects(node *corev1.Node) bool {
	matches, err := p.required.Match(node)
	return err == nil && matches
}

func (p *Pod) tolerates(taint *corev1.Taint) bool {
	return scheduling.TolerationsTolerateTaint(logr.Discard(), p.pod.Spec.Tolerations, taint, true)
}

func (p *Pod) barringTaint(node *corev1.Node) *corev1.Taint {
	for _, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !p.tolerates(&taint) {
			return &taint
		}
	}
	return nil
}

// rivals returns the pods on a node that the pod cannot preempt.
func (p *Pod) rivals(node *corev1.Node) []*corev1.Pod {
	policy := p.pod.Spec.PreemptionPolicy
	if policy != nil && *policy == corev1.PreemptNever {
		return p.cluster.pods[node.Name]
	}
	return slices.DeleteFunc(slices.Clone(p.cluster.pods[node.Name]), func(other *corev1.Pod) bool {
		return scheduling.PodPriority(other) < scheduling.PodPriority(p.pod)
	})
}

func (p *Pod) takenPort(node *corev1.Node) int32 {
	for _, mine := range hostPorts(p.pod) {
		for _, other := range p.rivals(node) {
			if slices.ContainsFunc(hostPorts(other), func(theirs corev1.ContainerPort) bool {
				overlap := mine.HostIP == "" || theirs.HostIP == "" || mine.HostIP == theirs.HostIP
				return mine.HostPort == theirs.HostPort && mine.Protocol == theirs.Protocol && overlap
			}) {
				return mine.HostPort
			}
		}
	}
	return 0
}

func hostPorts(pod *corev1.Pod) []corev1.ContainerPort {
	var ports []corev1.ContainerPort
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if port.HostPort != 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

func (p *Pod) shortage(node *corev1.Node) string {
	free := node.Status.Allocatable.DeepCopy()
	for _, other := range p.rivals(node) {
		for name, amount := range requestsOf(other) {
			if left, has := free[name]; has {
				left.Sub(amount)
				free[name] = left
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.requests)) {
		if asked, left := p.requests[name], free[name]; !asked.IsZero() && asked.Cmp(left) > 0 {
			return fmt.Sprintf("it requests %s of %s, and %s is free", asked.String(), name, left.String())
		}
	}
	return ""
}

func requestsOf(pod *corev1.Pod) corev1.ResourceList {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	return requests
}
