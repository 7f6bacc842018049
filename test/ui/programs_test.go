//go:build browser

// Package ui_test looks at the page of lvmplane ui in headless Chromium, with lvmplane dev --simulate behind it.
package ui_test

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lvmplane/lvmplane/test/host"
)

const patience = 3 * time.Minute

// start runs lvmplane until the test ends or stop is called. It returns once the output matches a pattern, with the first group.
func start(t *testing.T, pattern string, args ...string) (found string, stop func()) {
	t.Helper()
	ctx, interrupt := context.WithCancel(t.Context())
	cmd := exec.CommandContext(ctx, host.Program(t, "lvmplane"), args...)
	t.Cleanup(interrupt)
	cmd.Stderr, cmd.Cancel, cmd.WaitDelay = t.Output(), func() error { return cmd.Process.Signal(os.Interrupt) }, patience
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	stop = sync.OnceFunc(func() {
		interrupt()
		if _ = cmd.Wait(); !cmd.ProcessState.Success() {
			t.Errorf("lvmplane %s: %v", args[0], cmd.ProcessState)
		}
	})
	t.Cleanup(stop)
	var text strings.Builder
	expression := regexp.MustCompile(pattern)
	for lines := bufio.NewScanner(out); lines.Scan(); {
		text.WriteString(lines.Text() + "\n")
		if match := expression.FindStringSubmatch(text.String()); match != nil {
			return match[1], stop
		}
	}
	t.Fatalf("lvmplane %s has ended with:\n%s", args[0], &text)
	return "", nil
}

// system is a simulated cluster, and lvmplane ui on it.
type system struct {
	api string
	// address is what lvmplane ui has printed, and origin that without its path and key.
	address, origin string
	stopDev, stopUI func()
}

func startSystem(t *testing.T, flags ...string) *system {
	t.Helper()
	s := &system{}
	s.api, s.stopDev = start(t, `(?s)API +(\S+).*\nReady\.`, append([]string{"dev", "--simulate", "--listen", "127.0.0.1:0", "--dir", t.TempDir()}, flags...)...)
	s.startUI(t, "127.0.0.1:0")
	return s
}

func (s *system) startUI(t *testing.T, listen string) {
	t.Helper()
	s.address, s.stopUI = start(t, `^(http\S+)`, "ui", "--server", s.api, "--listen", listen)
	s.origin, _, _ = strings.Cut(s.address, "/#")
}

// run runs a command of the CLI on the cluster.
func (s *system) run(t *testing.T, args ...string) {
	t.Helper()
	host.Run(t, host.Program(t, "lvmplane"), append(args, "--server", s.api)...)
}
