package linuxhost

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sort"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/blocks"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/segments"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
)

// OpenBlocks opens a logical volume for the copy engine. Like Zero, it trusts no path.
func (h *Host) OpenBlocks(ctx context.Context, devices []string, access lvm.Access) (blocks.Device, error) {
	vg, lv := access.Target()
	open := openMapped
	if access.Direct() {
		open = func(access lvm.Access) (blocks.Device, error) { return h.openExtents(ctx, devices, access) }
	}
	device, err := open(access)
	if err != nil {
		return nil, fmt.Errorf("open %s/%s: %w", vg.Name, lv.Name, err)
	}
	return device, nil
}

// CheckUsable says why a volume could not be staged on this machine, or is nil.
func (h *Host) CheckUsable(fsType string, encrypted bool) error {
	if h.options.LVM.NoActivation {
		return nil
	}
	var errs []error
	if fsType != "" {
		errs = append(errs, csinode.CheckTools(fsType))
		if fd, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC); err == nil { // it loads the module
			_ = unix.Close(fd) // nothing was mounted
		} else if errors.Is(err, unix.ENODEV) {
			errs = append(errs, fmt.Errorf("the kernel cannot mount %s", fsType))
		}
	}
	if encrypted {
		if _, err := exec.LookPath("cryptsetup"); err != nil {
			errs = append(errs, errors.New("cryptsetup is missing"))
		}
		if has, _ := withMapper(func(m *mapper) (bool, error) { return m.hasTarget("crypt"), nil }); !has {
			errs = append(errs, errors.New("the kernel has no crypt target; install the module dm_crypt"))
		}
	}
	return all(errs)
}

// mapped is an active logical volume.
type mapped struct {
	*os.File
	size int64
	// statistics is the kernel's file of its I/O counters.
	statistics string
}

func openMapped(access lvm.Access) (blocks.Device, error) {
	vg, lv := access.Target()
	flags := os.O_RDONLY
	if access.Writable() {
		flags = os.O_RDWR | unix.O_EXCL
	}
	file, err := os.OpenFile(lvm.DevicePath(vg.Name, lv.Name), flags|unix.O_DIRECT, 0)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	same, err := withMapper(func(m *mapper) (bool, error) {
		uuid, _, err := m.identify(file)
		return uuid == lvm.MapperUUID(vg.UUID, lv.UUID), errors.Join(err, unix.Fstat(int(file.Fd()), &stat))
	})
	if err == nil && !same {
		err = fmt.Errorf("%s is another device", file.Name())
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	d := &mapped{File: file, size: lv.Size, statistics: fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))}
	if pool := access.Pool(); lv.Type == lvm.Thin && access.Writable() {
		return &thinTarget{mapped: d, chunk: pool.ChunkSize, poolZeroes: pool.Zeroes, buffer: blocks.NewBuffer(int(quantity.Mi))}, nil
	}
	return d, nil
}

func (d *mapped) Filled() int64 { return d.size }

func (d *mapped) Zero(ctx context.Context, start, end int64) error {
	return zeroSteps(ctx, d.File, start, end)
}

func zeroSteps(ctx context.Context, file *os.File, start, end int64) error {
	for ; start < end; start += zeroStep {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := zeroOut(file, start, min(zeroStep, end-start)); err != nil {
			return fmt.Errorf("zero %s at byte %d: %w", file.Name(), start, err)
		}
	}
	return nil
}

// Writes counts the sectors that have been written or discarded.
func (d *mapped) Writes() (uint64, error) {
	const written, discarded = 6, 13
	if err := d.Sync(); err != nil { // what another opener has left in the page cache counts too
		return 0, err
	}
	text, err := os.ReadFile(d.statistics)
	fields := strings.Fields(string(text))
	if err != nil || len(fields) <= discarded {
		return 0, errors.Join(err, fmt.Errorf("%s has no count of discards", d.statistics))
	}
	a, errA := strconv.ParseUint(fields[written], 10, 64)
	b, errB := strconv.ParseUint(fields[discarded], 10, 64)
	return a + b, errors.Join(errA, errB)
}

// thinTarget is a thin volume that is being filled.
type thinTarget struct {
	*mapped
	chunk      int64
	poolZeroes bool

	// mu guards buffer and, in a pool that does not zero, the first write to a chunk.
	mu     sync.Mutex
	buffer []byte
}

// Zero discards the range. A discard passes over parts of chunks, and a pool may be set
// to ignore it, so the range is read back, and what is left in it is overwritten.
func (d *thinTarget) Zero(ctx context.Context, start, end int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	span := [2]uint64{uint64(start), uint64(end - start)}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, d.Fd(), unix.BLKDISCARD, uintptr(unsafe.Pointer(&span))); errno != 0 && errno != unix.EOPNOTSUPP {
		return fmt.Errorf("discard %s at byte %d: %w", d.Name(), start, errno)
	}
	for start < end {
		if err := ctx.Err(); err != nil {
			return err
		}
		data := d.buffer[:min(int64(len(d.buffer)), end-start)]
		if _, err := d.ReadAt(data, start); err != nil {
			return err
		}
		for len(data) > 0 { // a chunk at a time, so that none is allocated
			n := min(int64(len(data)), d.chunk-start%d.chunk)
			if !blocks.AllZero(data[:n]) {
				if err := zeroSteps(ctx, d.File, start, start+n); err != nil {
					return err
				}
			}
			data = data[n:]
			start += n
		}
	}
	return nil
}

// WriteAt keeps the rest of a chunk reading as zeros, where the pool would show its old bytes.
func (d *thinTarget) WriteAt(data []byte, offset int64) (int, error) {
	if d.poolZeroes {
		return d.mapped.WriteAt(data, offset)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, edge := range []int64{offset, offset + int64(len(data))} {
		if start := edge - edge%d.chunk; start != edge {
			if err := d.allocate(start, min(start+d.chunk, d.size)); err != nil {
				return 0, err
			}
		}
	}
	return d.mapped.WriteAt(data, offset)
}

// allocate writes zeros to a chunk that reads as zeros, and so may have no space yet.
func (d *thinTarget) allocate(start, end int64) error {
	for at := start; at < end; at += int64(len(d.buffer)) {
		data := d.buffer[:min(int64(len(d.buffer)), end-at)]
		if _, err := d.ReadAt(data, at); err != nil || !blocks.AllZero(data) {
			return err
		}
	}
	return zeroSteps(context.Background(), d.File, start, end)
}

// extents is an inactive linear or striped volume, reached through its disks.
type extents struct {
	vg       *lvm.VG
	size     int64
	segments []segments.Segment
	// files go by the UUID of the physical volume.
	files map[string]*os.File
}

func (h *Host) openExtents(ctx context.Context, devices []string, access lvm.Access) (blocks.Device, error) {
	vg, lv := access.Target()
	parts, err := segments.Read(ctx, h.Runner, devices, vg, lv)
	if err != nil {
		return nil, err
	}
	d := &extents{vg: vg, size: lv.Size, segments: parts, files: map[string]*os.File{}}
	for _, segment := range parts {
		for _, stripe := range segment.Stripes {
			if err := d.open(stripe.PV, access.Writable()); err != nil {
				return nil, errors.Join(err, d.Close())
			}
		}
	}
	return d, nil
}

func (d *extents) open(uuid string, writable bool) error {
	pv, flags := d.vg.PV(uuid), os.O_RDONLY
	switch {
	case d.files[uuid] != nil:
		return nil
	case pv == nil || pv.Missing:
		return fmt.Errorf("physical volume %s is missing", uuid)
	case writable:
		flags = os.O_RDWR
	}
	file, err := os.OpenFile(pv.Path, flags, 0)
	if err != nil {
		return err
	}
	d.files[uuid] = file
	if err := checkLabel(file, uuid); err != nil {
		return err
	}
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_DIRECT)
	return err
}

// each calls use for each part of a range that lies in one piece on a disk. From and to count from the range's start.
func (d *extents) each(start, length int64, use func(file *os.File, at, from, to int64) error) error {
	if start < 0 || start+length > d.size {
		return fmt.Errorf("bytes %d to %d are outside a volume of %d", start, start+length, d.size)
	}
	for from := int64(0); from < length; {
		s := d.segments[sort.Search(len(d.segments), func(i int) bool { return d.segments[i].Start > start+from })-1]
		within, count := start+from-s.Start, int64(len(s.Stripes))
		unit, rest := within/s.StripeSize, within%s.StripeSize
		stripe, to := s.Stripes[unit%count], min(from+s.StripeSize-rest, length)
		if err := use(d.files[stripe.PV], d.vg.PV(stripe.PV).Start+stripe.Start+unit/count*s.StripeSize+rest, from, to); err != nil {
			return err
		}
		from = to
	}
	return nil
}

func (d *extents) move(data []byte, offset int64, how func(*os.File, []byte, int64) (int, error)) (done int, _ error) {
	err := d.each(offset, int64(len(data)), func(file *os.File, at, from, to int64) error {
		n, err := how(file, data[from:to], at)
		done += n
		return err
	})
	return done, err
}

func (d *extents) ReadAt(data []byte, offset int64) (int, error) {
	return d.move(data, offset, (*os.File).ReadAt)
}

func (d *extents) WriteAt(data []byte, offset int64) (int, error) {
	return d.move(data, offset, (*os.File).WriteAt)
}

func (d *extents) Zero(ctx context.Context, start, end int64) error {
	return d.each(start, end-start, func(file *os.File, at, from, to int64) error { return zeroSteps(ctx, file, at, at+to-from) })
}

// Writes is constant, since nothing can use a volume where nothing is activated.
func (*extents) Writes() (uint64, error) { return 0, nil }

func (d *extents) Filled() int64 { return d.size }

func (d *extents) Sync() error { return d.onEach((*os.File).Sync) }

func (d *extents) Close() error { return d.onEach((*os.File).Close) }

func (d *extents) onEach(do func(*os.File) error) (err error) {
	for _, file := range d.files {
		err = errors.Join(err, do(file))
	}
	return err
}
