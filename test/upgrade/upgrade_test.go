package upgrade

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lvmplane/lvmplane/internal/quantity"
)

func TestUpgradeAndRollBack(t *testing.T) {
	built := build(t)
	for name, mixes := range map[string][]mix{
		"the control plane first": {{current, released}, {current, current}, {released, current}, {released, released}},
		"the agent first":         {{released, current}, {current, current}, {current, released}, {released, released}},
		"both at once":            {{current, current}, {released, released}, {current, current}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := install(t, built)
			for i, next := range mixes {
				s.exchangeDuringAnErasure(next)
				s.checkWhole()
				s.checkNewCommands()
				s.use(fmt.Sprint("made-", i))
				s.checkWhole()
			}
		})
	}
}

func TestABackupOfOneReleaseIsRestoredByTheOther(t *testing.T) {
	s := install(t, build(t))
	for _, next := range []release{current, released} {
		file := filepath.Join(t.TempDir(), "backup")
		s.cli("backup -f " + file)
		s.create("after-the-"+string(s.running.controlPlane)+"-backup", "--block --label late=true")
		s.Replicas[0].Wipe()
		s.Replicas[0].Restore = file
		s.exchange(mix{next, next})
		s.settle()
		s.checkWhole()
		s.use("made-by-" + string(next))
		s.checkWhole()
	}
}

// exchangeDuringAnErasure has one mix begin to delete a volume, and the next finish it.
func (s *system) exchangeDuringAnErasure(next mix) {
	s.t.Helper()
	const name = "doomed"
	s.create(name, "--block")
	check(s.t, os.WriteFile(s.hold, nil, 0o600))
	ctx, interrupt := context.WithCancel(s.Context())
	defer interrupt()
	deletion := s.command(ctx, released, "volume delete "+name)
	check(s.t, deletion.Start())
	s.Poll("the volume to be marked", func() bool { _, err := os.Stat(s.hold + ".reached"); return err == nil })
	// The caller leaves, so that only what was stored can finish the work.
	interrupt()
	_ = deletion.Wait()

	if v := s.kept[name]; !bytes.Equal(s.disk.read(v.lv.spans), v.data) {
		s.t.Fatal("the erasure is not outstanding")
	}
	s.exchange(next)
	check(s.t, os.Remove(s.hold))
	s.settle()
	s.awaitErased(name)
	check(s.t, os.Remove(s.hold+".reached"))
}

// use creates a volume that stays, expands it and one of the release's, and deletes a third.
func (s *system) use(name string) {
	s.t.Helper()
	s.create(name, "--block --label made=later")
	for _, name := range []string{name, "limited"} {
		was := s.kept[name]
		size := was.lv.size + 4*quantity.Mi
		s.cli(fmt.Sprint("volume expand ", name, " --size ", size))
		if lv := s.disk.logicalVolumes()[was.record.GetId()]; lv.size != size || !bytes.HasPrefix(s.disk.read(lv.spans), was.data) {
			s.t.Errorf("%s: %s has %d bytes after growing to %d, or has lost its own", s.running, name, lv.size, size)
		}
		s.fill(name)
	}
	s.create("brief", "--block")
	s.cli("volume delete brief")
	s.awaitErased("brief")
}

// checkNewCommands requires today's CLI to work, and to name the program that is too old for a command.
func (s *system) checkNewCommands() {
	s.t.Helper()
	expect := func(line string, code int, want string) {
		s.t.Helper()
		cmd := s.command(s.Context(), current, line)
		out, _ := cmd.CombinedOutput() // The exit code tells.
		if cmd.ProcessState.ExitCode() != code || !strings.Contains(string(out), want) {
			s.t.Errorf("%s: today's lvmplane %s: %s, want exit %d and %q:\n%s", s.running, line, cmd.ProcessState, code, want, out)
		}
	}
	expect("status", 0, "thick")
	expect("describe volume limited", 0, "tier=gold")
	expect("state save -f "+filepath.Join(s.t.TempDir(), "backup"), 0, "wrote")
	if s.running.controlPlane == released {
		for _, line := range []string{"get operations", "get operations --watch", "describe operation x", "operation cancel x"} {
			expect(line, 1, "has no operations; upgrade it first")
		}
		expect("top", 1, "has no I/O figures; upgrade it first")
		expect("pool repair --node b --yes", 1, "has no pool repair or trim; upgrade it first")
		return
	}
	expect("get operations --unfinished", 0, "No operations found")
	if s.running.agent == released {
		expect("top --node a --interval 100ms", 1, "(agent too old; upgrade it) from a")
		expect("pool repair --node a --yes", 1, "upgrade node a first")
	}
}
