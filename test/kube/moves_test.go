//go:build kube

package kube

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/gen/lvmplane/v1/lvmplanev1connect"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/test/lab"
)

const movingClasses = `
deviceClasses:
  - {name: thin, default: true, devices: [{match: {minSize: 9Gi}}], thinPool: {}}
  - {name: thick, devices: [{match: {maxSize: 5Gi}}], onDrain: Move}
transfers: {perNode: 4}
`

// TestKubeMoves moves volumes under their claims, with the real scheduler, controllers and provisioner.
func TestKubeMoves(t *testing.T) {
	t.Parallel()
	options := lab.Options{Controllers: controllers + ",replicaset,disruption,ephemeral-volume", Scheduler: true}
	c := newClusterIn(t, options, movingClasses)
	for _, name := range []string{"n1", "n2", "n3"} {
		c.boot(t, &kubelet{name: name, host: simhost.New(name, 10*quantity.Gi+spare, 4*quantity.Gi+spare)}, map[string]string{"rack": "r" + name})
	}
	c.tripwire = newTripwire(t, c)
	c.startControlPlane(t)
	c.expectSettled(t, 3)
	c.startProvisioner(t, "--retry-interval-max=1s")
	c.runPods()
	steps(t, c, []step{
		{"a pod follows its volumes, once its budget allows", testMove},
		{"a move goes only where the pod can", testMoveRefusals},
		{"a pod with no controller is left to its owner", testBarePod},
		{"a PersistentVolume that can be patched is not replaced", testPatch},
		{"a change of class on one node", testClassChange},
		{"a rollback restarts its pod, once its budget allows", testRollback},
		{"an eviction that is refused at the last moment", testPointingBack},
		{"a crash after each write of a replacement", testCrashes},
		{"copies are placed by their pods", testCopies},
		{"an annotation evacuates a node", testAnnotation},
		{"a drain waits for the volumes", testDrain},
		{"a new leader finds a PersistentVolume missing", testLeaderDiesInTheGap},
	})
}

func (c *cluster) tryMove(t *testing.T, claim string, request *v1.MoveVolumesRequest) (*v1.PlannedMove, error) {
	t.Helper()
	request.Volumes = []string{c.volumeOf(t, claim).GetId()}
	answer, err := lvmplanev1connect.NewMoveServiceClient(c.as(t, "lvmplane-admin"), c.url()).MoveVolumes(patient(t), request)
	if err != nil {
		return nil, err
	}
	equal(t, "the moves", len(answer.GetMoves()), 1)
	return answer.GetMoves()[0], nil
}

// startMove starts to move a claim's volume, and returns the operation's id.
func (c *cluster) startMove(t *testing.T, claim, node string) string {
	t.Helper()
	return must(c.tryMove(t, claim, &v1.MoveVolumesRequest{Node: node}))(t).GetOperation().GetId()
}

func (c *cluster) operations(t *testing.T) lvmplanev1connect.OperationServiceClient {
	return lvmplanev1connect.NewOperationServiceClient(c.as(t, "lvmplane-admin"), c.url())
}

// expectOperation waits until an operation's "STATE STEP REASON: MESSAGE" has each text.
func (c *cluster) expectOperation(t *testing.T, id string, texts ...string) {
	t.Helper()
	client := c.operations(t)
	await(t, fmt.Sprintf("operation %s to have %q", id, texts), func(ctx context.Context) error {
		answer, err := client.GetOperation(ctx, &v1.GetOperationRequest{Id: id})
		op := answer.GetOperation()
		got := fmt.Sprintf("%s %s %s: %s", op.GetState(), op.GetStep(), op.GetReason(), op.GetMessage())
		for _, text := range texts {
			if !strings.Contains(got, text) {
				return errors.Join(err, errors.New(got))
			}
		}
		return nil
	})
}

// identity is all that a move must leave as it was in a claim and its PersistentVolume.
func (c *cluster) identity(t *testing.T, claim string) string {
	t.Helper()
	return c.get(t, "persistentvolumeclaim/"+claim, "{.metadata.uid} {.spec}") + c.get(t, c.pvOf(t, claim),
		"{.metadata.labels} {.metadata.annotations} {.spec.claimRef.uid} {.spec.csi} {.spec.capacity} {.spec.persistentVolumeReclaimPolicy} {.spec.storageClassName}")
}

func (c *cluster) pvOf(t *testing.T, claim string) string {
	return "persistentvolume/" + c.get(t, "persistentvolumeclaim/"+claim, "{.spec.volumeName}")
}

// expectHome waits until a claim's volume and all that Kubernetes says of it are on a node, with no trace of a move.
func (c *cluster) expectHome(t *testing.T, claim, node string) {
	t.Helper()
	c.expect(t, c.pvOf(t, claim), `{.status.phase} {.spec.nodeAffinity..values[*]} {.spec.persistentVolumeReclaimPolicy}{.metadata.annotations.lvmplane\.io/moving-to}`, "Bound "+node+" Delete")
	c.expect(t, "persistentvolumeclaim/"+claim, `{.status.phase} {.metadata.annotations.volume\.kubernetes\.io/selected-node}`, "Bound "+node)
	c.expect(t, "configmaps", `{.items[?(@.metadata.name=="lvmplane-saved-volumes")].data}`, "")
	equal(t, "the node of "+claim, c.volumeOf(t, claim).GetNode(), node)
}

func (c *cluster) expectNoEvent(t *testing.T, reason string) {
	t.Helper()
	for _, event := range must(c.Client.CoreV1().Events("").List(t.Context(), metav1.ListOptions{FieldSelector: "reason=" + reason}))(t).Items {
		t.Errorf("%s has the event %s: %s", event.InvolvedObject.Name, reason, event.Message)
	}
}

func testMove(t *testing.T, c *cluster) {
	c.claimOn(t, "data", "thin", "n1")
	c.claimOn(t, "wal", "thick", "n1")
	c.patch(t, c.pvOf(t, "data"), "metadata: {labels: {team: shop}, annotations: {note: kept}}")
	c.replicate(t, "db", 1, podSpec("", "data", "wal"))
	pod := c.expectApp(t, "db", "n1")
	c.protect(t, "db", 1, 0)
	before, uid := c.identity(t, "data")+c.identity(t, "wal"), c.get(t, c.pvOf(t, "data"), "{.metadata.uid}")

	id := c.startMove(t, "data", "n2")
	c.expectOperation(t, id, "Switching EvictionRefused", "disruption budget db")
	c.expectEvent(t, "wal", "MoveWaiting", pod)
	equal(t, "the PersistentVolume", c.get(t, c.pvOf(t, "data"), "{.metadata.uid}"), uid)
	equal(t, "the pod", c.expectApp(t, "db", "n1"), pod)

	c.delete(t, "poddisruptionbudget/db")
	c.expectOperation(t, id, "Succeeded")
	c.expectApp(t, "db", "n2")
	for _, claim := range []string{"data", "wal"} {
		c.expectHome(t, claim, "n2")
		c.expectEvent(t, claim, "MoveStarted", "from node n1 to node n2")
		c.expectEvent(t, claim, "PersistentVolumeReplaced", "No data is lost")
		c.expectEvent(t, claim, "EvictedForMove", pod)
		c.expectEvent(t, claim, "MoveSucceeded", id)
	}
	equal(t, "the claims", c.identity(t, "data")+c.identity(t, "wal"), before)
	c.expectNoEvent(t, "VolumeMisplaced")
	c.discard(t)
}

func testMoveRefusals(t *testing.T, c *cluster) {
	refuse := func(claim, node, text string) {
		t.Helper()
		await(t, "a refusal with "+text, func(context.Context) error {
			plan, err := c.tryMove(t, claim, &v1.MoveVolumesRequest{Node: node, DryRun: true})
			if err == nil || !strings.Contains(err.Error(), text) {
				return fmt.Errorf("plan %v, error %v", plan, err) //nolint:errorlint // It may be nil.
			}
			return nil
		})
	}
	for _, claim := range []string{"picky", "pinned", "data-web-0"} {
		c.claimOn(t, claim, "thin", "n1")
	}
	c.replicate(t, "picky", 1, podSpec(`affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [
		{key: rack, operator: NotIn, values: [rn2]}]}]}}},`, "picky"))
	c.replicate(t, "pinned", 1, podSpec("nodeName: n1,", "pinned"))
	c.create(t, `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: web}, spec: {replicas: 0, selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}}, spec: %s},
		volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}`, podSpec("nodeSelector: {rack: rn1},"))
	c.create(t, `{apiVersion: v1, kind: Pod, metadata: {name: job}, spec: {nodeSelector: {rack: rn1}, containers: [{name: a, image: a}], volumes: [{name: scratch,
		ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], storageClassName: lvmplane-thin, resources: {requests: {storage: 1Gi}}}}}}]}}`)
	c.expectApp(t, "picky", "n1")
	c.expectApp(t, "pinned", "n1")

	refuse("picky", "n2", "node affinity does not match")
	equal(t, "the target", must(c.tryMove(t, "picky", &v1.MoveVolumesRequest{DryRun: true}))(t).GetMove().GetTargetNode(), "n3")
	refuse("pinned", "n3", "its nodeName is n1")
	refuse("data-web-0", "n3", "pod storage/web-0 cannot run there")
	refuse("job-scratch", "n3", "ephemeral volume of pod job")

	// The target is tainted once the move has begun.
	c.protect(t, "picky", 1, 0)
	id := c.startMove(t, "picky", "n3")
	c.expectOperation(t, id, "EvictionRefused")
	c.patch(t, "node/n3", "spec: {taints: [{key: gpu, effect: NoSchedule}]}")
	refuse("data-web-0", "n3", "node selector")
	c.delete(t, "poddisruptionbudget/picky")
	c.expectOperation(t, id, "Switching PodCannotRunThere", "taint gpu")
	must(c.operations(t).CancelOperation(patient(t), &v1.CancelOperationRequest{Id: id}))(t)
	c.expectEvent(t, "picky", "MoveCancelled", id)
	c.expectHome(t, "picky", "n1")
	c.patch(t, "node/n3", "spec: {taints: null}")
	c.delete(t, "statefulset/web")
	c.discard(t)
}

func testBarePod(t *testing.T, c *cluster) {
	c.claimOn(t, "bare", "thin", "n1")
	c.create(t, `{apiVersion: v1, kind: Pod, metadata: {name: bare, labels: {app: bare}}, spec: %s}`, podSpec("", "bare"))
	c.expectApp(t, "bare", "n1")
	id := c.startMove(t, "bare", "n2")
	c.expectOperation(t, id, "Switching PodHasNoController", "storage/bare")
	c.delete(t, "pod/bare")
	c.expectOperation(t, id, "Succeeded")
	c.expectHome(t, "bare", "n2")
	c.discard(t)
}

// testPatch uses the one change of node affinity that every cluster allows: from none.
func testPatch(t *testing.T, c *cluster) {
	volume := must(c.volumes.CreateVolume(patient(t), &v1.CreateVolumeRequest{Name: "static", Nodes: []string{"n1"}}))(t).GetVolume()
	c.create(t, `{apiVersion: v1, kind: PersistentVolume, metadata: {name: static}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi},
		storageClassName: none, csi: {driver: csi.lvmplane.io, volumeHandle: %s}}}`, volume.GetId())
	c.claim(t, "static", "none", "1Gi", "null")
	uid := c.get(t, "persistentvolume/static", "{.metadata.uid}")
	c.expectOperation(t, c.startMove(t, "static", "n2"), "Succeeded")
	c.expect(t, "persistentvolume/static", `{.metadata.uid} {.spec.nodeAffinity..values[*]}{.metadata.annotations.lvmplane\.io/moving-to}`, uid+" n2")
	c.delete(t, "persistentvolume/static")
	must(c.volumes.DeleteVolume(patient(t), &v1.DeleteVolumeRequest{Volume: "static"}))(t)
	c.discard(t)
}

func testClassChange(t *testing.T, c *cluster) {
	c.claimOn(t, "shared", "thin", "n1")
	c.replicate(t, "pair", 2, podSpec("", "shared"))
	c.protect(t, "pair", 1, 1)
	pod := c.expectApp(t, "pair", "n1")
	id := must(c.tryMove(t, "shared", &v1.MoveVolumesRequest{DeviceClass: "thick", Node: "n1"}))(t).GetOperation().GetId()
	c.expectOperation(t, id, "EvictionRefused", "2 pods must leave together")
	c.delete(t, "poddisruptionbudget/pair")
	c.expectOperation(t, id, "Succeeded")
	c.expectEvent(t, pod, "EvictedForMove", "changes device class")
	c.expectHome(t, "shared", "n1")
	c.expectApp(t, "pair", "n1")
	equal(t, "the class", c.volumeOf(t, "shared").GetDeviceClass(), "thick")
	c.discard(t)
}
