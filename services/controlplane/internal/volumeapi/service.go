// Package volumeapi serves VolumeService and RollbackService: it checks requests, turns them into
// events for the volumes' table, and waits for the nodes.
package volumeapi

import (
	"log/slog"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/moves"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodes"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/operations"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
)

// Service implements VolumeService for one term.
type Service struct {
	pipeline   *commit.Pipeline
	cluster    *cluster.State
	volumes    *volumes.Table
	nodes      *nodes.Table
	operations *operations.Table
	moves      *moves.Table
	log        *slog.Logger
}

// New returns the service.
func New(pipeline *commit.Pipeline, state *cluster.State, vols *volumes.Table, table *nodes.Table, ops *operations.Table, moving *moves.Table, log *slog.Logger) *Service {
	return &Service{pipeline: pipeline, cluster: state, volumes: vols, nodes: table, operations: ops, moves: moving, log: log}
}

// waitFor waits for a volume's outstanding order.
func waitFor(v *volumes.Volume) error {
	what := "node " + v.Node()
	if problem := v.Problem(); problem != nil {
		what += ", which says: " + problem.GetMessage()
	}
	return &commit.Wait{Event: v.Changed(), What: what}
}

// waitIfReachable waits for a volume's outstanding order, unless its node cannot carry that out.
func (s *Service) waitIfReachable(c call.Call, v *volumes.Volume) error {
	if err := s.reachable(c, v); err != nil {
		return err
	}
	return waitFor(v)
}

// idle fails, or waits, unless a volume has no order and its node can take one for it.
func (s *Service) idle(c call.Call, v *volumes.Volume) error {
	switch state := v.State(); state {
	case api.VolumeLost, api.VolumeMissing:
		return c.WrongState("%s %q is %s", v.Kind(), v.Name(), state)
	case api.VolumeDeleting:
		return c.Busy("%s %q is being deleted", v.Kind(), v.Name())
	}
	if err := s.notHeld(c, v); err != nil {
		return err
	}
	if v.Phase() != volumes.Ready {
		return s.waitIfReachable(c, v)
	}
	return s.reachable(c, v)
}

// notHeld fails while an operation holds a volume or its volume group.
func (s *Service) notHeld(c call.Call, v *volumes.Volume) error {
	return s.operations.CheckFree(c, v.Node(), operations.HoldVolume(v.ID()), operations.HoldVolumeGroup(v.Record().GetVgUuid()))
}

// reachable fails, or waits, unless the node of a volume that is not Lost sees its volume group.
func (s *Service) reachable(c call.Call, v *volumes.Volume) error {
	n := s.nodes.Get(v.Node())
	switch {
	case n.Unreachable():
		return c.NodeUnavailable("node %[1]s is Unreachable; bring it back or, if it is gone for good, run `lvmplane node remove %[1]s`", n.Name())
	case n.ReportOverdue():
		return c.NodeUnavailable("node %[1]s does not report its disks; see `lvmplane describe node %[1]s`", n.Name())
	case n.Report() == nil:
		return &commit.Wait{Event: v.Changed(), What: "node " + n.Name() + " to report to the new leader"}
	case n.Reported(v.Record().GetVgUuid()) == nil:
		if why := n.WhyAbsent(v.Record().GetVgUuid()); why != "" {
			return c.NodeUnavailable("node %s does not see the volume group: %s", n.Name(), why)
		}
		return c.NodeUnavailable("node %[1]s does not see the volume group; bring its disks back or, if they are gone for good, run `lvmplane node remove %[1]s`", n.Name())
	}
	return nil
}

// notBeingCopied waits while a snapshot or clone of a volume is being made in its pool, and fails while an operation reads it.
func (s *Service) notBeingCopied(c call.Call, v *volumes.Volume) error {
	if err := s.operations.CheckFree(c, v.Node(), operations.HoldSource(v.ID())); err != nil {
		return err
	}
	for other := range s.volumes.On(v.Node()).Busy() {
		if other.Phase() == volumes.Creating && other.Record().GetIdentity().GetSourceId() == v.ID() {
			return waitFor(other)
		}
	}
	return nil
}

// refusal returns the error for a node's refusal of the order with a serial, or nil.
func refusal(c call.Call, v *volumes.Volume, serial uint64) error {
	if result := v.Refusal(serial); result != nil {
		return c.Refused(v.Node(), result.GetProblem())
	}
	return nil
}
