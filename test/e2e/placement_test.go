//go:build e2e

package e2e

import (
	"slices"
	"testing"

	"github.com/lvmplane/lvmplane/test/lab"
)

// With default values, the control plane leaves a node that is drained, and one that dies, with nobody acting.
func TestNodeWork(t *testing.T) {
	s := start(t, 2)
	var first, second *lab.Node
	s.do(t, "install", func(s step) {
		install(s)
		second = s.otherNode()
		first = s.Nodes[1-slices.Index(s.Nodes, second)]
	})
	provisionsOn := func(s step, claim string, node *lab.Node) {
		if got := s.provision(claim, "thick"); got != node.Name {
			s.Fatalf("the pod is on %s, want %s", got, node.Name)
		}
	}
	s.do(t, "the control plane's node is drained", func(s step) {
		before := s.awaitHealthy()
		s.run("kubectl", "drain", first.Name, "--ignore-daemonsets", "--delete-emptydir-data")
		provisionsOn(s, "after-drain", second)
		s.run("kubectl", "uncordon", first.Name)
		s.expectSameHistory(before)
	})
	s.do(t, "its next node dies and is deleted", func(s step) {
		second.PowerCut()
		s.run("kubectl", "delete", "node", second.Name)
		provisionsOn(s, "after-death", first)
	})
}
