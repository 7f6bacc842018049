//go:build e2e

package e2e

import (
	"strings"
	"testing"
)

// TestUpkeep keeps volumes in shape while their pods use them.
func TestUpkeep(t *testing.T) {
	s := start(t, 1)
	s.do(t, "install", install)
	s.do(t, "a claim grows ahead of its writer", growsAheadOfWriter)
	s.do(t, "a claim is rolled back", rollsBackAndForth)
}

// growsAheadOfWriter writes 128 MiB to a claim of 96 MiB, a MiB a second. The low threshold allows for an emulated node.
func growsAheadOfWriter(s step) {
	s.claim("filling", "thick", "96Mi", "")
	s.run("kubectl", "annotate", "pvc/filling", "lvmplane.io/grow-threshold=40%", "lvmplane.io/grow-step=100%", "lvmplane.io/grow-limit=256Mi")
	s.startPod(pod{claim: "filling"})
	s.write("filling")
	// The script ends, and fails the step, at the first write that is refused.
	s.Log(s.in("filling", `i=0; while [ $i -lt 128 ]; do dd if=/dev/zero of=/data/part$i bs=1M count=1 conv=fsync; i=$((i + 1)); sleep 1; done; df -m /data`))
	s.expectData("filling", s.sums["filling"])

	s.run("kubectl", "wait", "pvc/filling", "--for=jsonpath={.status.capacity.storage}=256Mi", "--timeout="+patience.String())
	s.await("a warning that the limit is reached", func() error {
		events := s.run("kubectl", "events", "--for", "pvc/filling")
		return unless(strings.Contains(events, "GrowthLimitReached"), events)
	})
	s.Log("\n" + s.cli("describe", "claim", "default/filling"))
	s.run("kubectl", "delete", "pod", "filling")
}
