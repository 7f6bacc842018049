package leader_test

import (
	"testing"
	"testing/synctest"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
)

func TestAVolumesNewClaimIsKeptOnItsDisk(t *testing.T) {
	oneNode(t, thickSpec, func(t *testing.T, r *rig, a *agent) {
		made, err := r.CreateVolume(t.Context(), &v1.CreateVolumeRequest{Name: "db", Claim: &v1.Claim{Namespace: "velero", Name: "restore-1"}})
		r.ok(err)
		rebind := func() { r.RecordClaim(made.GetVolume().GetId(), &v1.Claim{Namespace: "shop", Name: "db"}) }
		countOf := func(claim string) int {
			synctest.Wait()
			list, err := r.ListVolumes(t.Context(), &v1.ListVolumesRequest{Filter: &v1.VolumeFilter{Claim: claim}})
			r.ok(err)
			return len(list.GetVolumes())
		}
		before := r.store.backup()

		rebind()
		equal(t, "the volumes of the old claim, with an agent that cannot retag", countOf("velero/restore-1"), 1)
		r.upgrade(a, api.FeatureSetClaim)
		rebind()
		equal(t, "the volumes of the new claim", countOf("shop/db"), 1)
		equal(t, "the volumes of the old claim", countOf("velero/restore-1"), 0)

		r.failover(before)
		r.connect(a)
		r.pass(leader.DefaultGrace + time.Second)
		equal(t, "the volumes of the new claim, after etcd was rolled back", countOf("shop/db"), 1)
	})
}
