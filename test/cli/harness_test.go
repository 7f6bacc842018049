// Package cli_test runs the command line against whole systems, as a user would.
package cli_test

import (
	"bytes"
	"context"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lvmplane/lvmplane/internal/cli"
	"github.com/lvmplane/lvmplane/internal/cli/dev"
)

var update = flag.Bool("update", false, "rewrite the transcripts in testdata")

const patience = 5 * time.Minute

// output is what a command has written so far, which a test can wait on.
type output struct {
	mu      sync.Mutex
	text    bytes.Buffer
	changed chan struct{}
}

func newOutput() *output { return &output{changed: make(chan struct{}, 1)} }

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case o.changed <- struct{}{}:
	default:
	}
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// job is a command that runs in the background.
type job struct {
	*output
	interrupt func()
	done      chan struct{}
	code      int
}

// await waits until the output matches a pattern, and returns the match and its groups.
func (j *job) await(t *testing.T, pattern string) []string {
	t.Helper()
	expression, deadline := regexp.MustCompile("(?m)"+pattern), time.After(patience)
	for ended := false; ; {
		if match := expression.FindStringSubmatch(j.String()); match != nil {
			return match
		} else if ended {
			t.Fatalf("no %q in:\n%s", pattern, j)
		}
		select {
		case <-j.changed:
		case <-j.done:
			ended = true
		case <-deadline:
			ended = true
		}
	}
}

// stop interrupts the command and returns its exit code.
func (j *job) stop() int {
	j.interrupt()
	<-j.done
	return j.code
}

// shell runs commands as a user with some environment variables would.
type shell struct {
	t    *testing.T
	vars map[string]string
}

func at(t *testing.T, server string) shell {
	return shell{t, map[string]string{"LVMPLANE_SERVER": server}}
}

func (s shell) start(input string, args ...string) *job {
	ctx, cancel := context.WithCancel(context.Background())
	j := &job{output: newOutput(), interrupt: cancel, done: make(chan struct{})}
	env := cli.Env{In: strings.NewReader(input), Out: j, Err: j, Getenv: func(name string) string { return s.vars[name] }}
	go func() {
		defer close(j.done)
		j.code = cli.Run(ctx, env, args, dev.Command())
	}()
	s.t.Cleanup(func() { j.stop() })
	return j
}

// try runs a command to its end, and returns both of its streams and its exit code.
func (s shell) try(input string, args ...string) (string, int) {
	s.t.Helper()
	j := s.start(input, args...)
	select {
	case <-j.done:
	case <-time.After(patience):
		s.t.Fatalf("%v has not ended:\n%s", args, j)
	}
	return j.String(), j.code
}

// run runs a command line that must succeed.
func (s shell) run(line string) string {
	s.t.Helper()
	text, code := s.try("", strings.Fields(line)...)
	if code != 0 {
		s.t.Fatalf("lvmplane %s: exit %d:\n%s", line, code, text)
	}
	return text
}

// fails runs a command line that must fail, and say something.
func (s shell) fails(line, want string) {
	s.t.Helper()
	if text, code := s.try("", strings.Fields(line)...); code == 0 || !strings.Contains(text, want) {
		s.t.Errorf("lvmplane %s: exit %d, want a failure with %q:\n%s", line, code, want, text)
	}
}

// startDev runs lvmplane dev until the test ends, and returns a shell that talks to it.
func startDev(t *testing.T, flags ...string) (shell, *job) {
	t.Helper()
	j := shell{t: t}.start("", append([]string{"dev", "--listen", "127.0.0.1:0", "--dir", t.TempDir()}, flags...)...)
	j.await(t, `^Ready\.`)
	return at(t, j.await(t, `^\s*API\s+(\S+)`)[1]), j
}

// varying is what differs from one run to the next.
var varying = []struct {
	pattern *regexp.Regexp
	stand   string
}{
	{regexp.MustCompile(`\b(vol|snap)-[a-z0-9]{26}\b`), "$1-ID"},
	{regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z`), "TIME"},
	{regexp.MustCompile(`\b(\d+m)?\d+s\b|\b\d+m\b`), "AGE"},
	{regexp.MustCompile(`\b\w{6}(-\w{4}){5}-\w{6}\b`), "UUID"},
	{regexp.MustCompile(`(\S) {3,}`), "$1   "},
	// A new volume's pool is measured a few seconds later.
	{regexp.MustCompile(`(vol-ID   |In the pool: +)(unknown|0, of which deleting it frees 0|0)`), "${1}EMPTY"},
}

// replay runs the commands in a transcript, each on a line that starts with "$ lvmplane", and compares
// what they print. A command that ends in "<<< WORD" reads WORD as its answer.
func (s shell) replay(name string) {
	s.t.Helper()
	file := filepath.Join("testdata", name)
	want, err := os.ReadFile(file)
	if err != nil {
		s.t.Fatal(err)
	}
	var got strings.Builder
	for line := range strings.Lines(string(want)) {
		command, ok := strings.CutPrefix(line, "$ lvmplane ")
		if !ok {
			continue
		}
		command, answer, _ := strings.Cut(command, "<<<")
		text, code := s.try(answer, strings.Fields(command)...)
		for _, v := range varying {
			text = v.pattern.ReplaceAllString(text, v.stand)
		}
		got.WriteString(line + text)
		if code != 0 {
			got.WriteString("[exit " + strconv.Itoa(code) + "]\n")
		}
		got.WriteString("\n")
	}
	if *update {
		if err := os.WriteFile(file, []byte(got.String()), 0o644); err != nil {
			s.t.Fatal(err)
		}
	} else if diff := cmp.Diff(string(want), got.String()); diff != "" {
		s.t.Errorf("%s (-want +got; -update rewrites it):\n%s", file, diff)
	}
}
