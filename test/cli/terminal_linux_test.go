package cli_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli"
	"github.com/lvmplane/lvmplane/test/cluster"
)

// openTerminal returns the two ends of a terminal that lasts until the test ends.
func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	t.Cleanup(func() { _ = keyboard.Close() })
	check(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	check(err)
	terminal, err = os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	t.Cleanup(func() { _ = terminal.Close() })
	return keyboard, terminal
}

// atTerminal runs a command line at a terminal on which an answer has been typed.
func (s shell) atTerminal(answer, line string) (string, int) {
	keyboard, terminal := openTerminal(s.t)
	if _, err := keyboard.WriteString(answer + "\n"); err != nil {
		s.t.Fatal(err)
	}
	out := newOutput()
	code := cli.Run(s.t.Context(), cli.Env{In: terminal, Out: out, Err: out, Getenv: func(name string) string { return s.vars[name] }}, strings.Fields(line))
	return out.String(), code
}

func TestRemovingAWorkingNodeWithVolumesAsks(t *testing.T) {
	c, s := running(t, cluster.Options{}, thinSpec)
	expect := func(answer, line string, asks, removes bool) {
		t.Helper()
		c.WaitReady(1)
		text, code := s.atTerminal(answer, line)
		if strings.Contains(text, "[y/N]") != asks || strings.Contains(text, "node/a removed") != removes || (code == 0) != removes {
			t.Fatalf("%s, answering %q: exit %d:\n%s", line, answer, code, text)
		}
	}
	expect("n", "node remove a", false, true)
	c.WaitReady(1)
	makeVolume(c, "db")
	expect("n", "node remove a", true, false)
	expect("y", "node remove a", true, true)
	expect("n", "node remove a --yes", false, true)
	c.WaitReady(1)
	s.prints("node remove a", "node/a removed") // a script
}

func TestDeletingAClaimsVolumeAsks(t *testing.T) {
	c, s := running(t, cluster.Options{}, thinSpec)
	expect := func(answer, line string, asks, deletes bool) {
		t.Helper()
		text, code := s.atTerminal(answer, line)
		if strings.Contains(text, "[y/N]") != asks || strings.Contains(text, " deleted") != deletes || (code == 0) != deletes {
			t.Fatalf("%s, answering %q: exit %d:\n%s", line, answer, code, text)
		}
	}
	for _, name := range []string{"asked", "told", "scripted"} {
		cluster.Call(c, c.CreateVolume, &v1.CreateVolumeRequest{Name: name, Claim: &v1.Claim{Namespace: "shop", Name: name}})
	}
	makeVolume(c, "plain")
	expect("n", "volume delete plain", false, true)
	expect("n", "volume delete asked", true, false)
	expect("y", "volume delete asked", true, true)
	expect("n", "volume delete told --yes", false, true)
	s.prints("volume delete scripted", "volume/scripted deleted")
}
