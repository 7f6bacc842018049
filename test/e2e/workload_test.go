//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/test/lab"
)

// Workloads live in the default namespace. A pod has the name of its claim unless it says otherwise.

func (s step) apply(manifest string) {
	s.Helper()
	s.run("kubectl", "apply", "-f", s.file(manifest))
}

// claim makes a claim. More is further fields of its spec, as one line of YAML.
func (s step) claim(name, class, size, more string) {
	s.Helper()
	s.apply(fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %s}
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: lvmplane-%s
  resources: {requests: {storage: %s}}
  %s`, name, class, size, more))
}

func (s step) volumeOf(claim string) *corev1.PersistentVolume {
	s.Helper()
	pvc, err := s.Client.CoreV1().PersistentVolumeClaims(metav1.NamespaceDefault).Get(s.ctx, claim, metav1.GetOptions{})
	s.must(err)
	if pvc.Status.Phase != corev1.ClaimBound || pvc.DeletionTimestamp != nil {
		s.Fatalf("claim %s is not bound, or is being deleted: %v", claim, pvc)
	}
	pv, err := s.Client.CoreV1().PersistentVolumes().Get(s.ctx, pvc.Spec.VolumeName, metav1.GetOptions{})
	s.must(err)
	return pv
}

// pod idles with a claim: as a user that is not root with a file system at
// /data, or as root with a device at /dev/data.
type pod struct {
	name, claim     string
	block, readOnly bool
	// script runs in place of idling.
	script string
	// prefer is where the scheduler puts the pod if its volume allows.
	prefer *lab.Node
}

// startPod returns the running pod.
func (s step) startPod(p pod) *corev1.Pod {
	s.Helper()
	if p.name == "" {
		p.name = p.claim
	}
	container := corev1.Container{Name: "app", Image: lab.BusyboxImage}
	if p.script != "" {
		container.Command = []string{"busybox", "sh", "-ec", p.script}
	}
	// With no request, a pod gets almost no time on a node whose one processor is busy.
	container.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("75m")}
	spec := corev1.PodSpec{
		TerminationGracePeriodSeconds: new(int64(1)),
		AutomountServiceAccountToken:  new(false),
		Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: p.claim, ReadOnly: p.readOnly},
		}}},
	}
	if p.block {
		container.VolumeDevices = []corev1.VolumeDevice{{Name: "data", DevicePath: "/dev/data"}}
	} else {
		container.VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
		spec.SecurityContext = &corev1.PodSecurityContext{RunAsNonRoot: new(true), RunAsUser: new(int64(1000)), FSGroup: new(int64(2000))}
	}
	if p.prefer != nil {
		spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: corev1.NodeSelectorTerm{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{p.prefer.Name}}},
			}}},
		}}
	}
	spec.Containers = []corev1.Container{container}
	_, err := s.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(s.ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: p.name}, Spec: spec}, metav1.CreateOptions{})
	s.must(err)
	return s.awaitPod(p.name, 0)
}

// awaitPod waits for a pod to be ready, having restarted at least so often.
func (s step) awaitPod(name string, restarts int32) (p *corev1.Pod) {
	s.Helper()
	s.await("pod "+name+" to run", func() (err error) {
		if p, err = s.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(s.ctx, name, metav1.GetOptions{}); err != nil {
			return err
		}
		return unless(podReady(*p) && p.Status.ContainerStatuses[0].RestartCount >= restarts, describePods(*p))
	})
	return p
}

// provision checks that a new claim is made and mounted, and returns its pod's node.
func (s step) provision(claim, class string) string {
	s.Helper()
	s.claim(claim, class, "64Mi", "")
	node := s.startPod(pod{claim: claim}).Spec.NodeName
	s.write(claim)
	return node
}

func podReady(p corev1.Pod) bool {
	return p.DeletionTimestamp == nil && slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func describePods(pods ...corev1.Pod) string {
	var b strings.Builder
	for _, p := range pods {
		fmt.Fprintf(&b, "%s on %q is %s;", p.Name, p.Spec.NodeName, p.Status.Phase)
		for _, c := range p.Status.Conditions {
			if c.Status != corev1.ConditionTrue {
				fmt.Fprintf(&b, " not %s (%s);", c.Type, c.Message)
			}
		}
	}
	return b.String()
}

func (s step) tryIn(pod, script string) (string, error) {
	out, err := s.Kubernetes.Run(s.ctx, "kubectl", "exec", pod, "--", "busybox", "sh", "-ec", script)
	return strings.TrimSpace(out), err
}

// in runs a script in a pod.
func (s step) in(pod, script string) string {
	s.Helper()
	out, err := s.tryIn(pod, script)
	s.must(err)
	return out
}

// The data is the first megabyte of a file, or of the device.
const (
	findData = `f=/data/file; if [ -b /dev/data ]; then f=/dev/data; fi; `
	sumData  = `dd if=$f bs=1M count=1 2>/dev/null | sha256sum`
)

// write puts new random bytes in the claim of that name, through the pod of that name.
func (s step) write(claim string) {
	s.Helper()
	s.sums[claim] = s.in(claim, findData+`dd if=/dev/urandom of=$f bs=1M count=1 iflag=fullblock conv=fsync; sync; `+sumData)
}

// expectData checks that a pod reads the bytes with this checksum.
func (s step) expectData(pod, sum string) {
	s.Helper()
	if got := s.in(pod, findData+sumData); got != sum {
		s.Fatalf("pod %s reads data with checksum %q, want %q", pod, got, sum)
	}
}

// deleteWorkloads deletes every pod, snapshot and claim, and waits for their volumes to go.
func (s step) deleteWorkloads() {
	s.Helper()
	s.run("kubectl", "delete", "pods,volumesnapshots,persistentvolumeclaims", "--all")
	s.awaitCluster("no volume to be left", func(c *v1.Cluster) bool {
		return c.GetStatus().GetVolumes().GetVolumes() == 0 && c.GetStatus().GetVolumes().GetSnapshots() == 0
	})
	s.await("no PersistentVolume to be left", func() error {
		list, err := s.Client.CoreV1().PersistentVolumes().List(s.ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		return unless(!slices.ContainsFunc(list.Items, func(pv corev1.PersistentVolume) bool { return pv.Spec.CSI != nil }), list)
	})
}
