package engine

import (
	"cmp"
	"slices"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/published"
	"github.com/lvmplane/lvmplane/services/nodeagent/plan"
)

// publishAll makes the status and every volume known at once.
func (e *Engine) publishAll() {
	status := e.describeNode()
	e.mu.Lock()
	defer e.mu.Unlock()
	status.AppliedGeneration = e.advanceApplied()
	e.published.PutAll(status, e.inventory.Volumes())
}

// publishStatus is publishAll for when no volume can have changed.
func (e *Engine) publishStatus() {
	status := e.describeNode()
	e.mu.Lock()
	defer e.mu.Unlock()
	status.AppliedGeneration = e.advanceApplied()
	e.published.PutStatus(status)
}

// advanceApplied counts the config's generation as applied if it has been tried in full, and returns the last that has. It needs mu.
func (e *Engine) advanceApplied() int64 {
	if e.reconciler.Settled() && e.config == e.inventory.Input().Config && e.applied != e.config.GetGeneration() {
		e.applied = e.config.GetGeneration()
		e.remember()
	}
	return e.applied
}

func (e *Engine) describeNode() *agentv1.NodeStatus {
	in := e.inventory.Input()
	status := &agentv1.NodeStatus{Preconditions: e.inventory.Checks(), Warnings: plan.Warnings(in), Copies: published.Copies(e.inventory.Groups())}
	if warning := e.stateWarning.Load(); warning != nil {
		status.Warnings = append(status.Warnings, warning)
	}
	for _, disk := range in.Disks[:min(len(in.Disks), api.MaxDisksPerNode)] {
		status.Disks = append(status.Disks, plan.Present(in, disk))
	}
	for _, g := range e.inventory.Groups() {
		status.Groups = append(status.Groups, e.describeGroup(g))
	}
	slices.SortFunc(status.Groups, func(a, b *agentv1.Group) int {
		return cmp.Or(cmp.Compare(a.GetDeviceClass(), b.GetDeviceClass()), cmp.Compare(a.GetUuid(), b.GetUuid()))
	})
	return status
}

func (e *Engine) describeGroup(g *plan.Group) *agentv1.Group {
	s := g.Status(e.inventory.Input(), e.reconciler.Problem(g, ""))
	for _, member := range s.GetMembers() {
		member.Problem = e.reconciler.Problem(g, member.GetPvUuid())
	}
	e.describePool(s)
	if problem := e.inventory.Unreadable(s.GetUuid()); problem != nil {
		s.Full = problem
		s.Health = &v1.Health{State: api.HealthInaccessible, Reason: problem.GetReason(), Message: problem.GetMessage()}
	}
	return s
}

// SetCSIServing says whether the CSI socket is being served.
func (e *Engine) SetCSIServing(serving bool) {
	e.published.EditStatus(func(s *agentv1.NodeStatus) { s.CsiServing = serving })
}

// SetRegistration says how the registration with kubelet stands.
func (e *Engine) SetRegistration(state agentv1.Registration) {
	if e.published.Status().GetRegistration() != state {
		e.published.EditStatus(func(s *agentv1.NodeStatus) { s.Registration = state })
	}
}

// SetStateWarning says why the agent's own state is not saved or, with nil, that it is. The next scan reports it.
func (e *Engine) SetStateWarning(warning *v1.Warning) {
	e.stateWarning.Store(warning)
}
