//go:build e2e

package e2e

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lvmplane/lvmplane/test/lab"
)

const ledger = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ledger}
spec:
  selector: {matchLabels: {app: ledger}}
  template:
    metadata: {labels: {app: ledger}}
    spec:
      terminationGracePeriodSeconds: 1
      automountServiceAccountToken: false
      containers:
        - name: app
          image: ` + lab.BusyboxImage + `
          resources: {requests: {cpu: 75m}}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], storageClassName: lvmplane-thin, resources: {requests: {storage: 1Gi}}}
`

// rollsBackAndForth takes a StatefulSet's claim back to a VolumeSnapshot, and then forth to what that has saved.
func rollsBackAndForth(s step) {
	const pod, claim = "ledger-0", "data-ledger-0"
	s.apply(ledger)
	s.awaitPod(pod, 0)
	s.write(pod)
	monday := s.sums[pod]
	s.apply(`
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata: {name: monday}
spec:
  volumeSnapshotClassName: lvmplane
  source: {persistentVolumeClaimName: ` + claim + `}`)
	s.run("kubectl", "wait", "volumesnapshot/monday", "--for=jsonpath={.status.readyToUse}=true", "--timeout="+patience.String())
	s.write(pod)
	tuesday, before := s.sums[pod], s.volumeOf(claim).Spec

	rollBack := func(to, saveAs, want string) {
		old := s.awaitPod(pod, 0).UID
		s.Log("\n" + s.cli("volume", "rollback", "default/"+claim, "--to", to, "--save-as", saveAs, "--restart-pods", "--yes"))
		s.await("the next pod to run", func() error {
			p, err := s.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(s.ctx, pod, metav1.GetOptions{})
			if err != nil {
				return err
			}
			return unless(p.UID != old && podReady(*p), describePods(*p))
		})
		s.expectData(pod, want)
		if now := s.volumeOf(claim).Spec; now.ClaimRef.UID != before.ClaimRef.UID || now.CSI.VolumeHandle != before.CSI.VolumeHandle {
			s.Errorf("the PersistentVolume was %v, and is %v", before, now)
		}
	}
	rollBack("monday", "saved-tuesday", monday)
	rollBack("saved-tuesday", "saved-monday", tuesday)
	s.cli("snapshot", "delete", "saved-tuesday", "saved-monday")
	s.run("kubectl", "delete", "statefulset", "ledger")
}
