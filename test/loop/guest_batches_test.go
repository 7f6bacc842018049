//go:build guest

package loop_test

import (
	"testing"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/test/host"
)

func TestGuestDeletesTogetherSpareWhatIsInUse(t *testing.T) {
	m := boot(t, host.Borrow(t, "large1")...)
	g := m.build(Thick("c", m.ids(m.paths...)...))
	for _, id := range []string{"alone", "a", "open", "origin", "z"} {
		m.Do(Create(g, id, 4*mi))
	}
	ran := m.settled(m.restart)
	m.Do(Delete(g, "alone"))
	equal(t, "what one delete ran", ran(), "map[lvchange:1 lvremove:1]")

	t.Log("since the last scan, one volume has been opened by hand, and one has got a snapshot")
	m.settled(m.restart)
	m.lvm("lvchange", "--activate", "y", "--ignoreactivationskip", g.GetName()+"/open")
	device := "/dev/" + g.GetName() + "/open"
	tenant, opened := fill(t, device, mi), direct(t, device)
	m.lvm("lvcreate", "--snapshot", "--name", "snap", "--size", "4m", g.GetName()+"/origin")
	m.lvm("lvchange", "--activate", "n", g.GetName()+"/origin")
	for _, id := range []string{"origin", "open", "a", "z"} {
		m.Send(Delete(g, id))
	}
	m.Result("a", done)
	m.Result("z", done)
	wantProblem(t, m.Result("open", agentv1.Outcome_OUTCOME_REFUSED).GetProblem(), "InUse", "open")
	wantProblem(t, m.Result("origin", agentv1.Outcome_OUTCOME_REFUSED).GetProblem(), "InUse", "snapshot")
	check(t, opened.Close())
	tenant.verify("after its refused delete", device)
	equal(t, "the volumes that are marked", m.lvm("lvs", "--noheadings", "--select", `lv_tags={"lvmplane/stage=deleting"}`), "")
	m.lvm("vgchange", "--activate", "n", g.GetName())
}
