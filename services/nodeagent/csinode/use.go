package csinode

import (
	"context"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/blockdev"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

const (
	// measureInterval is how soon a file system that fills is noticed. A round starts no process, and sends nothing unless a figure has changed.
	measureInterval = 2 * time.Second
	// exactRounds is how many rounds a small change in a file system's use waits to be reported.
	exactRounds = 30
)

// UseReporter may be implemented by a HealthReporter.
type UseReporter interface {
	// SetFilesystemUse makes use a part of the volume's LV.Space, until it is set to nil. It must not block.
	SetFilesystemUse(id string, use *v1.FilesystemUse)
}

func (s *Server) keepMeasuring(ctx context.Context, reporter UseReporter) {
	var watched map[string]bool
	for round, tick := 0, time.Tick(measureInterval); ; round++ {
		watched = s.measureAll(ctx, reporter, watched, round%exactRounds == 0)
		s.fills.keep(watched)
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

// measureAll reports the use of each mounted file system if it has changed by a hundredth of its size or, if exact, at all.
// It takes and returns the volumes that it watches: those that are active, and those whose figure it has yet to take back.
func (s *Server) measureAll(ctx context.Context, reporter UseReporter, watched map[string]bool, exact bool) map[string]bool {
	next := map[string]bool{}
	table := sync.OnceValues(mounts.Read)
	for _, v := range s.cfg.Reporter.Volumes() {
		last := v.LV.GetSpace().GetFilesystem()
		if blockdev.At(v.Device) != "" || last != nil && watched[v.id()] {
			next[v.id()] = true
		}
		if ctx.Err() != nil || !next[v.id()] || s.operation(v.id()) != nil {
			continue
		}
		waiting, cancel := context.WithTimeout(ctx, examinePatience)
		s.examine(waiting, v.id(), func() {
			mounted, err := table()
			if err != nil {
				return
			}
			p := v.presenceIn(mounted)
			now := measure(p)
			if now != nil {
				now.VolumeBytes = s.follow(v, p)
			}
			if exact || differsMuch(last, now) {
				reporter.SetFilesystemUse(v.id(), now)
			}
		})
		cancel()
	}
	return next
}

func differsMuch(last, now *v1.FilesystemUse) bool {
	change := now.GetUsedBytes() - last.GetUsedBytes()
	return now.GetSizeBytes() != last.GetSizeBytes() || now.GetVolumeBytes() != last.GetVolumeBytes() || max(change, -change) > now.GetSizeBytes()/100
}

// measure returns the use of a volume's file system, or nil if it is not mounted or does not answer. The caller has the volume's operation.
func measure(p presence) *v1.FilesystemUse {
	if len(p.mounts) == 0 || p.mounts[0].Node {
		return nil
	}
	// The table may be from before an unmount, and the folder would then give the node's own figures.
	var stat unix.Statfs_t
	if mounted, _ := mountinfo.Mounted(p.mounts[0].Path); !mounted || unix.Statfs(p.mounts[0].Path, &stat) != nil {
		return nil
	}
	return useOf(&stat)
}

func useOf(stat *unix.Statfs_t) *v1.FilesystemUse {
	bytes := func(blocks uint64) int64 { return int64(blocks * uint64(stat.Bsize)) }
	return &v1.FilesystemUse{SizeBytes: bytes(stat.Blocks), UsedBytes: bytes(stat.Blocks - stat.Bfree), AvailableBytes: bytes(stat.Bavail)}
}
