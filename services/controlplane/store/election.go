package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/lvmplane/lvmplane/internal/retry"
)

// ErrUnusable marks a fault that another election would not cure.
var ErrUnusable = errors.New("the store cannot be used")

// ErrDeposed means that a term is over.
var ErrDeposed = errors.New("this replica no longer leads")

// relistInterval bounds how long a watch that hangs in silence can hide a new leader.
const relistInterval = 5 * time.Second

// Candidate is a replica, as the others find it.
type Candidate struct {
	Name string `json:"name"`
	// API and Agents are its two listeners, as HOST:PORT.
	API    string `json:"api"`
	Agents string `json:"agents"`
}

// queue is the candidates, oldest first, as of a revision.
type queue struct {
	revision int64
	entries  []entry
}

// entry is an election key and, in JSON, its value.
type entry struct {
	Candidate
	// Alone marks a key whose holder shared its etcd with nobody, and so is dead if another reads it.
	Alone bool `json:"alone,omitempty"`

	key   string
	lease clientv3.LeaseID
}

// Leader returns the elected replica, zero if there is none, and a channel that
// is closed when that may have changed. It is kept current while Run runs.
func (s *Store) Leader() (Candidate, <-chan struct{}) {
	queue, changed := s.current()
	if len(queue.entries) == 0 {
		return Candidate{}, changed
	}
	return queue.entries[0].Candidate, changed
}

func (s *Store) current() (queue, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queue, s.changed
}

// Run stands for election again and again, and calls lead for each term that it
// wins. When lead returns the term is given up. Run returns nil once ctx has ended
// and the office is free, or an error of lead's that wraps ErrUnusable.
func (s *Store) Run(ctx context.Context, lead func(context.Context, *Term) error) error {
	ctx, cancel := context.WithCancel(ctx)
	var observer sync.WaitGroup
	defer observer.Wait()
	defer cancel()
	observer.Go(func() { s.observe(ctx) })

	var backoff retry.Backoff
	for {
		began := time.Now()
		err := s.campaign(ctx, lead)
		if ctx.Err() != nil {
			return nil
		}
		if errors.Is(err, ErrUnusable) {
			return err
		}
		s.cfg.Logger.Warn("standing for election again", "reason", err)
		if time.Since(began) > time.Second {
			backoff.Reset()
		}
		if !pause(ctx, backoff.Next(retry.Policy{First: retryPause, Limit: 2 * time.Second})) {
			return nil
		}
	}
}

// observe keeps the queue current.
func (s *Store) observe(ctx context.Context) {
	for ctx.Err() == nil {
		queue, err := s.list(ctx)
		if err != nil {
			pause(ctx, retryPause)
			continue
		}
		s.mu.Lock()
		close(s.changed)
		s.queue, s.changed = queue, make(chan struct{})
		s.mu.Unlock()

		watchCtx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), relistInterval)
		// Starting from the present, and then looking once more, spares the wait for etcd to replay its history.
		events := s.client.Watch(watchCtx, s.electionPrefix, clientv3.WithPrefix(), clientv3.WithCreatedNotify())
		if created := <-events; !created.Created || created.Err() != nil {
			pause(watchCtx, retryPause)
		} else if again, err := s.list(watchCtx); err == nil && slices.Equal(again.entries, queue.entries) {
			<-events
		}
		cancel()
	}
}

func (s *Store) list(ctx context.Context) (queue, error) {
	response, err := s.get(ctx, s.electionPrefix, clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))
	if err != nil {
		return queue{}, fmt.Errorf("list the candidates in etcd: %w", err)
	}
	list := queue{revision: response.Header.GetRevision()}
	for _, kv := range response.Kvs {
		next := entry{key: string(kv.Key), lease: clientv3.LeaseID(kv.Lease)}
		// A candidate whose addresses cannot be read still holds its place.
		_ = json.Unmarshal(kv.Value, &next)
		list.entries = append(list.entries, next)
	}
	return list, nil
}

// campaign takes a place in the queue, leads once it is first, and gives the place up.
func (s *Store) campaign(parent context.Context, lead func(context.Context, *Term) error) error {
	if err := s.clearFormerSelves(parent); err != nil {
		return err
	}
	callCtx, cancel := context.WithTimeout(parent, 2*callTimeout)
	defer cancel()
	lease, err := s.client.Grant(callCtx, int64(s.cfg.Lease/time.Second))
	if err != nil {
		return fmt.Errorf("get a lease from etcd: %w", err)
	}
	ctx, end := context.WithCancelCause(parent)
	var helpers sync.WaitGroup
	defer func() {
		end(nil)
		helpers.Wait()
		revokeCtx, cancel := context.WithTimeout(context.WithoutCancel(parent), callTimeout)
		defer cancel()
		// If this fails the lease runs out by itself.
		_, _ = s.client.Revoke(revokeCtx, lease.ID)
	}()
	helpers.Go(func() { end(s.renew(ctx, lease.ID)) })

	value, err := json.Marshal(entry{Candidate: s.cfg.Self, Alone: s.cfg.Alone})
	if err != nil {
		return err
	}
	key := fmt.Sprintf("%s%x", s.electionPrefix, lease.ID)
	put, err := s.client.Put(callCtx, key, string(value), clientv3.WithLease(lease.ID))
	if err != nil {
		return fmt.Errorf("enter the election in etcd: %w", err)
	}
	term := &Term{store: s, key: key, revision: put.Header.GetRevision()}
	won := make(chan struct{})
	helpers.Go(func() { end(s.follow(ctx, term, sync.OnceFunc(func() { close(won) }))) })
	if s.cfg.Dialer != nil {
		helpers.Go(func() { s.evictDeadLeaders(ctx, key, won) })
	}
	select {
	case <-ctx.Done():
	case <-won:
		if err := lead(ctx, term); ctx.Err() == nil || errors.Is(err, ErrUnusable) {
			return err
		}
	}
	return context.Cause(ctx)
}

// clearFormerSelves deletes the keys that this replica left when it crashed or
// lost etcd. Deleting a key is always safe: it only fences its holder.
func (s *Store) clearFormerSelves(ctx context.Context) error {
	queue, err := s.list(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, entry := range queue.entries {
		if s.cfg.Alone || entry.Alone || entry.Candidate == s.cfg.Self {
			if _, err := s.client.Delete(ctx, entry.key); err != nil {
				return fmt.Errorf("clear an old election key in etcd: %w", err)
			}
		}
	}
	return nil
}

// follow calls won when the term's key is first, and returns when it is gone.
func (s *Store) follow(ctx context.Context, term *Term, won func()) error {
	for listed := false; ; {
		queue, changed := s.current()
		place := slices.IndexFunc(queue.entries, func(e entry) bool { return e.key == term.key })
		switch {
		case place == 0:
			won()
		case place < 0 && (listed || queue.revision >= term.revision):
			return fmt.Errorf("%w: its election key is gone", ErrDeposed)
		}
		listed = listed || place >= 0
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		}
	}
}

func renewalInterval(lease time.Duration) time.Duration { return min(lease/6, 10*time.Second) }

// renew keeps a lease until it is lost. When etcd elects a leader of its own it
// starts every lease afresh, so silence ends the term only after twice the lease.
func (s *Store) renew(ctx context.Context, lease clientv3.LeaseID) error {
	interval := renewalInterval(s.cfg.Lease)
	for renewed, wait := time.Now(), interval; pause(ctx, wait); {
		began := time.Now()
		callCtx, cancel := context.WithTimeout(ctx, 2*interval)
		_, err := s.client.KeepAliveOnce(callCtx, lease)
		cancel()
		switch {
		case err == nil:
			renewed, wait = began, interval
		case errors.Is(err, rpctypes.ErrLeaseNotFound):
			return fmt.Errorf("%w: its lease has run out", ErrDeposed)
		case time.Since(renewed) > 2*s.cfg.Lease:
			return fmt.Errorf("%w: etcd has not renewed its lease: %w", ErrDeposed, err)
		default:
			wait = retryPause
		}
	}
	return nil
}
