//go:build guest

package loop_test

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/socket"
	"github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/kubelet"
	"github.com/lvmplane/lvmplane/test/noise"
)

// machine is a node with device-mapper, and its CSI socket.
type machine struct {
	*node
	dir string
	csi csi.NodeClient
}

func boot(t *testing.T, paths ...string) *machine {
	t.Helper()
	m := prepareMachine(t, paths...)
	m.restart()
	return m
}

// prepareMachine returns a machine whose agent has not been started.
func prepareMachine(t *testing.T, paths ...string) *machine {
	t.Helper()
	host.NeedGuest(t)
	m := &machine{dir: t.TempDir(), node: prepare(t, paths...)}
	m.Config.NoActivation = false
	conn, err := kubelet.Dial(m.dir+"/csi", grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	m.csi = csi.NewNodeClient(conn)
	return m
}

func (m *machine) restart() {
	m.t.Helper()
	m.Stop()
	listener, err := socket.Listen(m.dir + "/csi")
	check(m.t, err)
	m.Config.CSI = listener
	m.node.restart()
}

// stage stages a volume as a block device, and returns its path.
func (m *machine) stage(id string) string {
	m.t.Helper()
	m.stageAs(id, kubelet.Capability(kubelet.Block))
	return filepath.Join(m.dir, id, "device")
}

func (m *machine) stageAs(id string, capability *csi.VolumeCapability) {
	m.t.Helper()
	path := filepath.Join(m.dir, id)
	capability.AccessMode = &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER}
	check(m.t, kubelet.Volume{Node: m.csi, ID: id, StagingPath: path, Capability: capability}.Stage(m.t.Context()))
	m.t.Cleanup(func() { // if it is still staged
		_, _ = syscall.Unmount(path+"/device", syscall.MNT_DETACH), syscall.Unmount(path, syscall.MNT_DETACH)
	})
}

func (m *machine) unstage(id string) {
	m.t.Helper()
	check(m.t, kubelet.Volume{Node: m.csi, ID: id, StagingPath: filepath.Join(m.dir, id)}.Unstage(m.t.Context()))
}

func (m *machine) awaitSync(class string) {
	m.t.Helper()
	m.rescan()
	m.AwaitGroup(class, "a whole array", func(g *agentv1.Group) bool {
		return g.GetHealth() == nil && g.GetRaid().GetSyncPercent() == 100 && !g.GetRaid().GetDegraded()
	})
}

func (m *machine) active(id string) bool {
	_, err := os.Stat(lvm.DevicePath(m.Seen().Group("c").GetName(), id))
	return err == nil
}

// awaitInactive looks again at each heartbeat, since no report says what is active.
func (m *machine) awaitInactive(ids ...string) {
	m.t.Helper()
	m.Await("idle volumes to be deactivated", func(agenttest.Seen) bool { return !slices.ContainsFunc(ids, m.active) })
}

// health returns what CSI says is wrong with a volume.
func (m *machine) health(id string) string {
	m.t.Helper()
	resp, err := m.csi.NodeGetVolumeHealth(m.t.Context(), &csi.NodeGetVolumeHealthRequest{VolumeId: id})
	check(m.t, err)
	var words []string
	for _, entry := range resp.GetVolumeHealth().GetHealthStatuses() {
		words = append(words, entry.GetStatus().String(), entry.GetReason())
	}
	return strings.Join(words, " ")
}

// retire runs a retirement to its end, as the leader does.
func (m *machine) retire(class string, r *agentv1.Retirement, meanwhile func()) *agentv1.Group {
	m.t.Helper()
	equal(m.t, "the objection", m.Ask(&agentv1.Query{Question: &agentv1.Query_Retirement{Retirement: r}}).GetProblem(), nil)
	m.SendConfig(func(c *agentv1.Config) {
		c.Groups[0].TakeDisks, c.Groups[0].Retirements = nil, []*agentv1.Retirement{r}
	})
	if meanwhile != nil {
		meanwhile()
	}
	g := m.AwaitGroup(class, "the retirement", func(g *agentv1.Group) bool {
		for _, member := range g.GetMembers() {
			if member.GetPvUuid() == r.GetPvUuid() {
				return false
			}
		}
		return true
	})
	m.Configure(func(c *agentv1.Config) { c.Groups[0].Retirements = nil })
	equal(m.t, "the retired disk", strings.Join(g.GetRetiredDisks(), ""), r.GetDiskId())
	return g
}

// scsi returns links to some of the 64 MiB disks in testdata/guest.flags. A link
// follows its disk to a new kernel name, as one of udev's would; udev itself would
// make each step several times slower.
func scsi(t *testing.T, count int) (links []string) {
	t.Helper()
	serials, dir := []string{"d1", "d2", "d3", "d4", "d5"}[:count], t.TempDir()
	for i, path := range host.Borrow(t, serials...) {
		links = append(links, filepath.Join(dir, serials[i]))
		check(t, os.Symlink(path, links[i]))
	}
	return links
}

// pull is host.Pull for the disk behind a link, which goes and comes with it.
func pull(t *testing.T, link string) (putBack func()) {
	t.Helper()
	check(t, os.Remove(link))
	rescan := host.Pull(t, filepath.Base(link))
	return func() {
		rescan()
		device := host.Disk(t, filepath.Base(link))
		check(t, os.Symlink(device, link))
		check(t, os.WriteFile("/sys/block/"+filepath.Base(device)+"/uevent", []byte("add"), 0))
	}
}

// tune changes a setting of the guest's kernel, and returns what puts it back before the test's end does.
func tune(t *testing.T, file, value string) (putBack func()) {
	t.Helper()
	old, err := os.ReadFile(file)
	check(t, err)
	check(t, os.WriteFile(file, []byte(value), 0))
	putBack = func() { check(t, os.WriteFile(file, old, 0)) }
	t.Cleanup(putBack)
	return putBack
}

// tenant writes random blocks to a device, past the page cache, and remembers them.
type tenant struct {
	t       *testing.T
	written []byte
	random  *rand.PCG
}

func (w *tenant) scramble(data []byte) { noise.Fill(data, w.random) }

func aligned(t *testing.T, size int64) []byte {
	t.Helper()
	buffer, err := syscall.Mmap(-1, 0, int(size), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	check(t, err)
	t.Cleanup(func() { check(t, syscall.Munmap(buffer)) })
	return buffer
}

func direct(t *testing.T, path string) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR|syscall.O_DIRECT, 0)
	check(t, err)
	return file
}

func read(t *testing.T, path string, size int64) []byte {
	t.Helper()
	file, data := direct(t, path), aligned(t, size)
	defer file.Close()
	_, err := file.ReadAt(data, 0)
	check(t, err)
	return data
}

// fill writes the first bytes of a device.
func fill(t *testing.T, path string, size int64) *tenant {
	t.Helper()
	w := &tenant{t: t, written: aligned(t, size), random: rand.NewPCG(rand.Uint64(), 0)}
	w.scramble(w.written)
	file := direct(t, path)
	defer file.Close()
	_, err := file.WriteAt(w.written, 0)
	check(t, err)
	check(t, file.Sync())
	return w
}

// during keeps overwriting blocks from before something happens until after it. No write may fail.
func (w *tenant) during(path string, happen func()) {
	w.t.Helper()
	const block = 64 << 10
	file, stop, wrote := direct(w.t, path), make(chan struct{}), make(chan struct{})
	defer file.Close()
	var writer sync.WaitGroup
	writer.Go(func() {
		defer close(wrote)
		for {
			at := int(w.random.Uint64()%uint64(len(w.written)/block)) * block
			w.scramble(w.written[at : at+block])
			if _, err := file.WriteAt(w.written[at:at+block], int64(at)); err != nil {
				w.t.Errorf("a write has failed: %v", err)
				return
			}
			select {
			case wrote <- struct{}{}:
			case <-time.After(100 * time.Millisecond): // leave the emulated processor to lvm2
			case <-stop:
				return
			}
		}
	})
	defer writer.Wait()
	defer close(stop)
	<-wrote
	happen()
	for range 10 {
		<-wrote
	}
}

func (w *tenant) verify(when, path string) {
	w.t.Helper()
	if got := read(w.t, path, int64(len(w.written))); !bytes.Equal(got, w.written) {
		w.t.Fatalf("%s the checksum is %x, want %x", when, crc32.ChecksumIEEE(got), crc32.ChecksumIEEE(w.written))
	}
}
