//go:build kube

package kube

import (
	"fmt"
	"strings"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/gen/lvmplane/v1/lvmplanev1connect"
)

// testRollback plays kubelet's part in staging the volume: it is open from before the rollback until its pod has gone.
func testRollback(t *testing.T, c *cluster) {
	c.claimOn(t, "ledger", "thin", "n1")
	node, id := c.kubelets["n1"].host, c.volumeOf(t, "ledger").GetId()
	node.Write(id, "monday")
	must(c.volumes.CreateSnapshot(patient(t), &v1.CreateSnapshotRequest{Name: "monday", SourceVolume: id}))(t)
	node.Write(id, "tuesday")
	node.SetOpen(id, true)
	rollBack := func(restart, dryRun bool) (*v1.RollBackVolumeResponse, error) {
		request := &v1.RollBackVolumeRequest{Volume: id, Snapshot: "monday", SaveAs: "tuesday", RestartPods: restart, DryRun: dryRun}
		return lvmplanev1connect.NewRollbackServiceClient(c.as(t, "lvmplane-admin"), c.url()).RollBackVolume(patient(t), request)
	}
	// The next pod is made at once, and must not get the volume before it has been unstaged.
	expectHeldBack := func() {
		t.Helper()
		c.expect(t, "pods", `{.items[?(@.metadata.labels.app=="books")].status.conditions[?(@.type=="PodScheduled")].reason}`, "Unschedulable")
		c.expect(t, "pods", `{.items[?(@.metadata.labels.app=="books")].spec.nodeName}`, "")
	}

	c.create(t, `{apiVersion: v1, kind: Pod, metadata: {name: bare, labels: {app: bare}}, spec: %s}`, podSpec("", "ledger"))
	c.expectApp(t, "bare", "n1")
	if _, err := rollBack(true, false); err == nil || !strings.Contains(err.Error(), "storage/bare has no controller") {
		t.Errorf("a restart of a pod that nothing would make again: %v", err)
	}
	c.delete(t, "pod/bare")
	c.replicate(t, "books", 1, podSpec("", "ledger"))
	pod := c.expectApp(t, "books", "n1")
	c.protect(t, "books", 1, 0)
	before, uid := c.identity(t, "ledger"), c.get(t, c.pvOf(t, "ledger"), "{.metadata.uid}")

	plan := must(rollBack(true, true))(t)
	equal(t, "the pods", fmt.Sprint(plan.GetPods()), "[storage/"+pod+"]")
	if got := fmt.Sprint(plan.GetWarnings()); !strings.Contains(got, "disruption budget books") {
		t.Errorf("the dry run warns of %s", got)
	}
	operation := must(rollBack(false, false))(t).GetOperation().GetId()
	c.expectOperation(t, operation, "InUse")
	equal(t, "a repeat that asks for the restart", must(rollBack(true, false))(t).GetOperation().GetId(), operation)
	c.expectOperation(t, operation, "EvictionRefused", "disruption budget books")
	c.expectEvent(t, "ledger", "RollbackWaiting", pod)
	equal(t, "the PersistentVolume", c.get(t, c.pvOf(t, "ledger"), "{.metadata.uid}"), uid)
	equal(t, "the pod", c.expectApp(t, "books", "n1"), pod)

	c.delete(t, "poddisruptionbudget/books")
	c.expectEvent(t, pod, "EvictedForRollback", "monday")
	expectHeldBack()
	must(c.operations(t).CancelOperation(patient(t), &v1.CancelOperationRequest{Id: operation}))(t)
	c.expectEvent(t, "ledger", "RollbackCancelled", operation)
	c.expectHome(t, "ledger", "n1")
	c.expectApp(t, "books", "n1")

	operation = must(rollBack(true, false))(t).GetOperation().GetId()
	expectHeldBack()
	node.SetOpen(id, false)
	c.expectEvent(t, "ledger", "RollbackSucceeded", operation)
	c.expectHome(t, "ledger", "n1")
	c.expectApp(t, "books", "n1")
	equal(t, "the claim", c.identity(t, "ledger"), before)
	for _, v := range node.Volumes() {
		equal(t, "what "+v.Name+" holds", v.Content == "tuesday", v.Name == "tuesday")
	}
	for _, name := range []string{"monday", "tuesday"} {
		equal(t, "the snapshot "+name, must(c.volumes.DeleteSnapshot(patient(t), &v1.DeleteSnapshotRequest{Snapshot: name}))(t).GetFound(), true)
	}
	c.discard(t)
}
