//go:build guest

package loop_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/test/backuptest"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/kubelet"
	"github.com/lvmplane/lvmplane/test/s3test"
)

var backupKinds = flag.String("backups.kinds", "thin/block,thick/ext4", "the volumes to back up: thin or thick, and block, ext4, xfs, btrfs or luks")

func TestGuestBackups(t *testing.T) {
	m := boot(t, host.Borrow(t, "backups1", "backups2")...)
	ids := m.ids(m.paths...)
	groups := map[string]*agentv1.Group{"thin": m.build(Thin("thin", 90, ids[0])), "thick": m.build(Thick("thick", ids[1]))}
	server := s3test.Start(t, s3test.Kind(*s3Server))
	for kind := range strings.SplitSeq(*backupKinds, ",") {
		t.Log("backing up", kind)
		class, holds, _ := strings.Cut(kind, "/")
		v := &backedVolume{machine: m, c: newChain(t, server), g: groups[class], thin: class == "thin", holds: holds, files: map[string][]byte{}}
		m.ServeStore(v.c.Serve)
		v.backUpChain()
		for i, id := range v.c.ready {
			v.restore([]*agentv1.Group{groups["thick"], groups["thin"]}[(len(v.c.ready)-i)%2], id)
		}
	}
}

// backedVolume is a volume that a pod changes between its backups.
type backedVolume struct {
	*machine
	c     *chain
	g     *agentv1.Group
	thin  bool
	holds string
	id    string
	size  int64
	files map[string][]byte
}

func (v *backedVolume) fsType() string { return strings.Replace(v.holds, "luks", "ext4", 1) }

func (v *backedVolume) identify(create *agentv1.CreateVolume) {
	if v.holds != kubelet.Block {
		create.Identity.FsType, create.Identity.Encrypted = v.fsType(), v.holds == "luks"
	}
}

func (v *backedVolume) claim(id string) kubelet.Volume {
	path := filepath.Join(v.dir, id)
	v.t.Cleanup(func() { // if it is still staged
		_, _ = syscall.Unmount(path+"/device", syscall.MNT_DETACH), syscall.Unmount(path, syscall.MNT_DETACH)
	})
	return kubelet.Volume{Node: v.csi, ID: id, StagingPath: path, Capability: kubelet.Capability(v.fsType()), Secrets: map[string]string{"passphrase": "key"}}
}

// read returns the bytes of a volume or a snapshot that is not staged.
func (v *backedVolume) read(g *agentv1.Group, id string) image {
	v.t.Helper()
	v.lvm("lvchange", "--activate", "y", "--ignoreactivationskip", g.GetName()+"/"+id)
	defer v.lvm("lvchange", "--activate", "n", g.GetName()+"/"+id)
	return readImage(v.t, lvm.DevicePath(g.GetName(), id), 0, v.Seen().Volumes[id].GetSizeBytes())
}

// change writes, and discards. It leaves the file system's cache as it is.
func (v *backedVolume) change(round int) {
	const sector = 4096
	random, dir := v.c.random, filepath.Join(v.dir, v.id)
	if v.holds == kubelet.Block {
		discard := []string{"--force", "--offset", fmt.Sprint(random.Int64N((v.size-4*mi)/sector) * sector), "--length", "4M", dir + "/device"}
		if !v.thin {
			discard = append(discard, "--zeroout")
		}
		host.Run(v.t, "blkdiscard", discard...)
		for range 3 {
			writeAt(v.t, dir+"/device", random.Int64N(v.size-mi), v.c.noise(8*(1+random.Int64N(mi/16))))
		}
		return
	}
	if old := fmt.Sprint(round - 2); v.files[old] != nil {
		check(v.t, os.Remove(filepath.Join(dir, old)))
		delete(v.files, old)
	}
	name := fmt.Sprint(round)
	v.files[name] = v.c.noise(8 * (1 + random.Int64N(mi/8)))
	check(v.t, os.WriteFile(filepath.Join(dir, name), v.files[name], 0o600))
	if v.thin && v.holds != "luks" {
		host.Run(v.t, "sh", "-ec", `sync -f "$1"; fstrim "$1"`, "-", dir)
	}
}

func (v *backedVolume) backUpChain() {
	t, c := v.t, v.c
	v.id, v.size = unique(), map[string]int64{"block": 12, "ext4": 32, "luks": 48, "btrfs": 128, "xfs": 300}[v.holds]*mi
	create := Create(v.g, v.id, v.size)
	v.identify(create.GetCreate())
	v.Do(create)
	claim := v.claim(v.id)
	var rollBack func()
	c.run(func(i int, id, parent string) {
		if i%4 == 1 {
			v.size += 4 * mi
			v.Do(Grow(v.g, v.id, v.size))
		}
		if i == 0 || !v.thin {
			check(t, claim.Stage(t.Context()))
		}
		if i == 2 && v.thin { // to before the last backup's snapshot, which is the base of this one
			rollBack()
		}
		v.change(i)
		if i == 0 && v.thin {
			rollBack = v.prepareRollback(claim)
		}
		if v.thin {
			v.backUpThin(id, parent)
		} else {
			v.backUpThick(id, claim, i == 0)
		}
	}, func(id string) image {
		if v.thin {
			return v.read(v.g, backuptest.SnapshotOf(id))
		}
		return v.read(v.g, v.id)
	})
	check(t, claim.Unstage(t.Context()))
	remove := Delete(v.g, v.id)
	remove.GetDelete().Erase = false // the restores get extents with old bytes
	v.Do(remove)
}

// prepareRollback takes a snapshot of a staged volume, and returns what takes the volume back to it.
func (v *backedVolume) prepareRollback(claim kubelet.Volume) func() {
	snapshot, files := unique(), maps.Clone(v.files)
	v.Do(Copy(v.g, snapshot, v.id, 0))
	return func() {
		check(v.t, claim.Unstage(v.t.Context()))
		v.Do(RollBack(v.g, v.id, snapshot, unique()))
		check(v.t, claim.Stage(v.t.Context()))
		v.files = files
	}
}

func (v *backedVolume) backUpThin(id, parent string) {
	v.Do(Copy(v.g, backuptest.SnapshotOf(id), v.id, 0))
	v.Do(v.c.BackUp(v.g, id, backuptest.SnapshotOf(id), parent))
	manifest, err := v.c.Store.Read(v.t.Context(), backuptest.Ref(id))
	check(v.t, err)
	v.t.Logf("backup %s: %v", id, manifest.GetContent())
	equal(v.t, "the parent", manifest.GetContent().GetParentId(), parent)
	if parent != "" {
		v.Do(Delete(v.g, backuptest.SnapshotOf(parent)))
	}
}

// backUpThick can also check that a backup and a pod keep each other out.
func (v *backedVolume) backUpThick(id string, claim kubelet.Volume, checkExclusion bool) {
	t := v.t
	if checkExclusion {
		wantProblem(t, v.Try(v.c.BackUp(v.g, id, v.id, "")).GetProblem(), "InUse", "staged")
		var once sync.Once
		v.ServeStore(func(ctx context.Context, request *agentv1.StoreRequest) *agentv1.StoreResponse {
			if request.GetWritePage() != nil {
				once.Do(func() {
					if err := claim.Stage(ctx); err == nil || !strings.Contains(err.Error(), "being backed up") {
						t.Errorf("staging a volume that is being read: %v", err)
					}
				})
			}
			return v.c.Serve(ctx, request)
		})
		defer v.ServeStore(v.c.Serve)
	}
	check(t, claim.Unstage(t.Context()))
	v.Do(v.c.BackUp(v.g, id, v.id, ""))
}

// restore compares a restored volume with its source. It also mounts that of the last backup.
func (v *backedVolume) restore(g *agentv1.Group, backupID string) {
	t, id := v.t, unique()
	order := v.c.Restore(g, id, backupID, v.size+4*mi)
	v.identify(order.GetRestore().GetCreate())
	v.Do(order)
	v.c.kept[backupID].compare(t, backupID+" in "+g.GetDeviceClass(), v.read(g, id))
	if len(v.files) > 0 && backupID == v.c.ready[len(v.c.ready)-1] {
		claim := v.claim(id)
		check(t, claim.Stage(t.Context()))
		for name, want := range v.files {
			got, err := os.ReadFile(filepath.Join(claim.StagingPath, name))
			check(t, err)
			equal(t, "whether file "+name+" is whole", bytes.Equal(got, want), true)
		}
		check(t, claim.Unstage(t.Context()))
	}
	remove := Delete(g, id)
	remove.GetDelete().Erase = false
	v.Do(remove)
}
