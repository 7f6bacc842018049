//go:build guest

package loop_test

import (
	"os"
	"testing"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
)

func TestGuestAThinClassGivesUpADeadDisk(t *testing.T) {
	// The pool is made on the first disk, and its data then grows onto the second.
	for name, c := range map[string]struct {
		dead   int
		reboot bool
	}{"with the pool's metadata": {dead: 0}, "with only data": {dead: 1}, "with the metadata, after a reboot": {dead: 0, reboot: true}} {
		t.Run(name, func(t *testing.T) {
			disks := scsi(t, 2)
			m := boot(t, disks...)
			ids := m.ids(disks...)
			g := m.build(Thin("c", 90, ids[0]))
			small := g.GetThinPool().GetSizeBytes()
			m.SendConfig(func(c *agentv1.Config) { c.Groups[0].TakeDisks = ids })
			g = m.AwaitGroup("c", "a larger pool", func(g *agentv1.Group) bool { return g.GetThinPool().GetSizeBytes() > small })
			volumes := []string{"a", "b", "c"}
			for _, id := range volumes {
				m.Do(Create(g, id, 8*mi))
			}
			fill(t, m.stage("a"), mi)
			r := Retire(g, ids[c.dead], "")

			pull(t, disks[c.dead])
			m.Await("the loss", func(s Seen) bool { return s.Group("c").GetHealth().GetReason() == "DiskMissing" })
			m.unstage("a")
			if c.reboot {
				m.Stop()
				m.paths = disks[1:]
				m.lvm("vgchange", "--activate", "n", g.GetName())
				m.restart()
			}
			for _, id := range volumes {
				wantProblem(t, m.Ask(Retirable(r)).GetProblem(), "DiskMissing") // while any volume is wanted
				m.Send(Delete(g, id))
				m.Await("the delete", func(s Seen) bool {
					return s.Volumes[id] == nil || s.Volumes[id].GetStage() == agentv1.Stage_STAGE_DELETING
				})
			}
			m.retire("c", r, nil)
			for _, id := range volumes {
				m.Result(id, done)
			}

			g = m.AwaitGroup("c", "a new pool", func(g *agentv1.Group) bool { return g.GetThinPool().GetSizeBytes() > 0 && g.GetFull() == nil })
			m.Do(Create(g, "new", 8*mi))
			device := m.stage("new")
			fill(t, device, mi).verify("in the new pool", device)
		})
	}
}

func TestGuestAClassIsBuiltAgainAfterItsOnlyDiskHasDied(t *testing.T) {
	disks := scsi(t, 2)
	m := boot(t, disks...)
	ids := m.ids(disks...)
	old := m.build(Thick("c", ids[0]))
	m.Do(Create(old, "a", 8*mi))
	m.stage("a")
	pull(t, disks[0])
	m.Await("the loss", func(s Seen) bool { return s.Group("c") == nil })
	m.unstage("a")
	if _, err := os.Stat("/dev/" + old.GetName()); err != nil {
		t.Fatalf("the dead group has left nothing in the way: %v", err)
	}

	// This is the config of a node that has been removed, and has joined again.
	m.SendConfig(func(c *agentv1.Config) { c.Groups = []*agentv1.GroupConfig{Thick("c", ids[1])} })
	g := m.AwaitGroup("c", "a new group", func(g *agentv1.Group) bool { return g.GetUuid() != "" && g.GetUuid() != old.GetUuid() })
	equal(t, "its name", g.GetName(), old.GetName()+".2")
	m.Do(Create(g, "b", 8*mi))
	device := m.stage("b")
	fill(t, device, mi).verify("in the new group", device)
}
