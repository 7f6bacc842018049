package linuxhost

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/lvmplane/lvmplane/services/nodeagent/internal/blocks"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
)

// ThinDelta compares two thin volumes in a snapshot of their pool's metadata.
func (h *Host) ThinDelta(ctx context.Context, devices []string, vg *lvm.VG, base, lv *lvm.LV) (blocks.Ranges, error) {
	for _, thin := range []*lvm.LV{lv, cmp.Or(base, lv)} {
		if external, err := h.HasExternalOrigin(ctx, devices, vg, thin); err != nil || external {
			return blocks.List{{End: lv.Size}}, err // the pool does not know what it reads as
		}
	}
	pool := vg.LV(lv.Pool)
	if pool == nil || vg.PoolMetadata(pool) == nil || cmp.Or(base, lv).ThinID == 0 || lv.ThinID == 0 {
		return nil, fmt.Errorf("%s/%s is in no thin pool", vg.Name, lv.Name)
	}
	if !h.deltaTrusted.Load() {
		version, err := h.RunTool(ctx, "thin_delta", "--version")
		if err := cmp.Or(err, checkDeltaVersion(string(version))); err != nil {
			return nil, err
		}
		h.deltaTrusted.Store(true)
	}
	defer h.measuring.suspend(ctx)()
	var output *os.File
	err := h.withMetadataSnapshot(ctx, vg, pool, func() (err error) {
		output, err = h.RunToolInto(ctx, "thin_delta", "--metadata-snap", "--snap1", strconv.FormatInt(cmp.Or(base, lv).ThinID, 10),
			"--snap2", strconv.FormatInt(lv.ThinID, 10), lvm.DevicePath(vg.Name, vg.PoolMetadata(pool).Name))
		return err
	})
	if err != nil {
		_ = output.Close() // it may be nil
		return nil, err
	}
	return &delta{output: output, Closer: output, chunk: pool.ChunkSize, size: lv.Size, withItself: base == nil}, nil
}

func checkDeltaVersion(text string) error {
	if version := regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(text); regexp.MustCompile(`^1\.0\.[0-5]$`).MatchString(version) {
		return fmt.Errorf("thin_delta %s can miss changed blocks; install thin-provisioning-tools 1.0.6 or later", version)
	}
	return nil
}

// snapshotTurn returns the lock on a pool's one metadata snapshot.
func (h *Host) snapshotTurn(pool *lvm.LV) chan struct{} {
	turn, _ := h.snapshotTurns.LoadOrStore(pool.UUID, make(chan struct{}, 1))
	return turn.(chan struct{})
}

// snapshotMark names the file that exists while the agent holds a pool's metadata snapshot, which outlives a crash.
func (h *Host) snapshotMark(pool *lvm.LV) string {
	return h.PrivateFile("metadata-snapshot." + pool.UUID)
}

// withMetadataSnapshot calls use while the pool keeps its metadata as it is now.
func (h *Host) withMetadataSnapshot(ctx context.Context, vg *lvm.VG, pool *lvm.LV, use func() error) error {
	turn := h.snapshotTurn(pool)
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	m, err := openMapper()
	if err != nil {
		return err
	}
	defer m.close()
	if err := h.releaseSnapshot(m, vg, pool); err != nil {
		return err
	}
	uuid := m.find(vg.UUID, pool.UUID)
	busy := fmt.Errorf("another program holds the metadata snapshot of thin pool %s/%s; if none is running, run `dmsetup message %s-tpool 0 release_metadata_snap`",
		vg.Name, pool.Name, lvm.DevicePath(vg.Name, pool.Name))
	if root, _ := m.heldRoot(uuid); root != "" {
		return busy
	}
	if err := writeSynced(h.snapshotMark(pool)); err != nil {
		return err
	}
	if err := m.tell(uuid, "reserve_metadata_snap"); errors.Is(err, syscall.EBUSY) {
		return errors.Join(busy, os.Remove(h.snapshotMark(pool)))
	} else if err != nil {
		return errors.Join(err, h.releaseSnapshot(m, vg, pool))
	}
	root, _ := m.heldRoot(uuid)
	err = use()
	if now, _ := m.heldRoot(uuid); err == nil && (root == "" || now != root) {
		err = errors.New("the pool has stopped, or another program has released its metadata snapshot")
	}
	return errors.Join(err, h.releaseSnapshot(m, vg, pool))
}

// writeSynced makes an empty file that survives a power cut.
func writeSynced(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// heldRoot returns where a pool's metadata snapshot lies, or "" if it has none.
// A pool that has stopped or failed does not say.
func (m *mapper) heldRoot(uuid string) (root string, known bool) {
	fields := strings.Fields(m.status(uuid))
	if len(fields) <= 3 {
		return "", false
	}
	return strings.TrimPrefix(fields[3], "-"), true
}

// releaseSnapshot gives up a running pool's metadata snapshot, if an agent has taken it. The caller has the pool's turn.
func (h *Host) releaseSnapshot(m *mapper, vg *lvm.VG, pool *lvm.LV) error {
	if _, err := os.Stat(h.snapshotMark(pool)); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	uuid := m.find(vg.UUID, pool.UUID)
	switch root, known := m.heldRoot(uuid); {
	case !known: // The snapshot is on the disks, and comes back with the pool. So the mark stays.
		return nil
	case root != "":
		if err := m.tell(uuid, "release_metadata_snap"); err != nil {
			return err
		}
	}
	return os.Remove(h.snapshotMark(pool))
}

// releaseLeftSnapshot releases what a crashed agent or a stopped pool has left, since it keeps the pool from reusing metadata.
func (h *Host) releaseLeftSnapshot(m *mapper, vg *lvm.VG, pool *lvm.LV) {
	select {
	case h.snapshotTurn(pool) <- struct{}{}:
		defer func() { <-h.snapshotTurn(pool) }()
		if err := h.releaseSnapshot(m, vg, pool); err != nil {
			h.options.LVM.Logger.Warn("cannot release a thin pool's metadata snapshot", "pool", vg.Name+"/"+pool.Name, "error", err)
		}
	default:
	}
}

// delta reads the output of thin_delta.
type delta struct {
	output io.ReaderAt
	io.Closer
	chunk, size int64
	// withItself is set if a volume was compared with itself, which makes all that it holds the same.
	withItself bool
}

// All implements blocks.Ranges. Output that is cut short, or has anything unknown in it, is an error.
func (d *delta) All() iter.Seq2[blocks.Range, error] {
	return func(yield func(blocks.Range, error) bool) {
		if err := d.walk(func(r blocks.Range) bool { return yield(r, nil) }); err != nil {
			yield(blocks.Range{}, fmt.Errorf("read the output of thin_delta: %w", err))
		}
	}
}

func (d *delta) walk(yield func(blocks.Range) bool) error {
	decoder := xml.NewDecoder(io.NewSectionReader(d.output, 0, math.MaxInt64))
	var end int64
	for compared := false; ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		if closing, ok := token.(xml.EndElement); ok && closing.Name.Local == "superblock" && compared {
			return nil
		}
		element, ok := token.(xml.StartElement)
		if !ok {
			continue
		}
		switch kind := element.Name.Local; kind {
		case "superblock":
			if sectors := attribute(element, "data_block_size"); sectors*512 != d.chunk {
				return fmt.Errorf("it has chunks of %d sectors, and the pool of %d bytes", sectors, d.chunk)
			}
		case "diff":
			compared = true
		case "same", "different", "left_only", "right_only":
			start, length := attribute(element, "begin")*d.chunk, attribute(element, "length")*d.chunk
			if start < end || length <= 0 {
				return fmt.Errorf("its range at byte %d is out of order", start)
			}
			end = start + length
			r := blocks.Range{Start: start, End: min(end, d.size), Zero: kind == "left_only"}
			if (kind != "same" || d.withItself) && r.Start < r.End && !yield(r) {
				return nil
			}
		default:
			return fmt.Errorf("it has an element %q", kind)
		}
	}
}

// attribute returns an element's number, or -1.
func attribute(element xml.StartElement, name string) int64 {
	for _, a := range element.Attr {
		if a.Name.Local == name {
			if n, err := strconv.ParseInt(a.Value, 10, 64); err == nil {
				return n
			}
		}
	}
	return -1
}
