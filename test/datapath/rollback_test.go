//go:build guest

package datapath

import (
	"context"
	"fmt"
	"os"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// rollBack starts a rollback while the pod has the volume, and restarts the pod. It returns the saved snapshot's id.
func (c *claim) rollBack(t *testing.T, snapshot string, meanwhile func()) string {
	t.Helper()
	resp, err := c.s.rollbacks.RollBackVolume(bounded(t), &v1.RollBackVolumeRequest{Volume: c.id, Snapshot: snapshot})
	must(t, err)
	if !resp.GetRollback().GetInUse() {
		t.Errorf("a volume that is mounted is not in use: %v", resp)
	}
	saved := resp.GetRollback().GetSavedId()
	c.s.deleteAtEnd(t, saved)
	meanwhile()
	must(t, c.detach(bounded(t)))
	await(t, "the present content is saved", func(ctx context.Context) error {
		resp, err := c.s.volumes.GetSnapshot(ctx, &v1.GetSnapshotRequest{Snapshot: saved})
		if err == nil && resp.GetSnapshot().GetState() != api.VolumeReady {
			return fmt.Errorf("the snapshot is %v", resp.GetSnapshot())
		}
		return err
	})
	must(t, c.attach(bounded(t)))
	return saved
}

func (s *system) deleteAtEnd(t *testing.T, snapshot string) {
	t.Cleanup(func() {
		_, err := s.volumes.DeleteSnapshot(bounded(t), &v1.DeleteSnapshotRequest{Snapshot: snapshot})
		must(t, err)
	})
}

// testRollback takes an encrypted volume back across an expansion, and then forth to what that has saved.
func testRollback(t *testing.T, s *system) {
	c := s.use(t, &claim{name: "db", class: "thin", kind: api.Ext4, size: 64 * mi, passphrase: "secret"})
	sums := func() string { return shell(t, `cd $1; sha256sum *day`, c.path(pod)) }
	must(t, c.write("monday"))
	monday := sums()
	snapshot := c.snapshot(t).GetSnapshot().GetSnapshotId()
	s.deleteAtEnd(t, snapshot)
	must(t, c.expand(bounded(t), 160*mi))
	must(t, os.WriteFile(c.file("monday"), content("overwritten"), 0o644))

	var tuesday string
	saved := c.rollBack(t, snapshot, func() {
		must(t, c.write("tuesday"))
		tuesday = sums()
	})
	if got := sums(); got != monday {
		t.Errorf("after the rollback the files are\n%s\nwant\n%s", got, monday)
	}
	c.wantSize(t, 110*mi)
	if got := s.lvs(t, "-o", "lv_permissions", "--select", "lv_name="+saved); got != "read-only" {
		t.Errorf("the saved snapshot is %q", got)
	}

	c.rollBack(t, saved, func() {})
	if got := sums(); got != tuesday {
		t.Errorf("after going forth the files are\n%s\nwant\n%s", got, tuesday)
	}
}

// testBtrfsRollback mounts an earlier generation of a file system that the kernel has seen.
func testBtrfsRollback(t *testing.T, s *system) {
	c := s.use(t, &claim{name: "db", class: "thin", kind: api.Btrfs, size: 1})
	must(t, c.write("monday"))
	snapshot := c.snapshot(t).GetSnapshot().GetSnapshotId()
	s.deleteAtEnd(t, snapshot)
	c.rollBack(t, snapshot, func() { must(t, os.Remove(c.file("monday"))) })
	must(t, c.check("monday"))
}
