//go:build kube

package kube

import (
	"context"
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// growing makes a claim with some annotations, which is bound on a node.
func (c *cluster) growing(t *testing.T, name, class, node, annotations string) {
	t.Helper()
	c.create(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s, annotations: {volume.kubernetes.io/selected-node: %s, %s}},
		spec: {accessModes: [ReadWriteOnce], storageClassName: %s, resources: {requests: {storage: 1Gi}}}}`, name, node, annotations, class)
	equal(t, "the node of "+name, c.volumeOf(t, name).GetNode(), node)
}

// fill has a claim's node find a file system that is so full, and was made for a volume of some size.
func (c *cluster) fill(t *testing.T, claim string, percent, mebibytes int64) {
	t.Helper()
	volume := c.volumeOf(t, claim)
	equal(t, "the volume is on its node", c.kubelets[volume.GetNode()].host.SetSpace(volume.GetId(), filled(percent, mebibytes*quantity.Mi)), true)
}

func filled(percent, volumeBytes int64) *v1.Space {
	share := volumeBytes / 101
	return &v1.Space{Filesystem: &v1.FilesystemUse{SizeBytes: 100 * share, UsedBytes: percent * share, AvailableBytes: (100 - percent) * share, VolumeBytes: volumeBytes}}
}

// expectSize waits until a claim asks for a size, and its volume has that.
func (c *cluster) expectSize(t *testing.T, claim string, mebibytes int64) {
	t.Helper()
	asked := fmt.Sprint(mebibytes, "Mi")
	if mebibytes%1024 == 0 {
		asked = fmt.Sprint(mebibytes/1024, "Gi")
	}
	c.expect(t, "persistentvolumeclaim/"+claim, "{.spec.resources.requests.storage}", asked)
	c.expectVolume(t, c.volumeOf(t, claim).GetId(), asked, func(v *v1.Volume) bool { return v.GetSizeBytes() == mebibytes*quantity.Mi })
}

// No kubelet confirms an expansion here, so the second step shows that none is waited for.
func testGrowsToLimit(t *testing.T, c *cluster) {
	c.growing(t, "db", "elastic", "large", "lvmplane.io/grow-limit: 1Ti")
	c.expectEvent(t, "db", "GrowthLimitCapped", "StorageClass elastic, which holds: 2Gi")
	c.fill(t, "db", 81, 1024)
	c.expectEvent(t, "db", "Grown", "81% full, so the claim grows from 1Gi to 1.5Gi")
	c.expectSize(t, "db", 1536)
	c.expect(t, "persistentvolume/"+c.volumeOf(t, "db").GetName(), "{.spec.capacity.storage}", "1536Mi")

	// The writer goes on in the old file system, which neither this leader nor the next takes for the new one.
	c.patch(t, "persistentvolumeclaim/db", "metadata: {annotations: {lvmplane.io/grow-limit: null}}")
	c.fill(t, "db", 95, 1024)
	c.expectExplained(t, "db", "95% full, and has yet to fill the 1.5Gi")
	c.stopControlPlane()
	c.startControlPlane(t)
	c.expectExplained(t, "db", "95% full, and has yet to fill the 1.5Gi")

	c.patch(t, "persistentvolumeclaim/db", "metadata: {annotations: {lvmplane.io/grow-limit: 1Ti, lvmplane.io/grow-step: 100Gi}}")
	c.expectExplained(t, "db", "which holds: 2Gi")
	c.fill(t, "db", 83, 1536)
	c.expectSize(t, "db", 2048)
	c.expectEvent(t, "db", "Grown", "83% full, so the claim grows from 1.5Gi to 2Gi, which is its limit")
	c.fill(t, "db", 90, 2048)
	c.expectEvent(t, "db", "GrowthLimitReached", "90% full, and the claim grows no further: it has 2Gi, and its limit is 2Gi")
	c.expectSize(t, "db", 2048)
}

func testGrowsIntoRoom(t *testing.T, c *cluster) {
	claims := []string{"one", "two"}
	for _, name := range claims {
		c.growing(t, name, "plain", "small", "lvmplane.io/grow-limit: 5Gi, lvmplane.io/grow-step: 4Gi")
	}
	free := must(c.volumes.GetCapacity(t.Context(), &v1.GetCapacityRequest{Node: "small"}))(t).GetAvailableBytes() / quantity.Mi
	for _, name := range claims {
		c.fill(t, name, 90, 1024)
	}
	c.expectCapacity(t, "plain", "small", 0)
	winner, loser := claims[0], claims[1]
	if c.volumeOf(t, winner).GetSizeBytes() == quantity.Gi {
		winner, loser = loser, winner
	}
	c.expectSize(t, winner, 1024+free)
	c.expectEvent(t, winner, "Grown", `takes all that is free in class "thick" on small`)
	c.expectEvent(t, loser, "GrowthBlocked", `4Gi more wanted, 0 free in class "thick" on small`)
	c.expectSize(t, loser, 1024)

	c.kubelets["small"].host.AddDisk(&v1.Disk{SizeBytes: 4*quantity.Gi + spare})
	c.expectSize(t, loser, 5120)
}

func testGrowthRefused(t *testing.T, c *cluster) {
	c.growing(t, "tenant", "plain", "large", "lvmplane.io/grow-limit: 4GB")
	c.expectEvent(t, "tenant", "GrowthInvalid", `"4GB" is not a size`)
	c.fill(t, "tenant", 90, 1024)

	// No controller keeps the quota's status here.
	c.create(t, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: space}, spec: {hard: {requests.storage: 20Gi}}}`)
	c.patch(t, "resourcequota/space", "status: {hard: {requests.storage: 20Gi}, used: {requests.storage: 20Gi}}", "status")
	await(t, "the quota to hold", func(ctx context.Context) error {
		_, err := c.Client.CoreV1().PersistentVolumeClaims(namespace).Patch(ctx, "tenant", types.MergePatchType,
			[]byte(`{"spec":{"resources":{"requests":{"storage":"2Gi"}}}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return differ(apierrors.IsForbidden(err), true)
	})
	c.patch(t, "persistentvolumeclaim/tenant", "metadata: {annotations: {lvmplane.io/grow-limit: 4Gi, lvmplane.io/grow-step: 100%}}")
	c.expectEvent(t, "tenant", "GrowthBlocked", "exceeded quota")
	c.expectExplained(t, "tenant", "exceeded quota")
	c.expectSize(t, "tenant", 1024)

	c.delete(t, "resourcequota/space")
	c.fill(t, "tenant", 95, 1024)
	c.expectSize(t, "tenant", 2048)
}
