package cli_test

import (
	"slices"
	"strings"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent"
	"github.com/lvmplane/lvmplane/test/cluster"
)

const twoClasses = `deviceClasses:
  - {name: thin, default: true, devices: [{paths: [/dev/sim/disk-1]}], thinPool: {overprovisionRatio: 1}}
  - {name: thick, devices: [{paths: [/dev/sim/disk-2]}]}`

// fleet starts simulated nodes that have both classes.
func fleet(t *testing.T, names ...string) (*cluster.Cluster, shell) {
	c := cluster.Start(t, cluster.Options{})
	for _, name := range names {
		c.AddSimulated(name, 10*quantity.Gi, 10*quantity.Gi)
	}
	c.Apply(twoClasses)
	c.WaitReady(len(names))
	return c, at(t, c.Replicas[0].API)
}

// write puts content into a volume, wherever it is, and returns its id.
func write(t *testing.T, c *cluster.Cluster, name, content string) string {
	t.Helper()
	id := cluster.Call(c, c.GetVolume, &v1.GetVolumeRequest{Volume: name}).GetVolume().GetId()
	if !slices.ContainsFunc(c.Agents, func(a *cluster.Agent) bool { return a.Host.Write(id, content) }) {
		t.Fatalf("no node has %s", name)
	}
	return id
}

// holds checks all that the disks hold, as NODE/NAME=CONTENT.
func holds(t *testing.T, c *cluster.Cluster, want ...string) {
	t.Helper()
	var got []string
	for _, a := range c.Agents {
		for _, v := range a.Host.Volumes() {
			got = append(got, a.Name+"/"+v.Name+"="+v.Content)
		}
		for _, v := range a.Host.Copies() {
			got = append(got, a.Name+"/"+v.Name+" is "+string(v.Role))
		}
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the disks hold %q, want %q", got, want)
	}
}

func TestDevMovesAVolume(t *testing.T) {
	s, _ := startDev(t, "--simulate")
	s.run("volume create db --size 1Gi --node node-1")
	s.says("volume move db --node node-2", "volume/db moved to node-2")
	s.says("get volumes --node node-2 -o name", "volume/db")
}

func TestAVolumeMovesWithItsSnapshots(t *testing.T) {
	c, s := fleet(t, "a", "b")
	s.run("volume create db --size 1Gi --node a")
	id := write(t, c, "db", "monday")
	s.run("snapshot create db-monday --volume db")
	write(t, c, "db", "tuesday")

	s.says("volume move db --dry-run", "nothing was changed", "db        1           a      b    thin")
	s.says("get operations", "No operations found.")
	s.says("volume move volume/db", "volume/db moved to b (class thin")
	holds(t, c, "b/db=tuesday", "b/db-monday=monday")
	s.says("describe volume db", id, "Ready")
	s.says("volume move db --node b", "nothing to move")

	s.fails("volume move db --class thick", "Leave 1 snapshot behind (db-monday)?")
	s.says("volume move db --class thick --yes", "volume/db moved to b (class thick", "These snapshots stay on b: db-monday.")
	s.says("volume move db --class thin --node a", "volume/db moved to a (class thin")
	holds(t, c, "a/db=tuesday", "b/db-monday=monday")
}

func TestAMoveOfAVolumeInUse(t *testing.T) {
	c, s := fleet(t, "a", "b", "c")
	source := c.Agents[0].Host
	s.run("volume create db --size 6Gi --class thick --node a")
	id := write(t, c, "db", "first")
	source.SetOpen(id, true)

	start := func() (*job, string) {
		move := s.start("", "volume", "move", "db", "--node", "b")
		move.await(t, `Sealed: waiting for "db" to be unstaged on a`)
		return move, move.await(t, `(op-\S+)$`)[1]
	}
	move, operation := start()
	if code := move.stop(); code != 130 || !strings.Contains(move.String(), "the work goes on") {
		t.Errorf("exit %d:\n%s", code, move)
	}
	s.says("volume move db --wait=false", operation)
	s.fails("volume move db --node c", "operation "+operation+` is moving "db" to class "thick" on b`)
	for _, line := range []string{"volume delete db", "volume expand db --size 7Gi"} {
		s.fails(line+" --request-timeout 2s", "operation "+operation+" (MoveVolume) holds")
	}
	s.fails("volume delete db --request-timeout 2s", "hint: repeat the command later; lvmplane get operations --unfinished")
	// Both ends are reserved.
	s.fails("volume create big --size 6Gi --class thick --node a,b", "NoSpace")
	s.says("operation cancel "+operation, "cancelled")
	holds(t, c, "a/db=first")

	move, _ = start()
	write(t, c, "db", "last")
	source.SetOpen(id, false)
	move.await(t, `^volume/db moved to b`)
	holds(t, c, "b/db=last")
	s.run("volume create big --size 6Gi --class thick --node a")
}

func TestMovesThatCannotStart(t *testing.T) {
	c, s := fleet(t, "a", "b")
	s.run("volume create db --size 6Gi --class thick --node a")
	s.run("volume create other --size 6Gi --class thick --node b")
	s.fails("volume move nothing", `there is no volume "nothing"`)
	s.fails("volume move db --node nowhere", `there is no node "nowhere"`)
	s.fails("volume move db --class none", "the spec has: thin, thick")
	s.fails("volume move db --node=", "--node is empty")
	s.fails("volume move db", `no node takes volume "db": 6Gi needed, 3.94Gi free in class "thick" on b`)
	s.fails("node evacuate a", `nothing was changed, since 1 of 1 volumes have nowhere to go: class "thick" needs 6Gi, and the nodes that can take it have 3.94Gi free`)
	s.run("volume create small --size 1Gi --node a") // so a has not been cordoned

	target := c.Agents[1]
	target.Host.FailCheck("Usable", "the kernel has no xfs")
	s.fails("volume move small", "the kernel has no xfs")
	target.Host.FailCheck("Usable", "")
	s.run("node cordon b")
	s.fails("volume move small --node b", "it is cordoned")
	s.run("node uncordon b")

	target.Stop()
	s.fails("volume move small --request-timeout 2s", "waiting for nodes to connect")
	target.Configure = func(cfg *nodeagent.Config) { cfg.Peer = nil }
	target.Start()
	s.fails("volume move small", "start it with --peer-listen")
	s.fails("volume create copy --from-volume small --node b", "start it with --peer-listen")
	s.says("get operations", "No operations found.")
}

func TestANodeIsEvacuated(t *testing.T) {
	c, s := fleet(t, "a", "b", "c")
	for _, name := range []string{"db", "gone", "logs"} {
		s.run("volume create " + name + " --size 2Gi --node a")
		write(t, c, name, name)
		s.run("snapshot create " + name + "-old --volume " + name)
	}
	s.run("volume delete gone")
	s.says("node evacuate a --dry-run", "nothing was changed")
	s.says("get operations", "No operations found.")

	s.says("node evacuate a", "node/a cordoned", "snapshot/gone-old moved to", "node/a evacuated")
	got := map[string]string{}
	for _, a := range c.Agents {
		for _, v := range a.Host.Volumes() {
			if got[v.Name] = a.Name; a.Name == "a" || !strings.HasPrefix(v.Name, v.Content) || v.Content == "" {
				t.Errorf("%s has %+v", a.Name, v)
			}
		}
	}
	if len(got) != 5 || got["db"] == got["logs"] || got["db"] != got["db-old"] || got["logs"] != got["logs-old"] {
		t.Errorf("the volumes are on %v", got)
	}
	s.fails("volume create new --size 1Gi --node a", "it is cordoned")
	s.says("node evacuate a", "node/a evacuated")
}

func TestCopiesOnAnyNodeAndInAnyClass(t *testing.T) {
	c, s := fleet(t, "a", "b")
	s.run("volume create db --size 1Gi --node a")
	write(t, c, "db", "monday")
	s.run("snapshot create monday --volume db")
	write(t, c, "db", "tuesday")

	s.says("volume create near --from-snapshot monday", "class thin, on a")
	s.says("get operations", "No operations found.")
	s.says("volume create far --from-snapshot monday --node b --size 2Gi", "(2Gi, class thin, on b)")
	s.says("volume create flat --from-volume db --class thick", "class thick, on a")
	s.says("volume create flat2 --from-volume flat", "class thick, on a")
	s.run("node cordon a")
	s.says("volume create away --from-snapshot monday", "class thin, on b")

	flat := write(t, c, "flat", "wednesday")
	c.Agents[0].Stop() // so that it sees the change
	c.Agents[0].Host.SetOpen(flat, true)
	c.Agents[0].Start()
	s.fails("volume create busy --from-volume flat", "error (InUse)")
	all := []string{"a/db=tuesday", "a/monday=monday", "a/near=monday", "b/far=monday", "a/flat=wednesday", "a/flat2=tuesday", "b/away=monday"}
	holds(t, c, all...)

	// A copy outlasts its command, keeps its source, and is stopped by a delete.
	release := holdStep(t, c.Agents[1].Host, "write")
	defer release()
	create := s.start("", "volume", "create", "slow", "--from-snapshot", "monday")
	create.await(t, `^Copying from a to b`)
	if code := create.stop(); code != 130 || !strings.Contains(create.String(), "the copy goes on") {
		t.Errorf("exit %d:\n%s", code, create)
	}
	s.fails("snapshot delete monday --request-timeout 2s", "(CopyVolume) holds")
	s.run("volume delete slow")
	holds(t, c, all...)
}
