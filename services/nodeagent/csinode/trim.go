package csinode

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
	"github.com/lvmplane/lvmplane/services/nodeagent/tool"
)

// ErrNothingToTrim means that a volume has no file system that is mounted for writing. Only
// its user knows which blocks of a block volume are free, so that is never trimmed.
var ErrNothingToTrim = errors.New("no file system is mounted for writing")

// Trim discards the free blocks of a volume's file system, through its encryption if it has any. It keeps
// the mount busy, so it gives way to every call for the volume, and then fails with context.Canceled.
func (s *Server) Trim(ctx context.Context, v Volume) error {
	ctx, cancel := context.WithTimeout(ctx, workLimit)
	defer cancel()
	ended := make(chan struct{})
	path, err := s.beginTrim(ctx, v, func() {
		cancel()
		<-ended
	})
	if err != nil {
		return err
	}
	// The kernel ends a trim early only for a process that is killed, and on a dead disk not even then.
	result := make(chan error, 1)
	go func() {
		_, err := tool.Run(ctx, "fstrim", path)
		s.mu.Lock()
		delete(s.trims, v.id())
		s.mu.Unlock()
		close(ended)
		result <- err
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return fmt.Errorf("fstrim did not finish: %w", ctx.Err())
	}
}

// beginTrim returns where to trim a volume. No call unmounts that without calling stop first.
func (s *Server) beginTrim(ctx context.Context, v Volume, stop func()) (path string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	op, err := s.begin(ctx, "trim", v.id())
	if err != nil {
		return "", errors.New("a call for the volume has not ended")
	}
	defer s.end(v.id(), op)
	p, err := v.presence()
	if err != nil {
		return "", err
	}
	writable := slices.IndexFunc(p.mounts, func(m mounts.Mount) bool {
		top, _ := p.table.At(m.Path)
		return !m.ReadOnly() && p.owns(top)
	})
	if writable < 0 || slices.ContainsFunc(p.mounts, func(m mounts.Mount) bool { return m.Node }) {
		return "", ErrNothingToTrim
	}
	// A file system that has errors may be wrong about what is free.
	if finding := s.faults.Get(v.id()); finding != nil {
		return "", errors.New(finding.GetMessage())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.trims[v.id()] != nil {
		return "", errors.New("its last trim has not ended")
	}
	s.trims[v.id()] = stop
	return p.mounts[writable].Path, nil
}

// stopTrim returns once a volume is not being trimmed. The caller has the volume's operation.
func (s *Server) stopTrim(id string) {
	s.mu.Lock()
	stop := s.trims[id]
	s.mu.Unlock()
	if stop != nil {
		stop()
	}
}
