package helmhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

// AwaitPods waits until count of the pods that selector picks have started. If each of them
// calls it, they all end well only if there was room for all at once.
func AwaitPods(ctx context.Context, kubeconfig, namespace, selector string, count int, timeout time.Duration) error {
	client, err := connect(kubeconfig)
	if err != nil {
		return err
	}
	// What was last seen of the pods says more than a request that the deadline has cut short.
	var seen, failure error
	if wait.PollUntilContextTimeout(ctx, time.Second, timeout, true, func(ctx context.Context) (bool, error) {
		pods, err := client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			failure = cmp.Or(failure, err)
			return false, nil
		}
		seen = unstarted(pods.Items, count)
		return seen == nil, nil
	}) != nil {
		return fmt.Errorf("after %s: %w", timeout, cmp.Or(seen, failure))
	}
	return nil
}

// unstarted returns why fewer than count of the pods have started, or nil.
func unstarted(pods []corev1.Pod, count int) error {
	var reasons error
	started := 0
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodRunning || pod.Status.Phase == corev1.PodSucceeded {
			started++
			continue
		}
		reason := fmt.Errorf("pod %s is %s", pod.Name, pod.Status.Phase)
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Message != "" {
				reason = fmt.Errorf("%w: %s", reason, condition.Message)
			}
		}
		reasons = errors.Join(reasons, reason)
	}
	if started >= count {
		return nil
	}
	return errors.Join(fmt.Errorf("%d of %d pods have started", started, count), reasons)
}
