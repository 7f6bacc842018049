//go:build guest

package datapath

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/test/host"
)

// startOnDisks starts a system on two disks of testdata/guest.flags.
func startOnDisks(t *testing.T, name string) *system {
	disks := host.Borrow(t, "thin", "thick")
	s := newSystem(t, filepath.Join(t.TempDir(), name), disks...)
	s.start(t, disks[0], disks[1])
	return s
}

// awaitEmpty checks that nothing has leaked, in the API or on the disks.
func (s *system) awaitEmpty(t *testing.T) {
	t.Helper()
	s.awaitErased(t)
	if left := s.lvs(t, "-o", "lv_name", "--select", "segtype!=thin-pool"); left != "" {
		t.Errorf("logical volumes are left: %s", left)
	}
}

func (s *system) awaitErased(t *testing.T) {
	t.Helper()
	await(t, "no volume is left", func(ctx context.Context) error {
		resp, err := s.volumes.ListVolumes(ctx, &v1.ListVolumesRequest{})
		if len(resp.GetVolumes()) > 0 {
			return fmt.Errorf("there are %v", resp.Volumes)
		}
		return err
	})
}

// device returns the path of a claim's logical volume, and its name for lvm.
func (c *claim) device(t *testing.T) (path, name string) {
	t.Helper()
	resp, err := c.s.volumes.GetVolume(bounded(t), &v1.GetVolumeRequest{Volume: c.id})
	must(t, err)
	group, lv, _ := strings.Cut(strings.ReplaceAll(resp.Volume.LogicalVolume, "-", "--"), "/")
	return "/dev/mapper/" + group + "-" + lv, resp.Volume.LogicalVolume
}

// TestGuestVolumes shares one system between its parts, since starting one is slow.
func TestGuestVolumes(t *testing.T) {
	s := startOnDisks(t, "volumes")
	for _, part := range []struct {
		name string
		run  func(*testing.T, *system)
	}{
		{"Sizes", testSizes},
		{"ErasedBeforeReuse", testErasedBeforeReuse},
		{"ThinBlocksAreNotPassedOn", testThinBlocksAreNotPassedOn},
		{"UsedVolumeIsNeverFormatted", testUsedVolumeIsNeverFormatted},
		{"DataWrittenByHandIsKept", testDataWrittenByHandIsKept},
		{"HealthReachesTheControlPlane", testHealthReachesTheControlPlane},
		{"SmallBtrfs", testSmallBtrfs},
		{"TwoPodsAndARepeatedExpand", testTwoPodsAndARepeatedExpand},
		{"XFSCopies", func(t *testing.T, s *system) { testCopies(t, s, api.XFS) }},
		{"BtrfsCopies", func(t *testing.T, s *system) { testCopies(t, s, api.Btrfs) }},
		{"Encryption", testEncryption},
		{"Rollback", testRollback},
		{"BtrfsRollback", testBtrfsRollback},
		{"IOLimits", testIOLimits},
		{"MountAFileSystem", testMountAFileSystem},
		{"MountAnEncryptedDevice", testMountAnEncryptedDevice},
		{"Top", testTop},
		{"ControlPlaneDown", testControlPlaneDown},
	} {
		t.Run(part.name, func(t *testing.T) { part.run(t, s) })
	}
	s.awaitEmpty(t)
}

func testSizes(t *testing.T, s *system) {
	odd := s.use(t, &claim{name: "odd", class: "thick", kind: block, size: 9*mi + 1})
	if got := shell(t, `blockdev --getsize64 $1`, odd.path(pod)); odd.capacity != 12*mi || got != strconv.FormatInt(12*mi, 10) {
		t.Errorf("the answer says %d and the device %s, want 12Mi", odd.capacity, got)
	}
	tight := &claim{s: s, name: "tight", class: "thick", kind: block, size: 9*mi + 1, limit: 10 * mi}
	wantCode(t, tight.create(bounded(t)), codes.OutOfRange, "")

	// The pool takes all of its group, and each of these is below its file system's minimum.
	for _, fsType := range []string{api.XFS, api.Ext4, api.Btrfs} {
		must(t, s.use(t, &claim{name: fsType, class: "thin", kind: fsType, size: 1}).write("file"))
	}
}

func (c *claim) extents(t *testing.T) string {
	_, name := c.device(t)
	return c.s.lvs(t, "-o", "seg_pe_ranges", name)
}

func testErasedBeforeReuse(t *testing.T, s *system) {
	s.awaitErased(t)
	first := s.use(t, &claim{name: "first", class: "thick", kind: block, size: 8 * mi})
	shell(t, `head -c 8M /dev/urandom | dd of=$1 bs=1M conv=fsync status=none`, first.path(pod))
	extents := first.extents(t)
	// Nothing has the device open, so lvm2 alone would remove it.
	wantCode(t, first.delete(bounded(t)), codes.FailedPrecondition, "")
	first.discard(t)
	s.awaitErased(t)

	second := s.use(t, &claim{name: "second", class: "thick", kind: block, size: 8 * mi})
	if got := second.extents(t); got != extents {
		t.Fatalf("the second volume is on %s, not on %s", got, extents)
	}
	shell(t, `cmp --bytes=8M $1 /dev/zero`, second.path(pod))
}

func testThinBlocksAreNotPassedOn(t *testing.T, s *system) {
	first := s.use(t, &claim{name: "first", class: "thin", kind: block, size: 8 * mi})
	shell(t, `head -c 8M /dev/urandom | dd of=$1 bs=1M conv=fsync status=none`, first.path(pod))
	first.discard(t)
	// A small write to each chunk has the pool hand out the rest of that chunk.
	second := s.use(t, &claim{name: "second", class: "thin", kind: block, size: 8 * mi})
	f, err := os.OpenFile(second.path(pod), os.O_WRONLY, 0)
	must(t, err)
	for offset := int64(0); offset < 8*mi; offset += 64 << 10 {
		_, err := f.WriteAt(make([]byte, 4096), offset)
		must(t, err)
	}
	must(t, errors.Join(f.Sync(), f.Close()))
	shell(t, `blockdev --flushbufs $1; cmp --bytes=8M $1 /dev/zero`, second.path(pod))
}

func testUsedVolumeIsNeverFormatted(t *testing.T, s *system) {
	c := s.use(t, &claim{class: "thick", size: 16 * mi})
	device, name := c.device(t)
	must(t, errors.Join(c.write("file"), c.detach(bounded(t))))
	// Two bytes are all that marks ext4.
	setMagic := func(bytes string) {
		shell(t, `lvm lvchange --devices $1 -ay -K $2; printf "$4" | dd of=$3 bs=1 seek=1080 conv=notrunc,fsync status=none`,
			strings.Join(s.disks, ","), name, device, bytes)
	}
	setMagic(`\0\0`)
	wantCode(t, c.stage(bounded(t)), codes.FailedPrecondition, "will not be formatted")
	setMagic(`\123\357`)
	must(t, c.attach(bounded(t)))
	must(t, c.check("file"))
}

func testTwoPodsAndARepeatedExpand(t *testing.T, s *system) {
	const reader = "0a-02"
	c := s.use(t, &claim{class: "thick", size: 32 * mi, options: []string{"noatime", "commit=17"}})
	must(t, errors.Join(c.write("file"), c.publish(bounded(t), reader, true)))
	got := shell(t, `cmp $1/file $2/file; if touch $2/other; then exit 1; fi; findmnt -no OPTIONS $2; blkid -p -o value -s LABEL $(findmnt -no SOURCE $2)`, c.path(pod), c.path(reader))
	for _, want := range []string{"ro,noatime", "commit=17", "from-class"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
	must(t, c.unpublish(bounded(t), reader))

	must(t, c.growVolume(bounded(t), 96*mi))
	must(t, errors.Join(c.expand(bounded(t), 96*mi), c.expand(bounded(t), 96*mi), c.check("file")))
	c.wantSize(t, 80*mi)
}

func (s *system) deleteSnapshot(t *testing.T, source *csi.VolumeContentSource) {
	_, err := s.controller.DeleteSnapshot(bounded(t), &csi.DeleteSnapshotRequest{SnapshotId: source.GetSnapshot().GetSnapshotId()})
	must(t, err)
}

func testCopies(t *testing.T, s *system, fsType string) {
	source := s.use(t, &claim{name: "source", class: "thin", kind: fsType, size: 320 * mi})
	must(t, os.WriteFile(source.file("unsynced"), content("unsynced"), 0o644))
	snapshot := source.snapshot(t)
	must(t, source.write("later"))

	restored := s.use(t, &claim{name: "restored", class: "thin", kind: fsType, size: 640 * mi, source: snapshot})
	s.deleteSnapshot(t, snapshot)
	restored.wantSize(t, 500*mi)
	if err := restored.check("later"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a file from after the snapshot: %v", err)
	}
	clone := s.use(t, &claim{name: "clone", class: "thin", kind: fsType, size: 320 * mi, source: source.itself()})
	must(t, errors.Join(restored.check("unsynced"), clone.check("unsynced"), clone.check("later")))
	must(t, errors.Join(os.Remove(clone.file("later")), source.check("later")))
}

func testEncryption(t *testing.T, s *system) {
	const passphrase = "correct horse battery staple"
	c := s.use(t, &claim{name: "source", class: "thin", kind: api.Ext4, size: 32 * mi, passphrase: passphrase})
	device, _ := c.device(t)
	must(t, os.WriteFile(c.file("note"), []byte("a plain secret"), 0o644))
	must(t, errors.Join(c.write("file"), c.expand(bounded(t), 96*mi)))
	c.wantSize(t, 64*mi)
	if got := shell(t, `sync; blkid -p -o value -s VERSION -s TYPE $1; grep -cF "a plain secret" $1 || true`, device); got != "2\ncrypto_LUKS\n0" {
		t.Errorf("its version, type and count of plain text are %q", got)
	}

	snapshot := c.snapshot(t)
	restored := &claim{s: s, name: "restored", class: "thin", kind: api.Ext4, size: 160 * mi, passphrase: "wrong", source: snapshot}
	must(t, restored.create(bounded(t)))
	t.Cleanup(func() { restored.discard(t) })
	s.deleteSnapshot(t, snapshot)
	wantCode(t, restored.stage(bounded(t)), codes.PermissionDenied, "passphrase does not unlock")
	restored.passphrase = passphrase
	must(t, restored.attach(bounded(t)))
	must(t, restored.check("file"))
	restored.wantSize(t, 120*mi)

	// The clone has its source's LUKS header, and is open beside it.
	must(t, c.write("later"))
	clone := s.use(t, &claim{name: "clone", class: "thin", kind: api.Ext4, size: 160 * mi, passphrase: passphrase, source: c.itself()})
	must(t, errors.Join(clone.check("file"), clone.check("later")))
	clone.wantSize(t, 120*mi)
	must(t, errors.Join(os.Remove(clone.file("later")), c.check("later")))
	device, _ = clone.device(t)
	if got := shell(t, `blkid -p -o value -s TYPE $1`, device); got != "crypto_LUKS" {
		t.Errorf("the clone's type is %q", got)
	}

	if found := shell(t, `grep -rlF -D skip --exclude-dir=kubelet "$2" $1 || true`, s.dir, passphrase); found != "" {
		t.Errorf("the passphrase is in %s", found)
	}
}

func testIOLimits(t *testing.T, s *system) {
	const cgroup = "/sys/fs/cgroup/kubepods/burstable/pod" + pod
	c := &claim{s: s, name: "limited", class: "thick", kind: block, size: 8 * mi, parameters: map[string]string{api.ParamWriteBandwidth: "512Ki"}}
	must(t, c.create(bounded(t)))
	t.Cleanup(func() { c.discard(t) })
	wantCode(t, c.attach(bounded(t)), codes.Unavailable, "no cgroup")
	must(t, os.MkdirAll(cgroup, 0o755))
	must(t, c.attach(bounded(t)))
	wantLimits := func(want string) {
		t.Helper()
		if _, got, _ := strings.Cut(shell(t, `cat $1/io.max`, cgroup), " "); got != want {
			t.Errorf("io.max has %q, want %q", got, want)
		}
	}
	wantLimits("rbps=max wbps=524288 riops=max wiops=max")
	// This is a floor, so a slow machine cannot fail it: 2 MiB take four seconds.
	took := shell(t, `echo $$ >$1/cgroup.procs; start=$SECONDS
		dd if=/dev/zero of=$2 bs=64K count=32 oflag=direct status=none; echo $((SECONDS - start))`, cgroup, c.path(pod))
	if seconds, _ := strconv.Atoi(took); seconds < 3 {
		t.Errorf("the write took %s seconds", took)
	}

	modify := func(parameters map[string]string) {
		_, err := s.controller.ControllerModifyVolume(bounded(t), &csi.ControllerModifyVolumeRequest{VolumeId: c.id, MutableParameters: parameters})
		must(t, err)
	}
	modify(map[string]string{api.ParamReadIOPS: "50", api.ParamWriteBandwidth: "0"})
	wantLimits("rbps=max wbps=max riops=50 wiops=max")
	modify(map[string]string{api.ParamReadIOPS: "0"})
	wantLimits("")
}

func testControlPlaneDown(t *testing.T, s *system) {
	used := s.use(t, &claim{name: "used", class: "thick", size: 16 * mi})
	fresh := &claim{s: s, name: "fresh", class: "thin", kind: api.Ext4, size: 16 * mi}
	must(t, errors.Join(used.write("file"), fresh.create(bounded(t))))
	t.Cleanup(func() { fresh.discard(t) })

	s.controlPlane.kill()
	s.agent.kill()
	must(t, os.RemoveAll(s.dir+"/agent"))
	s.agent.start(t)
	defer s.awaitReady(t)
	defer s.controlPlane.start(t)

	used.wantSize(t, 8*mi)
	must(t, used.detach(bounded(t)))
	must(t, errors.Join(used.attach(bounded(t)), fresh.attach(bounded(t))))
	must(t, errors.Join(used.check("file"), fresh.write("file")))
}
