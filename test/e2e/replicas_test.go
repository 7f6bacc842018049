//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/test/lab"
)

// crowded lets replicas share a node, since the lab has too few for the chart's own rule.
const crowded = `
sidecars:
  resources: {requests: {cpu: 20m}}
controlPlane:
  resources: {requests: {cpu: 120m}}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector: {matchLabels: {app.kubernetes.io/component: controlplane}}
`

// apart is the chart's own rule. Given as a value, it keeps the chart from counting the nodes.
const apart = `
controlPlane:
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector: {matchLabels: {app.kubernetes.io/component: controlplane}}
`

// TestThreeReplicas takes one installation's records from one replica to three, through their troubles, and back to one.
func TestThreeReplicas(t *testing.T) {
	const three = "controlPlane: {replicas: 3}"
	s := start(t, 2)
	var first *v1.Cluster
	s.do(t, "install", func(s step) {
		install(s)
		first = s.awaitHealthy()
	})
	s.do(t, "three are refused where there is room for two", func(s step) {
		if err := s.InstallChart(s.ctx, namespace, labValues, three); err == nil || !strings.Contains(err.Error(), "2 nodes could run a replica") {
			s.Fatalf("got %v, want a refusal", err)
		}
		s.provision("files", "thick")
	})
	s.do(t, "a replica that would be Pending costs no pause", func(s step) {
		before, err := s.pods(api.ComponentControlPlane)
		s.must(err)
		if err := s.InstallChart(s.ctx, namespace, labValues, three, apart); err == nil || !strings.Contains(err.Error(), "lvmplane-replica-trial") {
			s.Fatalf("got %v, want the trial to fail", err)
		}
		s.run("helm", "rollback", "lvmplane", "--namespace", namespace)
		s.run("kubectl", "--namespace", namespace, "delete", "job", "lvmplane-replica-trial", "--cascade=foreground")
		after, err := s.pods(api.ComponentControlPlane)
		s.must(err)
		if len(after) != 1 || after[0].UID != before[0].UID || !podReady(after[0]) {
			s.Fatalf("the control plane was %s, and is %s", describePods(before...), describePods(after...))
		}
		s.awaitHealthy()
	})
	s.do(t, "one becomes three", func(s step) {
		s.values = crowded
		s.install(three)
		s.awaitRollout(3)
		s.expectSameHistory(first)
	})
	s.do(t, "a member whose Node is deleted replaces itself", func(s step) {
		node := s.nodeOfOneReplica()
		node.PowerCut()
		s.run("kubectl", "delete", "node", node.Name)
		s.await("three replicas on the other node", func() error {
			pods, err := s.pods(api.ComponentControlPlane)
			if err != nil {
				return err
			}
			return unless(len(pods) == 3 && !slices.ContainsFunc(pods, func(p corev1.Pod) bool { return !podReady(p) || p.Spec.NodeName == node.Name }), describePods(pods...))
		})
		s.must(node.Boot(s.ctx))
		s.expectSameHistory(first)
	})
	// The new member is let in, and the agents reach the next leader, only if all have taken up the new CA.
	s.do(t, "the CA changes, and the leader loses its data", func(s step) {
		s.changeCA(func() { s.run("kubectl", "--namespace", namespace, "delete", "secret", "lvmplane-tls") })
		s.awaitRollout(3)
		leader := s.awaitHealthy().GetStatus().GetLeader()
		s.run("kubectl", "--namespace", namespace, "delete", "--wait=false", "pv/"+leader, "pvc/data-"+leader, "pod/"+leader)
		s.provision("later", "thick")
		s.awaitRollout(3)
		s.awaitVolumes(api.VolumeReady, "files", "later")
	})
	s.do(t, "three become one", func(s step) {
		for _, values := range []string{"", "etcd: {location: pod}"} {
			s.install(values)
			s.awaitRollout(1)
			s.expectSameHistory(first)
		}
		s.run("kubectl", "delete", "pod", "files", "--ignore-not-found")
		s.startPod(pod{claim: "files"})
		s.expectData("files", s.sums["files"])
	})
	s.do(t, "uninstall", fullUninstall)
}

// nodeOfOneReplica returns a node whose loss leaves a quorum.
func (s step) nodeOfOneReplica() *lab.Node {
	s.Helper()
	pods, err := s.pods(api.ComponentControlPlane)
	s.must(err)
	replicas := map[string]int{}
	for _, p := range pods {
		replicas[p.Spec.NodeName]++
	}
	i := slices.IndexFunc(s.Nodes, func(node *lab.Node) bool { return replicas[node.Name] == 1 })
	if i < 0 {
		s.Fatalf("no node has just one replica: %s", describePods(pods...))
	}
	return s.Nodes[i]
}

// changeCA returns once the control plane has published the CA that change brings about.
func (s step) changeCA(change func()) {
	s.Helper()
	published := func() string {
		return s.run("kubectl", "--namespace", namespace, "get", "configmap", "lvmplane-ca", "-o", `jsonpath={.data.ca\.crt}`)
	}
	old := published()
	change()
	s.await("a new CA", func() error { return unless(published() != old, "the old one") })
}
