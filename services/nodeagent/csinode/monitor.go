package csinode

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/blockdev"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/kernelfs"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

// This file finds what is wrong with a volume above lvm2, and tells the agent.

const (
	// monitorInterval is how often the mounted file systems are examined.
	monitorInterval = 10 * time.Second
	// examinePatience is how long a health call waits for its file system to be examined.
	examinePatience = 5 * time.Second
	// maxHealthMessage bounds how much of an error a volume's health repeats.
	maxHealthMessage = 900

	reasonStageFailed = "StageFailed"
	reasonShutDown    = "FilesystemFailed"
)

// mistake marks an error as the caller's own, which says nothing about the volume.
type mistake struct{ error }

func (m mistake) Unwrap() error { return m.error }

// noteStage records how an attempt to mount a volume has ended.
func (s *Server) noteStage(v Volume, err error) {
	// What lvm2 shows is the cause, and ends by itself when the disk or the pool is back.
	explains := func(h *v1.Health) bool {
		return h.GetState() == api.HealthInaccessible && h.GetReason() != reasonStageFailed && h.GetReason() != reasonShutDown
	}
	switch _, mistaken := errors.AsType[mistake](err); {
	case err == nil:
		s.faults.endRecovery(v.id())
		s.faults.set(v.id(), nil)
	case mistaken || errors.Is(err, context.Canceled) || explains(v.LV.GetHealth()) || explains(v.GroupHealth):
	default:
		text := strings.Join(strings.Fields(err.Error()), " ")
		text = strings.ToValidUTF8(text[:min(len(text), maxHealthMessage)], "?")
		s.faults.set(v.id(), stageFailed("the last attempt to stage it failed: "+text))
	}
}

// symptom completes "the file system".
func symptom(state kernelfs.State) string {
	switch state {
	case kernelfs.ShutDown:
		return "has shut down after an I/O error"
	case kernelfs.ReadOnly:
		return "has become read-only after an error"
	}
	return "has errors"
}

func healthOf(state kernelfs.State) *v1.Health {
	message := "the file system " + symptom(state) + ": restart the pods that use it"
	switch state {
	case kernelfs.ShutDown:
		return &v1.Health{State: api.HealthInaccessible, Reason: reasonShutDown, Message: message}
	case kernelfs.ReadOnly:
		return &v1.Health{State: api.HealthDegraded, Reason: "FilesystemReadOnly", Message: message}
	case kernelfs.NeedsCheck:
		return &v1.Health{State: api.HealthDegraded, Reason: "FilesystemErrors", Message: message}
	case kernelfs.Damaged:
		return &v1.Health{
			State: api.HealthDegraded, Reason: "FilesystemErrors",
			Message: "the kernel has found corruption in the file system: see the node's kernel log, then run xfs_repair or btrfs scrub, or restore a snapshot",
		}
	}
	return nil
}

// finding returns what is wrong with a volume now. A failed stage stands until the volume is mounted.
func (s *Server) finding(id string, p presence) *v1.Health {
	if len(p.mounts) == 0 {
		if last := s.faults.get(id); last.GetReason() == reasonStageFailed {
			return last
		}
		return nil
	}
	if p.mounts[0].Node {
		return nil
	}
	return healthOf(kernelfs.Examine(p.mounts[0]))
}

// refresh brings a volume's finding up to date. The caller has the volume's operation.
func (s *Server) refresh(v Volume) {
	if p, err := v.presence(); err == nil {
		s.faults.set(v.id(), s.finding(v.id(), p))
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
	for _, id := range s.faults.ids() {
		if _, err := s.cfg.Inventory.Volume(ctx, id); errors.Is(err, ErrNotFound) {
			s.faults.set(id, nil)
			s.faults.endRecovery(id)
		}
	}
	// One reading of the mount table serves all the volumes that are as they were.
	table := sync.OnceValues(mounts.Read)
	for _, v := range s.cfg.Reporter.Volumes() {
		if ctx.Err() != nil || s.operation(v.id()) != nil || blockdev.At(v.Device) == "" && s.faults.get(v.id()) == nil {
			continue
		}
		waiting, cancel := context.WithTimeout(ctx, examinePatience)
		s.examine(waiting, v.id(), func() {
			if mounted, err := table(); err == nil && !proto.Equal(s.finding(v.id(), v.presenceIn(mounted)), s.faults.get(v.id())) {
				s.refresh(v)
			}
		})
		cancel()
	}
}
