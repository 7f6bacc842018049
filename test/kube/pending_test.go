//go:build kube

package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/gen/lvmplane/v1/lvmplanev1connect"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
)

const upkeepClasses = `
deviceClasses:
  - name: thick
    devices: [{match: {}, nodeSelector: {matchLabels: {disks: thick}}}]
    storageClasses:
      - name: plain
      - {name: now, volumeBindingMode: Immediate}
      - name: elastic
        parameters: {lvmplane.io/grow-limit: 2Gi, lvmplane.io/grow-step: 512Mi}
`

// TestKubeUpkeep explains Pending claims and grows full ones, with the real scheduler, provisioner and resizer.
func TestKubeUpkeep(t *testing.T) {
	t.Parallel()
	c := newCluster(t, false, upkeepClasses)
	for name, size := range map[string]int64{"large": 10 * quantity.Gi, "small": 4 * quantity.Gi} {
		c.boot(t, &kubelet{name: name, host: simhost.New(name, size+spare)}, map[string]string{"disks": "thick"})
	}
	c.addNode(t, "diskless", nil)
	c.startControlPlane(t)
	c.expectSettled(t, 2)
	c.startProvisioner(t, "--retry-interval-max=2s")
	c.startSidecar(t, "csi-resizer")
	c.runPods()
	steps(t, c, []step{
		{"each cause of a Pending claim is named", testPendingCauses},
		{"a claim that the scheduler holds back", testHeldBack},
		{"claims share what their node has left", testGrowsIntoRoom},
		{"a quota and bad settings stop a claim", testGrowthRefused},
		// This restarts the control plane, which ends the sidecars.
		{"a claim grows once for each figure, up to its class's limit", testGrowsToLimit},
	})
}

// expectExplained waits until what a viewer is told of a claim has each text.
func (c *cluster) expectExplained(t testing.TB, claim string, texts ...string) {
	t.Helper()
	claims := lvmplanev1connect.NewClaimServiceClient(c.as(t, "lvmplane-viewer"), c.url())
	await(t, "the explanation of "+claim, func(ctx context.Context) error {
		answer, err := claims.ExplainClaim(ctx, &v1.ExplainClaimRequest{Claim: &v1.Claim{Namespace: namespace, Name: claim}})
		e := answer.GetExplanation()
		got := fmt.Sprintf("%s: %s\ngrowth: %s\n", e.GetReason(), e.GetMessage(), e.GetGrowth().GetProblem())
		for _, n := range e.GetNodes() {
			got += fmt.Sprintf("%s %dGi [%s] [%s]\n", n.GetNode(), n.GetFreeBytes()/quantity.Gi, n.GetVolumeObstacle(), n.GetPodObstacle())
		}
		if err != nil {
			got = err.Error()
		}
		if slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(got, text) }) {
			return fmt.Errorf("got %q, want %q", got, texts)
		}
		return nil
	})
}

// expectPending waits until the status names just these claims, each as "name:reason".
func (c *cluster) expectPending(t testing.TB, want ...string) {
	t.Helper()
	await(t, "the Pending claims in the status", func(ctx context.Context) error {
		answer, err := c.clusters.GetCluster(ctx, &v1.GetClusterRequest{})
		pending := answer.GetCluster().GetStatus().GetPendingClaims()
		var got []string
		for _, e := range pending.GetOldest() {
			got = append(got, e.GetClaim().GetName()+":"+e.GetReason())
		}
		slices.Sort(got)
		return errors.Join(err, differ(got, want), differ(int(pending.GetCount()), len(want)))
	})
}

func (c *cluster) pod(t testing.TB, name, more string, claims ...string) {
	t.Helper()
	c.create(t, `{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: db}}, spec: %s}`, name, podSpec(more, claims...))
}

func testPendingCauses(t *testing.T, c *cluster) {
	c.create(t, usersClass, "foreign", "example.com/other")
	c.create(t, `{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: misspelt}, provisioner: %s, parameters: {lvmplane.io/device-class: thik}}`, api.DriverName)
	c.create(t, `{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fenced}, provisioner: %s, volumeBindingMode: WaitForFirstConsumer,
		allowedTopologies: [{matchLabelExpressions: [{key: kubernetes.io/hostname, values: [small]}]}]}`, api.DriverName)
	c.create(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: shared}, spec: {accessModes: [ReadWriteMany], storageClassName: plain, resources: {requests: {storage: 1Gi}}}}`)
	c.expectExplained(t, "shared", "UnsupportedAccessMode: the access mode ReadWriteMany")
	c.expectExplained(t, "absent", "not_found")

	// The first two pods have a sibling and a volume, which keep later ones from the large node and on the small one.
	c.claim(t, "anchor", "plain", "1Gi", "null")
	c.pod(t, "anchor", "nodeSelector: {kubernetes.io/hostname: small},", "anchor")
	equal(t, "the anchor's node", c.volumeOf(t, "anchor").GetNode(), "small")
	c.create(t, `{apiVersion: v1, kind: Pod, metadata: {name: sibling, labels: {app: web}}, spec: %s}`, podSpec("nodeName: large,"))
	const apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}},"
	c.pod(t, "apart", apart, "apart")
	c.pod(t, "paired", "", "paired", "anchor")
	c.pod(t, "picky", "nodeSelector: {gpu: big},", "picky")
	c.pod(t, "pinned", "nodeName: large,", "pinned")
	c.pod(t, "away", "nodeSelector: {kubernetes.io/hostname: large},", "anchor")
	cases := []struct{ name, class, size, want string }{
		{"apart", "plain", "6Gi", "large 10Gi [] [pod apart: its pod anti-affinity"},
		{"paired", "plain", "6Gi", "large 10Gi [] [pod paired: its claim anchor is bound elsewhere]"},
		{"picky", "plain", "1Gi", "PodFitsNowhere"},
		{"pinned", "plain", "1Gi", "PodHasNodeName"},
		{"podless", "plain", "1Gi", "WaitingForPod"},
		{"immediate", "now", "1Ti", "NoRoom: 1Ti asked"},
		{"fenced", "fenced", "6Gi", "large 0Gi [the StorageClass's allowedTopologies"},
		{"misspelt", "misspelt", "1Gi", `there is no device class "thik"; the spec has: thick`},
		{"classless", "gone", "1Ti", `NoStorageClass: there is no StorageClass "gone"`},
		{"foreign", "foreign", "1Ti", "OtherDriver"},
	}
	for _, each := range cases {
		c.claim(t, each.name, each.class, each.size, "null")
	}
	for _, each := range cases {
		c.expectExplained(t, each.name, each.want)
	}
	c.expectExplained(t, "anchor", "PodFitsNowhere: its volume is on node small, which does not suit pod away: its node selector")
	c.expectPending(t, "apart:NoRoom", "fenced:NoRoom", "immediate:NoRoom", "misspelt:UnknownDeviceClass", "paired:NoRoom", "shared:UnsupportedAccessMode")
	c.expectEvent(t, "misspelt", "UnknownDeviceClass", "thik")
	c.discard(t)
	c.expectPending(t)
}

func testHeldBack(t *testing.T, c *cluster) {
	c.expectCapacity(t, "plain", "small", 4)
	c.claim(t, "big", "plain", "12Gi", "null")
	c.pod(t, "big", "", "big")
	c.expectEvent(t, "big", "FailedScheduling", "did not have enough free storage")
	c.expectEvent(t, "big", "NoRoom", `12Gi asked in class "thick", and the most that a node can give is 10.`)
	c.expectEvent(t, "big", "NoRoom", "on large (nodes: 2 with too little room, 1 with no space on offer)")
	equal(t, "the node that the scheduler has selected", c.get(t, "persistentvolumeclaim/big", `{.metadata.annotations.volume\.kubernetes\.io/selected-node}`), "")
	c.expectPending(t, "big:NoRoom")

	must(c.nodes.CordonNode(t.Context(), &v1.CordonNodeRequest{Name: "small", Cordoned: true}))(t)
	c.expectExplained(t, "big", "NoRoom", "\nlarge 10Gi [it is 1.", "\ndiskless 0Gi [it has no agent] []\nsmall 0Gi [it is cordoned] []\n")
	must(c.nodes.CordonNode(t.Context(), &v1.CordonNodeRequest{Name: "small"}))(t)

	c.kubelets["large"].host.AddDisk(&v1.Disk{SizeBytes: 3*quantity.Gi + spare})
	equal(t, "the volume's node", c.volumeOf(t, "big").GetNode(), "large")
	c.expectPending(t)
	c.discard(t)
}
