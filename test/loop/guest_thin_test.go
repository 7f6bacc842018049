//go:build guest

package loop_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/kubelet"
)

// overdue is a context whose deadline passes when it is cancelled.
type overdue struct{ context.Context }

func (c overdue) Err() error {
	if c.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

func TestGuestSnapshotsAreWhole(t *testing.T) {
	host.NeedGuest(t)
	trap := newTrap(t)
	m := bootThin(t)
	order := Create(m.g, "a", 32*mi)
	order.GetCreate().GetIdentity().FsType = "ext4"
	m.Do(order)
	dir := m.mount("a")
	// wantRunning also lets the test go on.
	wantRunning := func(when string) {
		t.Helper()
		if m.suspended("a") {
			t.Errorf("%s the origin is suspended", when)
			host.Run(t, "dmsetup", "resume", m.device("a"))
		}
	}
	wantInStep := func(when string) {
		t.Helper()
		if kernel, lvm2 := strings.Fields(host.Run(t, "dmsetup", "status", m.target))[3], m.lvm("lvs", "--noheadings", "-o", "transaction_id", m.pool); kernel != lvm2 {
			t.Errorf("%s the pool is at transaction %s, and lvm2 at %s", when, kernel, lvm2)
		}
	}

	t.Log("a slow flush comes before the freeze, and holds up no other order and no stage")
	dirty, lift := m.throttle("a", "1")
	host.Run(t, "sh", "-c", dirty)
	m.Send(Copy(m.g, "slow", "a", 0))
	m.until("the flush", func() bool { return inCall(unix.SYS_SYNCFS) != 0 || freezing() != 0 })
	if freezing() != 0 {
		t.Error("the origin is frozen before it has been flushed")
		lift()
	}
	m.Do(Create(m.g, "b", 8*mi))
	m.stage("b")
	m.unstage("b")
	lift()
	m.Result("slow", done)

	t.Log("a command whose time is up in the freeze is left to finish")
	dirty, lift = m.throttle("a", "2")
	host.Run(t, "sh", "-c", dirty)
	runner, ended := lvm.NewRunner(lvm.Options{Dir: t.TempDir()}), make(chan error, 1)
	ctx, expire := context.WithCancel(t.Context())
	defer expire()
	go func() {
		ended <- runner.Do(overdue{ctx}, m.paths, lvm.Create{VG: m.g.GetName(), Name: "late", Origin: "a", ReadOnly: true})
	}()
	m.until("the freeze", func() bool { return freezing() != 0 })
	expire()
	if err := <-ended; err == nil {
		t.Error("the command has not timed out")
	}
	lift()
	m.lvm("lvs") // waits for the command's lock
	wantRunning("after a timeout")
	wantInStep("after a timeout")

	t.Log("a command that is killed in the freeze, with its agent, is not taken for done")
	dirty, lift = m.throttle("a", "3")
	trap.before("lvcreate", dirty)
	m.Send(Copy(m.g, "cut", "a", 0))
	m.until("the freeze", func() bool { return freezing() != 0 })
	m.Kill()
	check(t, syscall.Kill(freezing(), syscall.SIGKILL))
	lift()
	m.Stop()
	equal(t, "the origin's being suspended by the killed command", m.suspended("a"), true)
	m.restart()
	m.Result("cut", done)
	wantRunning("after a restart")
	wantInStep("once the snapshot is acknowledged")
	host.Run(t, "sh", "-c", "echo >$1/afterwards; sync -f $1", "-", dir)

	t.Log("a frozen origin is not copied")
	host.Run(t, "fsfreeze", "--freeze", dir)
	result := m.Try(Copy(m.g, "frozen", "a", 0))
	host.Run(t, "fsfreeze", "--unfreeze", dir)
	wantProblem(t, result.GetProblem(), "SourceFrozen", "fsfreeze")
	equal(t, "what the acknowledged snapshot holds", m.files("cut"), "1 2 3")

	t.Log("nor is one that is suspended at the last moment")
	trap.before("lvcreate", "dmsetup suspend "+m.device("a"))
	m.Do(Copy(m.g, "raced", "a", 0))
	wantRunning("after a copy")
	wantInStep("after a copy of a suspended origin")
	if t.Failed() {
		return
	}
	equal(t, "what that snapshot holds", m.files("raced"), "1 2 3 afterwards")
	equal(t, "the volumes", strings.Join(strings.Fields(m.lvm("lvs", "--noheadings", "-o", "lv_name", "--select", "pool_lv!=\"\"")), " "), "a b cut late raced slow")
	equal(t, "the pool's health", m.Seen().Group("c").GetHealth(), nil)
}

func TestGuestForgottenThinDevice(t *testing.T) {
	m := bootThin(t)
	m.Do(Create(m.g, "a", 8*mi))
	// forget leaves a device with bytes in the pool, under the id that lvm2 will use next.
	forget := func() (id string, _ *tenant) {
		id = host.Run(t, "sh", "-c", `echo $(($(echo "$1" | sort -n | tail -n 1) + 1))`, "-", m.lvm("lvs", "--noheadings", "-o", "thin_id"))
		m.message("create_thin %s", id)
		host.Run(t, "dmsetup", "create", "stray", "--table", "0 2048 thin "+m.target+" "+id)
		defer host.Run(t, "dmsetup", "remove", "stray")
		return id, fill(t, "/dev/mapper/stray", mi)
	}

	id, tenant := forget()
	m.Do(Create(m.g, "b", 8*mi))
	equal(t, "reading zeros from a new volume", zeros(read(t, m.stage("b"), mi)), true)
	forget()
	equal(t, "the problem with a snapshot", m.Try(Copy(m.g, "s", "b", 0)).GetProblem(), nil)
	if t.Failed() {
		return
	}
	kept := "forgotten-" + id
	m.lvm("lvchange", "--activate", "y", "--ignoreactivationskip", m.g.GetName()+"/"+kept)
	equal(t, "the forgotten bytes' being kept", bytes.Equal(read(t, m.device(kept), mi), tenant.written), true)
	equal(t, "the volumes", len(m.Seen().Volumes), 3)
	equal(t, "others' share of the pool", m.Seen().Group("c").GetForeignThinBytes(), 0)

	t.Log("a delete that lvm2 has recorded and not sent is finished, so its device is not forgotten")
	id, _ = forget()
	at, text := m.transaction(), filepath.Join(t.TempDir(), "metadata")
	m.lvm("vgcfgbackup", "--file", text, m.g.GetName())
	host.Run(t, "sed", "-i", fmt.Sprintf(`/type = "thin-pool"/,/}/s/transaction_id = .*/transaction_id = %d\nmessage1 {\ndelete = %s\n}/`, at+1, id), text)
	m.lvm("vgcfgrestore", "--force", "--yes", "--file", text, m.g.GetName())
	m.rescan()
	equal(t, "the pool's transaction", m.transaction(), at+1)
	m.message("create_thin %s", id) // fails if the device is still there

	t.Log("a pool that was left suspended is resumed")
	for _, device := range []string{m.device("b"), m.target, m.device(m.g.GetThinPool().GetName() + "_tdata")} {
		host.Run(t, "dmsetup", "suspend", "--nolockfs", "--noflush", device)
	}
	m.rescan()
	equal(t, "the suspended devices", host.Run(t, "sh", "-c", "dmsetup info --columns --noheadings -o name,suspended | sed -n /Suspended/p"), "")
}

func TestGuestPoolCheck(t *testing.T) {
	host.NeedGuest(t)
	signals := t.TempDir()
	slow, started, proceed := filepath.Join(signals, "slow"), filepath.Join(signals, "started"), filepath.Join(signals, "proceed")
	check(t, syscall.Mkfifo(proceed, 0o600))
	wrapThinCheck(t, `if rm `+slow+` 2>/dev/null; then echo $PPID >`+started+`; read x <`+proceed+`; fi`)
	m := bootThin(t)
	m.Do(Create(m.g, "a", 8*mi))
	tenant := fill(t, m.stage("a"), mi)
	m.unstage("a")
	m.Stop()
	m.lvm("vgchange", "--activate", "n", m.g.GetName())

	// An activation that is killed in its check leaves the pool's parts active.
	check(t, os.WriteFile(slow, nil, 0o600))
	host.Run(t, "sh", "-c", `lvm lvchange --devices $1 --activate y --ignoreactivationskip $2 >/dev/null 2>&1 & until [ -s $3 ]; do sleep 0.1; done; kill -KILL $!; wait; rm $3`, "-", m.paths[0], m.pool, started)
	host.Run(t, "sh", "-c", `echo >$1; while dmsetup info -c --noheadings -o open $2 | grep -qv '^0'; do sleep 0.1; done`, "-", proceed, m.device(m.g.GetThinPool().GetName()+"_tmeta"))

	check(t, os.WriteFile(slow, nil, 0o600))
	m.restart()
	m.Await("the next check", func(s Seen) bool {
		_, err := os.Stat(started)
		return err == nil || s.Group("c").GetProblem() != nil
	})
	if problem := m.Seen().Group("c").GetProblem(); problem != nil {
		t.Fatalf("the pool does not start: %v", problem)
	}

	// While the check lasts, the pool's work waits and the node's goes on.
	m.Send(Create(m.g, "b", 8*mi))
	staged := make(chan error, 1)
	go func() {
		staged <- kubelet.Volume{Node: m.csi, ID: "a", StagingPath: filepath.Join(m.dir, "a"), Capability: kubelet.Capability(kubelet.Block)}.Stage(t.Context())
	}()
	m.rescan()
	wantProblem(t, m.Result("b", retrying, done).GetProblem(), "PoolStarting")
	equal(t, "a failed precondition", slices.ContainsFunc(m.Seen().Status.GetPreconditions(), func(c *v1.Check) bool { return !c.GetPassed() }), false)

	check(t, os.WriteFile(proceed, []byte("\n"), 0))
	check(t, <-staged)
	tenant.verify("after the check", m.stage("a"))
	m.Result("b", done)
}
