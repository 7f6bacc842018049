package store

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"
)

// Dialer opens connections, as a net.Dialer does.
type Dialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// evictDeadLeaders deletes the election key of each leader whose process has died, until our
// own key has won. etcd grants no lease that is short enough for that, and a shorter one
// would depose a leader that is only busy. A mistake costs an election and no more, since
// deleting a key only fences its holder.
func (s *Store) evictDeadLeaders(ctx context.Context, own string, won <-chan struct{}) {
	ticker := time.NewTicker(renewalInterval(s.cfg.Lease) / 2)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-won:
			return
		case <-ticker.C:
		}
		if queue, _ := s.current(); len(queue.entries) > 0 && queue.entries[0].key != own {
			s.evictIfDead(ctx, queue.entries[0])
		}
	}
}

// evictIfDead needs two signs. A busy or frozen leader stops renewing, but its kernel still
// takes connections. A firewall may refuse connections to a leader that goes on renewing.
// The connection is tried first, so that a healthy cluster asks etcd nothing.
func (s *Store) evictIfDead(ctx context.Context, leader entry) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if !s.refusesConnections(ctx, leader) || !s.missedTwoRenewals(ctx, leader) {
		return
	}
	// If this fails the lease runs out by itself.
	if response, err := s.client.Delete(ctx, leader.key); err == nil && response.Deleted > 0 {
		s.cfg.Logger.Warn("ended the term of a leader whose process has died", "leader", leader.Name)
	}
}

func (s *Store) missedTwoRenewals(ctx context.Context, candidate entry) bool {
	lease, err := s.client.TimeToLive(ctx, candidate.lease)
	if err != nil || lease.TTL < 0 {
		return false
	}
	// etcd rounds the time that is left down to whole seconds.
	granted, mostLeft := time.Duration(lease.GrantedTTL)*time.Second, time.Duration(lease.TTL+1)*time.Second
	return granted-mostLeft >= 2*renewalInterval(granted)
}

func (s *Store) refusesConnections(ctx context.Context, candidate entry) bool {
	conn, err := s.cfg.Dialer.DialContext(ctx, "tcp", candidate.Agents)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
