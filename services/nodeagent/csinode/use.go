package csinode

import (
	"context"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/blockdev"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

// exactRounds is how many rounds of Monitor a small change in a file system's use waits to be reported.
const exactRounds = 6

// UseReporter may be implemented by a HealthReporter.
type UseReporter interface {
	// SetFilesystemUse makes use a part of the volume's LV.Space, until it is set to nil. It must not block.
	SetFilesystemUse(id string, use *v1.FilesystemUse)
}

// measureAll reports the use of each mounted file system if it has changed by a hundredth of its size or, if exact, at all.
func (s *Server) measureAll(ctx context.Context, exact bool) {
	reporter, ok := s.cfg.Reporter.(UseReporter)
	if !ok {
		return
	}
	table := sync.OnceValues(mounts.Read)
	for _, v := range s.cfg.Reporter.Volumes() {
		last := v.LV.GetSpace().GetFilesystem()
		if ctx.Err() != nil || s.operation(v.id()) != nil || last == nil && blockdev.At(v.Device) == "" {
			continue
		}
		waiting, cancel := context.WithTimeout(ctx, examinePatience)
		s.examine(waiting, v.id(), func() {
			mounted, err := table()
			if err != nil {
				return
			}
			if now := measure(v.presenceIn(mounted)); exact || differsMuch(last, now) {
				reporter.SetFilesystemUse(v.id(), now)
			}
		})
		cancel()
	}
}

func differsMuch(last, now *v1.FilesystemUse) bool {
	change := now.GetUsedBytes() - last.GetUsedBytes()
	return now.GetSizeBytes() != last.GetSizeBytes() || max(change, -change) > now.GetSizeBytes()/100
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
