package leader_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
)

func TestAllNodesAgreesWithTheList(t *testing.T) {
	oneNode(t, thinSpec, func(t *testing.T, r *rig, a *agent) {
		agree := func(when string) {
			t.Helper()
			all, err := r.AllNodes(t.Context())
			r.ok(err)
			list, err := r.ListNodes(t.Context(), &v1.ListNodesRequest{})
			r.ok(err)
			if diff := cmp.Diff(list.GetNodes(), all, protocmp.Transform(), protocmp.IgnoreFields(&v1.Node{}, "last_heartbeat_time")); diff != "" || len(all) == 0 {
				t.Errorf("%s, of %d nodes (-listed +all):\n%s", when, len(all), diff)
			}
		}
		agree("at first")
		r.volume("db", 4*gi)
		agree("after a create")
		a.do(func() { a.status.GetGroups()[0].GetThinPool().MetadataUsedBytes += mi })
		agree("after a report")
		r.ok(r.remove("db"))
		agree("after a delete")
		r.failover(r.store)
		agree("after a failover")
		r.pass(2 * time.Minute)
		agree("once the node is unreachable")
	})
}
