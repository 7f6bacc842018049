package operations

import (
	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// erasure zeroes a deleted thick volume. Its order is the volume's phase, which
// every release of the control plane and the agent carries out.
type erasure struct{ *storev1.Operation }

// erasureOf returns the operation that a volume's record calls for, or nil.
func erasureOf(rec *storev1.Volume, incarnation string) *storev1.Operation {
	if rec.GetPhase() != storev1.Phase_PHASE_DELETING || !rec.GetErase() || rec.GetThin() || rec.GetOrderIncarnation() != incarnation {
		return nil
	}
	return &storev1.Operation{
		Node: rec.GetNode(), VgUuid: rec.GetVgUuid(), Subject: rec.GetIdentity().GetName(),
		Kind: &storev1.Operation_EraseVolume{EraseVolume: &storev1.EraseVolume{VolumeId: rec.GetIdentity().GetId()}},
	}
}

func (erasure) name() string                  { return api.KindEraseVolume }
func (erasure) steps() []string               { return []string{api.StepErasing} }
func (e erasure) holds() []string             { return []string{HoldVolume(e.jobID())} }
func (e erasure) jobID() string               { return e.GetEraseVolume().GetVolumeId() }
func (erasure) order(Observed) *agentv1.Order { return nil }

// cancelFeature is empty since the volume is past saving, and its space must be zeroed before anyone else gets it.
func (erasure) cancelFeature() string { return "" }

func (erasure) void(o Observed) bool { return o.Volume.GetOrderIncarnation() != o.Incarnation }

func (e erasure) outcome(o Observed) *outcome {
	switch {
	case o.Volume == nil:
		return &outcome{state: succeeded}
	case o.Recorded == nil:
		return &outcome{failed, "NodeRemoved", "its node was removed; the volume is erased if its disks come back"}
	case o.Volume.GetNode() != e.GetNode():
		return &outcome{failed, "VolumeMoved", "the volume has turned out to be on node " + o.Volume.GetNode()}
	case o.Volume.GetPhase() != storev1.Phase_PHASE_DELETING:
		return &outcome{failed, "NeedsConfirming", "the store was lost or restored, and the volume is whole on its node, so it is kept"}
	case e.void(o) && !o.Recovering:
		// A deleted volume has given up its name, so the same command would not find it.
		return &outcome{failed, "NeedsConfirming", "the store was lost or restored while it ran, so it is not resumed; " +
			"the volume holds its space until you run `lvmplane volume delete --by-id " + e.jobID() + "`"}
	}
	return nil
}
