package operations

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// Verify returns how the indexes differ from what the records give, and fails if an operation could have advanced.
func (t *Table) Verify() error {
	holds, indexed := 0, 0
	for id, op := range t.byID {
		node := op.rec.GetNode()
		switch {
		case !t.byAge.Has(op):
			return fmt.Errorf("operation %s is not indexed by its age", id)
		case op.kind == nil:
			continue
		case finished(op.rec):
			if !slices.Contains(t.history[op.kindName()], op) {
				return fmt.Errorf("operation %s has finished, and is not in the history", id)
			}
		case t.Working(node, op.kind.jobID()) != op:
			return fmt.Errorf("operation %s is not indexed by its job", id)
		case Next(op.rec, t.observe(op), time.Time{}) != op.rec:
			return fmt.Errorf("operation %s has not been advanced: it is %v, and should be %v", id, op.rec, Next(op.rec, t.observe(op), time.Time{}))
		default:
			for _, thing := range op.kind.holds() {
				if !slices.Contains(t.byHold[holdOn(node, thing)], op) {
					return fmt.Errorf("operation %s is not indexed as holding %s", id, thing)
				}
				holds++
			}
		}
		indexed++
	}
	for _, history := range t.history {
		indexed -= len(history)
	}
	for _, on := range t.active {
		indexed -= len(on.byJob)
	}
	for _, holders := range t.byHold {
		holds -= len(holders)
	}
	if holds != 0 || indexed != 0 || t.byAge.Len() != len(t.byID) {
		return errors.New("the indexes of operations hold one that is not on record")
	}
	return nil
}
