package cli_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/test/cluster"
	"github.com/lvmplane/lvmplane/test/host"
)

const disk = 10 * quantity.Gi

func awaitDevice(c *cluster.Cluster, key, state string) {
	c.WaitDevices(key+" is "+state, func(devices map[string]*v1.Device) bool { return devices[key].GetState() == state })
}

func TestFromDryRunToWipe(t *testing.T) {
	c := cluster.Start(t, cluster.Options{})
	a := c.AddSimulated("a", disk, quantity.Gi)
	used := a.Host.AddDisk(&v1.Disk{SizeBytes: disk, Signatures: []*v1.Signature{{Type: "ext4", Offset: 0x438, Label: "old\x1b[2Jdata"}}})
	c.AddSimulated("b", disk)
	c.WaitDevices("all disks are reported", func(devices map[string]*v1.Device) bool { return len(devices) == 4 })
	at(t, c.Replicas[0].API).replay("disks.txt")
	awaitDevice(c, "a/"+used, api.DeviceInUse)
}

func TestEvacuate(t *testing.T) {
	c, s := running(t, cluster.Options{}, `{deviceClasses: [{name: fast, devices: [{match: {}}]}]}`, disk, disk)
	s.run("volume create big --size 15Gi")
	s.fails("device evacuate a /dev/sim/disk-1", "does not fit")
	s.run("volume delete big")
	c.WaitVolumes("it is erased", func(volumes map[string]*v1.Volume) bool { return len(volumes) == 0 })
	s.run("volume create small --size 1Gi")
	s.run("device evacuate a /dev/sim/disk-1 --dry-run")
	for range 2 {
		if text := s.run("device evacuate a /dev/sim/disk-1"); !strings.Contains(text, "] 100%") || !strings.HasSuffix(text, "evacuated; it can be pulled\n") {
			t.Errorf("got:\n%s", text)
		}
	}
	if text := s.run("get device a/a-disk-1"); !strings.Contains(text, api.DeviceRetired) {
		t.Errorf("got:\n%s", text)
	}
}

func TestADeadDiskWithoutRAIDIsGivenUp(t *testing.T) {
	c, s := running(t, cluster.Options{}, `{deviceClasses: [{name: fast, devices: [{match: {}}]}]}`, disk, disk)
	s.run("volume create big --size 15Gi")
	c.Agents[0].Host.PullDisk("a-disk-1")
	awaitDevice(c, "a/a-disk-1", api.DeviceMissing)
	if text := s.run("describe node a"); !strings.Contains(text, "lvmplane device evacuate a DISK") {
		t.Errorf("got:\n%s", text)
	}
	s.fails("device evacuate a a-disk-1", "so big and the rest")
	s.run("volume delete big")
	if text := s.run("device evacuate a a-disk-1"); !strings.HasSuffix(text, "a-disk-1 on a was missing, and has left its volume group\n") {
		t.Errorf("got:\n%s", text)
	}
	if disks := len(c.Agents[0].Host.Groups()[0].PVs); disks != 1 {
		t.Errorf("the group has %d disks", disks)
	}
	c.WaitVolumes("it is gone", func(volumes map[string]*v1.Volume) bool { return len(volumes) == 0 })
}

func TestTheOnlyDiskOfAClassIsNotEvacuatedOnceItIsDead(t *testing.T) {
	c, s := running(t, cluster.Options{}, `{deviceClasses: [{name: fast, devices: [{match: {}}]}]}`, disk)
	s.run("volume create db --size 1Gi")
	c.Agents[0].Host.PullDisk("a-disk-1")
	awaitDevice(c, "a/a-disk-1", api.DeviceMissing)
	s.fails("device evacuate a a-disk-1", "lvmplane node remove a")
}

func TestStatusLeadsToReplacingADisk(t *testing.T) {
	c, s := running(t, cluster.Options{}, `{deviceClasses: [{name: safe, devices: [{match: {}}], layout: {type: raid1}}]}`, disk, disk)
	s.run("volume create db --size 1Gi")
	c.Agents[0].Host.PullDisk("a-disk-1")
	awaitDevice(c, "a/a-disk-1", api.DeviceMissing)
	if text := s.run("status"); !strings.Contains(text, "next: lvmplane describe node a") {
		t.Errorf("got:\n%s", text)
	}
	if text := s.run("describe node a"); !strings.Contains(text, "next: lvmplane device replace a") {
		t.Errorf("got:\n%s", text)
	}
	spare := c.Agents[0].Host.AddDisk(&v1.Disk{SizeBytes: disk})
	c.WaitDevices("the new disk is seen", func(devices map[string]*v1.Device) bool { return devices["a/"+spare] != nil })
	s.run("device replace a a-disk-1 " + spare)
	awaitDevice(c, "a/"+spare, api.DeviceInUse)
}

func TestADiskThatDiesDuringAnEvacuationIsReplaced(t *testing.T) {
	for dead, retired := range map[string][]string{"a-disk-1": {"a-disk-1"}, "a-disk-2": {"a-disk-2", "a-disk-1"}} {
		t.Run(dead, func(t *testing.T) {
			c, s := running(t, cluster.Options{}, `{deviceClasses: [{name: safe, devices: [{match: {}}], layout: {type: raid1}}]}`, disk, disk)
			s.run("volume create db --size 1Gi")
			machine := c.Agents[0].Host
			for range 2 {
				awaitDevice(c, "a/"+machine.AddDisk(&v1.Disk{SizeBytes: disk}), api.DeviceInUse)
			}
			// No extent moves until the disk has died.
			var died atomic.Bool
			machine.SetHook(func(_ context.Context, step simhost.Step) error {
				if step.Name == "pvmove" && !died.Load() {
					return errors.New("input/output error")
				}
				return nil
			})
			s.run("device evacuate a a-disk-1 --wait=false")
			s.fails("device replace a a-disk-2 a-disk-4", "one leaves at a time")
			machine.PullDisk(dead)
			awaitDevice(c, "a/"+dead, api.DeviceMissing)
			died.Store(true)

			s.run("device replace a " + dead + " a-disk-4")
			for _, id := range retired {
				c.WaitDevices(id+" has left", func(devices map[string]*v1.Device) bool {
					return devices["a/"+id] == nil || devices["a/"+id].GetState() == api.DeviceRetired
				})
			}
			vg := machine.Groups()[0]
			if len(vg.PVs) != 4-len(retired) || vg.LVs[0].Health != "" {
				t.Errorf("the group has %d disks, and its array is %+v", len(vg.PVs), vg.LVs[0])
			}
		})
	}
}

func TestDisksMoveToAnotherNode(t *testing.T) {
	c, s := running(t, cluster.Options{}, thinSpec)
	s.run("volume create db --size 1Gi")
	old, next := c.Agents[0], c.AddSimulated("b", quantity.Mi)
	old.Stop()
	old.Host.MoveDisks(next.Host)
	s.run("node remove a")
	if text := s.run("describe volume db"); !strings.Contains(text, "Lost") || !strings.Contains(text, "a (removed)") {
		t.Errorf("got:\n%s", text)
	}
	c.Poll("b sees the group", func() bool {
		text, _ := s.try("", "describe", "node", "b")
		return strings.Contains(text, "lvmplane node adopt b")
	})
	s.run("node adopt b")
	s.start("", "get", "volumes", "-w").await(t, `^db +Ready +1Gi +fast +b`)
	if text := s.run("volume manifests --node b"); !strings.Contains(text, "values:\n          - b\n") {
		t.Errorf("got:\n%s", text)
	}
}

func TestAdoptARealLogicalVolume(t *testing.T) {
	loop := host.Loop(t, quantity.Gi)
	group := "theirs" + strings.TrimPrefix(loop, "/dev/")
	lvm := func(args ...string) {
		host.Run(t, "lvm", append(args, "--devices", loop, "--config", "global/activation=0 backup/backup=0 backup/archive=0")...)
	}
	lvm("vgcreate", group, loop)
	lvm("lvcreate", "-an", "-Zn", "-L", "16m", "-n", "data", group)
	c := cluster.Start(t, cluster.Options{})
	c.AddReal("a", loop)
	c.Apply(`{deviceClasses: [{name: old, devices: [{volumeGroup: ` + group + `}], fsType: ext4}]}`)
	c.WaitReady(1)
	s := at(t, c.Replicas[0].API)

	adopt := "volume adopt a " + group + "/data --claim shop/db --block"
	s.run(adopt + " --dry-run")
	s.fails("get volume data", "not found")
	printed := s.run(adopt)
	id := cluster.Call(c, c.GetVolume, &v1.GetVolumeRequest{Volume: "data"}).GetVolume().GetId()
	for _, want := range []string{"volumeHandle: " + id, "namespace: shop", "storage: 16Mi", "volumeMode: Block"} {
		if !strings.Contains(printed, want) {
			t.Errorf("no %q in:\n%s", want, printed)
		}
	}
}
