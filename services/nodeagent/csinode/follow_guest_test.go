//go:build guest

package csinode

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/test/host"
)

// gauge puts the figures of file systems on an agent's volumes, as the engine does.
type gauge struct {
	*reporter
	changed chan struct{}
}

func (g gauge) SetFilesystemUse(id string, use *v1.FilesystemUse) {
	g.change(id, func(v *Volume) { v.LV.Space = &v1.Space{Filesystem: use} })
	select {
	case g.changed <- struct{}{}:
	default:
	}
}

// await returns the first figure of a volume that passes a check.
func (g gauge) await(t *testing.T, id string, check func(*v1.FilesystemUse) bool) *v1.FilesystemUse {
	for {
		v, _ := g.Volume(t.Context(), id)
		if use := v.LV.GetSpace().GetFilesystem(); use != nil && check(use) {
			return use
		}
		<-g.changed
	}
}

func TestGuestAFileSystemFollowsItsVolume(t *testing.T) {
	n := newNode(t)
	n.key = "sesame"
	claimed := []string{"xfs", "ext4", "btrfs"}
	for _, fsType := range claimed {
		n.create(fsType, 320, func(lv *agentv1.LogicalVolume) {
			lv.Identity.Claim, lv.Identity.Encrypted = &v1.Claim{Namespace: "shop", Name: fsType}, fsType == "ext4"
		})
		n.must(n.stage(fsType, capability(fsType)))
	}
	// To a new Server this one looks as if someone had mounted it by hand.
	n.create("other", 32, nil)
	n.must(n.stage("other", capability("ext4")))
	extend := func(id string, mebibytes int64) {
		host.Run(t, "sh", "-c", `dmsetup reload $0 --table "0 $(($1 * 2048)) linear $2 0" && dmsetup resume $0`, "vg-"+id, strconv.FormatInt(mebibytes, 10), n.loops[id])
		n.change(id, func(v *Volume) { v.LV.SizeBytes = mebibytes * quantity.Mi })
	}
	extend("other", 64)
	extend("xfs", 480) // while no agent runs

	g := gauge{&reporter{agent: n.agent, told: map[string]string{}}, make(chan struct{}, 1)}
	server := New(Config{Inventory: n.agent, Activator: n.agent, Reporter: g})
	ctx, cancel := context.WithCancel(t.Context())
	var monitoring sync.WaitGroup
	monitoring.Go(func() { server.Monitor(ctx) })
	fills := func(id string, mebibytes int64) {
		use := g.await(t, id, func(use *v1.FilesystemUse) bool { return use.GetVolumeBytes() == mebibytes*quantity.Mi })
		if size := use.GetSizeBytes() / quantity.Mi; size < mebibytes*8/10 {
			t.Errorf("a figure for %d MiB of %s has a file system of %d MiB", mebibytes, id, size)
		}
	}
	fills("xfs", 480)
	for _, id := range claimed {
		extend(id, 960)
	}
	for _, id := range claimed {
		fills(id, 960)
	}
	host.Run(t, "fallocate", "--length", "500MiB", n.path("xfs/file"))
	g.await(t, "xfs", func(use *v1.FilesystemUse) bool { return use.GetUsedBytes() >= 500*quantity.Mi })
	cancel()
	monitoring.Wait()
	server.Close()

	if size := n.mebibytes("other", "other"); size > 32 {
		t.Errorf("a file system that is not for Kubernetes has grown to %d MiB", size)
	}
	n.must(errors.Join(n.unstage("xfs"), n.unstage("ext4"), n.unstage("btrfs"), n.unstage("other")))
}
