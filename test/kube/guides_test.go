//go:build kube

package kube

import (
	"context"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/lab"
	"github.com/lvmplane/lvmplane/test/manual"
)

// TestKubeGuides follows the guides one after another, with the real helm, kubectl, CLI and sidecars.
func TestKubeGuides(t *testing.T) {
	t.Parallel()
	c := newReadersCluster(t)
	must(c.Start("kube-controller-manager", "--kubeconfig="+c.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--controllers=statefulset"))(t)
	node1 := c.kubelets["node-1"].host
	reader := c.newReader(t)
	reader.Events = map[string]func(*testing.T){
		"the pods start":             c.startReadersPods,
		"the control plane restarts": func(t *testing.T) { c.rollControlPlane(t) },
		"the pod fills its volume": func(t *testing.T) {
			volume := must(c.volumes.ListVolumes(t.Context(), &v1.ListVolumesRequest{Filter: &v1.VolumeFilter{Claim: "default/data"}}))(t).GetVolumes()[0]
			node1.SetSpace(volume.GetId(), filled(81, volume.GetSizeBytes()))
			c.expectVolume(t, volume.GetId(), "larger", func(v *v1.Volume) bool { return v.GetSizeBytes() > volume.GetSizeBytes() })
			node1.SetSpace(volume.GetId(), filled(65, 25*quantity.Gi))
		},
	}
	// The guide to growing takes back a request that is too large, which an older Kubernetes does not allow.
	recovers := version.MustParseGeneric(must(c.Client.Discovery().ServerVersion())(t).GitVersion).AtLeast(version.MajorMinor(1, 32))
	t.Run("in order", func(t *testing.T) {
		c.exposeControlPlane(t, "node-1")
		for _, guide := range []string{
			"first-volume", "snapshot-restore-and-clone", "my-claim-is-pending", "move-a-claim", "grow-a-volume", "velero-volsync-and-cloudnativepg", "upgrade",
		} {
			if guide == "grow-a-volume" && !recovers {
				continue
			}
			if !t.Run(guide, func(t *testing.T) { reader.Follow(t, "docs/guides/"+guide+".md") }) {
				return
			}
		}
	})
}

// newReadersCluster returns the two nodes that the first guide describes.
func newReadersCluster(t *testing.T) *cluster {
	t.Helper()
	c := newCluster(t, true, manual.Files(t, "docs/guides/first-volume.md")["values.yaml"])
	node1, node2 := simhost.New("node-1"), simhost.New("node-2")
	node1.AddDisk(&v1.Disk{Path: "/dev/nvme1n1", SizeBytes: 200 * quantity.Gi})
	node2.AddDisk(&v1.Disk{Path: "/dev/nvme1n1", SizeBytes: 800 * quantity.Gi, Signatures: []*v1.Signature{{Type: "ext4", Offset: 0x438}}})
	c.boot(t, &kubelet{name: "node-1", host: node1}, nil)
	c.boot(t, &kubelet{name: "node-2", host: node2}, nil)
	c.playKubeletForTheReader()
	return c
}

func (c *cluster) startReadersPods(t *testing.T) {
	c.rollControlPlane(t)
	c.startControlPlane(t)
	c.startProvisioner(t, "--retry-interval-max=2s")
	c.startGuideSidecars(t)
}

// newReader returns a cluster administrator who has the CLI, kubectl, helm and a checkout.
func (c *cluster) newReader(t *testing.T) *manual.Reader {
	t.Helper()
	programs := []string{host.Program(t, "lvmplane"), must(lab.Find("kubectl"))(t), must(lab.Find("helm"))(t)}
	reader := manual.NewReader(t, programs, "KUBECONFIG="+c.Kubeconfig)
	places := strings.NewReplacer("--namespace lvmplane", "--namespace "+namespace, lab.Chart, filepath.Join(host.Root(t), lab.Chart))
	// Without the flag, the CLI would first look for a control plane on this machine.
	cli := regexp.MustCompile(`(^|\| |\$\()lvmplane `)
	reader.Adapt = func(command string) string {
		return cli.ReplaceAllString(places.Replace(command), "${1}lvmplane --kubeconfig "+c.Kubeconfig+" ")
	}
	return reader
}

// startGuideSidecars runs the resizer and the snapshotter with the chart's arguments, and the snapshot controller.
func (c *cluster) startGuideSidecars(t *testing.T) {
	t.Helper()
	c.startSidecar(t, "csi-resizer")
	c.startSidecar(t, "csi-snapshotter")
	must(c.Start("snapshot-controller", "--kubeconfig="+c.Kubeconfig, "--feature-gates=CSIVolumeGroupSnapshot=false", "--retry-interval-max=2s"))(t)
}

// startSidecar runs a sidecar with the chart's arguments.
func (c *cluster) startSidecar(t *testing.T, name string) {
	t.Helper()
	args := strings.Fields(c.get(t, c.workload(t), `{.spec.template.spec.containers[?(@.name=="`+name+`")].args[*]}`))
	must(c.Start(name, append(args, "--kubeconfig="+c.kubeconfig, "--csi-address="+c.path("csi.sock"))...))(t)
}

// playKubeletForTheReader reports what a kubelet would of the pods and claims in the namespace default.
// It mounts nothing and runs no container. A call that fails is made again at the next tick.
func (c *cluster) playKubeletForTheReader() {
	c.background(func(ctx context.Context) error {
		for tick := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-tick {
			c.reportReadersPods(ctx)
			c.reportReadersClaims(ctx)
		}
		return nil
	})
}

// reportReadersPods has a pod run once it has a node, and go once it is deleted.
func (c *cluster) reportReadersPods(ctx context.Context) {
	pods := c.Client.CoreV1().Pods(metav1.NamespaceDefault)
	list, err := pods.List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName!="})
	if err != nil {
		return
	}
	for _, pod := range list.Items {
		if pod.DeletionTimestamp != nil {
			_ = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: &metav1.Preconditions{UID: &pod.UID}})
		} else if pod.Status.Phase == corev1.PodPending {
			pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, append(pod.Status.Conditions, podCondition(true, metav1.Now()))
			_, _ = pods.UpdateStatus(ctx, &pod, metav1.UpdateOptions{})
		}
	}
}

// reportReadersClaims finishes an expansion that waits for its node.
func (c *cluster) reportReadersClaims(ctx context.Context) {
	claims := c.Client.CoreV1().PersistentVolumeClaims(metav1.NamespaceDefault)
	list, err := claims.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	for _, claim := range list.Items {
		if status := &claim.Status; status.AllocatedResourceStatuses[corev1.ResourceStorage] == corev1.PersistentVolumeClaimNodeResizePending {
			status.Capacity, status.AllocatedResourceStatuses, status.Conditions = status.AllocatedResources, nil, nil
			_, _ = claims.UpdateStatus(ctx, &claim, metav1.UpdateOptions{})
		}
	}
}
