// Package helmhook is what the chart's hooks do in Kubernetes: around the delete of the cluster, and before one replica becomes three.
package helmhook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/lvmplane/lvmplane/internal/api"
)

// The chart's objects.
const (
	configName       = "lvmplane-config"
	controlPlaneName = "lvmplane-controlplane"
	hostClass        = "lvmplane.io-etcd"
	// hostVolumes is the most members that an embedded etcd has.
	hostVolumes = 3
)

// patience bounds each wait. The chart's deadline for the hook allows for two of them.
const patience = time.Minute

// ErrNotOurs says that the hook has outlived the installation that it was made for.
var ErrNotOurs = errors.New("the installation that this hook was made for is gone")

// Installation is the one that a hook was made for.
type Installation struct {
	// Started is set if the control plane has installed anything, or answers and so may be about to.
	Started bool

	client    kubernetes.Interface
	namespace string
	// set is nil unless the control plane keeps its store on its nodes.
	set *appsv1.StatefulSet
}

// Find returns the installation that is older than the hook's Job, or ErrNotOurs. With no kubeconfig it acts as its pod.
func Find(ctx context.Context, kubeconfig, namespace, job string) (*Installation, error) {
	client, err := connect(kubeconfig)
	if err != nil {
		return nil, err
	}
	in := &Installation{client: client, namespace: namespace}
	// A pod may start before its network does.
	var last error
	if wait.PollUntilContextTimeout(ctx, time.Second, patience, true, func(ctx context.Context) (bool, error) {
		last = in.read(ctx, job)
		return last == nil || errors.Is(last, ErrNotOurs) || apierrors.IsUnauthorized(last), nil
	}) != nil || last != nil {
		return nil, fmt.Errorf("look at the installation in namespace %s: %w", namespace, last)
	}
	return in, nil
}

func connect(kubeconfig string) (*kubernetes.Clientset, error) {
	config, err := rest.InClusterConfig()
	if kubeconfig != "" {
		config, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
	}
	if err != nil {
		return nil, fmt.Errorf("read the Kubernetes credentials: %w", err)
	}
	return kubernetes.NewForConfig(config)
}

// read ends with the ConfigMap, so that all it has read before is known to be that installation's.
func (in *Installation) read(ctx context.Context, job string) error {
	hook, err := in.client.BatchV1().Jobs(in.namespace).Get(ctx, job, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return ErrNotOurs
	} else if err != nil {
		return err
	}
	if in.Started, err = in.started(ctx); err != nil {
		return err
	}
	switch set, err := in.client.AppsV1().StatefulSets(in.namespace).Get(ctx, controlPlaneName, metav1.GetOptions{}); {
	case err == nil && slices.ContainsFunc(set.Spec.VolumeClaimTemplates, onHost):
		in.set = set
	case err != nil && !apierrors.IsNotFound(err):
		return err
	}
	config, err := in.client.CoreV1().ConfigMaps(in.namespace).Get(ctx, configName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && !config.CreationTimestamp.Before(&hook.CreationTimestamp) {
		return ErrNotOurs
	}
	return err
}

func onHost(claim corev1.PersistentVolumeClaim) bool {
	return claim.Spec.StorageClassName != nil && *claim.Spec.StorageClassName == hostClass
}

// started goes by the CSIDriver, which is made before the first agent and deleted after the last.
func (in *Installation) started(ctx context.Context) (bool, error) {
	driver, err := in.client.StorageV1().CSIDrivers().Get(ctx, api.DriverName, metav1.GetOptions{})
	if err == nil && driver.Labels[api.LabelManagedBy] == api.AppName || err != nil && !apierrors.IsNotFound(err) {
		return true, err
	}
	pods, err := in.client.CoreV1().Pods(in.namespace).List(ctx, metav1.ListOptions{
		LabelSelector: api.LabelName + "=" + api.AppName + "," + api.LabelComponent + "=" + api.ComponentControlPlane,
	})
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
	}), nil
}

// ReleaseHostVolumes stops a control plane that keeps its store on its nodes, and waits until its
// PersistentVolumes are gone. Helm would not wait, and an install that found them still there
// would take them for its own, and then lose them.
func (in *Installation) ReleaseHostVolumes(ctx context.Context) error {
	if in.set == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	claims, volumes := in.client.CoreV1().PersistentVolumeClaims(in.namespace), in.client.CoreV1().PersistentVolumes()
	if err := remove(ctx, in.client.AppsV1().StatefulSets(in.namespace).Delete, in.set); err != nil {
		return err
	}
	var removed []*corev1.PersistentVolume
	for i := range hostVolumes {
		name := fmt.Sprintf("%s-%d", controlPlaneName, i)
		claim, err := claims.Get(ctx, "data-"+name, metav1.GetOptions{})
		if err == nil && onHost(*claim) {
			err = remove(ctx, claims.Delete, claim)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		volume, err := volumes.Get(ctx, name, metav1.GetOptions{})
		if err == nil && volume.Spec.StorageClassName == hostClass {
			removed, err = append(removed, volume), remove(ctx, volumes.Delete, volume)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	// A volume goes only after its claim, and that only after its pod.
	for _, volume := range removed {
		err := wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			_, err := volumes.Get(ctx, volume.Name, metav1.GetOptions{})
			return apierrors.IsNotFound(err), nil
		})
		if err != nil {
			return fmt.Errorf("the PersistentVolume %s is still there after %s", volume.Name, patience)
		}
	}
	return nil
}

// remove deletes this very object, and not one that has since taken its name.
func remove(ctx context.Context, del func(context.Context, string, metav1.DeleteOptions) error, object metav1.Object) error {
	if err := del(ctx, object.GetName(), *metav1.NewPreconditionDeleteOptions(string(object.GetUID()))); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete %s: %w", object.GetName(), err)
	}
	return nil
}
