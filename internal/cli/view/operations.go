package view

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// Operations is the table of operations.
func Operations() Columns[*v1.Operation] {
	return Columns[*v1.Operation]{
		header: strings.Fields("ID KIND NODE SUBJECT STATE STEP PROGRESS AGE"),
		wide:   strings.Fields("CANCELLABLE REASON MESSAGE"),
		Name:   func(o *v1.Operation) string { return "operation/" + o.GetId() },
		cells: func(o *v1.Operation, now time.Time) []string {
			p := o.GetProgress()
			return []string{
				o.GetId(), o.GetKind(), o.GetNode(), o.GetSubject(), o.GetState(),
				when(o.GetState() != api.OperationSucceeded, o.GetStep()),
				when(HasProgress(o), fmt.Sprintf("%d%%", render.Percent(p.GetDoneBytes(), p.GetTotalBytes()))),
				render.Age(o.GetCreateTime(), now),
				fmt.Sprint(o.GetCancellable()), o.GetReason(), o.GetMessage(),
			}
		},
	}
}

// Finished reports whether an operation is in one of its final states.
func Finished(o *v1.Operation) bool {
	return slices.Contains([]string{api.OperationSucceeded, api.OperationFailed, api.OperationCancelled}, o.GetState())
}

// HasProgress reports whether an operation is under way, and its node has said how far.
func HasProgress(o *v1.Operation) bool { return !Finished(o) && o.GetProgress().GetTotalBytes() > 0 }

// Amount says how much of some work is done: "1Gi of 4Gi".
func Amount(p *v1.Progress) string {
	return quantity.Format(p.GetDoneBytes()) + " of " + quantity.Format(p.GetTotalBytes())
}

// DescribeOperation says how far an operation has come, and why it waits or what came of it.
func DescribeOperation(o *v1.Operation, now time.Time) string {
	step := o.GetStep()
	if i := slices.Index(o.GetSteps(), step); i >= 0 && len(o.GetSteps()) > 1 {
		step = fmt.Sprintf("%s (%d of %d: %s)", step, i+1, len(o.GetSteps()), strings.Join(o.GetSteps(), ", "))
	}
	p := o.GetProgress()
	var b strings.Builder
	fields(&b, "",
		"ID", o.GetId(),
		"Kind", o.GetKind(),
		"Node", o.GetNode(),
		"Target", o.GetMove().GetTargetNode(),
		"Subject", o.GetSubject(),
		"Back to", o.GetRollback().GetSnapshotName(),
		"Saved as", o.GetRollback().GetSavedName(),
		"State", o.GetState(),
		"Reason", o.GetReason(),
		"Message", o.GetMessage(),
		"Step", when(o.GetState() != api.OperationSucceeded, step),
		"Progress", when(HasProgress(o), render.Bar(p.GetDoneBytes(), p.GetTotalBytes(), 20)+" "+Amount(p)),
		"Holds", strings.Join(o.GetHolds(), "\n"),
		"Started", moment(o.GetCreateTime(), now),
		"Finished", moment(o.GetFinishTime(), now),
		"To stop it", when(o.GetCancellable(), "lvmplane operation cancel "+o.GetId()))
	return b.String()
}
