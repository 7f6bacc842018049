package volumes

import (
	"maps"
	"slices"
	"time"

	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
)

// A kept delete is the record of a volume that was deleted while its node or volume
// group was gone. It is carried out if they return. Dropping one touches no data: a
// volume that turns up with no record is listed again.

// KeptDeletes counts the deletes that wait for a node or a volume group to return.
func (c *Counts) KeptDeletes() (total int64) {
	for _, n := range c.KeptByNode {
		total += int64(n)
	}
	return total
}

// ExpireKept notes since when each delete has been kept, and drops those kept for
// longer than expiry. It may be called often, and looks at most once a minute.
func (t *Table) ExpireKept(tx *commit.Tx, now time.Time, expiry time.Duration) {
	if now.Before(t.nextExpiry) || !t.cluster.Admits(cluster.TrustRecords) {
		return
	}
	t.nextExpiry = now.Add(min(expiry/4, time.Minute))
	for _, node := range slices.Sorted(maps.Keys(t.counts.KeptByNode)) {
		expired := 0
		for _, v := range slices.Collect(t.On(node).Busy()) {
			switch since := v.rec.GetKeptTime(); {
			case v.status.Value().keptFor == "":
			case since == nil:
				tx.Separately(func() { t.Apply(tx, v, Kept{Since: now}) })
			case now.Sub(since.AsTime()) >= expiry:
				tx.Separately(func() { t.Apply(tx, v, Forget{}) })
				expired++
			}
		}
		if expired > 0 {
			t.log.Info("kept deletes have expired; those volumes are listed again if they turn up", "node", node, "count", expired, "after", expiry)
		}
	}
}

// ForgetLost drops the records of a node's Lost volumes and kept deletes, and returns how many there were.
func (t *Table) ForgetLost(tx *commit.Tx, node string) (forgotten int64) {
	for _, v := range t.On(node).all() {
		if t.Lost(v) {
			tx.Separately(func() { t.Apply(tx, v, Forget{}) })
			forgotten++
		}
	}
	if forgotten > 0 {
		t.log.Info("forgot a node's Lost volumes and kept deletes", "node", node, "count", forgotten)
	}
	return forgotten
}
