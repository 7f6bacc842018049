package manual

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

var patience = flag.Duration("manual.patience", 2*time.Minute, "how long a command that only reads may take to print what its page shows")

// commandTimeout allows for a loaded machine.
const commandTimeout = 5 * time.Minute

// reads matches the commands that change nothing. A reader repeats those until the cluster has caught up.
var reads = regexp.MustCompile(`^(kubectl|lvmplane) (get|describe|events|space|status|backup refresh)\b`)

// A Reader has one terminal and one folder, which last from page to page.
type Reader struct {
	// Events has what happens at each of a page's comments.
	Events map[string]func(*testing.T)
	// Adapt may change a command, to aim it at the test's own servers and folders.
	Adapt func(command string) string

	t   testing.TB
	dir string
	env []string
	// exports has the export commands so far, which each later command needs.
	exports string
}

// NewReader returns a reader whose PATH starts with the programs, given by their paths. They get none of the
// user's configuration, only env. What the reader starts in the background runs until the test ends.
func NewReader(t testing.TB, programs []string, env ...string) *Reader {
	t.Helper()
	r := &Reader{t: t, dir: t.TempDir(), Adapt: func(command string) string { return command }}
	bin := t.TempDir()
	for _, program := range programs {
		if err := os.Symlink(program, filepath.Join(bin, filepath.Base(program))); err != nil {
			t.Fatal(err)
		}
	}
	r.env = append([]string{"HOME=" + r.dir, "TMPDIR=" + os.TempDir(), "PATH=" + bin + ":" + os.Getenv("PATH")}, env...)
	return r
}

// Follow goes through a page, such as "docs/guides/first-volume.md". With -v it logs what each command printed.
func (r *Reader) Follow(t *testing.T, page string) {
	t.Helper()
	steps := parse(read(t, page))
	if len(steps) == 0 {
		t.Fatalf("%s has nothing to run", page)
	}
	for _, s := range steps {
		switch {
		case s.file != "":
			if err := os.WriteFile(filepath.Join(r.dir, s.file), []byte(s.text), 0o600); err != nil {
				t.Fatal(err)
			}
		case s.event != "":
			if r.Events[s.event] == nil {
				t.Fatalf("%s: the test has no event %q", page, s.event)
			}
			r.Events[s.event](t)
		case strings.HasPrefix(s.command, "export "):
			r.exports += r.Adapt(s.command) + "\n"
		case strings.HasSuffix(s.command, " &"):
			r.start(t, strings.TrimSuffix(s.command, " &"))
		default:
			r.run(t, page, s)
		}
	}
}

func (r *Reader) shell(ctx context.Context, script string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "sh", "-ec", r.exports+script)
	cmd.Dir, cmd.Env, cmd.WaitDelay = r.dir, r.env, time.Minute
	return cmd
}

func (r *Reader) start(t *testing.T, command string) {
	t.Helper()
	cmd := r.shell(r.t.Context(), "exec "+r.Adapt(command))
	cmd.Stdout = r.t.Output()
	cmd.Stderr = cmd.Stdout
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = cmd.Wait() }) // It reports the cancellation.
}

// run wants a command to succeed, unless the page shows it printing an error.
func (r *Reader) run(t *testing.T, page string, s step) {
	t.Helper()
	fails := strings.HasPrefix(strings.ToLower(s.text), "error")
	deadline := time.Now().Add(*patience)
	if t.Failed() { // The cluster is no longer as the page has it, so waiting would be in vain.
		deadline = time.Now().Add(*patience / 20)
	}
	for tick := time.Tick(500 * time.Millisecond); ; <-tick {
		ctx, cancel := context.WithTimeout(t.Context(), commandTimeout)
		out, err := r.shell(ctx, r.Adapt(s.command)).CombinedOutput()
		cancel()
		switch {
		case (err != nil) == fails && matches(s.text, string(out)):
			t.Logf("$ %s\n%s", s.command, out)
			return
		case reads.MatchString(s.command) && time.Now().Before(deadline):
		case err != nil && !fails:
			t.Fatalf("%s: $ %s\n%s%v", page, s.command, out, err)
		default:
			t.Errorf("%s: $ %s\n%sThe page shows:\n%s", page, s.command, out, s.text)
			return
		}
	}
}
