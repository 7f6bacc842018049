package install

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/lvmplane/lvmplane/services/controlplane/kube/site"
)

// growthPoll is the time between looks at the new members' pods, which are not watched.
const growthPoll = 2 * time.Second

// restartLoneMember deletes the control plane's first pod if the chart has given it etcd
// peers that it does not know of, and they run. The new pods are not ready until it lets them
// in, and a StatefulSet would restart it only after they are.
func (c *Controller) restartLoneMember(ctx context.Context) error {
	set := c.objects.StatefulSet.Get(c.site.Namespace + "/" + c.site.ControlPlaneName())
	// Until its controller has seen the new template, the pod would come back as it is.
	if c.grown || set == nil || set.Status.ObservedGeneration < set.Generation || !hasPeers(set.Spec.Template.Spec) {
		return nil
	}
	client := c.site.Client.CoreV1().Pods(c.site.Namespace)
	list, err := client.List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)})
	if err != nil {
		return fmt.Errorf("look for a lone etcd member: %w", err)
	}
	var lone *corev1.Pod
	running := int32(0)
	for _, pod := range list.Items {
		switch {
		case !metav1.IsControlledBy(&pod, set) || pod.DeletionTimestamp != nil:
		case !hasPeers(pod.Spec):
			lone = &pod
		case pod.Status.Phase == corev1.PodRunning:
			running++
		}
	}
	if lone != nil {
		// Until then it stays alone, so a try that fails can be rolled back with no pause.
		if running < ptr.Deref(set.Spec.Replicas, 1)-1 {
			c.queue.AddAfter(keyGrowth, growthPoll)
			return nil
		}
		c.site.Logger.Info("restarting the lone etcd member, so that the new ones can join it", "pod", lone.Name)
		if err := site.Delete(ctx, client, lone); err != nil {
			return err
		}
	}
	c.grown = true
	return nil
}

func hasPeers(pod corev1.PodSpec) bool {
	return slices.ContainsFunc(pod.Containers, func(container corev1.Container) bool {
		return slices.ContainsFunc(container.Args, func(arg string) bool { return strings.HasPrefix(arg, "--etcd-peers=") })
	})
}
