package csinode

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/mounts"
)

// This file grows a mounted file system as soon as its volume has grown. Kubelet
// would ask for that only at its next sync of the pod, up to 90 s later.

// followPauses spaces out the attempts at a file system that does not grow.
var followPauses = retry.Policy{First: 10 * time.Second, Limit: time.Hour}

// fills holds, for the active volumes, how much of each its file system is known to fill.
// That is nothing after a restart, since the volume may have grown meanwhile.
type fills struct {
	mu sync.Mutex
	of map[string]*fill
}

type fill struct {
	// bytes is the size of the device that the file system was last grown to, and asked the volume's size by lvm2 then.
	bytes, asked int64
	// named is set once a CSI call has named one of its mounts.
	named, growing bool
	pauses         retry.Backoff
}

func (f *fills) with(id string, use func(*fill)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.of == nil {
		f.of = map[string]*fill{}
	}
	if f.of[id] == nil {
		f.of[id] = &fill{}
	}
	use(f.of[id])
}

// keep forgets all volumes but some.
func (f *fills) keep(ids map[string]bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.of, func(id string, _ *fill) bool { return !ids[id] })
}

// follow returns the size of the volume that a mounted file system fills, and starts to grow it if that is
// not all. It leaves one that has errors, and one that is not for Kubernetes: someone may have mounted that by hand.
// The caller has the volume's operation.
func (s *Server) follow(v Volume, p presence) (filled int64) {
	fit := s.faults.Get(v.id()) == nil && slices.ContainsFunc(p.mounts, func(m mounts.Mount) bool { return !m.ReadOnly() })
	s.fills.with(v.id(), func(f *fill) {
		filled = f.bytes
		ours := f.named || v.LV.GetIdentity().GetClaim().GetName() != ""
		if fit && ours && !f.growing && f.asked != v.LV.GetSizeBytes() && !time.Now().Before(f.pauses.Due()) {
			f.growing = true
			go s.catchUp(v)
		}
	})
	return filled
}

func (s *Server) catchUp(v Volume) {
	err := s.run(s.life, "expand", v.id(), func(ctx context.Context) error {
		p, err := v.presence()
		if err != nil || len(p.mounts) == 0 || p.mounts[0].Node {
			return err // It has been unstaged meanwhile.
		}
		size, err := p.lv.Size()
		if err == nil {
			err = s.grow(ctx, v.id(), p, p.mounts[0])
		}
		if err == nil {
			s.fills.with(v.id(), func(f *fill) { f.bytes, f.asked = size, v.LV.GetSizeBytes() })
		}
		return err
	})
	s.fills.with(v.id(), func(f *fill) {
		if f.growing = false; err == nil {
			f.pauses.Reset()
		} else {
			f.pauses.Postpone(time.Now(), followPauses)
		}
	})
}
