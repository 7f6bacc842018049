package csinode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	mountv1 "github.com/lvmplane/lvmplane/gen/lvmplane/mount/v1"
	"github.com/lvmplane/lvmplane/internal/csiplugin"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/filesystem"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/internal/faults"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/luks"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

const (
	defaultTimeout = 100 * time.Second
	// workLimit is when the programs that a call started are killed. It allows for
	// formatting or checking a very large volume.
	workLimit = time.Hour
	// closeGrace is how long Close waits for work that is stuck in the kernel.
	closeGrace = 5 * time.Second
)

// Server is the CSI Identity and Node services.
type Server struct {
	csiplugin.Identity
	csi.UnimplementedNodeServer

	cfg     Config
	mounter *mounts.Mounter
	crypt   *luks.Crypt
	mkfs    filesystem.Maker
	faults  *faults.Table
	fills   fills

	// life ends with Close. Work runs under it, and not under its caller's context.
	life context.Context
	stop context.CancelFunc

	mu sync.Mutex
	// running holds the one operation that each volume may have.
	running map[string]*operation
	// trims holds, by volume, what stops its trim and waits for that to end.
	trims map[string]func()
}

type operation struct {
	verb  string
	start time.Time
	done  chan struct{}
	err   error
}

// New returns a Server. It does no I/O.
func New(cfg Config) *Server {
	cfg.CgroupRoot = cmp.Or(cfg.CgroupRoot, "/sys/fs/cgroup")
	cfg.Timeout = cmp.Or(cfg.Timeout, defaultTimeout)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	s := &Server{cfg: cfg, mounter: mounts.NewMounter(), crypt: luks.New(), faults: faults.New(cfg.Reporter, cfg.StateDir, cfg.Logger), running: map[string]*operation{}, trims: map[string]func(){}}
	s.life, s.stop = context.WithCancel(context.Background())
	return s
}

// Register adds both services to a gRPC server. With a Reporter, which lists the volumes, it adds MountService too.
func (s *Server) Register(r grpc.ServiceRegistrar) {
	csi.RegisterIdentityServer(r, s)
	csi.RegisterNodeServer(r, s)
	if s.cfg.Reporter != nil {
		mountv1.RegisterMountServiceServer(r, directories{server: s})
	}
}

// Close ends the work that calls have started, and waits for it. Mounts stay.
func (s *Server) Close() {
	s.stop()
	grace := time.After(closeGrace)
	s.mu.Lock()
	var waiting []*operation
	for _, op := range s.running {
		waiting = append(waiting, op)
	}
	s.mu.Unlock()
	for _, op := range waiting {
		select {
		case <-op.done:
		case <-grace:
			s.cfg.Logger.Warn("stopping with a volume operation still stuck", "operation", op.verb)
			return
		}
	}
}

// CheckTools returns an error that names the programs that are missing for a file system.
func CheckTools(fsType string) error { return filesystem.CheckTools(fsType) }

// run does work on a volume once no other is running, and returns a gRPC error.
//
// The work outlives a caller that gives up, so that a long mkfs is not started
// over with each retry, and a hung mount keeps further calls off its volume.
func (s *Server) run(ctx context.Context, verb, id string, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	op, err := s.start(ctx, verb, id, work)
	if err != nil {
		return err
	}
	select {
	case <-op.done:
		return op.err
	case <-ctx.Done():
		s.cfg.Logger.Warn("volume operation is still running", "operation", verb, "volume", id)
		return status.Errorf(codes.DeadlineExceeded, "%s volume %q: still running after %s; it goes on, so try again", verb, id, op.age())
	}
}

// start waits for a volume's turn until ctx ends, and starts work on it.
func (s *Server) start(ctx context.Context, verb, id string, work func(context.Context) error) (*operation, error) {
	op, err := s.begin(ctx, verb, id)
	if err != nil {
		return nil, err
	}
	go func() {
		ctx, cancel := context.WithTimeout(s.life, workLimit)
		defer cancel()
		s.stopTrim(id)
		if op.err = describe(verb, id, work(ctx)); op.err != nil {
			s.cfg.Logger.Warn("volume operation failed", "operation", verb, "volume", id, "error", status.Convert(op.err).Message())
		} else {
			s.cfg.Logger.Info("volume operation done", "operation", verb, "volume", id, "took", time.Since(op.start))
		}
		s.end(id, op)
	}()
	return op, nil
}

func (s *Server) begin(ctx context.Context, verb, id string) (*operation, error) {
	for {
		s.mu.Lock()
		other := s.running[id]
		if other == nil {
			op := &operation{verb: verb, start: time.Now(), done: make(chan struct{})}
			s.running[id] = op
			s.mu.Unlock()
			return op, nil
		}
		s.mu.Unlock()
		select {
		case <-other.done:
		case <-ctx.Done():
			return nil, status.Errorf(codes.Aborted, "%s volume %q: an earlier call to %s it has been running for %s", verb, id, other.verb, other.age())
		}
	}
}

func (s *Server) end(id string, op *operation) {
	s.mu.Lock()
	delete(s.running, id)
	s.mu.Unlock()
	close(op.done)
}

// operation returns what is running on a volume, or nil.
func (s *Server) operation(id string) *operation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running[id]
}

// runHeld is run for work that the agent's orders must not overlap.
func (s *Server) runHeld(ctx context.Context, verb, id string, work func(context.Context) error) error {
	return s.run(ctx, verb, id, s.held(id, work))
}

func (s *Server) held(id string, work func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		waiting, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
		defer cancel()
		release, err := s.cfg.Activator.Hold(waiting, id)
		if err != nil {
			return refuse(codes.Aborted, "the agent is still changing it: %v", err)
		}
		defer release()
		return work(ctx)
	}
}

func (op *operation) age() time.Duration { return time.Since(op.start).Round(time.Second) }

// refusal is an error with the code that the CSI specification gives it.
type refusal struct {
	code    codes.Code
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(code codes.Code, format string, args ...any) error {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

// describe turns an error into a gRPC one that names the operation and the volume.
func describe(verb, id string, err error) error {
	if err == nil {
		return nil
	}
	code := codes.Internal
	if r, ok := errors.AsType[*refusal](err); ok {
		code = r.code
	} else if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		// Kubelet takes this code, unlike INTERNAL, to mean that there may be something to undo.
		code = codes.Unavailable
	}
	return status.Errorf(code, "%s volume %q: %v", verb, id, err)
}
