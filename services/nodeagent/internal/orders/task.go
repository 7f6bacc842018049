package orders

import (
	"errors"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/backups"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/pools"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/session"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
)

// task is a request, and how far it has come.
type task struct {
	*session.Request

	backoff retry.Backoff
	// wantsScan is set while the task waits for one, and scanned once one has run since it came or last acted.
	wantsScan, scanned bool
	// failure is why its last command, or its last wait, failed.
	failure error
	// batchFailures counts the batches that have failed with it in them.
	batchFailures int
	// suspended is set while it waits for work that runs without the lvm lock.
	suspended bool
	// confirmed is set once the leader has confirmed a wipe order, and wiped once its disk has been wiped.
	confirmed, wiped bool
	// backups is what the jobs of a backup or a restore have come to.
	backups backups.History
	// flushed is set once a copy's source has been flushed.
	flushed bool
	// repaired is how a repair order's job has ended.
	repaired *pools.Outcome
	// refusal is what a transfer's job has ended in, and troubled is set while the leader knows of a problem of that job.
	refusal  *agentv1.Problem
	troubled bool
	// destroying is the UUID of the copy that failure is about.
	destroying string
}

// verdict is what came of one attempt at an order. The zero value means that it goes on.
type verdict struct {
	outcome agentv1.Outcome
	problem *agentv1.Problem
	// message says what was done, where the operator needs to know.
	message string
}

func done() verdict { return verdict{outcome: agentv1.Outcome_OUTCOME_DONE} }

func refuse(problem *agentv1.Problem) verdict {
	return verdict{outcome: agentv1.Outcome_OUTCOME_REFUSED, problem: problem}
}

func later(problem *agentv1.Problem) verdict {
	return verdict{outcome: agentv1.Outcome_OUTCOME_RETRYING, problem: problem}
}

func failed(err error) verdict { return later(plan.Problem("LVMFailed", "%v", err)) }

func (t *task) ended() bool { return t.Context().Err() != nil }

func (t *task) retryNow() {
	if !t.backoff.Due().IsZero() {
		t.backoff.Reset()
		t.scanned = false
	}
}

// suspend keeps the task from running until some work without the lvm lock has ended.
func (t *task) suspend() verdict {
	t.suspended = true
	return verdict{}
}

// afterScan has the task run again once lvm2 has been read afresh.
func (t *task) afterScan() verdict {
	t.wantsScan = true
	t.scanned = false
	return verdict{}
}

// checkAfter handles a command that has failed. If lvm2 itself said no, the task runs
// again after a scan, to see whether there was an effect all the same. If it was
// cut short, it is simply tried again.
func (t *task) checkAfter(err error) verdict {
	if _, refused := errors.AsType[*lvm.Error](err); !refused {
		return failed(err)
	}
	t.failure = err
	return t.afterScan()
}

// ids returns the volumes that the task must have to itself.
func (t *task) ids() []string {
	ids := []string{t.Order.GetId()}
	if source := t.Order.GetCreate().GetIdentity().GetSourceId(); source != "" && source != ids[0] {
		ids = append(ids, source)
	}
	if rollback := t.Order.GetRollBack(); rollback != nil && !rollback.GetCancel() {
		ids = append(ids, rollback.GetVolumeId())
	}
	if send := t.Order.GetSend(); send.GetState() == agentv1.SendState_SEND_STATE_SEALED {
		ids = append(ids, send.GetMembers()...)
	}
	return ids
}
