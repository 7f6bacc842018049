package csinode

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/blockdev"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/faults"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/kernelfs"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

// This file finds what is wrong with a volume above lvm2, and tells the agent.

const (
	// monitorInterval is how often the mounted file systems are examined.
	monitorInterval = 10 * time.Second
	// examinePatience is how long a health call waits for its file system to be examined.
	examinePatience = 5 * time.Second
)

// finding returns what is wrong with a volume now. A failed stage stands until the volume is mounted.
func (s *Server) finding(id string, p presence) *v1.Health {
	if len(p.mounts) == 0 {
		if last := s.faults.Get(id); last.GetReason() == faults.ReasonStageFailed {
			return last
		}
		return nil
	}
	if p.mounts[0].Node {
		return nil
	}
	return faults.HealthOf(kernelfs.Examine(p.mounts[0]))
}

// refresh brings a volume's finding up to date. The caller has the volume's operation.
func (s *Server) refresh(v Volume) {
	if p, err := v.presence(); err == nil {
		s.faults.Set(v.id(), s.finding(v.id(), p))
	}
}

// examine does work as the volume's one operation, since looking at a mount keeps it from
// being unmounted. It waits until ctx ends, for its turn and for a disk that does not answer.
func (s *Server) examine(ctx context.Context, id string, work func()) {
	op, err := s.begin(ctx, "examine", id)
	if err != nil {
		return
	}
	go func() {
		work()
		s.end(id, op)
	}()
	select {
	case <-op.done:
	case <-ctx.Done():
	}
}

// Monitor examines the mounted file systems until ctx ends, and tells Config.Reporter what it finds.
func (s *Server) Monitor(ctx context.Context) {
	if s.cfg.Reporter == nil {
		return
	}
	var measuring sync.WaitGroup
	defer measuring.Wait()
	if reporter, ok := s.cfg.Reporter.(UseReporter); ok {
		measuring.Go(func() { s.keepMeasuring(ctx, reporter) })
	}
	for tick := time.Tick(monitorInterval); ; {
		s.examineAll(ctx)
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

func (s *Server) examineAll(ctx context.Context) {
	for _, id := range s.faults.IDs() {
		if _, err := s.cfg.Inventory.Volume(ctx, id); errors.Is(err, ErrNotFound) {
			s.faults.Set(id, nil)
			s.faults.EndRecovery(id)
		}
	}
	// One reading of the mount table serves all the volumes that are as they were.
	table := sync.OnceValues(mounts.Read)
	for _, v := range s.cfg.Reporter.Volumes() {
		if ctx.Err() != nil || s.operation(v.id()) != nil || blockdev.At(v.Device) == "" && s.faults.Get(v.id()) == nil {
			continue
		}
		waiting, cancel := context.WithTimeout(ctx, examinePatience)
		s.examine(waiting, v.id(), func() {
			if mounted, err := table(); err == nil && !proto.Equal(s.finding(v.id(), v.presenceIn(mounted)), s.faults.Get(v.id())) {
				s.refresh(v)
			}
		})
		cancel()
	}
}
