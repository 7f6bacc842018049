package orders

import (
	"context"
	"strings"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/disks"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
)

// runQuery answers from a fresh reading of the disks and of lvm2.
func (q *Queue) runQuery(ctx context.Context, t *task) {
	if !t.scanned {
		q.inv.Invalidate()
		return
	}
	answer := &agentv1.Answer{}
	switch question := t.Query.GetQuestion().(type) {
	case *agentv1.Query_WipeableDisk:
		answer.Disk, answer.Problem = q.wipeable(ctx, question.WipeableDisk)
	case *agentv1.Query_AdoptableVolume:
		answer.Volume, answer.Problem = q.describeAdoptable(ctx, question.AdoptableVolume)
	case *agentv1.Query_Retirement:
		if g := q.inv.Group(question.Retirement.GetVgUuid()); g != nil {
			answer.Problem = g.CheckRetirement(q.inv.Input(), question.Retirement)
		} else {
			answer.Problem = plan.Problem(plan.NotFound, "volume group %s is not on this node now", question.Retirement.GetVgUuid())
		}
	case *agentv1.Query_RepairablePool:
		answer.Message, answer.Problem = q.diagnosePool(question.RepairablePool)
	case *agentv1.Query_Sendable:
		q.sendable(t, question.Sendable)
		return
	case *agentv1.Query_Receivable:
		answer.Problem = q.receivable(question.Receivable)
	case *agentv1.Query_Rollback:
		answer.Message, answer.Problem = q.describeRollback(question.Rollback)
	case *agentv1.Query_TrimClass:
		answer.Problem = q.cfg.Trim(question.TrimClass)
	case *agentv1.Query_Reports:
		answer.Reports = q.reports(ctx)
	default:
		answer.Problem = plan.Problem("Unsupported", "this agent does not know the question; upgrade it")
	}
	t.Answer(answer)
}

func (q *Queue) reports(ctx context.Context) map[string]string {
	const limit = api.MaxMessageBytes / 5
	ctx, cancel := context.WithTimeout(ctx, q.cfg.Timeout)
	defer cancel()
	texts := q.cfg.Host.Describe(ctx, disks.ForLVM(q.inv.Input().Disks))
	for name, text := range texts {
		if len(text) > limit {
			text = text[:limit] + "\n(cut short)\n"
		}
		texts[name] = strings.ToValidUTF8(text, "?")
	}
	return texts
}
