package engine_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
)

// activateAtOnce makes thin volumes v0 and so on, and activates them all. Each process takes a second, and fails if it names the broken one.
// The last volume is also advanced to a stage.
func (f *fixture) activateAtOnce(t *testing.T, count int, broken string) (errs []error, processes int32) {
	for i := range count {
		f.order(agenttest.Create(f.group, fmt.Sprint("v", i), 4*quantity.Mi))
	}
	var ran atomic.Int32
	f.host.SetHook(func(_ context.Context, step simhost.Step) error {
		if step.After || step.Name != "lvchange" {
			return nil
		}
		ran.Add(1)
		time.Sleep(time.Second)
		if slices.ContainsFunc(step.Command.Args(), func(arg string) bool { return strings.HasSuffix(arg, "/"+broken) }) {
			return &lvm.Error{Command: "lvchange", Message: broken + " is broken"}
		}
		return nil
	})
	errs = make([]error, count)
	var calls sync.WaitGroup
	for i := range count {
		stage := agentv1.Stage_STAGE_UNSPECIFIED
		if i == count-1 {
			stage = agentv1.Stage_STAGE_USED
		}
		calls.Go(func() { errs[i] = f.Activate(t.Context(), fmt.Sprint("v", i), stage) })
	}
	calls.Wait()
	return errs, ran.Load()
}

func TestActivationsShareTheirProcesses(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		errs, processes := f.activateAtOnce(t, 100, "none")
		if processes > 6 {
			t.Errorf("100 activations ran %d processes", processes)
		}
		volumes := f.host.Volumes()
		if volumes[0].Active {
			t.Error("a volume that nobody asked for is active")
		}
		for i, v := range volumes[1:] {
			if errs[i] != nil || !v.Active || (v.Stage == agentv1.Stage_STAGE_USED) != (i == 99) {
				t.Errorf("the volume is %+v, and its call gave %v", v, errs[i])
			}
		}
	})
}

func TestOneActivationThatFailsFailsNoOther(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		errs, _ := f.activateAtOnce(t, 10, "v5")
		for i, v := range f.host.Volumes()[1:] {
			if broken := i == 5; v.Active == broken || (errs[i] != nil) != broken || broken && !strings.Contains(errs[i].Error(), "v5 is broken") {
				t.Errorf("the volume is %+v, and its call gave %v", v, errs[i])
			}
		}
	})
}

// TestGuestSnapshotsAreWhole has the same for a snapshot's flush.
func TestActivationWaitsForNoErasureAndNoOtherPoolsCheck(t *testing.T) {
	for _, work := range []string{"zero", "thin_check"} {
		t.Run(work, func(t *testing.T) {
			run(t, func(t *testing.T, f *fixture) {
				class := agenttest.Thick("other", f.host.AddDisk(&v1.Disk{SizeBytes: quantity.Gi}))
				if work == "thin_check" {
					class.ThinPool = &agentv1.PoolConfig{SizePercent: 90}
				}
				<-time.After(time.Second)
				f.desire(&agentv1.Desired{Config: &agentv1.Config{Mode: agentv1.Mode_MODE_MANAGE, Groups: []*agentv1.GroupConfig{agenttest.Thin("thin", 90), class}}})
				other := f.Groups()[0]
				f.desire(&agentv1.Desired{Orders: []*agentv1.Order{agenttest.Create(other, "b", 4*quantity.Mi)}})
				begun := make(chan struct{})
				f.host.SetHook(func(ctx context.Context, step simhost.Step) error {
					if step.Name != work {
						return nil
					}
					close(begun)
					<-ctx.Done()
					return ctx.Err()
				})
				if work == "zero" {
					f.order(agenttest.Delete(other, "b"))
				} else if err := f.host.Do(t.Context(), []string{"/dev/sim/disk-2"}, lvm.StopPool{VG: other.GetName(), Name: other.GetThinPool().GetName()}); err != nil {
					t.Fatal(err)
				}
				<-begun
				synctest.Wait()
				start := time.Now()
				if err := f.Activate(t.Context(), "a", agentv1.Stage_STAGE_USED); err != nil || time.Since(start) > 0 {
					t.Errorf("the activation took %v, and gave %v", time.Since(start), err)
				}
			})
		})
	}
}
