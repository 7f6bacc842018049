//go:build kube

package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

const twoClasses = `
deviceClasses:
  - name: thick
    devices: [{match: {}, nodeSelector: {matchLabels: {disks: thick}}}]
    deleteLostClaimsAfter: 1h
  - name: thin
    default: true
    devices: [{match: {}, nodeSelector: {matchLabels: {disks: thin}}}]
    thinPool: {}
`

// TestKubeClaims provisions with the real scheduler and the real provisioner.
func TestKubeClaims(t *testing.T) {
	t.Parallel()
	c := newCluster(t, true, twoClasses)
	c.join(t, "thick1", map[string]string{"disks": "thick"})
	c.join(t, "thin1", map[string]string{"disks": "thin"})
	c.join(t, longName, map[string]string{"disks": "thin"})
	c.startControlPlane(t)
	c.expectSettled(t, 3)
	c.startProvisioner(t, "--retry-interval-max=2s")
	steps(t, c, []step{
		{"five claims race for room for three", testCapacityRace},
		{"a user's StorageClass on a node with a long name", testLongName},
		{"a clone and a restore follow their source", testSteering},
		{"unclaimed volumes", testUnclaimed},
		{"a PersistentVolume is bound to another claim", testRebound},
		{"PersistentVolumes that match no volume", testMismatches},
		{"a Node is deleted and rebuilt with the same disks", testRebuiltNode},
		{"a class that opts in loses its Lost claims", testLostClaims},
		{"one replica grows to three", testGrowth},
	})
}

func (c *cluster) claim(t testing.TB, name, class, size, dataSource string) {
	t.Helper()
	c.create(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s}, spec: {accessModes: [ReadWriteOnce],
		storageClassName: %s, resources: {requests: {storage: %s}}, dataSource: %s}}`, name, class, size, dataSource)
}

// consume makes a pod for a claim, which prefers one node.
func (c *cluster) consume(t testing.TB, claim, preferred string) {
	t.Helper()
	c.create(t, `{apiVersion: v1, kind: Pod, metadata: {name: %[1]s}, spec: {containers: [{name: a, image: a}],
		volumes: [{name: data, persistentVolumeClaim: {claimName: %[1]s}}],
		affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100,
			preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[2]s]}]}}]}}}}`, claim, api.TopologyValue(preferred))
}

// volumeOf waits for a claim to be bound, and returns its volume.
func (c *cluster) volumeOf(t *testing.T, claim string) *v1.Volume {
	t.Helper()
	ref := "persistentvolumeclaim/" + claim
	c.expect(t, ref, "{.status.phase}", "Bound")
	return must(c.volumes.GetVolume(t.Context(), &v1.GetVolumeRequest{Volume: c.get(t, ref, "{.spec.volumeName}")}))(t).GetVolume()
}

// expectCapacity waits until the published room, rounded down to GiB, is want.
func (c *cluster) expectCapacity(t testing.TB, storageClass, node string, want int64) {
	t.Helper()
	await(t, "the capacity of "+storageClass+" on "+node, func(ctx context.Context) error {
		list, err := c.Client.StorageV1().CSIStorageCapacities(namespace).List(ctx, metav1.ListOptions{})
		i := slices.IndexFunc(list.Items, func(item storagev1.CSIStorageCapacity) bool {
			return item.StorageClassName == storageClass && item.NodeTopology.MatchLabels[api.TopologyKey] == api.TopologyValue(node)
		})
		if i < 0 {
			return errors.Join(err, errors.New("none is published"))
		}
		return differ([]int64{list.Items[i].Capacity.Value() / quantity.Gi, list.Items[i].MaximumVolumeSize.Value() / quantity.Gi}, []int64{want, want})
	})
}

func (c *cluster) expectBound(t *testing.T, want int) {
	t.Helper()
	await(t, "claims to be bound, with the others back with the scheduler", func(ctx context.Context) error {
		selected, err := c.read(ctx, "persistentvolumeclaims", `{range .items[?(@.spec.storageClassName=="lvmplane-thick")]}{.status.phase}:{.metadata.annotations.volume\.kubernetes\.io/selected-node},{end}`)
		return errors.Join(err, differ([]int{strings.Count(selected, "Bound:"), strings.Count(selected, "Pending:,")}, []int{want, 5 - want}))
	})
}

func testCapacityRace(t *testing.T, c *cluster) {
	c.expectCapacity(t, "lvmplane-thick", "thick1", 10)
	for i := range 5 {
		c.claim(t, fmt.Sprint("racer", i), "lvmplane-thick", "3Gi", "null")
	}
	for i := range 5 {
		c.consume(t, fmt.Sprint("racer", i), "thick1")
	}
	c.expectCapacity(t, "lvmplane-thick", "thick1", 1)
	c.expectBound(t, 3)
	equal(t, "the volumes", c.status(t).GetVolumes().GetVolumes(), 3)

	c.kubelets["thick1"].host.AddDisk(&v1.Disk{SizeBytes: 3*quantity.Gi + spare})
	c.expectBound(t, 4)
	c.join(t, "thick2", map[string]string{"disks": "thick"})
	c.expectBound(t, 5)
	c.expectCapacity(t, "lvmplane-thick", "thick2", 7)
	must(c.nodes.CordonNode(t.Context(), &v1.CordonNodeRequest{Name: "thick2", Cordoned: true}))(t)
	c.expectCapacity(t, "lvmplane-thick", "thick2", 0)
}

func testLongName(t *testing.T, c *cluster) {
	c.create(t, usersClass, "mine", api.DriverName)
	room := must(c.volumes.GetCapacity(t.Context(), &v1.GetCapacityRequest{DeviceClass: "thin", Node: longName}))(t).GetAvailableBytes() / quantity.Gi
	c.expectCapacity(t, "mine", longName, room)
	c.expectCapacity(t, "mine", "thin1", room)
	c.claim(t, "origin", "mine", "2Gi", "null")
	c.consume(t, "origin", longName)
	equal(t, "the volume's node", c.volumeOf(t, "origin").GetNode(), longName)
	c.expect(t, "pod/origin", "{.spec.nodeName}", longName)
	c.expectCapacity(t, "mine", longName, room-2)
	c.expectCapacity(t, "lvmplane-thin", longName, room-2)
}

func testSteering(t *testing.T, c *cluster) {
	// The provisioner refuses a clone that is too small, which so stays unbound with its node selected.
	c.claim(t, "stuck", "mine", "1Gi", "{kind: PersistentVolumeClaim, name: origin}")

	// Each pod is there first, and the scheduler has chosen another node. The restore is even there before its snapshot.
	for name, source := range map[string]string{
		"clone":   "{kind: PersistentVolumeClaim, name: origin}",
		"restore": "{apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: snap}",
	} {
		c.create(t, `{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: %s}`, name, podSpec("", name))
		c.create(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s, annotations: {volume.kubernetes.io/selected-node: thin1}},
			spec: {accessModes: [ReadWriteOnce], storageClassName: mine, resources: {requests: {storage: 2Gi}}, dataSource: %s}}`, name, source)
	}

	snapshot := must(c.volumes.CreateSnapshot(patient(t), &v1.CreateSnapshotRequest{Name: "snap", SourceVolume: c.volumeOf(t, "origin").GetId()}))(t).GetSnapshot()
	c.create(t, `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: snap}, spec: {source: {volumeSnapshotContentName: snap}}}`)
	c.create(t, `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, metadata: {name: snap}, spec: {driver: %s, deletionPolicy: Retain,
		source: {snapshotHandle: %s}, volumeSnapshotRef: {namespace: %s, name: snap, uid: %q}}}`, api.DriverName, snapshot.GetId(), namespace, c.get(t, "volumesnapshot/snap", "{.metadata.uid}"))
	c.patch(t, "volumesnapshotcontent/snap", "status: {readyToUse: true, snapshotHandle: "+snapshot.GetId()+"}", "status")
	c.patch(t, "volumesnapshot/snap", "status: {readyToUse: true, boundVolumeSnapshotContentName: snap}", "status")

	for _, name := range []string{"clone", "restore"} {
		equal(t, "the node of the "+name, c.volumeOf(t, name).GetNode(), longName)
		c.expect(t, "pod/"+name, "{.spec.nodeName}", longName)
		c.expectEvent(t, name, "PlacedWithSource", longName)
	}
	await(t, "the provisioner to be reminded of the unbound clone", func(ctx context.Context) error {
		at, err := c.read(ctx, "persistentvolumeclaim/stuck", `{.metadata.annotations.lvmplane\.io/reminded-at}`)
		return errors.Join(err, differ(at != "", true))
	})
	c.delete(t, "persistentvolumeclaim/stuck")
}

func testUnclaimed(t *testing.T, c *cluster) {
	create := func(request *v1.CreateVolumeRequest) { must(c.volumes.CreateVolume(patient(t), request))(t) }
	provisioned := map[string]string{api.LabelProvisioner: "csi"}
	// This claim has no class, so it waits for as long as the test likes.
	c.claim(t, "waiting", `""`, "1Gi", "null")
	awaited := "pvc-" + c.get(t, "persistentvolumeclaim/waiting", "{.metadata.uid}")
	create(&v1.CreateVolumeRequest{Name: "by-hand"})
	create(&v1.CreateVolumeRequest{Name: awaited, Labels: provisioned, Claim: &v1.Claim{Namespace: namespace, Name: "waiting"}})
	create(&v1.CreateVolumeRequest{Name: "leaked", Labels: provisioned})
	expect := func(want ...string) {
		t.Helper()
		await(t, "the unclaimed volumes", func(ctx context.Context) error {
			list, err := c.volumes.ListVolumes(ctx, &v1.ListVolumesRequest{Filter: &v1.VolumeFilter{Unclaimed: true}})
			var names []string
			for _, volume := range list.GetVolumes() {
				names = append(names, volume.GetName())
			}
			return errors.Join(err, differ(names, want))
		})
	}
	expect("leaked")
	c.delete(t, "persistentvolumeclaim/waiting")
	expect("leaked", awaited)

	leaked := must(c.volumes.GetVolume(t.Context(), &v1.GetVolumeRequest{Volume: "leaked"}))(t).GetVolume()
	c.create(t, `{apiVersion: v1, kind: PersistentVolume, metadata: {name: rescued}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi},
		storageClassName: none, csi: {driver: %s, volumeHandle: %s}}}`, api.DriverName, leaked.GetId())
	expect(awaited)
	c.delete(t, "persistentvolume/rescued")
	expect("leaked", awaited)
	must(c.volumes.DeleteVolume(patient(t), &v1.DeleteVolumeRequest{Volume: "leaked"}))(t)
	expect(awaited)
}

func testRebuiltNode(t *testing.T, c *cluster) {
	volume := c.volumeOf(t, "origin")
	c.kubelets[longName].dead.Store(true)
	c.expectEvent(t, "origin", "VolumeUnhealthy", "NodeUnreachable")
	c.delete(t, "node/"+longName)
	c.expectNode(t, longName, "gone")
	c.expectEvent(t, config, "NodeRemoved", longName)
	c.expectEvent(t, "origin", "VolumeLost", volume.GetId())
	c.claim(t, "hopeless", "mine", "2Gi", "{kind: PersistentVolumeClaim, name: origin}")
	c.expectEvent(t, "hopeless", "SourceLost", longName)
	c.delete(t, "persistentvolumeclaim/hopeless")

	c.addNode(t, longName, map[string]string{"disks": "thin"})
	c.kubelets[longName].dead.Store(false)
	c.expectVolumeState(t, volume.GetId(), api.VolumeReady)
	c.expectEvent(t, "origin", "VolumeRecovered", "")
	equal(t, "the claim", c.get(t, "persistentvolumeclaim/origin", "{.spec.volumeName}{.metadata.deletionTimestamp}"), volume.GetName())
	c.expectSettled(t, 4)
}

func testLostClaims(t *testing.T, c *cluster) {
	var doomed string
	for i := range 5 {
		if name := fmt.Sprint("racer", i); c.volumeOf(t, name).GetNode() == "thick2" {
			doomed = name
		}
	}
	ref := "persistentvolumeclaim/" + doomed
	marks := func() {
		t.Helper()
		c.expect(t, "persistentvolumeclaims", `{.items[?(@.metadata.annotations.lvmplane\.io/lost-since)].metadata.name}`, doomed)
	}
	// The thin class has not opted in, and its node goes first.
	for _, node := range []string{longName, "thick2"} {
		c.kubelets[node].dead.Store(true)
		c.delete(t, "node/"+node)
	}
	marks()

	// The node's return calls the deletion off.
	const lostSince = `{.metadata.annotations.lvmplane\.io/lost-since}`
	c.addNode(t, "thick2", map[string]string{"disks": "thick"})
	c.kubelets["thick2"].dead.Store(false)
	c.expect(t, ref, lostSince, "")
	c.kubelets["thick2"].dead.Store(true)
	c.delete(t, "node/thick2")
	marks()

	// A mark that came with a copy of the claim does not count.
	mark := func(uid string) string {
		text := time.Now().Add(2*time.Second-time.Hour).Format(time.RFC3339Nano) + " " + uid
		c.patch(t, ref, fmt.Sprintf("metadata: {annotations: {lvmplane.io/lost-since: %q}}", text))
		return text
	}
	copied := mark("another")
	await(t, "a new mark", func(context.Context) error { return differ(c.get(t, ref, lostSince) == copied, false) })
	equal(t, "the claim's deletion", c.get(t, ref, "{.metadata.deletionTimestamp}"), "")

	// The hour ends, and the node comes back, while no leader runs. The next one waits for its report.
	c.stopControlPlane()
	c.patch(t, ref, fmt.Sprintf("metadata: {annotations: {lvmplane.io/lost-since: %q}}",
		time.Now().Add(-2*time.Hour).Format(time.RFC3339Nano)+" "+c.get(t, ref, "{.metadata.uid}")))
	c.addNode(t, "thick2", map[string]string{"disks": "thick"})
	c.startControlPlane(t)
	c.kubelets["thick2"].dead.Store(false)
	c.expect(t, ref, lostSince, "")
	equal(t, "the claim's deletion", c.get(t, ref, "{.metadata.deletionTimestamp}"), "")
	c.kubelets["thick2"].dead.Store(true)
	c.delete(t, "node/thick2")
	marks()

	// Nearly all of the hour has passed under one leader, and the next waits only for the rest.
	c.stopControlPlane()
	c.lostSettle = time.Second
	mark(c.get(t, ref, "{.metadata.uid}"))
	c.startControlPlane(t)
	c.expectEvent(t, doomed, "LostClaimDeleted", "thick")
	c.expect(t, "persistentvolumeclaims", "{.items[?(@.metadata.deletionTimestamp)].metadata.name}", doomed)
}
