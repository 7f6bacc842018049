package csinode

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/faults"
)

// reporter keeps what it is told of an agent's volumes.
type reporter struct {
	*agent
	told map[string]string
}

func (r *reporter) Volumes() []Volume {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.volumes))
}

func (r *reporter) SetHealth(id string, health *v1.Health) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.told[id] = health.GetReason()
}

func TestAFailedStageIsReportedUntilTheVolumeIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := newAgent()
		a.stateDir = t.TempDir()
		if err := os.WriteFile(filepath.Join(a.stateDir, faults.File), []byte("{damaged"), 0o600); err != nil {
			t.Fatal(err)
		}
		a.activate = func(string) error { return errors.New("lvm failed") }
		a.change("broken", func(*Volume) {})
		a.change("locked", func(v *Volume) { v.LV.Identity.Encrypted = true })
		a.change("diskless", func(v *Volume) { v.GroupHealth = &v1.Health{State: api.HealthInaccessible, Reason: "DiskMissing"} })
		for id, code := range map[string]codes.Code{"broken": codes.Internal, "locked": codes.InvalidArgument, "diskless": codes.Internal} {
			_, err := a.restart().NodeStageVolume(t.Context(), &csi.NodeStageVolumeRequest{VolumeId: id, StagingTargetPath: t.TempDir(), VolumeCapability: capability("")})
			wantCode(t, err, code, "")
		}
		for id, want := range map[string]string{"broken": "INACCESSIBLE StageFailed", "locked": "", "diskless": "INACCESSIBLE DiskMissing"} {
			if got := reasons(t, a.restart(), id); got != want {
				t.Errorf("the health of %s is %q, want %q", id, got, want)
			}
		}

		r := &reporter{agent: a, told: map[string]string{}}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go New(Config{Inventory: a, Activator: a, Reporter: r, StateDir: a.stateDir}).Monitor(ctx)
		wantTold := func(want string) {
			t.Helper()
			time.Sleep(monitorInterval)
			synctest.Wait()
			if len(r.told) != 1 || r.told["broken"] != want {
				t.Errorf("the agent was told %v, want %q for one volume", r.told, want)
			}
		}
		wantTold(faults.ReasonStageFailed)
		a.mu.Lock()
		delete(a.volumes, "broken")
		a.mu.Unlock()
		wantTold("")
	})
}
