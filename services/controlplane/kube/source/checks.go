package source

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authzv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/spec"
)

// permissions lists what a leader needs to be allowed.
func (c *Controller) permissions() []authzv1.ResourceAttributes {
	const storage, snapshot = "storage.k8s.io", "snapshot.storage.k8s.io"
	s, ns := c.site, c.site.Namespace
	var all []authzv1.ResourceAttributes
	for _, rule := range []struct{ group, resource, namespace, name, verbs string }{
		{"", "nodes", "", "", "get list watch patch"},
		{"", "persistentvolumes", "", "", "get list watch create patch delete"},
		{"", "persistentvolumeclaims", "", "", "get list watch patch delete"},
		{"", "events", "", "", "create patch"},
		{"", "pods", ns, "", "get list watch create delete"},
		{"", "pods", "", "", "list watch"},
		{"", "pods/eviction", "", "", "create"},
		{"policy", "poddisruptionbudgets", "", "", "list"},
		{"policy", "poddisruptionbudgets", ns, "", "watch create patch delete"},
		{"apps", "statefulsets", "", "", "list"},
		{"", "configmaps", ns, s.SavedName(), "get patch delete"},
		{"", "configmaps", ns, s.ConfigName(), "list watch"},
		{"", "configmaps", ns, s.StatusName(), "get create patch"},
		{"apps", "daemonsets", ns, s.NodeName(), "list watch create patch delete"},
		{"apps", "deployments", ns, s.ControlPlaneName(), "list watch"},
		{"apps", "statefulsets", ns, s.ControlPlaneName(), "list watch"},
		{storage, "csinodes", "", "", "list watch"},
		{storage, "csidrivers", "", api.DriverName, "list watch create patch delete"},
		{storage, "storageclasses", "", "", "list watch create patch delete"},
		{storage, "csistoragecapacities", ns, "", "list watch create patch delete"},
		{snapshot, "volumesnapshots", "", "", "get"},
		{snapshot, "volumesnapshotcontents", "", "", "get"},
		{snapshot, "volumesnapshotclasses", "", s.Name, "list create patch delete"},
		{"authentication.k8s.io", "tokenreviews", "", "", "create"},
		{"authorization.k8s.io", "subjectaccessreviews", "", "", "create"},
		{"rbac.authorization.k8s.io", "clusterroles", "", s.ControlPlaneName(), "get"},
	} {
		resource, part, _ := strings.Cut(rule.resource, "/")
		for verb := range strings.FieldsSeq(rule.verbs) {
			all = append(all, authzv1.ResourceAttributes{Group: rule.group, Resource: resource, Subresource: part, Namespace: rule.namespace, Name: rule.name, Verb: verb})
		}
	}
	return all
}

func (c *Controller) checkPermissions(ctx context.Context) (string, error) {
	needed := c.permissions()
	denied := make([]string, len(needed))
	reviews, ctx := errgroup.WithContext(ctx)
	reviews.SetLimit(8)
	for i, need := range needed {
		reviews.Go(func() error {
			review, err := c.site.Client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
				&authzv1.SelfSubjectAccessReview{Spec: authzv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &need}}, metav1.CreateOptions{})
			if err == nil && !review.Status.Allowed {
				denied[i] = need.Verb + " " + path.Join(need.Resource, need.Subresource)
			}
			return err
		})
	}
	if err := reviews.Wait(); err != nil {
		return "", err
	}
	if denied = slices.DeleteFunc(denied, func(s string) bool { return s == "" }); len(denied) > 0 {
		return "the control plane may not " + strings.Join(denied, ", ") + ": restore the chart's roles and bindings", nil
	}
	return "", nil
}

// checkAdmission tries an agent's pod in a dry run, which meets Pod Security and any other policy.
func (c *Controller) checkAdmission(ctx context.Context, config *Config) (string, error) {
	pod := &corev1.Pod{ObjectMeta: *config.Pod.ObjectMeta.DeepCopy(), Spec: config.Pod.Spec}
	pod.Name = c.site.NodeName() + "-check"
	_, err := c.site.Client.CoreV1().Pods(c.site.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	switch {
	// A quota that the agents have filled exactly has no room for one more, and needs none.
	case err == nil, apierrors.IsAlreadyExists(err), apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota"):
		return "", nil
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "violates PodSecurity"):
		return fmt.Sprintf("the namespace does not admit privileged pods: run `kubectl label --overwrite namespace %s pod-security.kubernetes.io/enforce=privileged`", c.site.Namespace), nil
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return "Kubernetes would refuse the agents' pods: " + strings.Join(strings.Fields(err.Error()), " "), nil
	}
	return "", err
}

func (c *Controller) checkDriverName() string {
	if driver := c.objects.Driver.Get(api.DriverName); driver != nil && !c.site.Owns(driver) {
		return "the CSIDriver " + api.DriverName + " was not made by this installation: remove the other one, or delete the CSIDriver if nothing uses it"
	}
	return ""
}

// checkObjectNames finds names that we need and that others hold. A StorageClass
// that a user wrote for the same device class serves as well as ours would.
func (c *Controller) checkObjectNames(s *v1.ClusterSpec) string {
	var taken []string
	if ds := c.objects.DaemonSet.Get(c.site.Namespace + "/" + c.site.NodeName()); ds != nil && !c.site.Owns(ds) {
		taken = append(taken, "DaemonSet "+ds.Name)
	}
	if resolved := spec.Resolve(s); resolved != nil {
		for _, class := range resolved.Classes {
			for _, want := range class.StorageClasses {
				live := c.objects.StorageClasses.Get(want.GetName())
				if live == nil || c.site.Owns(live) {
					continue
				}
				name := live.Parameters[api.ParamDeviceClass]
				if live.Provisioner != api.DriverName || name != class.Name && (name != "" || class != resolved.Default) {
					taken = append(taken, "StorageClass "+live.Name)
				}
			}
		}
	}
	if len(taken) == 0 {
		return ""
	}
	return "someone else made " + strings.Join(taken, ", ") + ": delete what is in the way, or use another name"
}
