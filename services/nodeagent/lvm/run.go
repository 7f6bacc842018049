package lvm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/lvmplane/lvmplane/services/nodeagent/internal/process"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/udev"
)

// Error is a command that ran to its end and failed. Any other error from a
// Runner means that it was cut short, or never started.
type Error struct {
	Command string
	// Message is what lvm2 said, without its warnings.
	Message string
}

func (e *Error) Error() string { return e.Command + ": " + e.Message }

type call struct {
	args, devices []string
	// tool means that args begin with a program of their own, which runs where lvm2 does.
	tool bool
	// hostConfig uses the host's configuration, not the private one.
	hostConfig bool
	// small uses the private configuration with the small buffer.
	small bool
	// interruptible marks a process that may be told to stop at any time: it changes
	// nothing, or can be taken up again.
	interruptible bool
	// stderr, if set, gets the standard error of a process that has run to its end.
	stderr *string
	// stdout, if set, gets the standard output.
	stdout *os.File
}

// run is the only function that starts lvm2. It returns the standard output, also with an error.
func (r *Runner) run(ctx context.Context, c call) ([]byte, error) {
	name := c.args[0]
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	argv := []string{r.options.Program, name}
	if c.tool {
		argv = []string{name}
	}
	if len(c.devices) > 0 {
		argv = append(argv, "--devices", strings.Join(c.devices, ","))
	}
	argv = append(argv, c.args[1:]...)
	if r.options.OnHost {
		argv = slices.Concat([]string{"nsenter", "--target", "1", "--mount", "--uts", "--ipc", "--net", "--"}, argv)
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, process.Grace
	if c.stdout != nil {
		cmd.Stdout = c.stdout
	}
	cmd.Env, cmd.SysProcAttr = r.environment(c), process.Attributes(c.interruptible)

	started, done := make(chan error, 1), make(chan error, 1)
	if !c.killable() {
		r.changing.Add(1)
	}
	go func() {
		if !c.killable() {
			defer r.changing.Done()
		}
		if c.interruptible {
			// The signal for a parent's death follows the thread that started the child.
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
		}
		err := r.options.Lock.start(cmd)
		if started <- err; err == nil {
			done <- cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		process.Stop(cmd.Process.Pid, done, c.signals(ctx.Err()))
		return nil, fmt.Errorf("%s did not finish: %w", name, ctx.Err())
	}
	if c.stderr != nil {
		*c.stderr = stderr.String()
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return stdout.Bytes(), &Error{Command: name, Message: process.Complaint(stderr.String(), exit)}
	} else if err != nil {
		return stdout.Bytes(), fmt.Errorf("%s: %w", name, err)
	}
	return stdout.Bytes(), nil
}

// killable reports whether a process can be killed at any point without leaving a device suspended.
func (c call) killable() bool { return c.interruptible && c.args[0] != "pvmove" }

// signals returns what a process is sent, in turn, when its context has ended. While lvm2
// holds a lock it holds off SIGTERM, so that signal never stops it halfway, as SIGKILL would.
func (c call) signals(cause error) []syscall.Signal {
	switch {
	case c.killable():
		return []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}
	case c.interruptible || errors.Is(cause, context.DeadlineExceeded):
		return []syscall.Signal{syscall.SIGTERM}
	default:
		return []syscall.Signal{0, syscall.SIGTERM}
	}
}

// Drain waits for the commands that were left running. A program calls it last of all:
// when process 1 of a container exits, the kernel kills the others.
func (r *Runner) Drain() { r.changing.Wait() }

// RunTool runs a program beside lvm2, such as thin_check, for as long as ctx lasts. It must be safe to kill.
func (r *Runner) RunTool(ctx context.Context, command ...string) ([]byte, error) {
	return r.run(ctx, call{args: command, tool: true, interruptible: true})
}

func (r *Runner) environment(c call) []string {
	env := []string{"LC_ALL=C", "LVM_SUPPRESS_FD_WARNINGS=1", "PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin:/usr/bin:/bin"}
	switch {
	case c.hostConfig:
		env = append(env, "LVM_SYSTEM_DIR="+hostConfigDir())
	case c.small:
		env = append(env, "LVM_SYSTEM_DIR="+filepath.Join(r.options.Dir, smallDir))
	default:
		env = append(env, "LVM_SYSTEM_DIR="+r.options.Dir)
	}
	return udev.Node.Environment(env)
}
