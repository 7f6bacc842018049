package cli_test

import (
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/test/cluster"
)

func TestAVolumeIsRolledBackAndForth(t *testing.T) {
	c, s := fleet(t, "a", "b")
	s.run("volume create db --size 1Gi --node a --claim shop/data --encrypted")
	id := write(t, c, "db", "monday")
	cluster.Call(c, c.CreateSnapshot, &v1.CreateSnapshotRequest{Name: "snapshot-1", SourceVolume: "db", Claim: &v1.Claim{Namespace: "shop", Name: "monday"}})
	s.run("volume expand db --size 2Gi")
	write(t, c, "db", "tuesday")

	s.says("volume rollback shop/data --to monday --dry-run", "goes back to snapshot/snapshot-1", "saved as snapshot/db-before-rollback-",
		"has grown from 1Gi since the snapshot; it stays 2Gi", "the passphrase that it had", "nothing was changed")
	s.fails("volume rollback db", "name the snapshot with --to")
	s.fails("volume rollback db --to sunday", "sunday")
	s.fails("volume rollback db --to shop/monday", "not confirmed")
	s.fails("volume rollback db --to monday --restart-pods --yes", "only under Kubernetes")
	s.says("get operations", "No operations found.")

	s.says("volume rollback db --to monday --save-as tue --yes", "volume/db rolled back")
	holds(t, c, "a/db=monday", "a/snapshot-1=monday", "a/tue=tuesday")
	s.says("describe volume db", id, "2Gi", "shop/data")
	s.fails("volume rollback db --to monday --save-as tue --yes", `a snapshot named "tue" exists`)
	s.run("snapshot create monday --volume db")
	s.fails("volume rollback db --to monday --yes", "can mean")
	s.run("snapshot delete monday")

	// The snapshots move along, and serve on the other node.
	s.run("volume move db --node b")
	s.run("volume rollback db --to snapshot/tue --save-as mon --yes")
	holds(t, c, "b/db=tuesday", "b/snapshot-1=monday", "b/tue=tuesday", "b/mon=monday")

	s.run("volume create other --size 1Gi --node b")
	s.fails("volume rollback other --to tue --yes", "is of another volume")
	s.run("volume move db --class thick --yes")
	s.fails("volume rollback db --to tue --yes", "it is thick")
	s.run("volume move db --class thin --node a")
	s.fails("volume rollback db --to tue --yes", `snapshot "tue" is in class "thin" on b`)
}

func TestARollbackWaitsForItsVolume(t *testing.T) {
	c, s := fleet(t, "a", "b")
	node := c.Agents[0].Host
	s.run("volume create db --size 1Gi --node a")
	id := write(t, c, "db", "monday")
	s.run("snapshot create mon --volume db")
	write(t, c, "db", "tuesday")
	node.SetOpen(id, true)
	start := func() (*job, string) {
		j := s.start("y\n", "volume", "rollback", "db", "--to", "mon", "--save-as", "tue")
		j.await(t, "It is in use")
		j.await(t, "RollingBack: InUse")
		return j, j.await(t, `This is operation/(\S+)\.`)[1]
	}

	s.run("volume move db --node b --wait=false")
	s.fails("volume rollback db --to mon --yes --request-timeout 2s", "(MoveVolume) holds")
	s.run("operation cancel " + cluster.Call(c, c.ListOperations, &v1.ListOperationsRequest{}).GetOperations()[0].GetId())

	j, operation := start()
	s.fails("volume move db --request-timeout 2s", "(RollBackVolume) holds")
	s.says("operation cancel "+operation, "cancelled")
	j.await(t, "was cancelled")
	holds(t, c, "a/db=tuesday", "a/mon=monday")

	j, operation = start()
	s.says("describe operation "+operation, "Back to", "mon", "Saved as", "tue")
	c.Replicas[0].Stop()
	c.Replicas[0].Start()
	write(t, c, "db", "the last write")
	node.SetOpen(id, false)
	j.await(t, "volume/db rolled back")
	holds(t, c, "a/db=monday", "a/mon=monday", "a/tue=the last write")

	// The disks say all that a new store needs.
	c.Replicas[0].Stop()
	c.Replicas[0].Wipe()
	c.Replicas[0].Start()
	c.WaitSnapshots("both snapshots", func(all map[string]*v1.Snapshot) bool { return len(all) == 2 })
	s.says("describe snapshot tue", "Ready", id)
	s.says("describe volume db", "Ready", id)
}
