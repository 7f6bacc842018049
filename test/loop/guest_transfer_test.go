//go:build guest

package loop_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/kubelet"
)

const ki = 1 << 10

// place is a class on a node that other agents can reach.
type place struct {
	*machine
	g *agentv1.Group
}

func (p place) side() Side { return Side{Rig: p.Rig, Group: p.g} }

func bootPeer(t *testing.T, name string, disks ...string) *machine {
	t.Helper()
	m := boot(t, host.Borrow(t, disks...)...)
	m.Stop()
	m.listen(name)
	m.restart()
	return m
}

func (m *machine) class(class *agentv1.GroupConfig, paths ...string) place {
	m.t.Helper()
	class.TakeDisks = m.ids(paths...)
	return place{m, m.build(class)}
}

func chunked(class *agentv1.GroupConfig, chunk int64) *agentv1.GroupConfig {
	class.ThinPool.ChunkBytes = chunk
	return class
}

// poolStatus returns the fields of the kernel's status of the pool, after its start, length and type.
func (p place) poolStatus() []string {
	p.t.Helper()
	return strings.Fields(host.Run(p.t, "dmsetup", "status", p.poolDevice()))[3:]
}

func (p place) poolDevice() string {
	return lvm.DevicePath(p.g.GetName(), p.g.GetThinPool().GetName()) + "-tpool"
}

// sparse returns a tenant that has written nothing to a volume that reads as zeros.
func sparse(t *testing.T, path string, size int64) *tenant {
	t.Helper()
	w := fill(t, path, 4*ki)
	w.written = append(aligned(t, size)[:0], w.written...)[:size]
	return w
}

func (w *tenant) write(path string, at, size int64) {
	w.t.Helper()
	file := direct(w.t, path)
	defer file.Close()
	w.scramble(w.written[at : at+size])
	_, err := file.WriteAt(w.written[at:at+size], at)
	check(w.t, err)
}

// discard gives whole chunks back to the pool.
func (w *tenant) discard(path string, at, size int64) {
	w.t.Helper()
	file, span := direct(w.t, path), [2]int64{at, size}
	defer file.Close()
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), unix.BLKDISCARD, uintptr(unsafe.Pointer(&span))); errno != 0 {
		w.t.Fatal(errno)
	}
	clear(w.written[at : at+size])
}

// moveStaged moves block volume "v", which is staged, while it is written to.
// The pod is on its new node, and waits there, before the volume is.
func moveStaged(w *tenant, id string, from, to place, late func(path string), snapshots ...string) {
	t, path := w.t, filepath.Join(from.dir, "v", "device")
	t.Helper()
	move := Move(id, from.side(), to.side(), append(snapshots, "v")...)
	w.during(path, move.CatchUp)
	from.Send(move.Send(sealed))
	to.Send(move.Receive(complete))
	wantProblem(t, from.Result(id+"-send", retrying).GetProblem(), "InUse", "staged")
	late(path)
	staged := make(chan error, 1)
	go func() {
		staged <- kubelet.Volume{Node: to.csi, ID: "v", StagingPath: filepath.Join(to.dir, "v"), Capability: kubelet.Capability(kubelet.Block)}.Stage(t.Context())
	}()
	from.unstage("v")
	from.Result(id+"-send", done)
	to.Result(id+"-receive", done)
	err := kubelet.Volume{Node: from.csi, ID: "v", StagingPath: filepath.Join(from.dir, "v"), Capability: kubelet.Capability(kubelet.Block)}.Stage(t.Context())
	if err == nil || !strings.Contains(err.Error(), "Unavailable") || !strings.Contains(err.Error(), "sealed") {
		t.Errorf("staging the sealed source gives %v", err)
	}
	move.Commit()
	if err := <-staged; err != nil && !strings.Contains(err.Error(), "is not live yet") { // as on a slow machine
		t.Errorf("the stage that came early gives %v", err)
	}
	path = to.stage("v")
	w.verify("after move "+id, path)
}

func TestGuestTransfers(t *testing.T) {
	a, b := bootPeer(t, "a", "large1", "d1"), bootPeer(t, "b", "large2", "d2", "d3")
	small, large := a.class(chunked(Thin("c", 100), 64*ki), a.paths[0]), b.class(chunked(Thin("c", 100), 256*ki), b.paths[0])
	a.Do(Create(small.g, "v", 16*mi))
	path := a.stage("v")
	w := sparse(t, path, 16*mi)
	w.write(path, 4*mi, 2*mi)
	a.Do(Copy(small.g, "s", "v", 0))
	snapshot := &tenant{t: t, written: append([]byte(nil), w.written...)}
	w.discard(path, 4*mi+64*ki, 64*ki) // a part of one of the target's chunks

	moveStaged(w, "t1", small, large, func(path string) {
		w.write(path, 15*mi+4*ki, 8*ki)
		w.discard(path, 5*mi-64*ki, 640*ki)
	}, "s")
	equal(t, "the chunks left in the source's pool", strings.Split(small.poolStatus()[2], "/")[0], "0")
	equal(t, "its metadata snapshot", small.poolStatus()[3], "-")

	// The snapshot is restored into a larger thick volume, whose extents held other bytes.
	thick := a.class(Thick("k"), a.paths[1])
	host.Run(t, "dd", "if=/dev/urandom", "of="+a.paths[1], "bs=1M", "seek=8", "count=20", "oflag=direct", "status=none")
	Clone("t2", large.side(), thick.side(), "s", "restored", 20*mi).Commit()
	snapshot.written = append(snapshot.written, make([]byte, 4*mi)...)
	snapshot.verify("in the restored snapshot", a.stage("restored"))
	a.unstage("restored")

	moveStaged(w, "t3", large, thick, func(path string) { w.discard(path, 4*mi, 256*ki) })
	array := b.class(Laid(Thick("r"), "raid1", 1, 1), b.paths[1:]...)
	moveStaged(w, "t4", thick, array, func(path string) { w.write(path, 9*mi, 4*ki) })
	b.awaitSync("r")
	b.unstage("v")
}

// TestGuestTransferCorners takes minutes under emulation, and so runs only with LVMPLANE_LONG set.
func TestGuestTransferCorners(t *testing.T) {
	if os.Getenv("LVMPLANE_LONG") == "" {
		t.Skip("set LVMPLANE_LONG to run it")
	}
	pools := func(t *testing.T, edit func(*agentv1.GroupConfig)) (from, to place) {
		a, b, class := bootPeer(t, "a", "large1"), bootPeer(t, "b", "large2"), chunked(Thin("c", 80), 2*mi)
		edit(class)
		return a.class(Thin("c", 80), a.paths...), b.class(class, b.paths...)
	}
	t.Run("encrypted, with both agents restarted in each state", func(t *testing.T) {
		from, to := pools(t, func(*agentv1.GroupConfig) {})
		order := Create(from.g, "v", 32*mi)
		order.GetCreate().GetIdentity().Encrypted, order.GetCreate().GetIdentity().FsType = true, "ext4"
		from.Do(order)
		volume := func(p place) kubelet.Volume {
			return kubelet.Volume{Node: p.csi, ID: "v", StagingPath: filepath.Join(p.dir, "v"), Capability: kubelet.Capability("ext4"), Secrets: map[string]string{"passphrase": "open"}}
		}
		check(t, volume(from).Stage(t.Context()))
		file := filepath.Join(from.dir, "v", "file")
		check(t, os.WriteFile(file, []byte("early"), 0o600))
		move := Move("t", from.side(), to.side(), "v")
		restart := func() {
			from.restart()
			to.restart()
		}
		move.CatchUp()

		// An agent is killed while it holds the pool's metadata snapshot.
		from.Stop()
		host.Run(t, "dmsetup", "message", from.poolDevice(), "0", "reserve_metadata_snap")
		uuid := strings.TrimSpace(from.lvm("lvs", "--noheadings", "-o", "lv_uuid", from.g.GetName()+"/"+from.g.GetThinPool().GetName()))
		check(t, os.WriteFile(filepath.Join(from.Config.StateDir, "lvm", "metadata-snapshot."+uuid), nil, 0o600))
		from.restart() // The check comes at once, since the agent soon takes a snapshot of its own to measure the pool.
		equal(t, "the metadata snapshot", from.poolStatus()[3], "-")
		to.restart()

		check(t, os.WriteFile(file, []byte("a secret that came late"), 0o600))
		check(t, volume(from).Unstage(t.Context()))
		from.Do(move.Send(sealed))
		restart()
		move.Seal()
		restart()
		to.Do(move.Receive(agentv1.ReceiveState_RECEIVE_STATE_LIVE))
		restart()
		move.Commit()
		check(t, volume(to).Stage(t.Context()))
		equal(t, "the file", host.Run(t, "cat", filepath.Join(to.dir, "v", "file")), "a secret that came late")
		check(t, volume(to).Unstage(t.Context()))
		equal(t, "whether the target's disk has plain text", holds(t, to.paths[0], []byte("a secret that came late")), false)
	})
	t.Run("a pool that neither zeroes nor discards", func(t *testing.T) {
		from, to := pools(t, func(class *agentv1.GroupConfig) { class.Erase = false })
		to.Do(Create(to.g, "old", 32*mi))
		fill(t, to.stage("old"), 32*mi)
		to.unstage("old")
		to.Do(Delete(to.g, "old"))
		to.Stop()
		pool := to.g.GetName() + "/" + to.g.GetThinPool().GetName()
		to.lvm("lvchange", "--activate", "n", pool)
		to.lvm("lvchange", "--zero", "n", pool)
		to.lvm("lvchange", "--discards", "ignore", pool)
		to.restart()

		from.Do(Create(from.g, "v", 16*mi))
		path := from.stage("v")
		w := sparse(t, path, 16*mi)
		w.write(path, 3*mi, 4*mi)
		moveStaged(w, "t", from, to, func(path string) { w.discard(path, 4*mi, 2*mi+64*ki) })
		to.unstage("v")
	})
	t.Run("a volume that no pod has had is formatted where it arrives", func(t *testing.T) {
		a := bootPeer(t, "a", "large1", "large2")
		thin, thick := a.class(Thin("c", 80), a.paths[0]), a.class(Thick("k"), a.paths[1])
		host.Run(t, "dd", "if=/dev/urandom", "of="+a.paths[1], "bs=1M", "seek=5", "count=40", "oflag=direct", "status=none")
		for i, way := range [][2]place{{thick, thin}, {thin, thick}} {
			id := "v" + strconv.Itoa(i)
			a.Do(Create(way[0].g, id, 16*mi))
			move := Move("t"+id, way[0].side(), way[1].side(), id)
			move.Seal()
			move.Commit()
			a.stageAs(id, kubelet.Capability("ext4"))
		}

		// A pod that comes straight back gets the volume where it has moved to.
		move := Move("t", thin.side(), thick.side(), "v0")
		move.CatchUp()
		a.Send(move.Send(sealed))
		a.Result("t-send", retrying)
		check(t, os.WriteFile(filepath.Join(a.dir, "v0", "file"), []byte("last"), 0o600))
		a.unstage("v0")
		var pod sync.WaitGroup
		pod.Go(func() { a.stageAs("v0", kubelet.Capability("ext4")) })
		a.Result("t-send", done)
		move.Seal()
		move.Commit()
		pod.Wait()
		equal(t, "the file", host.Run(t, "cat", filepath.Join(a.dir, "v0", "file")), "last")
		a.unstage("v0")
		a.unstage("v1")
	})
	t.Run("an external origin, and an array as the source", func(t *testing.T) {
		a, b := bootPeer(t, "a", "large1"), bootPeer(t, "b", "d1", "d2")
		from, array := a.class(Thin("c", 60), a.paths...), b.class(Laid(Thick("r"), "raid1", 1, 1), b.paths...)
		vg := from.g.GetName()
		a.lvm("lvcreate", "--name", "origin", "--size", "8m", "--zero", "n", vg)
		w := fill(t, lvm.DevicePath(vg, "origin"), 8*mi)
		a.lvm("lvchange", "--activate", "n", "--permission", "r", vg+"/origin")
		a.lvm("lvcreate", "--snapshot", "--name", "thin", "--thinpool", from.g.GetThinPool().GetName(), vg+"/origin")
		a.Do(Adopt(a.Ask(Adoptable(vg+"/thin")).GetVolume(), "v"))
		a.stage("v")
		moveStaged(w, "t", from, array, func(path string) { w.write(path, mi, 4*ki) })
		moveStaged(w, "u", array, from, func(path string) { w.write(path, 2*mi, 4*ki) })
		a.unstage("v")
	})
}
