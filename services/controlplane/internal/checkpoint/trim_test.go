package checkpoint

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
	"github.com/lvmplane/lvmplane/services/controlplane/store"
)

// smallCopy holds at most so many bytes.
type smallCopy struct {
	Copy
	limit int
	data  []byte
}

func (c *smallCopy) Save(_ context.Context, data []byte, _ bool) error {
	if len(data) > c.limit {
		return ErrTooLarge
	}
	c.data = data
	return nil
}

func TestACheckpointThatDoesNotFitLeavesOutWhatTheBucketHas(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	archive := &store.Archive{Set: &records.Set{Sequence: 7}}
	put := func(key string, record proto.Message) {
		value, err := proto.Marshal(record)
		must(err)
		archive.Records = append(archive.Records, records.Op{Key: key, Value: value})
	}
	backUp := func(id, volume string, b *storev1.Backup) {
		b.Id, b.Name, b.Volume, b.CreateTime = id, rand.Text(), &agentv1.Identity{Id: volume}, timestamppb.New(time.Unix(int64(len(archive.Records)), 0))
		put(records.BackupKey(id), b)
	}
	const ready = storev1.BackupPhase_BACKUP_PHASE_READY
	put(records.VolumeKey("db"), &storev1.Volume{Identity: &agentv1.Identity{Id: "db"}})
	put(records.OperationKey("op"), &storev1.Operation{Kind: &storev1.Operation_RestoreBackup{RestoreBackup: &storev1.BackupWork{BackupId: "restored"}}})
	backUp("restored", "db", &storev1.Backup{Phase: ready})
	backUp("parent", "db", &storev1.Backup{Phase: ready})
	backUp("suspect", "db", &storev1.Backup{Phase: ready, Suspect: true})
	backUp("scheduled", "db", &storev1.Backup{Phase: ready, Schedule: "nightly"})
	for i := range 500 {
		backUp(fmt.Sprint("old-", i), "db", &storev1.Backup{Phase: ready})
	}
	backUp("of-a-deleted-volume", "gone", &storev1.Backup{Phase: ready})
	backUp("latest", "db", &storev1.Backup{Phase: ready})
	backUp("damaged", "db", &storev1.Backup{Phase: storev1.BackupPhase_BACKUP_PHASE_DAMAGED})
	backUp("creating", "db", &storev1.Backup{Phase: storev1.BackupPhase_BACKUP_PHASE_CREATING, ParentId: "parent"})
	var whole bytes.Buffer
	must(archive.Write(&whole))

	kept := &smallCopy{limit: whole.Len()}
	if must(save(t.Context(), kept, whole.Bytes(), true)); !bytes.Equal(kept.data, whole.Bytes()) {
		t.Error("records that fit were left out")
	}
	kept.limit /= 4
	must(save(t.Context(), kept, whole.Bytes(), true))
	got, err := store.ReadArchive(kept.data)
	must(err)
	var ids []string
	for _, b := range got.Set.Backups {
		ids = append(ids, b.GetId())
	}
	want := []string{"restored", "parent", "suspect", "scheduled", "latest", "damaged", "creating"}
	if !slices.Equal(ids, want) || len(got.Records) != len(want)+2 || got.Set.Sequence != 7 {
		t.Errorf("the checkpoint has the backups %v among %d records, at commit %d; want %v", ids, len(got.Records), got.Set.Sequence, want)
	}
	kept.limit = 10
	if err := save(t.Context(), kept, whole.Bytes(), true); !errors.Is(err, ErrTooLarge) {
		t.Errorf("a checkpoint that still does not fit gives %v", err)
	}
}
