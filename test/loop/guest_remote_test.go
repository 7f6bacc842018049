//go:build guest

package loop_test

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/test/guest"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/noise"
)

// This file runs an agent in a guest of its own, for a test outside it. The test's binary runs in
// the guest too. It reads requests from files in a shared folder, and prints its replies.

const (
	// envRemote holds, in the guest, the node's name, its address, the folder of its requests, and its classes.
	envRemote   = "LVMPLANE_REMOTE_NODE"
	replyPrefix = "reply "
	// remotePatience is how long one request may take, on an emulated machine under load.
	remotePatience = 5 * time.Minute
)

// request has the node do each thing that is set, in this order.
type request struct {
	Bandwidth *int64
	// Write is a range of the volume, which is synced. Its bytes follow from the range.
	Write *[2]int64
	// Sum is how many bytes of the volume to read back.
	Sum     int64
	Unstage bool
	Volume  string
	Order   []byte
	// Done is the id of an order to wait for, and Arrived that of one whose job is to receive another MiB.
	Done, Arrived string
	// Unsealed is a transfer of which no copy is to be sealed any more.
	Unsealed string
	// List asks lvm2 for the volumes.
	List bool
}

type reply struct {
	Sum          uint32
	Live         []string
	Listed       string
	Peer, Status []byte
}

func fillRange(data []byte, span [2]int64) {
	noise.Fill(data[span[0]:span[0]+span[1]], rand.NewPCG(uint64(span[0]), uint64(span[1])))
}

// serveRemote is the guest's side. It ends with the power.
func serveRemote(t *testing.T, settings []string) {
	name, address, dir, classes := settings[0], settings[1], settings[2], settings[3:]
	var paths []string
	for _, class := range classes {
		paths = append(paths, host.Disk(t, class))
	}
	m := prepareMachine(t, paths...)
	m.Config.NodeName = name
	m.Listen = func() net.Listener {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address+":0")
		check(t, err)
		return listener
	}
	m.restart()
	for i, class := range classes {
		m.class(map[string]*agentv1.GroupConfig{"thin": Thin("thin", 100), "thick": Thick("thick")}[class], paths[i])
	}
	// The guest loses its state folder with the power, and so the agent's note of a metadata snapshot that
	// it held at that instant. This is what the agent then asks an operator to run. It fails if none is held.
	host.Run(t, "sh", "-c", `for pool in $(dmsetup ls --target thin-pool | cut -f 1); do dmsetup message "$pool" 0 release_metadata_snap; done; true`)
	staged, tick := map[string]string{}, time.Tick(100*time.Millisecond)
	for number, next := 1, (request{}); ; number++ {
		answer, err := json.Marshal(m.serve(next, staged))
		check(t, err)
		if t.Failed() {
			t.FailNow()
		}
		fmt.Printf("%s%s\n", replyPrefix, answer)
		var text []byte
		for ; len(text) == 0; <-tick {
			text, _ = os.ReadFile(filepath.Join(dir, strconv.Itoa(number))) // until it is there
		}
		next = request{}
		check(t, json.Unmarshal(text, &next))
	}
}

func (m *machine) serve(r request, staged map[string]string) (answer reply) {
	t := m.t
	if r.Bandwidth != nil {
		m.Configure(func(c *agentv1.Config) { c.Transfers = &agentv1.TransferLimits{BytesPerSecond: *r.Bandwidth} })
	}
	if (r.Write != nil || r.Sum > 0) && staged[r.Volume] == "" {
		staged[r.Volume] = m.stage(r.Volume)
	}
	if span := r.Write; span != nil {
		file, data := direct(t, staged[r.Volume]), aligned(t, span[0]+span[1])
		fillRange(data, *span)
		_, err := file.WriteAt(data[span[0]:], span[0])
		check(t, cmp.Or(err, file.Sync(), file.Close()))
	}
	if r.Sum > 0 {
		answer.Sum = crc32.ChecksumIEEE(read(t, staged[r.Volume], r.Sum))
	}
	if r.Unstage {
		m.unstage(r.Volume)
		delete(staged, r.Volume)
	}
	if r.Order != nil {
		order := &agentv1.Order{}
		check(t, proto.Unmarshal(r.Order, order))
		m.Send(order)
	}
	if r.Done != "" {
		if result := m.Result(r.Done, done, agentv1.Outcome_OUTCOME_REFUSED); result.GetOutcome() != done {
			t.Fatalf("the order ended as %v", result)
		}
	}
	if before := m.Seen().Jobs[r.Arrived].GetTransferredBytes(); r.Arrived != "" {
		m.Await("some bytes to arrive", func(s Seen) bool { return s.Jobs[r.Arrived].GetTransferredBytes() >= before+mi })
	}
	seen := m.Await("the sealed copy to be dropping", func(s Seen) bool {
		return !slices.ContainsFunc(s.Status.GetCopies(), func(c *agentv1.Copy) bool {
			return c.GetTransferId() == r.Unsealed && c.GetRole() == agentv1.CopyRole_COPY_ROLE_SEALED
		})
	})
	if r.List {
		answer.Listed = m.lvm("lvs", "--noheadings", "-o", "lv_name", "--select", "segtype!=thin-pool")
	}
	for id := range seen.Volumes {
		answer.Live = append(answer.Live, id)
	}
	answer.Peer, answer.Status = marshal(t, seen.Hello.GetPeer()), marshal(t, seen.Status)
	return answer
}

func marshal(t *testing.T, message proto.Message) []byte {
	t.Helper()
	data, err := proto.Marshal(message)
	check(t, err)
	return data
}

// remote is the test's side.
type remote struct {
	t             *testing.T
	name, address string
	classes       []string
	config        guest.Config

	// These are of the present boot.
	guest   *guest.Guest
	dir     string
	sent    int
	lines   chan string
	said    strings.Builder
	peer    *agentv1.PeerEndpoint
	lastSaw Seen
}

func newRemote(t *testing.T, name string, number int, cable *os.File, classes []string) *remote {
	r := &remote{t: t, name: name, address: fmt.Sprint("192.0.2.", number), classes: classes}
	r.config = guest.Config{
		Dir: t.TempDir(), Share: t.TempDir(), MemoryMiB: 1024,
		NIC: &guest.NIC{Cable: cable, MAC: fmt.Sprint("52:54:00:00:00:0", number), Address: r.address + "/24"},
	}
	for _, class := range classes {
		r.config.Disks = append(r.config.Disks, guest.Disk{Serial: class, Size: 128 * mi})
	}
	return r
}

// boot returns once the agent has its classes. Its state folder is new each time.
func (r *remote) boot() {
	t := r.t
	t.Helper()
	self, err := os.Executable()
	check(t, err)
	here, err := os.Getwd()
	check(t, err)
	r.dir, err = os.MkdirTemp(r.config.Share, "")
	check(t, err)
	g, err := guest.Start(t.Context(), r.config)
	check(t, err)
	t.Cleanup(g.PowerCut)
	output, input := io.Pipe()
	test, _, _ := strings.Cut(t.Name(), "/")
	command := guest.Command{
		Args: []string{self, "-test.run=^" + test + "$", "-test.v"}, Dir: here, Stdout: input, Stderr: input,
		Env: []string{envRemote + "=" + strings.Join(append([]string{r.name, r.address, r.dir}, r.classes...), "\t")},
	}
	lines := make(chan string, 1<<12)
	go func() { _ = input.CloseWithError(g.Exec(context.WithoutCancel(t.Context()), command)) }()
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(output); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	r.guest, r.sent, r.lines = g, 0, lines
	r.await("its start")
}

func (r *remote) ask(question request) reply {
	r.t.Helper()
	text, err := json.Marshal(question)
	check(r.t, err)
	r.sent++
	draft := filepath.Join(r.dir, "draft")
	check(r.t, cmp.Or(os.WriteFile(draft, text, 0o644), os.Rename(draft, filepath.Join(r.dir, strconv.Itoa(r.sent)))))
	return r.await(string(text))
}

func (r *remote) await(what string) (answer reply) {
	r.t.Helper()
	for deadline := time.After(remotePatience); ; {
		select {
		case line, more := <-r.lines:
			if text, ok := strings.CutPrefix(line, replyPrefix); ok {
				r.peer, r.lastSaw.Status = &agentv1.PeerEndpoint{}, &agentv1.NodeStatus{}
				check(r.t, json.Unmarshal([]byte(text), &answer))
				check(r.t, cmp.Or(proto.Unmarshal(answer.Peer, r.peer), proto.Unmarshal(answer.Status, r.lastSaw.Status)))
				return answer
			}
			if r.said.WriteString(line + "\n"); more {
				continue
			}
		case <-deadline:
		}
		r.t.Fatalf("node %s has not answered %s:\n%s", r.name, what, &r.said)
	}
}

// side describes a class of the node, but for its endpoint. No agent runs in its rig.
func (r *remote) side(class string) Side {
	return Side{Rig: New(r.t, nodeagent.Config{NodeName: r.name}), Group: r.lastSaw.Group(class)}
}

func (r *remote) send(order *agentv1.Order) {
	r.t.Helper()
	r.ask(request{Order: marshal(r.t, order)})
}
