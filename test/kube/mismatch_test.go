//go:build kube

package kube

import (
	"fmt"
	"testing"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// bind makes a PersistentVolume by hand, and a claim of the same name that is bound to it.
func (c *cluster) bind(t testing.TB, name, class, volumeID, node string) {
	t.Helper()
	c.create(t, `{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi},
		storageClassName: %s, csi: {driver: %s, volumeHandle: %s},
		nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: %s, operator: In, values: [%s]}]}]}}}}`, name, class, api.DriverName, volumeID, api.TopologyKey, node)
	c.create(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[1]s}, spec: {accessModes: [ReadWriteOnce],
		storageClassName: %s, volumeName: %[1]s, resources: {requests: {storage: 1Gi}}}}`, name, class)
	c.expect(t, "persistentvolumeclaim/"+name, "{.status.phase}", "Bound")
}

func testMismatches(t *testing.T, c *cluster) {
	volume := must(c.volumes.CreateVolume(patient(t), &v1.CreateVolumeRequest{Name: "misplaced", Nodes: []string{"thin1"}}))(t).GetVolume()
	c.bind(t, "misplaced", "lvmplane-thin", volume.GetId(), "thick1")
	c.bind(t, "unknown", "lvmplane-thick", "vol-unknown", "thick1")
	c.bind(t, "orphan", "lvmplane-thick", "vol-orphan", "gone")
	c.expectEvent(t, "misplaced", "VolumeMisplaced", "is on node thin1")
	c.expectExplained(t, "misplaced", "VolumeMisplaced: its volume is on node thin1")
	c.expectEvent(t, "unknown", "VolumeMissing", "no record")
	c.expectEvent(t, "orphan", "VolumeLost", "no record")
	c.expectCondition(t, "Degraded=True", "ClaimsMismatched", "storage/misplaced", "storage/unknown", "storage/orphan")

	// Only the claim whose Node is gone is Lost, and its class has opted in.
	c.expect(t, "persistentvolumeclaims", `{.items[?(@.metadata.annotations.lvmplane\.io/lost-since)].metadata.name}`, "orphan")
	c.stopControlPlane()
	const ref = "persistentvolumeclaim/orphan"
	c.patch(t, ref, fmt.Sprintf("metadata: {annotations: {lvmplane.io/lost-since: %q}}", time.Now().Add(-2*time.Hour).Format(time.RFC3339Nano)+" "+c.get(t, ref, "{.metadata.uid}")))
	start := time.Now()
	c.lostSettle = time.Second
	c.startControlPlane(t)
	c.expectEvent(t, "orphan", "LostClaimDeleted", "thick")
	equal(t, "the changes under the new leader", c.changesSince(t, start), nil)

	for _, ref := range []string{"persistentvolumeclaim/misplaced", "persistentvolumeclaim/unknown", "persistentvolume/misplaced", "persistentvolume/unknown", "persistentvolume/orphan"} {
		c.delete(t, ref)
	}
	c.expectSettled(t, 4)
	c.stopControlPlane()
	c.lostSettle = 0
	c.startControlPlane(t)
}

func refuseUninstallOverBoundClaim(t *testing.T, c *cluster) {
	c.bind(t, "orphan", "none", "vol-orphan", "gone")
	c.expectEvent(t, "orphan", "VolumeLost", "no record")
	_, err := c.clusters.DeleteCluster(patient(t), &v1.DeleteClusterRequest{})
	refused(t, err, "storage/orphan")
	c.delete(t, "persistentvolumeclaim/orphan")
	c.delete(t, "persistentvolume/orphan")
	c.expectCondition(t, "Degraded=False")
}
