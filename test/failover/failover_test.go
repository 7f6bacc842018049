package failover

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/apierr"
	"github.com/lvmplane/lvmplane/services/controlplane/store"
	"github.com/lvmplane/lvmplane/test/cluster"
	"github.com/lvmplane/lvmplane/test/etcdtest"
)

// threeProcesses returns three replicas with the product's own lease, on the named kind of etcd.
func threeProcesses(t testing.TB, etcd string) cluster.Options {
	options := cluster.Options{Replicas: 3, Processes: true, TLS: true, Lease: store.DefaultLease}
	if etcd == "external" {
		options.Etcd = etcdtest.Start(t).Address
	}
	return options
}

func onBothEtcds(t *testing.T, test func(*testing.T, cluster.Options)) {
	t.Parallel()
	for _, etcd := range []string{"external", "embedded"} {
		t.Run(etcd, func(t *testing.T) {
			t.Parallel()
			test(t, threeProcesses(t, etcd))
		})
	}
}

func expectSameConditions(t *testing.T, before, after *v1.Cluster) {
	t.Helper()
	if diff := cmp.Diff(before.GetStatus().GetHistory(), after.GetStatus().GetHistory(), protocmp.Transform()); diff != "" {
		t.Errorf("a condition changed:\n%s", diff)
	}
}

func TestLeadersAreKilledAndStoppedUnderLoad(t *testing.T) {
	onBothEtcds(t, func(t *testing.T, options cluster.Options) {
		c := simulated(t, options, 3)
		before := c.WaitReady(3)
		load := startLoad(t, c, 8)
		for _, end := range []func(*cluster.Replica){(*cluster.Replica).Kill, (*cluster.Replica).Stop, (*cluster.Replica).Kill} {
			load.progress(50)
			leader := c.Leader()
			end(leader)
			c.Leader()
			load.progress(50)
			leader.Start()
			cluster.Call(c, leader.Client.ListNodes, &v1.ListNodesRequest{})
		}
		load.check()
		expectSameConditions(t, before, c.WaitReady(3))
		for _, r := range c.Replicas {
			if strings.Contains(r.Log(), "recovering") {
				t.Errorf("%s took a failover for a lost store", r.Name)
			}
		}
	})
}

func TestAKilledLeaderIsReplacedBeforeItsLeaseRunsOut(t *testing.T) {
	t.Parallel()
	c := simulated(t, cluster.Options{Replicas: 2, Processes: true, Etcd: etcdtest.Start(t).Address, Lease: 30 * time.Second}, 1)
	first, follower := create(c, "first"), c.Follower()
	c.Leader().Kill()
	// Only the follower's own delete of the election key is logged so.
	c.Poll("the follower to end the term", func() bool { return strings.Contains(follower.Log(), "whose process has died") })
	expectVolumes(t, c, first, create(c, "second"))
}

func TestAFollowerKeepsAnAgentUntilADeadLeaderIsReplaced(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, cluster.Options{Replicas: 2, Processes: true, Etcd: etcdtest.Start(t).Address, Lease: 2 * time.Second})
	dead, follower := c.Leader(), c.Follower()
	dead.Kill()
	began := time.Now()
	stream, err := c.SharedDialer()(c.Context(), follower.Agents)
	must(t, err)
	hello := &agentv1.Hello{Protocol: api.AgentProtocol, ClusterId: api.DefaultClusterID, Node: "node-0"}
	must(t, stream.Send(&agentv1.SyncRequest{Message: &agentv1.SyncRequest_Hello{Hello: hello}}))
	// On a machine so slow that the election takes seconds more, the follower rightly gives up.
	if answer, err := stream.Recv(); answer.GetWelcome() == nil && time.Since(began) < 5*time.Second {
		t.Errorf("the follower answered %v, %v", answer, err)
	}
}

func TestAWatchAtAFollowerEndsClearlyWithItsLeader(t *testing.T) {
	t.Parallel()
	// The lease outlasts the test's patience, so only a hand-over can bring the next leader.
	c := simulated(t, cluster.Options{Replicas: 3, Processes: true, Lease: time.Hour}, 1)
	follower := c.Follower().Client
	stream, err := follower.WatchVolumes(c.Context(), &v1.WatchVolumesRequest{})
	must(t, err)
	defer func() { _ = stream.Close() }()
	create(c, "seen")
	for stream.Receive() && len(stream.Msg().GetVolumes()) == 0 {
	}
	must(t, stream.Err())
	token := stream.Msg().GetWatchToken()

	c.Leader().Stop()
	for stream.Receive() {
	}
	if apierr.ReasonOf(stream.Err()) != api.ReasonNoLeader {
		t.Errorf("the watch ended with %v", stream.Err())
	}
	create(c, "later")
	resumed, err := follower.WatchVolumes(c.Context(), &v1.WatchVolumesRequest{WatchToken: token})
	must(t, err)
	defer func() { _ = resumed.Close() }()
	if resumed.Receive() || apierr.ReasonOf(resumed.Err()) != api.ReasonTokenExpired {
		t.Errorf("resumed from the old leader's token: %v", resumed.Err())
	}
}

func TestALoneReplicaLeadsAgainAtOnce(t *testing.T) {
	onBothEtcds(t, func(t *testing.T, options cluster.Options) {
		options.Replicas, options.Lease = 1, time.Hour
		c := simulated(t, options, 1)
		first := create(c, "first")
		c.Replicas[0].Kill()
		c.Replicas[0].Start()
		expectVolumes(t, c, first, create(c, "second"))
	})
}

func TestALoneReplicaRidesOutAStalledEtcd(t *testing.T) {
	t.Parallel()
	link := etcdtest.Start(t).Link(t)
	c := simulated(t, cluster.Options{Etcd: link.Address, Processes: true, Lease: 2 * time.Second}, 1)
	before, r := c.WaitReady(1), c.Replicas[0]
	load := startLoad(t, c, 4)
	load.progress(20)
	terms := strings.Count(r.Log(), "standing for election again")
	resume := link.Stall()
	defer resume()
	c.Poll("the term to end", func() bool { return strings.Count(r.Log(), "standing for election again") > terms })
	resume()
	load.progress(20)
	load.check()
	expectSameConditions(t, before, c.WaitReady(1))
}

func TestAMemberThatLostItsDataIsReplaced(t *testing.T) {
	t.Parallel()
	c := simulated(t, threeProcesses(t, "embedded"), 1)
	before := c.WaitReady(1)
	first, lost := create(c, "first"), c.Leader()
	lost.Kill()
	lost.Wipe()
	second := create(c, "second")
	lost.Start()
	cluster.Call(c, lost.Client.ListNodes, &v1.ListNodesRequest{})
	// With another member gone, the new one is half of the quorum.
	for _, r := range c.Replicas {
		if r != lost {
			r.Kill()
			break
		}
	}
	expectVolumes(t, c, first, second, create(c, "third"))
	expectSameConditions(t, before, c.WaitReady(1))
}
