// Package blocks says what a machine must do for the bytes of its logical volumes to be copied.
package blocks

import (
	"bytes"
	"context"
	"io"
	"iter"
	"unsafe"

	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
)

// Alignment is what the address of a buffer must be a multiple of.
const Alignment = 4096

// Host is a machine whose logical volumes can be copied.
type Host interface {
	// OpenBlocks opens a logical volume, which is active unless the access is direct.
	OpenBlocks(ctx context.Context, devices []string, access lvm.Access) (Device, error)
	// ThinDelta returns where a thin volume differs from another in its running pool or, if base is nil, from zeros.
	ThinDelta(ctx context.Context, devices []string, vg *lvm.VG, base, lv *lvm.LV) (Ranges, error)
	// CheckUsable says why the kernel or the tools could not stage a volume, or is nil. A block volume has no fsType.
	CheckUsable(fsType string, encrypted bool) error
}

// Device is an open logical volume. It bypasses the page cache, so a buffer must come from
// NewBuffer, and offsets and lengths are whole sectors. It is safe for concurrent use.
type Device interface {
	io.ReaderAt
	io.WriterAt
	// Zero makes a range read as zeros, and frees what it can of a thin volume.
	Zero(ctx context.Context, start, end int64) error
	// Sync returns once all that has been written is on the disks.
	Sync() error
	// Writes returns a count that rises when anyone writes to the volume while the Device is open.
	Writes() (uint64, error)
	// Filled returns an offset from which the volume is known to read as zeros. It may be its size.
	Filled() int64
	Close() error
}

// ThinUse is how many bytes a thin device has in its pool, and how many of them no other device shares.
type ThinUse struct{ Mapped, Exclusive int64 }

// Range is a run of a volume's bytes.
type Range struct {
	Start, End int64
	// Zero is set if it reads as zeros, and so need not be read.
	Zero bool
}

// Ranges are in rising order, and do not overlap. There may be too many to hold in memory.
type Ranges interface {
	// All may be called more than once. Nothing follows an error.
	All() iter.Seq2[Range, error]
	Close() error
}

// List is Ranges in memory.
type List []Range

// All implements Ranges.
func (l List) All() iter.Seq2[Range, error] {
	return func(yield func(Range, error) bool) {
		for _, r := range l {
			if r.Start < r.End && !yield(r, nil) {
				return
			}
		}
	}
}

// Close implements Ranges.
func (List) Close() error { return nil }

// NewBuffer returns memory that a Device can read into and write from.
func NewBuffer(size int) []byte {
	buffer := make([]byte, size+Alignment)
	skip := int(-uintptr(unsafe.Pointer(&buffer[0])) % Alignment)
	return buffer[skip : skip+size : skip+size]
}

// AllZero reports whether data holds nothing but zeros.
func AllZero(data []byte) bool {
	return len(data) == 0 || data[0] == 0 && bytes.Equal(data[1:], data[:len(data)-1])
}
