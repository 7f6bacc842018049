package space

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/inventory"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/jobs"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
)

const (
	trimJob = "trim a volume"
	// urgentInterval is the longest interval in a pool that is so full that it should grow.
	urgentInterval = time.Hour
	// commitTime is how long a pool may take to count discarded blocks as free.
	commitTime = 2 * time.Second
)

// Filesystems trims mounted volumes, as csinode.Server does.
type Filesystems interface {
	Trim(ctx context.Context, v csinode.Volume) error
}

// Trimmer trims one node's thin volumes, one at a time. Its methods need the lvm lock.
//
// It stores nothing. Each volume's id gives it a turn in every interval, so a restart changes no
// turn, and the trims of a node or a fleet do not come together. An inactive volume's turn waits for it.
type Trimmer struct {
	cfg         Config
	filesystems Filesystems
	// trimmed is told the UUID of the volume group after a trim that a caller has asked for.
	trimmed func(uuid string)

	// last holds, by id, when a volume last had its turn, or was first seen.
	last map[string]time.Time
	// due and asked hold the ids that wait for the clock's sake and for a caller's. An id leaves when its trim has ended.
	due, asked []string
	nextCheck  time.Time
	// trimmedAt goes by the UUID of the volume group, and failures by the volume's id.
	trimmedAt map[string]time.Time
	failures  map[string]failure
}

// failure is why a volume's last trim has failed, and whether a caller had asked for that.
type failure struct {
	err   error
	asked bool
}

// NewTrimmer returns a Trimmer. It does nothing while filesystems is nil.
func NewTrimmer(cfg Config, filesystems Filesystems, trimmed func(uuid string)) *Trimmer {
	return &Trimmer{
		cfg: cfg, filesystems: filesystems, trimmed: trimmed,
		last: map[string]time.Time{}, trimmedAt: map[string]time.Time{}, failures: map[string]failure{},
	}
}

// SetFilesystems is called before Tend ever is.
func (t *Trimmer) SetFilesystems(filesystems Filesystems) { t.filesystems = filesystems }

// interval returns how often a pool's volumes are trimmed, or zero for never.
func (t *Trimmer) interval(g *plan.Group) time.Duration {
	interval := time.Duration(g.Config.GetTrimSeconds()) * time.Second
	switch mode := t.cfg.Inventory.Input().Config.GetMode(); {
	case mode != agentv1.Mode_MODE_MANAGE && mode != agentv1.Mode_MODE_HOLD:
		return 0
	case g.Pool.DataPercent >= plan.GrowData:
		return min(interval, urgentInterval)
	}
	return interval
}

// unfit says why nothing in a pool may be trimmed, or is "".
func (t *Trimmer) unfit(g *plan.Group) string {
	if !g.Pool.Zeroes && g.Config.GetErase() {
		return fmt.Sprintf("its pool would give the bytes of deleted files to other volumes; run `lvchange --zero y %s/%s`, or set the class's erase to false", g.VG.Name, g.Pool.Name)
	}
	return t.cfg.unfit(g, plan.FullMetadata)
}

// turn counts the turns that a volume has had up to a time.
func turn(id string, at time.Time, interval time.Duration) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(id)) // it never fails
	return (uint64(at.UnixNano()) + hash.Sum64()%uint64(interval)) / uint64(interval)
}

// mountable reports whether a file system may be mounted from a thin volume.
func mountable(g *plan.Group, v *plan.Volume) bool {
	return g.Pool != nil && v.LV.Pool == g.Pool.Name && v.LV.Active && !v.Tags.Identity.GetSnapshot() && v.Tags.Stage != agentv1.Stage_STAGE_DELETING
}

// Ask queues the volumes of a device class, or of all, whatever their schedule.
func (t *Trimmer) Ask(class string) *agentv1.Problem {
	groups := slices.DeleteFunc(t.cfg.pools(), func(g *plan.Group) bool { return class != "" && g.Class != class })
	switch {
	case len(groups) == 0 && class != "":
		return plan.Problem(plan.NotFound, "class %s has no thin pool here", class)
	case len(groups) == 0 || t.filesystems == nil:
		return plan.Problem(plan.NotFound, "there is no thin pool here")
	}
	for _, g := range groups {
		if why := t.unfit(g); why != "" {
			return plan.Problem("PoolUnfit", "class %s is not trimmed: %s", g.Class, why)
		}
	}
	for _, g := range groups {
		for _, v := range g.Volumes {
			id := v.Tags.Identity.GetId()
			if delete(t.failures, id); mountable(g, v) && !slices.Contains(t.asked, id) {
				t.asked = append(t.asked, id)
			}
		}
	}
	t.cfg.PublishStatus()
	return nil
}

// Tend starts the next trim, if none is running. It is called at least once in each scan interval.
func (t *Trimmer) Tend() {
	if t.filesystems == nil || t.cfg.Jobs.Running(trimJob) {
		return
	}
	if now := time.Now(); len(t.due) == 0 && !now.Before(t.nextCheck) {
		t.nextCheck = now.Add(t.cfg.ScanInterval / 2)
		t.check(now)
	}
	for len(t.asked)+len(t.due) > 0 {
		asked := len(t.asked) > 0
		id := slices.Concat(t.asked[:min(len(t.asked), 1)], t.due)[0]
		v := t.cfg.Inventory.Volume(id)
		if v != nil && mountable(v.Group, v.Volume) && (asked || t.interval(v.Group) > 0) {
			why := t.unfit(v.Group)
			if why == "" {
				t.trim(v, asked)
				return
			} else if asked {
				t.failures[id] = failure{errors.New(why), asked}
			}
		}
		t.dequeue(id, asked)
	}
}

// check queues the volumes whose turn has come.
func (t *Trimmer) check(now time.Time) {
	maps.DeleteFunc(t.last, func(id string, _ time.Time) bool { return t.cfg.Inventory.Volume(id) == nil })
	maps.DeleteFunc(t.failures, func(id string, f failure) bool {
		v := t.cfg.Inventory.Volume(id)
		return v == nil || !f.asked && v.Group.Config.GetTrimSeconds() == 0 // No later trim would end the warning.
	})
	for _, g := range t.cfg.pools() {
		interval := t.interval(g)
		for _, v := range g.Volumes {
			id := v.Tags.Identity.GetId()
			switch last, seen := t.last[id]; {
			case !seen:
				t.last[id] = now
			case interval > 0 && mountable(g, v) && turn(id, now, interval) != turn(id, last, interval):
				t.due = append(t.due, id)
			}
		}
	}
}

func (t *Trimmer) dequeue(id string, asked bool) {
	is := func(other string) bool { return other == id }
	t.due = slices.DeleteFunc(t.due, is)
	if asked {
		t.asked = slices.DeleteFunc(t.asked, is)
		if len(t.asked) == 0 {
			t.cfg.Inventory.RequestScan() // so that the caller learns of the end and of the pool's use together
		} else {
			t.cfg.PublishStatus()
		}
	}
}

func (t *Trimmer) trim(v *inventory.Volume, asked bool) {
	id, uuid, volume, start := v.ID(), v.Group.VG.UUID, t.cfg.Published.ForCSI(v), time.Now()
	lastOfPool := asked && t.pending(uuid) == 1
	t.cfg.Jobs.Start(jobs.Spec{
		ID: trimJob,
		Work: func(ctx context.Context, _ *jobs.Job) error {
			err := t.filesystems.Trim(ctx, volume)
			if lastOfPool {
				_ = retry.Sleep(ctx, commitTime) // only the agent's end cuts it short
			}
			return err
		},
		Finish: func(_ context.Context, err error) {
			delete(t.failures, id)
			switch {
			case errors.Is(err, context.Canceled): // it has given way to a CSI call
				if !asked {
					t.dequeue(id, asked)
				}
				return
			case errors.Is(err, csinode.ErrNothingToTrim):
			case err != nil:
				t.cfg.Logger.Warn("cannot trim a volume", "volume", id, "error", err)
				t.failures[id] = failure{err, asked}
			default:
				t.cfg.Logger.Info("trimmed a volume", "volume", id, "took", time.Since(start))
				if t.trimmedAt[uuid] = time.Now(); asked {
					t.trimmed(uuid)
				}
			}
			t.last[id] = start
			t.dequeue(id, asked)
		},
	})
}

// in returns the volume with an id if it is in a volume group, or else nil.
func (t *Trimmer) in(uuid, id string) *inventory.Volume {
	if v := t.cfg.Inventory.Volume(id); v != nil && v.Group.VG.UUID == uuid {
		return v
	}
	return nil
}

// pending counts a volume group's trims that a caller waits for.
func (t *Trimmer) pending(uuid string) (count int32) {
	for _, id := range t.asked {
		if t.in(uuid, id) != nil {
			count++
		}
	}
	return count
}

// Describe adds the trims of a volume group's pool to its status.
func (t *Trimmer) Describe(uuid string, status *v1.PoolStatus) {
	status.TrimsPending = t.pending(uuid)
	if at, ok := t.trimmedAt[uuid]; ok {
		status.TrimTime = timestamppb.New(at)
	}
	failed := slices.DeleteFunc(slices.Sorted(maps.Keys(t.failures)), func(id string) bool { return t.in(uuid, id) == nil })
	if len(failed) == 0 {
		return
	}
	message := fmt.Sprintf("the last trim of volume %s failed: %v", t.in(uuid, failed[0]).Tags.Identity.GetName(), t.failures[failed[0]].err)
	if len(failed) > 1 {
		message = fmt.Sprintf("%d volumes were not trimmed; %s", len(failed), message)
	}
	status.Warnings = append(status.Warnings, warning(api.PoolTrimFailed, message))
}
