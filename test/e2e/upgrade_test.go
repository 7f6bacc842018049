//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/lab"
)

// steadyWriter writes past the data and reads that back from the disk, about once a second, until anything fails.
// After each round it prints the node's uptime.
const steadyWriter = findData + `
while true; do
  read word </proc/sys/kernel/random/uuid
  echo $word | dd of=$f bs=4k seek=256 conv=sync,notrunc,fsync status=none
  dd if=$f bs=4k skip=256 count=1 iflag=direct status=none | grep -q $word
  read now idle </proc/uptime
  echo $now
  sleep 1
done`

// longestRound allows for a node whose one emulated processor is starting other pods.
const longestRound = 20 * time.Second

// TestUpgrade goes from the last release's chart and image to this checkout's, while pods write.
func TestUpgrade(t *testing.T) {
	released := strings.TrimSpace(host.Run(t, filepath.Join(host.Root(t), "scripts", "released-image")))
	s := start(t, 1, filepath.Join(released, "dist", "lvmplane-image.tar"))
	node, claims := s.Nodes[0].Name, []string{"files", "block"}
	var before *v1.Cluster
	s.do(t, "install the release", func(s step) {
		// It has no Lease.
		values := s.file(strings.Replace(labValues, "--kube-lease=90s, ", "", 1))
		s.run("helm", "install", "lvmplane", filepath.Join(released, lab.Chart), "--namespace", namespace, "--create-namespace",
			"--values", values, "--set", "image.repository=localhost/lvmplane,image.tag=released")
		s.awaitInstalled()
		s.claim("files", "thin", "1Gi", "")
		s.claim("block", "thick", "64Mi", "volumeMode: Block")
		for _, claim := range claims {
			s.startPod(pod{claim: claim, block: claim == "block", script: steadyWriter})
			s.sums[claim] = s.in(claim, findData+`dd if=/dev/urandom of=$f bs=1M count=1 iflag=fullblock conv=notrunc,fsync; `+sumData)
		}
		s.cli("node", "cordon", node)
		before = s.awaitHealthy()
	})
	upgradeWith := func(values string) func(step) {
		return func(s step) {
			s.install(values)
			s.awaitRollout(1)
			if images := s.run("kubectl", "--namespace", namespace, "get", "pods", "-o", "jsonpath={..image}"); strings.Contains(images, "released") {
				s.Errorf("the pods' images are %s", images)
			}
			s.expectSameHistory(before)
			got, err := s.api.nodes.GetNode(s.ctx, &v1.GetNodeRequest{Name: node})
			s.must(err)
			if !got.GetNode().GetCordoned() {
				s.Error("the node's cordon was lost")
			}
			s.awaitVolumes(api.VolumeReady, claims...)
			for _, claim := range claims {
				s.expectSteady(claim)
				s.expectData(claim, s.sums[claim])
			}
		}
	}
	s.do(t, "upgrade", upgradeWith(""))
	s.do(t, "etcd leaves the host folder", upgradeWith("etcd: {location: pod}"))
	s.do(t, "what the release mounted grows, and is removed", func(s step) {
		s.cli("node", "uncordon", node)
		expansion(s)
		s.expectSteady("files")
		fullUninstall(s)
	})
}

// expectSteady checks that a steadyWriter has never failed or stalled, from its start until now.
func (s step) expectSteady(name string) {
	s.Helper()
	rounds := strings.Fields(s.run("kubectl", "logs", name))
	rounds = append(rounds, s.in(name, "cut -d ' ' -f 1 /proc/uptime"))
	var longest, last time.Duration
	for i, round := range rounds {
		seconds, err := strconv.ParseFloat(round, 64)
		if err != nil {
			s.Fatalf("pod %s has printed %q", name, rounds[i:])
		}
		now := time.Duration(seconds * float64(time.Second))
		if i > 0 {
			longest = max(longest, now-last)
		}
		last = now
	}
	restarts := s.awaitPod(name, 0).Status.ContainerStatuses[0].RestartCount
	summary := fmt.Sprintf("pod %s: %d restarts, %d rounds, the longest of %s", name, restarts, len(rounds)-1, longest.Round(time.Millisecond))
	if restarts > 0 || len(rounds) < 2 || longest > longestRound {
		s.Error(summary)
	} else {
		s.Log(summary)
	}
}
