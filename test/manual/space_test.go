package manual

import (
	"testing"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/test/cluster"
	"github.com/lvmplane/lvmplane/test/host"
)

func TestAPoolIsFilling(t *testing.T) {
	t.Parallel()
	const gi = quantity.Gi
	c := cluster.Start(t, cluster.Options{})
	node := c.NewAgent("node-1")
	node.Host = simhost.New(node.Name)
	node.Configure = func(cfg *nodeagent.Config) { cfg.ScanInterval = time.Second }
	attach := func(path string) { node.Host.AddDisk(&v1.Disk{Path: path, SizeBytes: 200 * gi}) }
	attach("/dev/nvme1n1")
	node.Start()
	// A volume's own time to be trimmed could come while the page is read.
	c.Apply("deviceClasses: [{name: fast, devices: [{match: {}}], thinPool: {trimInterval: Never}}]")
	c.WaitReady(1)
	create := func(namespace, name string) string {
		request := &v1.CreateVolumeRequest{Name: name, SizeBytes: 100 * gi, Claim: &v1.Claim{Namespace: namespace, Name: name}}
		return cluster.Call(c, c.CreateVolume, request).GetVolume().GetId()
	}
	logs, db := create("ops", "logs"), create("shop", "db")
	monday := cluster.Call(c, c.CreateSnapshot, &v1.CreateSnapshotRequest{Name: "db-monday", SourceVolume: "db"}).GetSnapshot().GetId()
	uses := func(bytes int64) *v1.FilesystemUse {
		return &v1.FilesystemUse{SizeBytes: 100 * gi, UsedBytes: bytes, AvailableBytes: 100*gi - bytes}
	}

	r := NewReader(t, []string{host.Program(t, "lvmplane")}, "LVMPLANE_SERVER="+c.Replicas[0].API)
	r.Events = map[string]func(*testing.T){
		"the pool fills": func(*testing.T) {
			node.Host.FillPools(0, 20*quantity.Mi)
			node.Host.SetSpace(db, &v1.Space{MappedBytes: new(50 * gi), ExclusiveBytes: new(10 * gi), Filesystem: uses(50 * gi)})
			node.Host.SetSpace(monday, &v1.Space{MappedBytes: new(70 * gi), ExclusiveBytes: new(30 * gi)})
			node.Host.SetSpace(logs, &v1.Space{MappedBytes: new(95 * gi), Filesystem: uses(20 * gi)})
		},
		"a disk is attached": func(*testing.T) { attach("/dev/nvme2n1") },
	}
	r.Follow(t, "docs/guides/a-pool-is-filling.md")
}
