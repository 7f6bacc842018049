// Package store keeps the control plane's records in etcd, elects the replica
// that may write them, and fences every write on that election.
//
// Under its prefix it has these keys:
//
//	election/<lease>  one for each candidate; the oldest leads
//	sequence          the number of commits made
//	records/<key>     the records
//	restore           the backup that the store was filled from, if any
//	identity          what tells it from other stores, if it has led under a lease between them
package store

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

// Defaults of Config.
const (
	DefaultPrefix = "/lvmplane/"
	DefaultLease  = 3 * time.Second
)

const (
	// callTimeout bounds one small request. etcd drops a proposal in silence when its own leader changes.
	callTimeout = 2 * time.Second
	retryPause  = 100 * time.Millisecond
	// pageSize is large because etcd counts all the keys that remain for each page.
	pageSize    = 25_000
	pageTimeout = 30 * time.Second
)

// Config describes a replica's use of a store.
type Config struct {
	Prefix string
	Self   Candidate
	// Lease is the longest that a dead leader holds office, in whole seconds.
	Lease time.Duration
	// Dialer, if set, reaches the other candidates, so that one whose process has died is not waited for.
	Dialer Dialer
	// Alone says that no other replica can reach this etcd, so none is waited for
	// and no stall of etcd ends a term.
	Alone  bool
	Logger *slog.Logger
}

// Store is one replica's handle on the store.
type Store struct {
	client *clientv3.Client
	cfg    Config

	electionPrefix, recordPrefix, sequenceKey, restoreKey, identityKey string

	mu      sync.Mutex
	queue   queue
	changed chan struct{}
}

// New returns a store. It does no I/O.
func New(client *clientv3.Client, cfg Config) *Store {
	prefix := strings.TrimSuffix(cmp.Or(cfg.Prefix, DefaultPrefix), "/") + "/"
	cfg.Lease = max(cmp.Or(cfg.Lease, DefaultLease), time.Second)
	if cfg.Alone {
		cfg.Lease = time.Hour
	}
	return &Store{
		client: client, cfg: cfg, changed: make(chan struct{}),
		electionPrefix: prefix + "election/", recordPrefix: prefix + "records/", sequenceKey: prefix + "sequence", restoreKey: prefix + "restore",
		identityKey: prefix + "identity",
	}
}

// Ping fails unless etcd has a quorum and answers.
func (s *Store) Ping(ctx context.Context) error {
	_, err := s.get(ctx, s.sequenceKey)
	return err
}

// Cluster reads the cluster's record, which is nil in a new store. It needs no leader.
func (s *Store) Cluster(ctx context.Context) (*storev1.Cluster, error) {
	response, err := s.get(ctx, s.recordPrefix+records.ClusterKey)
	if err != nil || len(response.Kvs) == 0 {
		return nil, err
	}
	var set records.Set
	err = set.Add(records.ClusterKey, response.Kvs[0].Value)
	return set.Cluster, err
}

func (s *Store) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.client.Get(ctx, key, options...)
}

// scan visits every record in key order, as of a revision; zero is the latest.
func (s *Store) scan(ctx context.Context, revision int64, visit func(key string, value []byte) error, options ...clientv3.OpOption) error {
	from, end := s.recordPrefix, clientv3.GetPrefixRangeEnd(s.recordPrefix)
	for {
		pageCtx, cancel := context.WithTimeout(ctx, pageTimeout)
		page, err := s.client.Get(pageCtx, from, append(options, clientv3.WithRange(end), clientv3.WithLimit(pageSize), clientv3.WithRev(revision))...)
		cancel()
		if err != nil {
			return fmt.Errorf("read records: %w", err)
		}
		for _, kv := range page.Kvs {
			if err := visit(string(kv.Key[len(s.recordPrefix):]), kv.Value); err != nil {
				return err
			}
		}
		if !page.More {
			return nil
		}
		from = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
	}
}

func parseSequence(kvs []*mvccpb.KeyValue) (uint64, error) {
	if len(kvs) == 0 {
		return 0, nil
	}
	sequence, err := strconv.ParseUint(string(kvs[0].Value), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%w: key %s: %w", ErrUnusable, kvs[0].Key, err)
	}
	return sequence, nil
}

// pause waits, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration) bool { return retry.Sleep(ctx, d) == nil }
