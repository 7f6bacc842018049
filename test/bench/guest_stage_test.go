//go:build guest

package bench

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/test/cluster"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/kubelet"
	"github.com/lvmplane/lvmplane/test/port"
)

var (
	rebootVolumes = flag.Int("reboot-volumes", 100, "how many volumes BenchmarkGuestReboot stages at once")
	stageFS       = flag.String("stage-fs", "xfs", "the file system in BenchmarkGuestReboot and BenchmarkGuestStageBeside")
	dirtyMiB      = flag.Int("dirty-mib", 400, "how much is dirty when BenchmarkGuestStageBeside takes a snapshot")
	erasedGiB     = flag.Int64("erased-gib", 16, "the size of the volume that BenchmarkGuestStageBeside erases")
)

// guestNode is a node whose thin class "main" lies on the guest's disk a.
type guestNode struct {
	*cluster.Cluster
	agent   *cluster.Agent
	node    csi.NodeClient
	metrics string
}

func startGuestNode(b *testing.B, moreClasses string, moreDevices ...string) *guestNode {
	n := &guestNode{Cluster: cluster.Start(b, cluster.Options{Processes: true, NodeTimeout: cluster.Patience}), metrics: port.Reserve(b)}
	n.agent = n.NewAgent("node")
	n.agent.Devices, n.agent.Flags = append(host.Borrow(b, "a"), moreDevices...), []string{"--http-endpoint", n.metrics}
	n.agent.Start()
	n.Apply(fmt.Sprintf("deviceClasses: [{name: main, default: true, devices: [{paths: [%s]}], thinPool: {overprovisionRatio: 20}}%s]", n.agent.Devices[0], moreClasses))
	n.WaitReady(1)
	n.node = n.agent.CSI()
	return n
}

// create makes a volume, as a clone if it is given a source.
func (n *guestNode) create(b *testing.B, source string) kubelet.Volume {
	req := &v1.CreateVolumeRequest{Name: strings.ToLower(rand.Text()), DeviceClass: "main", SizeBytes: quantity.Gi, FsType: *stageFS}
	if source != "" {
		req.Source = &v1.CreateVolumeRequest_SourceVolume{SourceVolume: source}
	}
	id := cluster.Call(n.Cluster, n.CreateVolume, req).GetVolume().GetId()
	return kubelet.Volume{Node: n.node, ID: id, StagingPath: b.TempDir(), Capability: kubelet.Capability(*stageFS)}
}

// formatted returns a volume that has been used, and is not staged.
func (n *guestNode) formatted(b *testing.B) kubelet.Volume {
	v := n.create(b, "")
	check(b, v.Stage(b.Context()))
	check(b, v.Unstage(b.Context()))
	return v
}

func (n *guestNode) lvm(b *testing.B, command string, args ...string) {
	host.Run(b, "lvm", append([]string{command, "--devices", strings.Join(n.agent.Devices, ",")}, args...)...)
}

// start starts the agent, and waits until it has read lvm2.
func (n *guestNode) start(b *testing.B) {
	n.agent.Start()
	n.Poll("the agent", func() bool {
		conn, err := kubelet.Dial(n.agent.CSISocket) // an old connection would wait out its back-off
		check(b, err)
		probe, err := csi.NewIdentityClient(conn).Probe(b.Context(), &csi.ProbeRequest{})
		check(b, conn.Close())
		return err == nil && probe.GetReady().GetValue()
	})
	n.node = n.agent.CSI()
}

// BenchmarkGuestReboot stages many thin volumes at once, from an inactive pool, against lvchange and mount typed for each.
// Its floor is one lvchange for all, and then the mounts. The agent also probes each with blkid, as the third baseline does.
func BenchmarkGuestReboot(b *testing.B) {
	host.NeedGuest(b)
	n := startGuestNode(b, "")
	volumes, group := []kubelet.Volume{n.formatted(b)}, n.agent.VGPrefix+"main"
	for len(volumes) < *rebootVolumes {
		volumes = append(volumes, n.create(b, volumes[0].ID))
	}
	shutDown := func() {
		n.agent.Stop()
		for _, v := range volumes {
			_ = unix.Unmount(v.StagingPath, 0) // it may not be mounted
		}
		n.lvm(b, "vgchange", "--activate", "n", group)
	}
	defer shutDown()
	options := map[string]string{"xfs": "nouuid"}[*stageFS] + ",defaults"
	byHand := func(perProcess int, probe bool) time.Duration {
		shutDown()
		return timed(func() {
			for some := range slices.Chunk(volumes, perProcess) {
				args := []string{"--activate", "y", "--ignoreactivationskip"}
				for _, v := range some {
					args = append(args, group+"/"+v.ID)
				}
				n.lvm(b, "lvchange", args...)
				for _, v := range some {
					device := "/dev/" + group + "/" + v.ID
					if probe {
						host.Run(b, "blkid", "--probe", device)
					}
					host.Run(b, "mount", "-o", options, device, v.StagingPath)
				}
			}
		})
	}
	plain := func() time.Duration { return byHand(1, false) }
	probed := func() time.Duration { return byHand(1, true) }
	floor := func() time.Duration { return byHand(len(volumes), false) }
	floor() // a clone's first mount copies what it writes to
	compareWith(b, 1, func() time.Duration {
		shutDown()
		n.start(b)
		const metric = "lvmplane_agent_lvm_duration_seconds"
		processes, before := scrape(b, n.metrics, metric), stat(b, n.agent.PID())
		defer func() {
			const tick = time.Second / 100
			after := stat(b, n.agent.PID())
			b.ReportMetric(scrape(b, n.metrics, metric)-processes, "processes")
			b.ReportMetric(1000*(after.CPUTime()-before.CPUTime()), "agent-cpu-ms")
			reportTime(b, tick*time.Duration(after.CUTime+after.CSTime-before.CUTime-before.CSTime), "programs-cpu")
		}()
		return timed(func() {
			var calls errgroup.Group
			for _, v := range volumes {
				v.Node = n.node
				calls.Go(func() error { return v.Stage(b.Context()) })
			}
			check(b, calls.Wait())
		})
	}, baseline{"plain", plain}, baseline{"floor", floor}, baseline{"probed", probed})
}

// running reports whether some process's command line starts with these words.
func running(words ...string) bool {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if text, _ := os.ReadFile(file); strings.HasPrefix(string(text), strings.Join(words, "\x00")) { // it may have ended
			return true
		}
	}
	return false
}

// repeatThinCheck makes each check of a pool last while a file exists, as that of a large pool would. The check makes a second file.
func repeatThinCheck(b *testing.B) (while, begun string) {
	dir, program := b.TempDir(), host.Run(b, "sh", "-c", "command -v thin_check")
	while, begun = filepath.Join(dir, "while"), filepath.Join(dir, "begun")
	script := fmt.Sprintf("#!/bin/sh\nwhile [ -e %[1]s ]; do : >%[2]s; %[3]s \"$@\"; done\nexec %[3]s \"$@\"\n", while, begun, program)
	check(b, os.WriteFile(filepath.Join(dir, "thin_check"), []byte(script), 0o755))
	b.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return while, begun
}

// BenchmarkGuestStageBeside times a stage that starts during other work on its node, against one on the idle node.
// It also reports how often that work outlasted the stage.
func BenchmarkGuestStageBeside(b *testing.B) {
	host.NeedGuest(b)
	while, begun := repeatThinCheck(b)
	thick, checked := host.Borrow(b, "b")[0], host.Loop(b, quantity.Gi)
	n := startGuestNode(b, fmt.Sprintf(", {name: thick, devices: [{paths: [%s]}]}, {name: checked, devices: [{paths: [%s]}], thinPool: {}}", thick, checked), thick, checked)
	volume := n.formatted(b)
	// Begin starts the work. What it returns says whether that still runs, and then waits for its end.
	beside := func(b *testing.B, begin func() (end func() bool)) {
		const rounds = 3
		var outlasted float64
		stage := func() { check(b, volume.Stage(b.Context())) }
		compareWith(b, rounds, func() time.Duration {
			end := begin()
			took := timed(stage)
			if end() {
				outlasted++
			}
			check(b, volume.Unstage(b.Context()))
			return took
		}, baseline{"idle", func() time.Duration {
			defer func() { check(b, volume.Unstage(b.Context())) }()
			return timed(stage)
		}})
		b.ReportMetric(100*outlasted/rounds, "%outlasted")
	}

	b.Run("snapshot", func(b *testing.B) {
		source := n.create(b, "")
		check(b, source.Stage(b.Context()))
		defer func() { check(b, source.Unstage(b.Context())) }()
		check(b, os.WriteFile("/proc/sys/vm/dirty_background_ratio", []byte("50"), 0))
		check(b, os.WriteFile("/proc/sys/vm/dirty_ratio", []byte("60"), 0))
		beside(b, func() func() bool {
			host.Run(b, "dd", "if=/dev/zero", "of="+filepath.Join(source.StagingPath, "dirty"), "bs=1M", fmt.Sprint("count=", *dirtyMiB), "conv=notrunc", "status=none")
			ended := make(chan error, 1)
			go func() {
				_, err := n.CreateSnapshot(b.Context(), &v1.CreateSnapshotRequest{Name: strings.ToLower(rand.Text()), SourceVolume: source.ID})
				ended <- err
			}()
			n.Poll("the flush", func() bool { return running("sync", "-f") || len(ended) > 0 })
			return func() bool {
				defer func() { check(b, <-ended) }()
				return len(ended) == 0
			}
		})
	})
	b.Run("erasure", func(b *testing.B) {
		beside(b, func() func() bool {
			req := &v1.CreateVolumeRequest{Name: "erased", DeviceClass: "thick", SizeBytes: *erasedGiB * quantity.Gi, Block: true}
			id := cluster.Call(n.Cluster, n.CreateVolume, req).GetVolume().GetId()
			device := "/dev/" + n.agent.VGPrefix + "thick/" + id
			cluster.Call(n.Cluster, n.DeleteVolume, &v1.DeleteVolumeRequest{Volume: id})
			n.Poll("the erasure", func() bool { return exists(device) })
			return func() bool {
				defer n.WaitVolumes("the erasure's end", func(all map[string]*v1.Volume) bool { return all[id] == nil })
				return exists(device)
			}
		})
	})
	b.Run("check", func(b *testing.B) {
		cluster.Call(n.Cluster, n.CreateVolume, &v1.CreateVolumeRequest{Name: "checked", DeviceClass: "checked", SizeBytes: smallVolume, Block: true})
		group := n.agent.VGPrefix + "checked"
		beside(b, func() func() bool {
			n.agent.Stop()
			n.lvm(b, "vgchange", "--activate", "n", group)
			check(b, os.WriteFile(while, nil, 0o600))
			n.start(b)
			n.Poll("the check", func() bool { return exists(begun) })
			volume.Node = n.node
			check(b, volume.Stage(b.Context())) // a new agent's first mount takes longer
			check(b, volume.Unstage(b.Context()))
			return func() bool {
				check(b, os.Remove(while))
				n.Poll("the pool", func() bool {
					pools, _ := filepath.Glob("/dev/mapper/" + strings.ReplaceAll(group, "-", "--") + "-*-tpool")
					return len(pools) > 0
				})
				cluster.Call(n.Cluster, n.CreateVolume, &v1.CreateVolumeRequest{Name: strings.ToLower(rand.Text()), DeviceClass: "checked", SizeBytes: smallVolume, Block: true})
				check(b, os.Remove(begun))
				return true
			}
		})
	})
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
