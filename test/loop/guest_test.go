//go:build guest

package loop_test

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/test/host"
)

func TestGuestContract(t *testing.T) {
	host.NeedGuest(t)
	realContract(t, false).thin()
	realContract(t, false).batches(false)
}

func zeros(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }

func TestGuestThickVolumeIsErased(t *testing.T) {
	m := boot(t, scsi(t, 1)...)
	m.Config.HostLVM = true // the guest is its own host
	m.restart()
	g := m.build(Thick("c", m.ids(m.paths...)...))
	size := g.GetUsableBytes()
	m.Do(Create(g, "a", size))
	device := m.stage("a")
	tenant := fill(t, device, size)

	// A bound device node is not open, so only the mount table shows that it is in use.
	wantProblem(t, m.Try(Delete(g, "a")).GetProblem(), "InUse", "staged")
	m.unstage("a")
	m.lvm("lvchange", "--activate", "y", "--ignoreactivationskip", g.GetName()+"/a")
	device = "/dev/" + g.GetName() + "/a"
	opened := direct(t, device)
	wantProblem(t, m.Try(Delete(g, "a")).GetProblem(), "InUse", "open")
	check(t, opened.Close())
	tenant.verify("after two refused deletes", device)

	order := Delete(g, "a")
	order.GetDelete().Acknowledged = true // udev may have it open for a moment
	m.Do(order)
	m.Do(Create(g, "b", size))
	device = m.stage("b")
	equal(t, "reading zeros", zeros(read(t, device, size)), true)

	// Without erasure the bytes stay, but not a signature, and no question is asked.
	host.Run(t, "mkfs.ext4", "-q", "-E", "nodiscard", device)
	m.unstage("b")
	order = Delete(g, "b")
	order.GetDelete().Erase = false
	m.Do(order)
	m.Do(Create(g, "c", size))
	equal(t, "the signatures on a new volume", host.Run(t, "wipefs", m.stage("c")), "")
}

// TestGuestOwnWorkCausesNoScan runs udev, which answers each write to a disk with an event.
func TestGuestOwnWorkCausesNoScan(t *testing.T) {
	host.NeedGuest(t)
	t.Setenv("DM_DISABLE_UDEV", "") // so that it is put back
	check(t, os.Unsetenv("DM_DISABLE_UDEV"))
	host.Run(t, "sh", "-c", "SYSTEMD_IGNORE_CHROOT=1 /lib/systemd/systemd-udevd --daemon --resolve-names=never >/dev/null 2>&1")
	t.Cleanup(func() { host.Run(t, "udevadm", "control", "--exit") })
	m := boot(t, host.Borrow(t, "large1")...)
	g := m.build(Thin("c", 90, m.ids(m.paths...)...))
	m.Config.ScanInterval = time.Hour
	host.Run(t, "udevadm", "settle")
	m.restart()
	m.Configure(func(*agentv1.Config) {})
	before := m.processes()
	m.Do(Create(g, "a", 64*mi))
	m.Do(Copy(g, "b", "a", 0))
	device := m.stage("a")
	_, err := m.csi.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: "a", VolumePath: device})
	check(t, err)
	m.unstage("a")
	host.Run(t, "udevadm", "settle")
	beats := m.Seen().Heartbeats
	m.Await("two heartbeats", func(s Seen) bool { return s.Heartbeats >= beats+2 })
	if want := (map[string]uint64{"fullreport": before["fullreport"], "lvcreate": 2, "lvchange": 2}); !maps.Equal(m.processes(), want) {
		t.Errorf("the processes were %v, want %v", m.processes(), want)
	}
}

func TestGuestPoolIsFilled(t *testing.T) {
	m := boot(t, host.Borrow(t, "large1")...)
	class := Thin("c", 50, m.ids(m.paths...)...)
	class.SpareBytes, class.ThinPool.ChunkBytes, class.ThinPool.MetadataBytes = 44*mi, 256<<10, 4*mi
	g := m.build(class)
	pool := g.GetThinPool()
	equal(t, "the pool", [3]int64{pool.GetSizeBytes(), pool.GetChunkBytes(), pool.GetMetadataSizeBytes()}, [3]int64{40 * mi, 256 << 10, 4 * mi})

	// More than the pool holds at first: the write goes through only if it grows.
	m.Do(Create(g, "a", 200*mi))
	device := m.stage("a")
	tenant := fill(t, device, 52*mi)
	const most = 72 * mi // the disk, less the spare space, the metadata, and as much again
	m.AwaitGroup("c", "room again", func(g *agentv1.Group) bool { return g.GetUsableBytes() > 64*mi && g.GetFull() == nil })
	tenant.verify("after the pool has grown", device)

	tenant = fill(t, device, most)
	g = m.AwaitGroup("c", "a full pool", func(g *agentv1.Group) bool {
		return g.GetHealth().GetReason() == "PoolFull" && g.GetUsableBytes() == most
	})
	wantProblem(t, g.GetFull(), "PoolFull")
	equal(t, "the health through CSI", m.health("a"), "DEGRADED PoolFull")
	wantProblem(t, m.Try(Create(g, "b", 8*mi)).GetProblem(), "NoSpace", "full")
	equal(t, "the volume's use", m.Seen().Volumes["a"].GetUsedBytes(), most)
	tenant.verify("in a full pool", device)

	// After a reboot it can be emptied, and the next tenant gets its chunks zeroed.
	m.unstage("a")
	m.Stop()
	m.lvm("vgchange", "--activate", "n", g.GetName())
	m.restart()
	m.Do(Delete(g, "a"))
	m.AwaitGroup("c", "room again", func(g *agentv1.Group) bool { return g.GetFull() == nil && g.GetHealth() == nil })
	m.Do(Create(g, "b", 8*mi))
	device = m.stage("b")
	fill(t, device, 4096)
	equal(t, "reading zeros in the rest of a chunk", zeros(read(t, device, mi)[4096:]), true)

	m.unstage("b")
	m.Do(Delete(g, "b"))
	m.Configure(func(c *agentv1.Config) { c.Groups, c.RemoveGroups = nil, []string{g.GetUuid()} })
	equal(t, "the signatures after removal", host.Run(t, "wipefs", m.paths[0]), "")
}

func TestGuestPulledDiskRecovers(t *testing.T) {
	for _, class := range []*agentv1.GroupConfig{Thick("thick"), Thin("thin", 50)} {
		t.Run(class.GetDeviceClass(), func(t *testing.T) {
			m := boot(t, scsi(t, 1)...)
			class.TakeDisks = m.ids(m.paths...)
			g := m.build(class)
			m.Do(Create(g, "a", 8*mi))
			device := m.stage("a")
			tenant := fill(t, device, 4*mi)

			putBack := pull(t, m.paths[0])
			m.Await("the loss", func(s Seen) bool { return s.Group(g.GetDeviceClass()) == nil && len(s.Volumes) == 0 })
			file := direct(t, device)
			if _, err := file.WriteAt(aligned(t, 4096), 6*mi); err == nil {
				t.Error("a write to a pulled disk has succeeded")
			}
			_ = file.Close()
			putBack()
			m.Await("the volume", func(s Seen) bool { return s.Volumes["a"] != nil })
			m.unstage("a") // the pod is restarted
			m.Await("good health", func(s Seen) bool {
				g := s.Group(g.GetDeviceClass())
				return g.GetHealth() == nil && g.GetFull() == nil && s.Volumes["a"].GetHealth() == nil
			})
			device = m.stage("a")
			tenant.verify("once the disk is back", device)
			fill(t, device, 8*mi).verify("after new writes", device)
		})
	}
}

// TestGuestAdoption makes volumes with the names and lvcreate arguments that TopoLVM and OpenEBS use.
func TestGuestAdoption(t *testing.T) {
	m := boot(t, host.Borrow(t, "large1", "large2")...)
	const uid, pvc = "3c1f6d0e-8a52-4b7e-9d10-5b6a7c8d9e0f", "pvc-7d1c2b3a-4e5f-4a6b-8c7d-9e0f1a2b3c4d"
	topo, ebs := unique(), unique()
	m.lvm("vgcreate", topo, m.paths[0])
	m.lvm("vgcreate", ebs, m.paths[1])
	m.lvm("lvcreate", "-T", "-n", "pool0", "-L", "64m", topo)
	m.lvm("lvcreate", "-T", topo+"/pool0", "-n", uid, "-V", "32m", "-W", "y", "-y")
	m.lvm("lvcreate", "-T", topo+"/pool0", "-n", "other", "-V", "100m", "-W", "y", "-y")
	m.lvm("lvcreate", "-L", "16m", "-n", pvc, ebs, "-y")
	m.lvm("lvcreate", "--snapshot", "--name", "snap", "--permission", "r", "--size", "4m", ebs+"/"+pvc)
	files := t.TempDir()
	check(t, os.WriteFile(filepath.Join(files, "file"), []byte("from before"), 0o644))
	host.Run(t, "mkfs.ext4", "-q", "-d", files, "/dev/"+topo+"/"+uid)
	m.lvm("lvchange", "--activate", "n", topo+"/"+uid)
	tenant := fill(t, "/dev/"+ebs+"/"+pvc, mi)

	m.Ask(Adoptable(topo + "/" + uid)) // has the groups read
	thin, thick := Thin("topo", 90), Thick("ebs")
	thin.ExistingGroup, thin.ThinPool.ExistingPool, thick.ExistingGroup = topo, "pool0", ebs
	topoGroup, ebsGroup := m.build(thin), m.build(thick)
	equal(t, "the pool, and others' share of it", [2]int64{topoGroup.GetUsableBytes(), topoGroup.GetForeignThinBytes()}, [2]int64{64 * mi, 132 * mi})
	wantProblem(t, m.Ask(Adoptable(topo+"/pool0")).GetProblem(), "NotAdoptable")
	wantProblem(t, m.Ask(Adoptable(ebs+"/"+pvc)).GetProblem(), "NotAdoptable", "snapshot")
	m.lvm("lvremove", "-y", ebs+"/snap")

	lv := m.Ask(Adoptable(topo + "/" + uid)).GetVolume()
	equal(t, "the file system", lv.GetIdentity().GetFsType(), "ext4")
	equal(t, "what a dry run has tagged or activated", m.lvm("lvs", "--noheadings", "-o", "lv_tags,lv_active", topo+"/"+uid), "")
	m.Do(Adopt(lv, "a"))
	m.Do(Copy(topoGroup, "clone", "a", 32*mi))
	m.stageAs("clone", &csi.VolumeCapability{AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}}})
	text, err := os.ReadFile(filepath.Join(m.dir, "clone", "file"))
	check(t, err)
	equal(t, "the file", string(text), "from before")

	m.Do(Adopt(m.Ask(Adoptable(ebs+"/"+pvc)).GetVolume(), "b"))
	m.Do(Grow(ebsGroup, "b", 24*mi))
	tenant.verify("after adoption", m.stage("b"))
	m.Configure(func(c *agentv1.Config) { c.RemoveGroups = []string{topoGroup.GetUuid(), ebsGroup.GetUuid()} })
	equal(t, "the removals that it asked leave for", m.Seen().Confirms, 0)

	m.lvm("lvchange", "--zero", "n", topo+"/pool0")
	m.rescan()
	wantProblem(t, m.Try(Create(topoGroup, "new", 8*mi)).GetProblem(), "NoSpace", "--zero y")
	m.Configure(func(c *agentv1.Config) { c.Groups[0].Erase = false })
	m.Do(Create(topoGroup, "new", 8*mi))

	equal(t, "the groups' tags", m.lvm("vgs", "--noheadings", "-o", "vg_tags"), "")
	equal(t, "the other volume", m.lvm("lvs", "--noheadings", "-o", "lv_size,lv_tags", topo+"/other"), "100.00m")
}

func TestGuestTenantsPhysicalVolumeIsNeverSeen(t *testing.T) {
	m := boot(t, host.Borrow(t, "large1")...)
	g := m.build(Thick("c", m.ids(m.paths...)...))
	m.Do(Create(g, "a", 80*mi))
	m.stage("a")
	// The tenant makes a group that looks like this node's own.
	nested := "/dev/" + g.GetName() + "/a"
	host.Run(t, "lvm", "vgcreate", "--devices", nested, "--config", "devices{scan_lvs=1} backup{backup=0 archive=0}",
		"--addtag", "lvmplane/cluster=lvmplane", "--addtag", "lvmplane/node=n", "--addtag", "lvmplane/class=nested", "nested", nested)

	m.Config.Devices = nil // all of the guest's disks, which it only reads
	m.Configure(func(c *agentv1.Config) { c.Mode = agentv1.Mode_MODE_UNMANAGED })
	m.restart()
	status := m.Seen().Status
	equal(t, "the nested group", m.Seen().Group("nested"), nil)
	if slices.ContainsFunc(status.GetDisks(), func(d *v1.Disk) bool { return d.GetVgName() == "nested" || d.GetSizeBytes() == 80*mi }) {
		t.Errorf("a volume is offered as a disk: %v", status.GetDisks())
	}
}
