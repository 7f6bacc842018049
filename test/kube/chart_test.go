//go:build kube

package kube

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/spec"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/lab"
)

const (
	chartDir = "../../" + lab.Chart
	examples = chartDir + "/../examples"
)

// render renders the simplest example, with more of helm's arguments.
func render(t *testing.T, args ...string) (string, error) {
	t.Helper()
	helm, err := lab.Find("helm")
	if err != nil {
		host.Lacks(t, err.Error())
	}
	args = append([]string{"template", "lvmplane", chartDir, "-f", examples + "/thin.yaml", "--set", "image.repository=localhost/lvmplane"}, args...)
	out, err := exec.Command(helm, args...).CombinedOutput()
	return string(out), err
}

func mustRender(t *testing.T, args ...string) string {
	t.Helper()
	out, err := render(t, args...)
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return out
}

// configIn returns the data of the chart's ConfigMap.
func configIn(t *testing.T, manifests string) map[string]string {
	t.Helper()
	for document := range strings.SplitSeq(manifests, "\n---\n") {
		if strings.Contains(document, "# Source: lvmplane/templates/config.yaml") {
			var object corev1.ConfigMap
			check(t, yaml.UnmarshalStrict([]byte(document), &object))
			return object.Data
		}
	}
	t.Fatal("the chart has no ConfigMap")
	return nil
}

// testEachWayToInstall changes nothing that an installation would meet, and must come before one.
func testEachWayToInstall(t *testing.T, k *lab.Kubernetes) {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "lvmplane-node"}}
	if _, err := k.Client.CoreV1().ServiceAccounts("kube-system").Create(t.Context(), account, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	cases := map[string][]string{
		"in its pod":    {"--set", "etcd.location=pod"},
		"own claim":     {"--set", "etcd.existingClaim=mine"},
		"storage class": {"--set", "etcd.storageClassName=other,controlPlane.replicas=3,tls.existingSecret=mine"},
		"odd values": {"--set", "image.pullSecrets={a,b},node.kubeletDir=/var/lib/k0s/kubelet/,node.hostLVM=true,maxUnavailable=2",
			"--set", "sidecars.resizer.image=localhost/resizer:1,sidecars.snapshotter.enabled=false,node.nodeSelector.disk=ssd"},
	}
	files, err := filepath.Glob(examples + "/*.yaml")
	if err != nil || len(files) == 0 {
		t.Fatalf("no examples: %v", err)
	}
	for _, file := range files {
		cases[filepath.Base(file)] = []string{"-f", file}
	}
	for name, args := range cases {
		t.Run(name, func(t *testing.T) {
			manifests := mustRender(t, args...)
			if again := mustRender(t, append(args, "--is-upgrade")...); again != manifests {
				t.Error("a second rendering differs")
			}
			for document := range strings.SplitSeq(manifests, "\n---\n") {
				dryRun(t, k, document)
			}

			data := configIn(t, manifests)
			if _, err := spec.Load([]byte(data["spec.yaml"])); err != nil {
				t.Errorf("the spec: %v", err)
			}
			var template corev1.PodTemplateSpec
			if err := yaml.UnmarshalStrict([]byte(data["node-template.yaml"]), &template); err != nil {
				t.Fatal(err)
			}
			checkRegistrarMount(t, template.Spec.Containers[1])
			pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
			pod.Name = "node"
			if _, err := k.Client.CoreV1().Pods("kube-system").Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
				t.Errorf("the node pod: %v", err)
			}
		})
	}
}

func TestKubeEtcdIsFencedOffUnderASharedAuthority(t *testing.T) {
	t.Parallel()
	var policy networkingv1.NetworkPolicy
	for document := range strings.SplitSeq(mustRender(t, "--set", "controlPlane.replicas=3,tls.existingSecret=mine"), "\n---\n") {
		if strings.Contains(document, "kind: NetworkPolicy") {
			check(t, yaml.UnmarshalStrict([]byte(document), &policy))
		}
	}
	replicas := policy.Spec.PodSelector
	equal(t, "the pods that the policy guards", replicas.MatchLabels[api.LabelComponent], api.ComponentControlPlane)
	callers := map[int][]networkingv1.NetworkPolicyPeer{}
	for _, rule := range policy.Spec.Ingress {
		equal(t, "a rule for every port", len(rule.Ports) == 0, false)
		for _, port := range rule.Ports {
			callers[port.Port.IntValue()] = rule.From
		}
	}
	equal(t, "who may call each port", callers, map[int][]networkingv1.NetworkPolicyPeer{7420: nil, 7421: nil, 7422: nil, 2380: {{PodSelector: &replicas}}})
}

// checkRegistrarMount wants the registration folder below a mount, so that the registrar sees a
// new one, and wants that mount to follow the host's, so that it holds no volume open.
func checkRegistrarMount(t *testing.T, registrar corev1.Container) {
	t.Helper()
	if !slices.ContainsFunc(registrar.VolumeMounts, func(mount corev1.VolumeMount) bool {
		return slices.Contains(registrar.Args, "--plugin-registration-path="+mount.MountPath+"/plugins_registry") &&
			mount.Name == "kubelet" && ptr.Deref(mount.MountPropagation, "") == corev1.MountPropagationHostToContainer
	}) {
		t.Errorf("the registrar has the arguments %q and the mounts %v", registrar.Args, registrar.VolumeMounts)
	}
}

// dryRun has the API server check one object, refusing unknown fields.
func dryRun(t *testing.T, k *lab.Kubernetes, document string) {
	t.Helper()
	var object metav1.PartialObjectMetadata
	if err := yaml.Unmarshal([]byte(document), &object); err != nil {
		t.Fatalf("%v\n%s", err, document)
	}
	path := "/apis/" + object.APIVersion
	if object.APIVersion == "v1" {
		path = "/api/v1"
	}
	if object.Namespace != "" {
		path += "/namespaces/" + object.Namespace
	}
	plural, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	err := k.Client.Discovery().RESTClient().Post().AbsPath(path, plural.Resource).
		Param("dryRun", metav1.DryRunAll).Param("fieldValidation", metav1.FieldValidationStrict).
		SetHeader("Content-Type", "application/yaml").Body([]byte(document)).Do(t.Context()).Error()
	if err != nil {
		t.Errorf("%s %s: %v", object.Kind, object.Name, err)
	}
}

func TestKubeRevisionFollowsThePodsAlone(t *testing.T) {
	t.Parallel()
	base := configIn(t, mustRender(t))["revision"]
	for setting, rolls := range map[string]bool{
		"image.tag=other":              true,
		"node.podAnnotations.a=b":      true,
		"controlPlane.nodeTimeout=20s": true,
		"managementState=Unmanaged":    false,
		"uninstall.keepData=true":      false,
	} {
		if got := configIn(t, mustRender(t, "--set", setting))["revision"] != base; got != rolls {
			t.Errorf("%s changes the revision: got %t, want %t", setting, got, rolls)
		}
	}
}

func TestKubeBadValuesAreNamed(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]string{
		"image.repository=":                            "make push",
		"deviceClasses=null":                           "deviceClasses is empty",
		"deviceClasses[0].thinpool.sizePercent=50":     "thinpool",
		"managementState=Deleted":                      "managementState",
		"node.kubeletDir=kubelet":                      "kubeletDir",
		"controlPlane.replicas=3,etcd.location=pod":    "is for one replica",
		"controlPlane.replicas=2":                      "needs 1 or 3",
		"controlPlane.replicas=3,etcd.existingClaim=a": "holds one member",
		"etcd.existingClaim=a,etcd.storageClassName=b": "at most one",
	} {
		if out, err := render(t, "--set", setting); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: got %v, want a refusal that says %q\n%.500s", setting, err, want, out)
		}
	}
}

func TestKubeVolumeMetricsFollowTheirValue(t *testing.T) {
	t.Parallel()
	// With null the values are those of a release that had no such value, as --reuse-values gives them.
	for value, want := range map[string]bool{".enabled=true": true, ".enabled=false": false, "=null": false} {
		pod := configIn(t, mustRender(t, "--set", "monitoring.volumeIO"+value))["node-template.yaml"]
		equal(t, "the agent's flag with volumeIO"+value, strings.Contains(pod, "- --volume-metrics\n"), want)
	}
}
