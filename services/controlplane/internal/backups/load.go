package backups

import (
	"cmp"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/agents"
)

// How much runs at once in a cluster. The rest waits in the step Queued.
const (
	// MaxUploads counts those of connected nodes.
	MaxUploads  = 32
	maxDeletes  = 4
	maxVerifies = 1

	defaultUploadsPerNode = 2
)

// load is the work that is running.
type load struct {
	// writing has the series in which an upload or a delete runs. Two never do, since a delete removes what no manifest names.
	writing                    map[series]bool
	onNode                     map[string]int
	uploads, deletes, verifies int
}

func (t *Table) tally() *load {
	l := &load{writing: map[series]bool{}, onNode: map[string]int{}}
	for _, w := range t.works {
		if b := t.byID[w.what().GetBackupId()]; b != nil {
			l.add(w, b, t.session(w))
		}
	}
	return l
}

// add counts work that runs. The session is that of its node, or nil.
func (l *load) add(w *work, b *Backup, session *agents.Session) {
	switch w.step() {
	case api.BackupStepUploading:
		l.writing[b.series()] = true
		l.onNode[w.rec().GetNode()]++
		if session.Synced() {
			l.uploads++
		}
	case api.BackupStepFinishing:
		l.writing[b.series()] = true
	case api.BackupStepDeleting:
		l.writing[b.series()] = true
		l.deletes++
	case api.BackupStepReading:
		l.verifies++
	}
}

// UploadsPerNode returns how many backups a node uploads at once.
func (t *Table) UploadsPerNode() int {
	return int(cmp.Or(t.limits().GetPerNode(), defaultUploadsPerNode))
}

func (t *Table) limits() *agentv1.TransferLimits {
	if s := t.Cluster.Spec(); s != nil {
		return s.Transfers
	}
	return nil
}

// Uploads counts the backups that each connected node is making, queued ones included.
func (t *Table) Uploads() map[string]int {
	onNode := map[string]int{}
	for _, w := range t.works {
		if w.rec().GetBackUpVolume() != nil && t.session(w).Synced() {
			onNode[w.rec().GetNode()]++
		}
	}
	return onNode
}

func queued(behind string) *agentv1.Problem {
	return &agentv1.Problem{Reason: api.BackupStepQueued, Message: "it waits for " + behind}
}
