//go:build kube

package kube

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"
)

// testGrowth uses the real StatefulSet controller. No pod is ever ready, as the new
// ones are not until the first has restarted, so that controller replaces none.
func testGrowth(t *testing.T, c *cluster) {
	const first = "pod/lvmplane-controlplane-0"
	replicas := func(n int) {
		c.upgrade(t, twoClasses+fmt.Sprintf("etcd: {location: hostPath}\ncontrolPlane: {replicas: %d, nodeSelector: {place: nowhere}, affinity: {podAntiAffinity: {}}}", n))
	}
	expectPeers := func(want bool) {
		t.Helper()
		await(t, "the first pod", func(ctx context.Context) error {
			args, err := c.read(ctx, first, "{.spec.containers[0].args}")
			if err != nil {
				return err
			}
			return differ(strings.Contains(args, "--etcd-peers="), want)
		})
	}
	replicas(1)
	must(c.Start("kube-controller-manager", "--kubeconfig="+c.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--controllers=statefulset"))(t)
	expectPeers(false)
	lone := c.get(t, first, "{.metadata.uid}")
	replicas(3)
	run := func(pod string) {
		c.expect(t, pod, "{.kind}", "Pod")
		c.patch(t, pod, "status: {phase: Running}", "status")
	}
	run("pod/lvmplane-controlplane-1")
	time.Sleep(5 * time.Second) // The leader looks twice.
	equal(t, "the first pod, while another is Pending", c.get(t, first, "{.metadata.uid}"), lone)
	run("pod/lvmplane-controlplane-2")
	expectPeers(true)
	c.patch(t, "pod/lvmplane-controlplane-1", "status: {phase: Pending}", "status")
	c.expect(t, "statefulset/lvmplane-controlplane", "{.status.updatedReplicas}", "3")

	// Two members have run, and one's Node is deleted.
	const kept, lost = "persistentvolume/lvmplane-controlplane-0", "persistentvolume/lvmplane-controlplane-1"
	for volume, node := range map[string]string{kept: "stays", lost: "goes"} {
		c.addNode(t, node, nil)
		c.expect(t, volume, "{.status.phase}", "Bound")
		c.patch(t, volume, "spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: ["+node+"]}]}]}}}")
	}
	uid := c.get(t, kept, "{.metadata.uid}")
	c.delete(t, "node/goes")
	c.expect(t, lost, "{.status.phase} {.spec.hostPath.path}{.spec.nodeAffinity}", "Bound /var/lib/lvmplane/controlplane-1")
	c.expect(t, "persistentvolumeclaim/data-lvmplane-controlplane-1", "{.status.phase}{.metadata.deletionTimestamp}", "Bound")
	equal(t, "the other member's volume", c.get(t, kept, "{.metadata.uid}{.metadata.deletionTimestamp}"), uid)
	replicas(3)
}
