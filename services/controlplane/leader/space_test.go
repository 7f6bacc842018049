package leader_test

import (
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

func TestSpaceIsShownAsReportedAndNeverStored(t *testing.T) {
	oneNode(t, thinSpec, func(t *testing.T, r *rig, a *agent) {
		created := r.volume("db", gi)
		mounted := &v1.FilesystemUse{SizeBytes: gi, UsedBytes: 3, AvailableBytes: 4}
		for name, step := range map[string]struct {
			used           int64
			reported, want *v1.Space
		}{
			"an old agent that has not seen it active": {},
			"an old agent":       {used: 7, want: &v1.Space{MappedBytes: new(int64(7))}},
			"only a file system": {reported: &v1.Space{Filesystem: mounted}, want: &v1.Space{Filesystem: mounted}},
			"nothing of its own": {
				reported: &v1.Space{MappedBytes: new(int64(9)), ExclusiveBytes: new(int64(0))},
				want:     &v1.Space{MappedBytes: new(int64(9)), ExclusiveBytes: new(int64(0))},
			},
		} {
			a.do(func() {
				lv := proto.CloneOf(a.volumes[created.GetId()])
				lv.UsedBytes, lv.Space = step.used, step.reported
				a.volumes[created.GetId()] = lv
				a.up <- &agentv1.SyncRequest{Message: &agentv1.SyncRequest_Report{Report: &agentv1.Report{Volumes: []*agentv1.LogicalVolume{lv}}}}
			})
			resp, err := r.GetVolume(t.Context(), &v1.GetVolumeRequest{Volume: "db"})
			r.ok(err)
			if got := resp.GetVolume(); !proto.Equal(got.GetSpace(), step.want) || got.GetUsedBytes() != step.want.GetMappedBytes() || got.GetVersion() != created.GetVersion() {
				t.Errorf("%s: the volume is {%v}, want the space {%v} and version %s", name, got, step.want, created.GetVersion())
			}
		}
	})
}

func TestAnOldAgentIsSaidToNeedAnUpgradeForSpace(t *testing.T) {
	oneNode(t, thinSpec, func(t *testing.T, r *rig, a *agent) {
		warnings := func() []*v1.Warning {
			resp, err := r.GetNode(t.Context(), &v1.GetNodeRequest{Name: "n1"})
			r.ok(err)
			return resp.GetNode().GetVolumeGroups()[0].GetThinPool().GetWarnings()
		}
		if w := warnings(); len(w) != 1 || !strings.Contains(w[0].GetMessage(), "upgrade node n1 first") {
			t.Errorf("the warnings are %v", w)
		}
		_, err := r.TrimPool(t.Context(), &v1.TrimPoolRequest{Node: "n1"})
		r.fails(err, connect.CodeFailedPrecondition, api.ReasonUpgradeNeeded)
		r.upgrade(a, api.FeatureSpace)
		equal(t, "the warnings after an upgrade", len(warnings()), 0)
		_, err = r.TrimPool(t.Context(), &v1.TrimPoolRequest{Node: "n1", DeviceClass: "absent"})
		r.fails(err, connect.CodeNotFound, api.ReasonNotFound)
	})
}

func TestAClassSaysHowOftenItIsTrimmed(t *testing.T) {
	oneNode(t, thinSpec, func(t *testing.T, r *rig, a *agent) {
		for setting, want := range map[string]int64{"": 86400, "trimInterval: 90m, ": 5400, "trimInterval: Never, ": 0} {
			r.apply(strings.Replace(thinSpec, "thinPool: {", "thinPool: {"+setting, 1))
			a.do(func() { equal(t, "the seconds for "+setting, a.config.GetGroups()[0].GetTrimSeconds(), want) })
		}
	})
}
