package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

const (
	qemuProgram   = "qemu-system-x86_64"
	scratchSerial = "scratch"
	scratchSize   = 128 << 30
)

// kernelArgs trade hardening for speed. norandmaps matters most: QEMU caches
// translated code by address, so with random addresses it translates libc and
// lvm afresh for every process. highres=off lengthens the Go runtime's naps of
// microseconds, each of which would program an emulated timer.
const kernelArgs = "console=ttyS0 quiet panic=-1 norandmaps nokaslr mitigations=off init_on_alloc=0 " +
	"audit=0 apparmor=0 selinux=0 highres=off preempt=none nowatchdog no_timer_check tsc=reliable cryptomgr.notests " +
	"rcupdate.rcu_expedited=1 rcupdate.rcu_cpu_stall_suppress=1 net.ifnames=0"

// Check returns an error that names what this machine lacks to start a guest.
func Check() error {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return fmt.Errorf("the guest needs a linux/amd64 machine, not %s/%s", runtime.GOOS, runtime.GOARCH)
	}
	var missing []string
	for _, need := range []struct{ program, pkg string }{
		{qemuProgram, "qemu-system-x86"},
		{"busybox", "busybox-static"},
		{"cpio", "cpio"},
		{"modprobe", "kmod"},
		{"mkfs.ext4", "e2fsprogs"},
		{"apt-get", "apt"},
	} {
		if _, err := lookPath(need.program); err != nil {
			missing = append(missing, need.pkg)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the guest needs these packages (make deps installs them): %s", strings.Join(missing, " "))
	}
	return nil
}

// haveKVM asks the processor as well, since some virtual machines have a
// /dev/kvm that cannot run a guest.
func haveKVM() bool {
	info, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return false
	}
	words := strings.Fields(string(info))
	if !slices.Contains(words, "vmx") && !slices.Contains(words, "svm") {
		return false
	}
	dev, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	return err == nil && dev.Close() == nil
}

func qemuArgs(cfg Config, k kernel) []string {
	// Emulated vector instructions are slower than the code they replace, so
	// the emulated processor is one from before AVX.
	args := []string{"-accel", "tcg", "-cpu", "Westmere"}
	if haveKVM() {
		args = []string{"-accel", "kvm", "-cpu", "host"}
	}
	args = append(args,
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
		"-smp", strconv.Itoa(cfg.CPUs), "-m", strconv.Itoa(cfg.MemoryMiB),
		"-kernel", k.image(), "-initrd", k.initrd(), "-append", kernelArgs,
		"-device", "virtio-rng-pci",
		"-serial", "file:"+filepath.Join(cfg.Dir, "console.log"),
		"-chardev", "socket,id=control,fd=3", "-serial", "chardev:control",
		"-virtfs", share("root", "/")+",readonly=on",
		"-virtfs", share("jobs", jobsDir(cfg.Dir)),
	)
	if cfg.Share != "" {
		args = append(args, "-virtfs", share("share", cfg.Share))
	}
	if slices.ContainsFunc(cfg.Disks, func(d Disk) bool { return d.WWN != 0 }) {
		args = append(args, "-device", "virtio-scsi-pci")
	}
	for i, d := range append(slices.Clone(cfg.Disks), Disk{Serial: scratchSerial}) {
		// A power cut kills QEMU and not this machine, so what reached the
		// file is kept without an fsync.
		drive := fmt.Sprintf("if=none,id=d%d,format=raw,cache=unsafe,discard=unmap,file=%s", i, escape(DiskFile(cfg.Dir, d.Serial)))
		device := "virtio-blk-pci"
		if d.WWN != 0 {
			device = fmt.Sprintf("scsi-hd,wwn=%#x", d.WWN)
		}
		args = append(args, "-drive", drive, "-device", fmt.Sprintf("%s,drive=d%d,serial=%s", device, i, d.Serial))
	}
	if nic := cfg.NIC; nic != nil {
		device := "virtio-net-pci,netdev=eth0,romfile="
		if nic.MAC != "" {
			device += ",mac=" + escape(nic.MAC)
		}
		backend := "tap,id=eth0,script=no,downscript=no,ifname=" + escape(nic.Tap)
		if nic.Cable != nil {
			backend = "socket,id=eth0,fd=4"
		}
		args = append(args, "-netdev", backend, "-device", device)
	}
	return args
}

func share(tag, path string) string {
	return "local,security_model=none,multidevs=remap,mount_tag=" + tag + ",path=" + escape(path)
}

// escape makes s one value in a QEMU option list.
func escape(s string) string { return strings.ReplaceAll(s, ",", ",,") }
