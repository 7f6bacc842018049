package loop_test

import (
	"strings"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
	"github.com/lvmplane/lvmplane/test/host"
)

func TestANewClaimReplacesTheOldOneOnTheDisk(t *testing.T) {
	t.Parallel()
	disk := host.Loop(t, 256*mi)
	n := start(t, disk)
	g := n.build(Thick("c", n.ids(disk)...))
	create := Create(g, "a", 4*mi)
	create.GetCreate().Identity.Claim = &v1.Claim{Namespace: "velero", Name: "restore-1"}
	n.Do(create)
	update := Grow(g, "a", 4*mi)
	update.GetUpdate().Claim = &v1.Claim{Namespace: "shop", Name: "db"}
	n.Do(update)

	onDisk := strings.TrimSpace(n.lvm("lvs", "--noheadings", "-o", "lv_tags", g.GetName()+"/a"))
	claim := tags.DecodeLV(strings.Split(onDisk, ",")).Identity.GetClaim()
	equal(t, "the claim", claim.GetNamespace()+"/"+claim.GetName(), "shop/db")
	equal(t, "the old claim being in "+onDisk, strings.Contains(onDisk, "velero") || strings.Contains(onDisk, "restore-1"), false)
}
