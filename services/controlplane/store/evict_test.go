package store_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/lvmplane/lvmplane/services/controlplane/store"
	"github.com/lvmplane/lvmplane/test/etcdtest"
	"github.com/lvmplane/lvmplane/test/port"
)

// agedLeases says that every lease has 3 s, and how many are left.
type agedLeases struct {
	clientv3.Lease
	left int64
}

func (l agedLeases) TimeToLive(context.Context, clientv3.LeaseID, ...clientv3.LeaseOption) (*clientv3.LeaseTimeToLiveResponse, error) {
	return &clientv3.LeaseTimeToLiveResponse{GrantedTTL: 3, TTL: l.left}, nil
}

// countedDialer closes pondered once a follower has had several turns to act.
type countedDialer struct {
	store.Dialer
	dials    atomic.Int64
	pondered chan struct{}
}

func (d *countedDialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if d.dials.Add(1) == 4 {
		close(d.pondered)
	}
	return d.Dialer.DialContext(ctx, network, address)
}

// unreachable is a network that loses every packet.
type unreachable struct{}

func (unreachable) DialContext(context.Context, string, string) (net.Conn, error) {
	return nil, context.DeadlineExceeded
}

func TestOnlyALeaderThatIsSilentAndRefusesConnectionsIsEvicted(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = listener.Close() }()
	open, closed := listener.Addr().String(), port.Reserve(t)
	etcd := etcdtest.Start(t)

	for _, c := range []struct {
		name, address string
		dialer        store.Dialer
		left          int64
		evicted       bool
	}{
		{"dead", closed, &net.Dialer{}, 1, true},
		{"frozen", open, &net.Dialer{}, 0, false},
		{"behind a firewall", closed, &net.Dialer{}, 2, false},
		{"cut off", closed, unreachable{}, 0, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			client, prefix := etcd.Client(t), "/"+c.name+"/"
			// No test that passes has waited this lease out.
			lease, err := client.Grant(t.Context(), 3600)
			must(t, err)
			value, err := json.Marshal(store.Candidate{Name: "first", Agents: c.address})
			must(t, err)
			key := prefix + "election/first"
			_, err = client.Put(t.Context(), key, string(value), clientv3.WithLease(lease.ID))
			must(t, err)
			client.Lease = agedLeases{client.Lease, c.left}
			dialer := &countedDialer{Dialer: c.dialer, pondered: make(chan struct{})}

			follower := store.New(client, store.Config{
				Prefix: prefix, Self: store.Candidate{Name: "second"}, Lease: time.Second, Dialer: dialer, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
			})
			won := make(chan struct{})
			var running sync.WaitGroup
			t.Cleanup(running.Wait)
			running.Go(func() {
				_ = follower.Run(t.Context(), func(context.Context, *store.Term) error {
					close(won)
					return store.ErrUnusable // It ends Run.
				})
			})
			if c.evicted {
				receive(t, won, "the follower's term")
			} else {
				receive(t, dialer.pondered, "the follower to look at the leader")
			}
			left, err := client.Get(t.Context(), key)
			must(t, err)
			if evicted := len(left.Kvs) == 0; evicted != c.evicted {
				t.Errorf("evicted: %t", evicted)
			}
		})
	}
}
