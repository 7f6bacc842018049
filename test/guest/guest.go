// Package guest boots a QEMU virtual machine whose kernel has device-mapper
// and runs commands in it as root.
//
// The guest runs the distribution's kernel over this machine's own files,
// shared read-only under a throw-away overlay, so a program built here runs
// there at the same path. Files must exist before the guest first looks for
// them: it caches what it sees. Starting a guest needs no privilege.
package guest

import (
	"bytes"
	"context"
	_ "embed" // the boot scripts
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// EnvInside is set to "1" for every command that runs in a guest.
const EnvInside = "LVMPLANE_GUEST"

// Scratch is an ext4 file system in the guest that survives a power cut.
// TMPDIR points to it.
const Scratch = "/scratch"

//go:embed boot.sh
var bootScript string

// Config describes a guest. Only Dir is required.
type Config struct {
	// Dir holds the guest's disks and console log. Starting a guest again
	// with the same Dir is a reboot: it finds its disks as it left them.
	Dir string
	// Disks are attached in order, so the first virtio disk is /dev/vda.
	Disks []Disk
	// Udev runs systemd-udevd, as real nodes do. Without it, commands get
	// DM_DISABLE_UDEV=1, for the lvm that a test runs by hand. The agent ignores it.
	Udev bool
	// Share is a folder of this machine that the guest may write to, at the
	// same path. Changes on either side are seen at once by the other.
	Share string
	// NIC attaches the guest to a tap device, or to another guest. Without one it has loopback only.
	NIC *NIC
	// Hostname defaults to "guest".
	Hostname string
	// CPUs defaults to 2 under KVM and to 1 under emulation, where a second
	// one costs more than it gives.
	CPUs int
	// MemoryMiB defaults to 3072.
	MemoryMiB int
}

// Disk is a sparse disk, blank when its serial is first used in a Dir.
type Disk struct {
	// Serial has at most 20 letters, digits, hyphens and underscores.
	Serial string
	// Size is in bytes.
	Size int64
	// WWN, if not zero, makes this a SCSI disk (/dev/sdX). One of those can be
	// pulled through /sys/block/sdX/device/delete and put back by a rescan.
	WWN uint64
}

// NIC is the guest's eth0.
type NIC struct {
	// Tap names an existing tap device in the caller's network namespace.
	Tap string
	// Cable, in place of Tap, is an end of what NewCable returns.
	Cable *os.File
	// MAC is needed where guests share a bridge.
	MAC string
	// Address is an address with its prefix length, such as 192.0.2.11/24.
	Address string
}

// NewCable returns the ends of a link between two guests, which needs no privilege. It outlasts their power cuts. The caller closes both.
func NewCable() (a, b *os.File, err error) { return socketPair(syscall.SOCK_DGRAM) }

// Guest is a running virtual machine. Its methods are safe for concurrent use.
type Guest struct {
	dir     string
	qemu    *exec.Cmd
	control *os.File
	ready   chan struct{}
	stopped chan struct{}

	mu      sync.Mutex
	lastJob int
	jobs    map[int]chan int
}

// Start boots a guest and returns once it takes commands. The context bounds
// the boot only; the guest runs until PowerCut, or until this process ends.
// The first call on a machine downloads a kernel package with apt-get.
func Start(ctx context.Context, cfg Config) (*Guest, error) {
	if err := Check(); err != nil {
		return nil, err
	}
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("start guest: %w", err)
	}
	k, err := cachedKernel(ctx)
	if err != nil {
		return nil, fmt.Errorf("prepare the guest's kernel: %w", err)
	}
	if err := prepareDir(ctx, cfg, k); err != nil {
		return nil, fmt.Errorf("prepare guest in %s: %w", cfg.Dir, err)
	}
	ours, theirs, err := socketPair(syscall.SOCK_STREAM)
	if err != nil {
		return nil, fmt.Errorf("start guest: %w", err)
	}
	g := &Guest{
		dir:     cfg.Dir,
		qemu:    exec.Command(qemuProgram, qemuArgs(cfg, k)...),
		control: ours,
		ready:   make(chan struct{}),
		stopped: make(chan struct{}),
		jobs:    map[int]chan int{},
	}
	var stderr bytes.Buffer
	g.qemu.Stderr = &stderr
	g.qemu.ExtraFiles = []*os.File{theirs}
	if cfg.NIC != nil && cfg.NIC.Cable != nil {
		g.qemu.ExtraFiles = append(g.qemu.ExtraFiles, cfg.NIC.Cable)
	}
	g.qemu.SysProcAttr = dieWithParent()
	err = g.qemu.Start()
	_ = theirs.Close()
	if err != nil {
		_ = ours.Close()
		return nil, fmt.Errorf("start guest: %w", err)
	}
	go func() {
		g.readReplies()
		_ = g.qemu.Wait() // it is killed, or its message is in stderr
		_ = ours.Close()
		close(g.stopped)
	}()
	select {
	case <-g.ready:
		return g, nil
	case <-g.stopped:
		return nil, fmt.Errorf("guest stopped while booting:\n%s%s", &stderr, g.Console())
	case <-ctx.Done():
		g.PowerCut()
		return nil, fmt.Errorf("boot guest: %w\n%s", ctx.Err(), g.Console())
	}
}

// PowerCut stops the guest at once. What it had not written to its disks is
// lost. Calling it again does nothing.
func (g *Guest) PowerCut() {
	_ = g.qemu.Process.Kill() // fails only if it has already ended
	<-g.stopped
}

// Console returns the end of the guest's kernel and boot messages.
func (g *Guest) Console() string {
	const keep = 8 << 10
	log, err := os.ReadFile(filepath.Join(g.dir, "console.log"))
	if err != nil {
		return err.Error()
	}
	return strings.ReplaceAll(string(log[max(0, len(log)-keep):]), "\r", "")
}

// complete checks the configuration and fills in its defaults.
func (c *Config) complete() (err error) {
	if c.Dir == "" {
		return errors.New("no Dir given")
	}
	if c.Dir, err = filepath.Abs(c.Dir); err != nil {
		return err
	}
	if c.Share != "" {
		if c.Share, err = filepath.Abs(c.Share); err != nil {
			return err
		}
	}
	seen := map[string]bool{scratchSerial: true}
	for _, d := range c.Disks {
		if d.Serial == "" || len(d.Serial) > 20 || strings.ContainsFunc(d.Serial, badInSerial) {
			return fmt.Errorf("disk serial %q: want 1 to 20 letters, digits, hyphens or underscores", d.Serial)
		}
		if seen[d.Serial] {
			return fmt.Errorf("disk serial %q is taken", d.Serial)
		}
		seen[d.Serial] = true
		if d.Size <= 0 || d.Size%512 != 0 {
			return fmt.Errorf("disk %s: size %d is not a positive multiple of 512", d.Serial, d.Size)
		}
	}
	if c.Hostname == "" {
		c.Hostname = "guest"
	}
	if c.CPUs == 0 {
		c.CPUs = 1
		if haveKVM() {
			c.CPUs = 2
		}
	}
	if c.MemoryMiB == 0 {
		c.MemoryMiB = 3072
	}
	return nil
}

func badInSerial(r rune) bool {
	return !strings.ContainsRune("-_0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", r)
}

// prepareDir makes the disks that are missing and writes the boot script.
func prepareDir(ctx context.Context, cfg Config, k kernel) error {
	jobs := jobsDir(cfg.Dir)
	if err := os.RemoveAll(jobs); err != nil {
		return err
	}
	if err := os.MkdirAll(jobs, 0o755); err != nil {
		return err
	}
	for _, d := range cfg.Disks {
		if _, err := growFile(DiskFile(cfg.Dir, d.Serial), d.Size); err != nil {
			return err
		}
	}
	scratch := DiskFile(cfg.Dir, scratchSerial)
	if grew, err := growFile(scratch, scratchSize); err != nil {
		return err
	} else if grew {
		err := run(ctx, "", "mkfs.ext4", "-q", "-F", "-T", "largefile", "-N", "200000",
			"-E", "lazy_itable_init=1,lazy_journal_init=1", scratch)
		if err != nil {
			return errors.Join(err, os.Remove(scratch))
		}
	}
	var nic NIC
	if cfg.NIC != nil {
		nic = *cfg.NIC
	}
	settings := fmt.Sprintf("modules=%s share=%s udev=%t hostname=%s address=%s\n",
		quote(k.modules()), quote(cfg.Share), cfg.Udev, quote(cfg.Hostname), quote(nic.Address))
	return os.WriteFile(filepath.Join(jobs, "boot"), []byte(settings+bootScript), 0o644)
}

// growFile makes path a sparse file of at least size bytes.
func growFile(path string, size int64) (grew bool, err error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	info, err := f.Stat()
	if err != nil || info.Size() >= size {
		return false, err
	}
	return true, f.Truncate(size)
}

// DiskFile returns the file behind a disk. One that exists before the first
// Start keeps its content.
func DiskFile(dir, serial string) string { return filepath.Join(dir, serial+".disk") }

func jobsDir(dir string) string { return filepath.Join(dir, "jobs") }

// quote makes s one word for the shell.
func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
