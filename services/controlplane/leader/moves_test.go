package leader_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/moves"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

// allowTransfers restarts agents as ones that can transfer volumes.
func (r *rig) allowTransfers(agents ...*agent) {
	for _, a := range agents {
		a.hangUp()
		a.features, a.peer = []string{api.FeatureTransfer}, &agentv1.PeerEndpoint{Address: a.name + ":1"}
		r.connect(a)
	}
}

func (r *rig) format() (format uint32) {
	r.store.with(func() {
		var set records.Set
		r.ok(set.Add(records.MetaKey, r.store.values[records.MetaKey]))
		format = set.Meta.GetFormat()
	})
	return format
}

func (r *rig) nodeOf(volume string) string {
	r.t.Helper()
	resp, err := r.GetVolume(r.t.Context(), &v1.GetVolumeRequest{Volume: volume})
	r.ok(err)
	return resp.GetVolume().GetNode()
}

func planOf(planned []*v1.PlannedMove) string {
	var words []string
	for _, m := range planned {
		for _, v := range m.GetMove().GetVolumes() {
			words = append(words, v.GetName())
		}
		words = append(words, "to "+m.GetMove().GetTargetNode()+";")
	}
	return strings.Join(words, " ")
}

func TestAMoveNeedsNewAgentsAndRaisesTheFormat(t *testing.T) {
	run(t, leader.Config{}, func(t *testing.T, r *rig) {
		source, target := r.join("n1"), r.join("n2")
		r.apply(thickSpec)
		r.volume("db", 3*gi, "n1")
		for _, old := range []*agent{source, target} {
			_, err := r.MoveVolumes(t.Context(), &v1.MoveVolumesRequest{Volumes: []string{"db"}})
			r.fails(err, connect.CodeFailedPrecondition, api.ReasonUpgradeNeeded)
			equal(t, "whether it names the node: "+err.Error(), strings.Contains(err.Error(), "upgrade node "+old.name+" first"), true)
			r.allowTransfers(old)
		}
		_, err := r.MoveVolumes(t.Context(), &v1.MoveVolumesRequest{Volumes: []string{"db"}, DryRun: true})
		r.ok(err)
		equal(t, "the format after a dry run", r.format(), records.Format)

		target.do(func() { target.paused = true })
		_, err = r.MoveVolumes(t.Context(), &v1.MoveVolumesRequest{Volumes: []string{"db"}})
		r.ok(err)
		equal(t, "the format", r.format(), records.ExtendedFormat)
		equal(t, "the free space", r.free(), 14*gi)
		r.failover(r.store)
		r.connect(source, target)
		equal(t, "the free space under the next leader", r.free(), 14*gi)
		r.fails(r.remove("db"), connect.CodeAborted, api.ReasonBusy)
	})
}

func TestAnEvacuationFollowsThePlatformsAdvice(t *testing.T) {
	run(t, leader.Config{}, func(t *testing.T, r *rig) {
		agents := []*agent{r.join("n1"), r.join("n2"), r.join("n3")}
		r.apply(thickSpec)
		r.allowTransfers(agents...)
		var ids []string
		for i := range 4 {
			ids = append(ids, r.volume(fmt.Sprint("v", i), 2*gi, "n1").GetId())
		}
		r.volume("filler", 3*gi, "n3")
		evacuate := func(groups ...moves.Group) (*v1.EvacuateNodeResponse, error) {
			r.SetAdvisor(func(context.Context, []string) ([]moves.Group, error) { return groups, nil })
			return r.EvacuateNode(t.Context(), &v1.EvacuateNodeRequest{Node: "n1", DryRun: true})
		}
		notN3 := map[string]string{"n3": "it has a taint"}
		for want, groups := range map[string][]moves.Group{
			"v0 v1 to n2; v2 to n3; v3 to n2;": {{VolumeIDs: ids[:2]}, {VolumeIDs: ids[2:3]}, {VolumeIDs: ids[3:]}},
			"v0 v1 to n2; v2 v3 to n2;":        {{VolumeIDs: ids[:2]}, {VolumeIDs: ids[2:], Refused: notN3}},
			"v0 v1 to n3; v2 v3 to n2;":        {{VolumeIDs: ids[:2], Penalty: map[string]int{"n2": 1}}, {VolumeIDs: ids[2:]}},
			"v0 to n2; v1 to n3;":              {{VolumeIDs: ids[:1]}, {VolumeIDs: ids[1:2], Apart: []int{0}}, {VolumeIDs: ids[2:], Blocked: "it is ephemeral"}},
		} {
			resp, err := evacuate(groups...)
			r.ok(err)
			equal(t, "the plan", planOf(resp.GetMoves()), want)
			equal(t, "whether something stays", len(resp.GetWarnings()) > 0, groups[len(groups)-1].Blocked != "")
		}
		_, err := evacuate(moves.Group{VolumeIDs: ids, Refused: map[string]string{"n2": "it has a taint"}})
		r.fails(err, connect.CodeResourceExhausted, api.ReasonNoSpace)
		equal(t, "whether it names the taint: "+err.Error(), strings.Contains(err.Error(), "its pod cannot run on n2: it has a taint"), true)
	})
}

func TestOneNodesWordTakesNoVolumeFromAnother(t *testing.T) {
	run(t, leader.Config{}, func(t *testing.T, r *rig) {
		owner, other := r.join("n1"), r.join("n2")
		r.apply(thickSpec)
		id := r.volume("db", gi, "n1").GetId()
		other.do(func() {
			newer := proto.CloneOf(owner.volumes[id])
			newer.VgUuid, newer.Generation = "vg-n2", 1
			other.volumes[id] = newer
		})
		equal(t, "its node while that has it", r.nodeOf("db"), "n1")
		owner.do(func() { owner.lose(id) })
		equal(t, "its node once that does not", r.nodeOf("db"), "n2")
		equal(t, "its state", r.state("db"), api.VolumeReady)
	})
}

func TestAnErasureEndsWhenItsVolumeTurnsOutToHaveMoved(t *testing.T) {
	run(t, leader.Config{}, func(t *testing.T, r *rig) {
		former, present := r.join("n1"), r.join("n2")
		r.apply(thickSpec)
		id := r.volume("db", gi, "n1").GetId()
		former.do(func() { former.slowErase = true })
		r.ok(r.remove("db"))
		old := r.store.backup()
		r.volume("later", gi, "n2")
		r.failover(old)
		present.do(func() {
			moved := proto.CloneOf(former.volumes[id])
			moved.VgUuid, moved.Generation, moved.Stage = "vg-n2", 1, agentv1.Stage_STAGE_USED
			present.volumes[id] = moved
		})
		r.connect(present)
		equal(t, "its node", r.nodeOf(id), "n2")
		equal(t, "the reason", r.onlyOperation(api.OperationFailed).GetReason(), "VolumeMoved")
	})
}

func TestARecoveryDeletesAVolumeThatHasMovedLikeAnyOther(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		id := r.volume("db", gi).GetId()
		a.do(func() { a.volumes[id].Generation = 1 })
		r.failover(&journal{values: map[string][]byte{}})
		r.connect(a)
		r.fails(r.remove(id), connect.CodeUnavailable, api.ReasonRecovering)
		equal(t, "volumes on the node", a.count(), 0)

		r.pass(leader.DefaultGrace + time.Second)
		r.ok(r.remove(id))
	})
}

func TestARefusedEvacuationCountsOnlyRoomThatItCanUse(t *testing.T) {
	run(t, leader.Config{}, func(t *testing.T, r *rig) {
		agents := []*agent{r.join("n1"), r.join("tainted"), r.join("small")}
		r.join("old")
		r.apply(thickSpec)
		r.allowTransfers(agents...)
		id := r.volume("db", 4*gi, "n1").GetId()
		r.volume("filler", 8*gi, "small")
		r.SetAdvisor(func(context.Context, []string) ([]moves.Group, error) {
			return []moves.Group{{VolumeIDs: []string{id}, Refused: map[string]string{"tainted": "it has a taint"}}}, nil
		})
		_, err := r.EvacuateNode(t.Context(), &v1.EvacuateNodeRequest{Node: "n1"})
		r.fails(err, connect.CodeFailedPrecondition, api.ReasonUpgradeNeeded)
		equal(t, "whether the figures are true: "+err.Error(), strings.Contains(err.Error(), "needs 4Gi, and the nodes that can take it have 2Gi free"), true)
	})
}
