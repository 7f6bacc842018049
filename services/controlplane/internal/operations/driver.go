package operations

import (
	"errors"
	"slices"
	"strings"

	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
)

// Driver decides the course of operations that take more than one order to one node. It changes them with Table.Update.
type Driver interface {
	// Describe completes the view of an operation, finished or not: its progress, why it waits, and whether it can be cancelled.
	Describe(op *Operation, view *v1.Operation)
	// Cancel is Table.Cancel for an unfinished operation.
	Cancel(tx *commit.Tx, c call.Call, op *Operation, force bool) error
	// NodeChanged and VolumeChanged are called for every node and volume, in the change itself.
	NodeChanged(tx *commit.Tx, node string)
	VolumeChanged(tx *commit.Tx, v *volumes.Volume)
}

// Discarder is a Driver whose operations may wait for leave to destroy a copy.
type Discarder interface {
	Discard(tx *commit.Tx, c call.Call, op *Operation) error
}

// ErrNothingToDiscard refuses that leave to an operation that does not wait for it.
var ErrNothingToDiscard = errors.New("only a move that waits with the reason " + api.MoveInDoubt + " has a copy to discard")

// Discard gives an operation that leave.
func (t *Table) Discard(tx *commit.Tx, c call.Call, op *Operation) error {
	if d, ok := t.driverOf[op.kindName()].(Discarder); ok && !finished(op.rec) {
		return d.Discard(tx, c, op)
	}
	return c.WrongState("%w", ErrNothingToDiscard)
}

// Yielder is a Driver whose operations give up a volume to other work while they are stalled.
type Yielder interface {
	// Stalled reports whether an operation would yield. Once true, it stays so for that hold of the lock.
	Stalled(op *Operation) bool
	// Yield ends a stalled operation.
	Yield(tx *commit.Tx, op *Operation)
}

// stalled returns the driver of an operation that would yield, or nil.
func (t *Table) stalled(op *Operation) Yielder {
	if y, ok := t.driverOf[op.kindName()].(Yielder); ok && y.Stalled(op) {
		return y
	}
	return nil
}

// Displace ends the stalled operations that hold a volume. CheckFree overlooks those, so this comes before an order that changes the volume.
func (t *Table) Displace(tx *commit.Tx, volumeID string) {
	for _, op := range slices.Clone(t.byHold[holdOn("", HoldVolume(volumeID))]) {
		if y := t.stalled(op); y != nil {
			y.Yield(tx, op)
		}
	}
}

// displaceFor is Displace for each volume that a new operation holds or reads.
func (t *Table) displaceFor(tx *commit.Tx, op *Operation) {
	for _, thing := range op.kind.holds() {
		for _, prefix := range []string{HoldVolume(""), HoldSource("")} {
			if id, ok := strings.CutPrefix(thing, prefix); ok {
				t.Displace(tx, id)
			}
		}
	}
}

// Drive gives the operations of some kinds to a driver, as a term begins. It returns the unfinished ones, oldest first.
func (t *Table) Drive(d Driver, kinds ...string) (unfinished []*Operation) {
	t.drivers = append(t.drivers, d)
	for _, name := range kinds {
		t.driverOf[name] = d
	}
	t.byAge.Ascend(func(op *Operation) bool {
		if slices.Contains(kinds, op.kindName()) && !op.Finished() {
			unfinished = append(unfinished, op)
		}
		return true
	})
	return unfinished
}

// History returns the finished operations of a kind that are kept, the latest last. It must not be changed.
func (t *Table) History(kind string) []*Operation { return t.history[kind] }

// Record returns the stored record, which must not be changed.
func (op *Operation) Record() *storev1.Operation { return op.rec }

// Finished reports whether the operation is in a final state.
func (op *Operation) Finished() bool { return finished(op.rec) }
