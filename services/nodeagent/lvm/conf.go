package lvm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lvmplane/lvmplane/services/nodeagent/internal/lvmconf"
)

// MinVersion is the first lvm2 with --devices and --setautoactivation.
const MinVersion = "2.03.12"

// HostRoot is where a container with the host's PID namespace finds the host's files.
const HostRoot = "/proc/1/root"

// Prepare checks that lvm2 is there and new enough, and writes the private
// configuration. Once it has succeeded it only restores files that were lost.
func (r *Runner) Prepare(ctx context.Context) error {
	select {
	case r.preparing <- struct{}{}:
		defer func() { <-r.preparing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if r.prepared.Load() {
		return r.files.Restore()
	}
	// lvm version fails on a kernel without device-mapper, after it has printed the version.
	out, err := r.run(ctx, call{args: []string{"version"}, hostConfig: true})
	version := regexp.MustCompile(`LVM version:\s*([0-9.]+)`).FindSubmatch(out)
	switch {
	case version == nil && err != nil:
		return fmt.Errorf("lvm2 does not run; install it: %w", err)
	case version == nil:
		return fmt.Errorf("lvm version printed no version: %q", out)
	case older(string(version[1]), MinVersion):
		return fmt.Errorf("lvm2 is version %s; install %s or later", version[1], MinVersion)
	}
	settings, err := r.hostSettings(ctx)
	if err != nil {
		return err
	}
	if err := r.configure(ctx, settings); err != nil {
		return err
	}
	r.prepared.Store(true)
	return nil
}

// lvm2 needs a buffer that holds the largest metadata. A command that suspends a device,
// as each one in a thin pool does, faults all of that in and locks it. So the
// configuration comes in two sizes, and the smaller one is in a folder of its own.
const (
	largeBufferKiB, smallBufferKiB = 64 << 10, 4 << 10
	smallDir                       = "small"
	// smallMetadata is the most, in bytes, that the small buffer is used for.
	smallMetadata = 2 << 20
	// metadataStep is taken to be what one command adds, until the next report.
	metadataStep = 16 << 10
)

func (r *Runner) writeConfs(host lvmconf.Settings) error {
	private := lvmconf.Private{Host: host, OnHost: r.options.OnHost, NoActivation: r.options.NoActivation}
	return r.files.Set(r.visible(r.options.Dir), map[string]string{"": private.Text(largeBufferKiB), smallDir: private.Text(smallBufferKiB)})
}

func hostConfigDir() string {
	if dir := os.Getenv("LVM_SYSTEM_DIR"); dir != "" {
		return dir
	}
	return "/etc/lvm"
}

// visible returns the path by which this process reaches one that lvm2 sees.
func (r *Runner) visible(path string) string {
	if r.options.OnHost {
		return filepath.Join(HostRoot, path)
	}
	return path
}

func older(version, than string) bool {
	numbers := func(text string) (out []int) {
		for part := range strings.SplitSeq(text, ".") {
			n, _ := strconv.Atoi(part) // only digits get here, and "" is 0
			out = append(out, n)
		}
		return out
	}
	return slices.Compare(numbers(version), numbers(than)) < 0
}
