package backup

import (
	"context"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/backup/mover"
)

// readPatience is how long a verify or an extract tries one request.
const readPatience = 2 * time.Minute

// Extract reads a backup as a restore does, and checks every byte. Progress may be nil.
func (s *Store) Extract(ctx context.Context, ref Ref, target mover.Target, progress func(done, total int64)) error {
	return s.download(ctx, ref, target, mover.Config{Progress: progress})
}

// download completes a mover's config so that it needs no agent, and runs it.
func (s *Store) download(ctx context.Context, ref Ref, target mover.Target, cfg mover.Config) error {
	job := s.RestoreJob(ref)
	cfg.Ask = func(ctx context.Context, request *agentv1.StoreRequest) (*agentv1.StoreResponse, error) {
		return job.Serve(ctx, request), nil
	}
	cfg.Transport, _ = s.bucket.Access()
	cfg.Patience = readPatience
	session, err := mover.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer session.Close()
	return session.Download(ctx, target)
}

// Verify reads all that a restore of a backup would, and fails where that would.
func (s *Store) Verify(ctx context.Context, ref Ref, progress func(done, total int64)) error {
	return s.Extract(ctx, ref, nowhere{}, progress)
}

type nowhere struct{}

func (nowhere) WriteAt(data []byte, _ int64) (int, error) { return len(data), nil }

func (nowhere) Zero(context.Context, int64, int64) error { return nil }
