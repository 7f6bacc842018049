//go:build guest

package datapath

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/test/host"
)

// unclaimed makes a volume as an administrator would. Its delete, when the test ends, fails if it has been left mounted.
func (s *system) unclaimed(t *testing.T, req *v1.CreateVolumeRequest) *claim {
	t.Helper()
	req.SizeBytes = 32 * mi
	resp, err := s.volumes.CreateVolume(bounded(t), req)
	must(t, err)
	c := &claim{s: s, id: resp.GetVolume().GetId()}
	t.Cleanup(func() { must(t, c.delete(bounded(t))) })
	return c
}

func (c *claim) wantInactive(t *testing.T) {
	t.Helper()
	if device, _ := c.device(t); shell(t, `[[ ! -e $1 ]] || echo active`, device) != "" {
		t.Errorf("%s is still active", device)
	}
}

func wantFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Fatalf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

func testMountAFileSystem(t *testing.T, s *system) {
	db := s.unclaimed(t, &v1.CreateVolumeRequest{Name: "db", FsType: api.Ext4, Claim: &v1.Claim{Namespace: "shop", Name: "data"}})
	root := t.TempDir()
	first, second := root+"/new/first", root+"/second"
	s.onNode(t, "mount db "+first, "volume/db mounted at "+first+" (ext4)")
	must(t, os.WriteFile(first+"/file", []byte("kept"), 0o644))
	s.onNode(t, "mount shop/data "+first, "volume/db is already mounted")
	s.onNode(t, "mount db -r "+first, "!mounted read-write at")
	s.onNode(t, "mount db "+root, "!which the mount would hide")
	s.onNode(t, "mount db --block "+second, "!it is at "+first+" as ext4")
	s.onNode(t, "mount db -r "+second, "(ext4, read-only)")
	wantFile(t, second+"/file", "kept")
	if err := os.WriteFile(second+"/file", nil, 0o644); !errors.Is(err, syscall.EROFS) {
		t.Errorf("a write to the read-only directory: %v", err)
	}
	if err := db.delete(bounded(t)); err == nil {
		t.Fatal("a mounted volume was deleted")
	}

	open, err := os.Open(first + "/file")
	must(t, err)
	s.onNode(t, "unmount "+first, fmt.Sprintf("!(process %d)", os.Getpid()))
	must(t, open.Close())
	s.onNode(t, "unmount "+first, "unmounted from "+first+"; it is still at "+second)
	s.onNode(t, "unmount "+first, "nothing is mounted")
	s.onNode(t, "mount db "+first, "!mounted only read-only")
	host.Run(t, "mount", "-t", "tmpfs", "other", first)
	s.onNode(t, "mount db -r "+first, "!something else is mounted")
	s.onNode(t, "unmount "+first, "!not one of this node's volumes")
	host.Run(t, "umount", first)
	s.onNode(t, "unmount db", "unmounted from "+second)
	db.wantInactive(t)

	// A pod's volume is left to kubelet.
	must(t, db.attach(bounded(t)))
	s.onNode(t, "mount db "+first, "!kubelet has it")
	s.onNode(t, "unmount db", "!kubelet has it")
	wantFile(t, db.file("file"), "kept")
	must(t, db.detach(bounded(t)))
}

func testMountAnEncryptedDevice(t *testing.T, s *system) {
	raw := s.unclaimed(t, &v1.CreateVolumeRequest{Name: "raw", Block: true, Encrypted: true})
	root := t.TempDir()
	shell(t, `cd $1; printf '\xef\xbb\xbfsecret\r\n' >saved; printf secret >clean; printf other >wrong`, root)
	mount := "mount raw " + root + "/dev --passphrase-file " + root
	s.onNode(t, "mount raw "+root+"/dev", "!it is encrypted; give --passphrase-file")
	s.onNode(t, mount+"/saved", "at "+root+"/dev/device (block device)")
	shell(t, `echo kept | dd of=$1/dev/device conv=fsync status=none`, root)
	s.onNode(t, "unmount raw "+root+"/dev", "unmounted from")
	s.onNode(t, mount+"/wrong", "!passphrase does not unlock")
	s.onNode(t, mount+"/clean --read-only", "(block device, read-only)")
	if got := shell(t, `head -c 4 $1; echo lost 2>/dev/null >$1 || echo , and refused`, root+"/dev/device"); got != "kept, and refused" {
		t.Errorf("a read and a write gave %q", got)
	}
	s.onNode(t, "unmount "+root+"/dev", "unmounted from")
	raw.wantInactive(t)
}
