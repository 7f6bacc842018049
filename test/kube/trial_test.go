//go:build kube

package kube

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/lvmplane/lvmplane/internal/api"
)

// tryReplicas upgrades a Deployment of one to three replicas, with the real Job controller and the real hook.
// The first try finds room for only one more pod.
func (c *cluster) tryReplicas(t *testing.T, values string) {
	t.Helper()
	must(c.Start("kube-controller-manager", "--kubeconfig="+c.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--controllers=job"))(t)
	const identity = "{.metadata.uid} {.metadata.generation}"
	lone := c.get(t, "deployment/lvmplane-controlplane", identity)
	log, err := c.upgradeWithTrial(t, values, 1)
	refused(t, err, "lvmplane-replica-trial")
	refused(t, log, "1 of 2 pods have started")
	refused(t, log, "is Pending")
	c.expectNames(t, "statefulsets")
	must(c.Run(patient(t), "helm", "rollback", "lvmplane", "--namespace", namespace))(t)
	equal(t, "the lone replica", c.get(t, "deployment/lvmplane-controlplane", identity), lone)

	log, err = c.upgradeWithTrial(t, values, 2)
	check(t, errors.Join(log, err))
}

// upgradeWithTrial runs so many of the hook's pods, as kubelets would. It returns their errors and Helm's.
func (c *cluster) upgradeWithTrial(t *testing.T, values string, room int) (hook, helm error) {
	t.Helper()
	earlier := must(c.podsOf(t.Context(), api.ComponentControlPlane))(t)
	done, ctx := make(chan error, 1), patient(t)
	go func() { done <- c.InstallChart(ctx, namespace, values) }()
	var pods []corev1.Pod
	await(t, "the hook's pods", func(ctx context.Context) (err error) {
		pods, err = c.podsOf(ctx, api.ComponentControlPlane)
		pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
			return slices.ContainsFunc(earlier, func(old corev1.Pod) bool { return old.UID == pod.UID })
		})
		return errors.Join(err, differ(len(pods), 2))
	})
	for _, pod := range pods[:room] {
		c.patch(t, "pod/"+pod.Name, "status: {phase: Running}", "status")
	}
	for _, pod := range pods[:room] {
		container, phase := pod.Spec.Containers[0], corev1.PodSucceeded
		args := strings.Fields(strings.ReplaceAll(strings.Join(container.Args, " "), "$(JOB_UID)", pod.Labels[batchv1.ControllerUidLabel]))
		if room < len(pods) {
			args = append(args, "--timeout=3s")
		}
		if _, err := c.Run(patient(t), container.Command[0], append(args, "--kubeconfig="+c.kubeconfig)...); err != nil {
			hook, phase = errors.Join(hook, err), corev1.PodFailed
		}
		c.patch(t, "pod/"+pod.Name, "status: {phase: "+string(phase)+"}", "status")
	}
	// A Job fails only once its other pods have stopped.
	for _, pod := range pods[room:] {
		_, _ = c.Run(patient(t), "kubectl", "delete", "pod", pod.Name, "--namespace", namespace, "--force") // The Job may have deleted it.
	}
	return hook, <-done
}
