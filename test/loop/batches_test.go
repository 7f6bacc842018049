package loop_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// batches is the contract of the commands that take several volumes. Unless direct is set, it activates them.
func (c *contract) batches(direct bool) {
	t, name := c.t, c.name
	create := func(id string) lvm.Command {
		return lvm.Create{VG: name, Name: id, Size: 4 * mi, Tags: volumeTags(id), Paths: c.disks[:1]}
	}
	doomed := func(vg *lvm.VG, ids string) (members []lvm.Doomed) {
		for id := range strings.FieldsSeq(ids) {
			members = append(members, lvm.Doomed{Order: Delete(&agentv1.Group{Uuid: vg.UUID}, id), LV: vg.LV(id), Erased: 4 * mi})
		}
		return members
	}
	mark := func(vg *lvm.VG, ids string) lvm.Command {
		command, err := lvm.MarkVolumes(vg, doomed(vg, ids), direct, !direct)
		check(t, err)
		return command
	}
	remove := func(vg *lvm.VG, ids string) lvm.Command {
		command, err := lvm.RemoveVolumes(vg, doomed(vg, ids), direct)
		check(t, err)
		return command
	}
	wantMarked := func(want string) *lvm.VG {
		t.Helper()
		vg := c.report().VGs[0]
		var marked []string
		for _, lv := range vg.LVs {
			if tags.DecodeLV(lv.Tags).Stage == agentv1.Stage_STAGE_DELETING && lv.Active != direct {
				marked = append(marked, lv.Name)
			}
		}
		equal(t, "the marked volumes", strings.Join(slices.Sorted(slices.Values(marked)), " "), want)
		return vg
	}
	c.works(create("a"), create("b"), create("grown"), create("remade"), create("z"))
	vg := c.report().VGs[0]
	c.works(lvm.Extend{VG: name, Name: "grown", Size: 8 * mi}, c.removal(vg, "remade"), create("remade"))

	// It passes over a volume that has changed since the report, does the others, and fails.
	c.refuses(mark(vg, "grown a remade"))
	wantMarked("a")
	c.sees = c.disks[:1]
	c.refuses(mark(vg, "b"))
	c.sees = c.disks
	c.works(lvm.TagGroup{VG: name, Edit: tags.Edit{Delete: vg.Tags[:1]}})
	c.refuses(mark(vg, "b"))
	c.works(lvm.TagGroup{VG: name, Edit: tags.Edit{Add: vg.Tags[:1]}})
	if !direct {
		c.refuses(lvm.ActivateAll{VG: name, Names: []string{"absent", "b", "remade"}})
		c.refuses(mark(vg, "b"))
		c.works(lvm.Deactivate{VG: name, Name: "b"}, lvm.Deactivate{VG: name, Name: "remade"})
	}
	wantMarked("a")
	c.works(mark(vg, "b z"))
	vg = wantMarked("a b z")

	c.works(lvm.Extend{VG: name, Name: "z", Size: 8 * mi}, remove(vg, "a b"))
	c.refuses(remove(vg, "z"))
	equal(t, "the number of volumes", len(wantMarked("z").LVs), 3)
	c.works(lvm.Deactivate{VG: name, Name: "z"})
}

// settled restarts the agent, so that it has read its volumes and no scan is about to come. It returns how to count lvm processes from then on.
func (n *node) settled(restart func()) (ran func() string) {
	n.Config.ScanInterval = time.Hour
	restart()
	n.Configure(func(*agentv1.Config) {})
	before := n.processes()
	return func() string {
		now := n.processes()
		for command := range now {
			now[command] -= before[command]
		}
		// How many reports follow a removal depends on the time. The simulated host's tests count them.
		maps.DeleteFunc(now, func(command string, count uint64) bool { return count == 0 || command == "fullreport" })
		return fmt.Sprint(now)
	}
}

func TestThickDeleteIsTwoCommands(t *testing.T) {
	n := start(t, loops(t, 1, 64*mi)...)
	g := n.build(Thick("c", n.ids(n.paths...)...))
	n.Do(Create(g, "a", 8*mi))
	tenant := bytes.Repeat([]byte("tenant"), 1000)
	writeAt(t, n.paths[0], n.startOf(g, "a"), tenant)
	ran := n.settled(n.restart)
	equal(t, "the volume", n.Do(Delete(g, "a")), nil)
	equal(t, "what ran", ran(), "map[lvchange:1 lvremove:1]")
	equal(t, "finding the tenant's bytes", holds(t, n.paths[0], tenant), false)
	equal(t, "the logical volumes", n.lvm("lvs", "--noheadings"), "")
}

// startOf returns where on its disk a logical volume begins.
func (n *node) startOf(g *agentv1.Group, name string) int64 {
	n.t.Helper()
	var start, extent int64
	_, err := fmt.Sscan(n.lvm("pvs", "--noheadings", "--segments", "--units", "b", "--nosuffix", "--select", "vg_name="+g.GetName()+" && lv_name="+name+" && seg_start=0", "-o", "pe_start,pvseg_start"), &start, &extent)
	check(n.t, err)
	return start + extent*lvm.ExtentSize
}

// The agent's last report has the volume's second extent where someone else's volume is now.
func TestDeleteErasesNoExtentThatItsVolumeHasLost(t *testing.T) {
	n := start(t, loops(t, 1, 64*mi)...)
	g := n.build(Thick("c", n.ids(n.paths...)...))
	n.Do(Create(g, "a", 8*mi))
	n.settled(n.restart)
	n.lvm("lvreduce", "--force", "--size", "4m", g.GetName()+"/a")
	n.lvm("lvcreate", "--activate", "n", "--zero", "n", "--size", "4m", "--name", "theirs", g.GetName())
	n.lvm("lvextend", "--size", "8m", g.GetName()+"/a")
	equal(t, "the place of their volume", n.startOf(g, "theirs"), n.startOf(g, "a")+4*mi)
	theirs := bytes.Repeat([]byte("theirs"), 1000)
	writeAt(t, n.paths[0], n.startOf(g, "theirs"), theirs)
	n.Do(Delete(g, "a"))
	equal(t, "finding their bytes", holds(t, n.paths[0], theirs), true)
	equal(t, "the logical volumes", n.lvm("lvs", "--noheadings", "-o", "lv_name"), "theirs")
}
