package cli_test

import (
	"context"
	"errors"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/test/cluster"
)

// The guide to a pool that is filling has the commands' main path.
func TestSpaceCommandsSayWhatIsWrong(t *testing.T) {
	t.Parallel()
	c, s := fleet(t, "a")
	s.says("space", "No volumes or snapshots found.")
	s.says("space --by node -o json", `"items": []`)
	s.fails("space --by pod", "class, namespace, node")
	s.fails("space --by node --sort-by claim", "node, volumes, snapshots")
	s.fails("get pools --sort-by age", "full-in")
	s.fails("pool trim", "--node")
	s.fails("pool trim --node b", "NotFound")
	s.fails("pool trim --node a --class thick", "class thick has no thin pool")

	s.run("volume create fat --size 1Gi --class thick")
	s.says("space --class thick -o yaml", "exclusiveBytes: 1073741824", "filesystemUsedBytes: null")
	s.run("volume create db --size 1Gi --label app=shop")
	s.run("snapshot create monday --volume db")
	s.says("space -l app=shop", "volume/db", "snapshot/monday")

	machine := c.Agents[0].Host
	machine.SetHook(func(_ context.Context, step simhost.Step) error {
		if step.Name == "fstrim" {
			return errors.New("the discard operation is not supported")
		}
		return nil
	})
	id := cluster.Call(c, c.GetVolume, &v1.GetVolumeRequest{Volume: "db"}).GetVolume().GetId()
	machine.SetSpace(id, &v1.Space{Filesystem: &v1.FilesystemUse{SizeBytes: quantity.Gi, UsedBytes: quantity.Mi}})
	s.fails("pool trim --node a", "volume db failed: the discard operation is not supported")
	s.says("get pools", "warning: the pool of class thin on a: the last trim of volume db failed")
	s.says("describe volume db", "1Mi/1Gi")
}
