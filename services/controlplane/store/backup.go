package store

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

// A backup is lines of JSON in gzip, whose checksum shows damage and truncation:
// a header, then the records. It does not depend on the etcd or the prefix.
const backupKind = "lvmplane-backup/1"

type backupHeader struct {
	Kind     string    `json:"kind"`
	Time     time.Time `json:"time"`
	Sequence uint64    `json:"sequence"`
}

type backupRecord struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

// The restore key holds one of these, then the backup's digest.
const restorePending, restoreDone = "pending ", "done "

// Backup writes all the records as they were at one moment. It needs no leader.
func (s *Store) Backup(ctx context.Context, w io.Writer) error { return s.backup(ctx, w) }

func (s *Store) backup(ctx context.Context, w io.Writer, options ...clientv3.OpOption) error {
	head, err := s.get(ctx, s.sequenceKey, options...)
	if err != nil {
		return fmt.Errorf("read the store: %w", err)
	}
	sequence, err := parseSequence(head.Kvs)
	if err != nil {
		return err
	}
	return writeBackup(w, time.Now().UTC(), sequence, func(put func(key string, value []byte) error) error {
		return s.scan(ctx, head.Header.GetRevision(), put, options...)
	})
}

// writeBackup writes the records that each gives to put.
func writeBackup(w io.Writer, taken time.Time, sequence uint64, each func(put func(key string, value []byte) error) error) error {
	packed := gzip.NewWriter(w)
	encoder := json.NewEncoder(packed)
	if err := encoder.Encode(backupHeader{Kind: backupKind, Time: taken, Sequence: sequence}); err != nil {
		return err
	}
	if err := each(func(key string, value []byte) error { return encoder.Encode(backupRecord{Key: key, Value: value}) }); err != nil {
		return err
	}
	return packed.Close()
}

// Archive is a backup that has been read and checked.
type Archive struct {
	Time time.Time
	// Set is what the records decode to.
	Set *records.Set
	// Records is what Restore writes.
	Records []records.Op

	digest string
}

// Write writes the archive's Records as a backup.
func (a *Archive) Write(w io.Writer) error {
	return writeBackup(w, a.Time, a.Set.Sequence, func(put func(key string, value []byte) error) error {
		for _, record := range a.Records {
			if err := put(record.Key, record.Value); err != nil {
				return err
			}
		}
		return nil
	})
}

// ReadArchive reads a whole backup.
func ReadArchive(data []byte) (*Archive, error) {
	packed, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, errors.New("it is not a file that lvmplane backup wrote")
	}
	decoder := json.NewDecoder(packed)
	var header backupHeader
	if err := decoder.Decode(&header); err != nil || header.Kind != backupKind {
		return nil, fmt.Errorf("it is damaged, or not a backup of the kind %s", backupKind)
	}
	sum := sha256.Sum256(data)
	archive := &Archive{Time: header.Time, Set: &records.Set{Sequence: header.Sequence}, digest: hex.EncodeToString(sum[:])}
	for {
		var record backupRecord
		err := decoder.Decode(&record)
		if err == io.EOF {
			return archive, nil
		}
		if err == nil {
			err = archive.Set.Add(record.Key, record.Value)
		}
		if err != nil {
			return nil, fmt.Errorf("it is damaged after %d records: %w", len(archive.Records), err)
		}
		archive.Records = append(archive.Records, records.Op{Key: record.Key, Value: record.Value})
	}
}

// Restore fills an empty store from a backup, before Load. It finishes a restore
// of the same backup that was interrupted, and reports false if one has finished.
func (t *Term) Restore(ctx context.Context, archive *Archive) (bool, error) {
	s := t.store
	pending, done := restorePending+archive.digest, restoreDone+archive.digest
	_, err := t.send(ctx, []clientv3.Cmp{
		clientv3.Compare(clientv3.CreateRevision(s.sequenceKey), "=", 0),
		clientv3.Compare(clientv3.CreateRevision(s.restoreKey), "=", 0),
	}, []clientv3.Op{clientv3.OpPut(s.restoreKey, pending)}, nil)
	if err != nil {
		return false, err
	}
	response, err := s.get(ctx, s.restoreKey)
	switch {
	case err != nil:
		return false, fmt.Errorf("read the store: %w", err)
	case len(response.Kvs) > 0 && string(response.Kvs[0].Value) == done:
		return false, nil
	case len(response.Kvs) == 0 || string(response.Kvs[0].Value) != pending:
		return false, fmt.Errorf("%w: --restore fills only an empty store; use an empty --data-dir, or a new --etcd-prefix", ErrUnusable)
	}

	// The guard keeps a late copy of a batch from landing once the store is in use.
	write := func(ops []clientv3.Op) error {
		_, err := t.send(ctx, []clientv3.Cmp{clientv3.Compare(clientv3.Value(s.restoreKey), "=", pending)}, ops, nil)
		return err
	}
	for rest := archive.Records; len(rest) > 0; {
		count, size := 1, len(rest[0].Value)
		for ; count < min(len(rest), records.MaxCommitOps) && size+len(rest[count].Value) <= records.MaxCommitBytes; count++ {
			size += len(rest[count].Value)
		}
		if err := write(s.writes(rest[:count])); err != nil {
			return false, err
		}
		rest = rest[count:]
	}
	last := []clientv3.Op{clientv3.OpPut(s.restoreKey, done)}
	if sequence := archive.Set.Sequence; sequence > 0 {
		last = append(last, clientv3.OpPut(s.sequenceKey, strconv.FormatUint(sequence, 10)))
	}
	err = write(last)
	return err == nil, err
}
