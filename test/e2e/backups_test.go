//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/test/lab"
	"github.com/lvmplane/lvmplane/test/s3test"
)

// TestBackups backs up a claim, destroys its node with etcd and the checkpoint, and restores it on the other node.
func TestBackups(t *testing.T) {
	s := start(t, 2)
	s.values = fmt.Sprintf("backupStores: [{name: offsite, secret: offsite, s3: {endpoint: %q, bucket: %s, insecure: true}}]", s.startStore(t), s3test.Bucket)
	var doomed, spare *lab.Node
	storeReady := func(c *v1.Cluster) bool {
		return slices.ContainsFunc(c.GetStatus().GetBackupStores(), func(store *v1.BackupStoreStatus) bool { return store.GetState() == api.StoreReady })
	}
	s.do(t, "install", func(s step) {
		s.install("")
		s.apply(fmt.Sprintf(`---
{apiVersion: v1, kind: Secret, metadata: {name: offsite, namespace: %s}, stringData: {accessKeyID: %s, secretAccessKey: %s, passphrase: sesame}}`,
			namespace, s3test.AccessKeyID, s3test.SecretAccessKey))
		s.awaitInstalled()
		s.awaitCluster("a store that is Ready", storeReady)
		spare = s.otherNode()
		doomed = s.Nodes[1-slices.Index(s.Nodes, spare)]
	})
	s.do(t, "a claim in use is backed up twice", func(s step) {
		s.run("kubectl", "cordon", spare.Name)
		s.claim("files", "thin", "1Gi", "")
		s.startPod(pod{claim: "files"})
		s.run("kubectl", "uncordon", spare.Name)
		for _, name := range []string{"full", "increment"} {
			s.write("files")
			s.apply(`---
{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: ` + name + `},
  spec: {volumeSnapshotClassName: lvmplane-offsite, source: {persistentVolumeClaimName: files}}}`)
			s.run("kubectl", "wait", "volumesnapshot/"+name, "--for=jsonpath={.status.readyToUse}=true", "--timeout="+patience.String())
		}
		s.Log(s.cli("get", "backups", "-o", "wide"))
	})
	s.do(t, "its node, etcd and the checkpoint are destroyed", func(s step) {
		doomed.PowerCut()
		s.run("kubectl", "delete", "secret", "lvmplane-checkpoint", "--namespace", namespace)
		s.run("kubectl", "delete", "node", doomed.Name)
		s.run("kubectl", "delete", "pod", "files", "--force", "--grace-period=0", "--ignore-not-found")
		s.run("kubectl", "delete", "pvc", "files")
		s.awaitCluster("a control plane that has no volume, and has listed the store", func(c *v1.Cluster) bool {
			status := c.GetStatus()
			return storeReady(c) && !status.GetRecovering() && status.GetNodes().GetReady() == 1 && status.GetVolumes().GetVolumes() == 0
		})
	})
	s.do(t, "one command brings the claim back on the other node", func(s step) {
		s.Log(s.cli("backup", "restore-claims", "default"))
		if node := s.startPod(pod{claim: "files"}).Spec.NodeName; node != spare.Name {
			s.Errorf("the pod is on %s, want %s", node, spare.Name)
		}
		s.expectData("files", s.sums["files"])
	})
}

// startStore starts an S3 server, and returns its URL on the lab's bridge, where the API server also is.
func (s *suite) startStore(t *testing.T) string {
	server := s3test.Start(t, s3test.Rclone)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", net.JoinHostPort(s.bridgeHost(), "0"))
	if err != nil {
		t.Fatal(err)
	}
	// The proxy keeps the Host header, which is signed.
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: server.Address}))
	_ = front.Listener.Close() // it has never been used
	front.Listener = listener
	front.Start()
	t.Cleanup(func() {
		front.CloseClientConnections()
		front.Close()
	})
	return front.URL
}
