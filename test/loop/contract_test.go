package loop_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/engine"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// The contract is what the agent relies on from lvm2. The fake and the real one
// run the same script, and must give the same answers.

const contractDisk = 256 * mi

func TestContractFake(t *testing.T) {
	fake := func() *contract {
		return newContract(t, simhost.New("n", contractDisk, contractDisk, contractDisk), "/dev/sim/disk-1", "/dev/sim/disk-2", "/dev/sim/disk-3")
	}
	fake().thick()
	fake().thin()
	fake().batches(false)
}

func TestContractReal(t *testing.T) {
	realContract(t, true).thick()
	realContract(t, true).batches(true)
}

func realContract(t *testing.T, noActivation bool) *contract {
	t.Helper()
	runner := lvm.NewRunner(lvm.Options{Dir: filepath.Join(t.TempDir(), "lvm"), NoActivation: noActivation})
	return newContract(t, runner, loops(t, 3, contractDisk)...)
}

type contract struct {
	t     *testing.T
	lvm   engine.LVM
	name  string
	disks []string
	// sees holds the disks that commands are given.
	sees []string
}

func newContract(t *testing.T, l engine.LVM, disks ...string) *contract {
	c := &contract{t: t, lvm: l, name: unique(), disks: disks, sees: disks}
	for i, path := range disks {
		c.works(lvm.LabelDisk{Path: path, UUID: fmt.Sprintf("%s%023d", c.name, i), MetadataSize: 7 * mi})
	}
	c.works(lvm.CreateGroup{Name: c.name, Paths: disks[:2], Tags: tags.Group{Cluster: "c", Node: "n", Class: "k"}.Encode()})
	return c
}

func (c *contract) works(commands ...lvm.Command) {
	c.t.Helper()
	for _, command := range commands {
		check(c.t, c.lvm.Do(c.t.Context(), c.sees, command))
	}
}

func (c *contract) refuses(command lvm.Command) {
	c.t.Helper()
	if _, ok := errors.AsType[*lvm.Error](c.lvm.Do(c.t.Context(), c.sees, command)); !ok {
		c.t.Fatalf("not refused: %v", command.Args())
	}
}

func (c *contract) report() *lvm.Report {
	c.t.Helper()
	report, err := c.lvm.Report(c.t.Context(), c.sees)
	check(c.t, err)
	return report
}

// shows compares the group with a summary of it, in MiB, and returns it.
func (c *contract) shows(want string) *lvm.VG {
	c.t.Helper()
	vg := c.report().VGs[0]
	flags := func(set map[string]bool) (out string) {
		for _, name := range []string{"missing", "closed", "hidden", "active", "read-only", "partial", "zeroes"} {
			if set[name] {
				out += "," + name
			}
		}
		return out
	}
	var pvs, lvs []string
	for _, pv := range slices.SortedFunc(slices.Values(vg.PVs), func(a, b *lvm.PV) int { return strings.Compare(a.UUID, b.UUID) }) {
		pvs = append(pvs, fmt.Sprint(pv.Free/mi, "/", pv.Size/mi, flags(map[string]bool{"missing": pv.Missing, "closed": !pv.Allocatable})))
	}
	for _, lv := range vg.LVs {
		lvs = append(lvs, fmt.Sprint(lv.Name, ":", lv.Type, ",", lv.Size/mi, flags(map[string]bool{
			"hidden": lv.Hidden, "active": lv.Active, "read-only": lv.ReadOnly, "partial": lv.Health == lvm.HealthPartial, "zeroes": lv.Zeroes,
		})))
	}
	slices.Sort(lvs)
	if got := strings.Join(append(pvs, lvs...), " "); got != want {
		c.t.Fatalf("the group is\n%s, want\n%s", got, want)
	}
	return vg
}

func volumeTags(id string) []string {
	return tags.ForVolume("c", "", &agentv1.Identity{Id: id, Name: "a name, with \"anything\" in it: ü\n"}, agentv1.Stage_STAGE_FRESH).Encode()
}

func (c *contract) removal(vg *lvm.VG, id string) lvm.Command {
	c.t.Helper()
	command, err := lvm.RemoveVolume(agenttest.Delete(&agentv1.Group{Uuid: vg.UUID}, id), vg, vg.LV(id))
	check(c.t, err)
	return command
}

func (c *contract) groupRemoval(vg *lvm.VG) []lvm.Command {
	c.t.Helper()
	commands, err := lvm.RemoveGroup(&agentv1.Config{RemoveGroups: []string{vg.UUID}}, &agentv1.Confirmation{Granted: true}, vg)
	check(c.t, err)
	return commands
}

func (c *contract) thick() {
	t, name, disks := c.t, c.name, c.disks
	orphans := c.report().Orphans
	if len(orphans) != 1 || orphans[0].InUse || orphans[0].Path != disks[2] {
		t.Fatalf("the orphans are %+v", orphans)
	}
	empty := c.shows("248/248 248/248")
	equal(t, "the group's tags", tags.DecodeGroup(empty.Tags).Class, "k")
	equal(t, "where the extents start", empty.PVs[0].Start, 8*mi)
	equal(t, "the metadata area", empty.MetadataSize, 8*mi-4096)
	c.refuses(lvm.LabelDisk{Path: disks[0], UUID: strings.Repeat("a", 32), MetadataSize: 7 * mi})

	c.works(lvm.Create{VG: name, Name: "a", Size: 5 * mi, Tags: volumeTags("a"), Paths: disks[:1]},
		lvm.Create{VG: name, Name: "s", Size: 16 * mi, Tags: volumeTags("s"), Layout: lvm.Layout{Type: lvm.Striped, Stripes: 2, StripeSize: 64 << 10}})
	c.refuses(lvm.Create{VG: name, Name: "a", Size: 4 * mi})
	c.refuses(lvm.Create{VG: name, Name: "big", Size: gi})
	c.refuses(lvm.Extend{VG: name, Name: "a", Size: 8 * mi})
	c.refuses(lvm.Extend{VG: name, Name: "a", Size: 4 * mi})
	c.works(lvm.Extend{VG: name, Name: "s", Size: 24 * mi}, lvm.Backup{VG: name, UUID: empty.UUID})
	vg := c.shows("228/248 236/248 a:linear,8 s:striped,24")
	if got, want := slices.Sorted(slices.Values(vg.LV("a").Tags)), slices.Sorted(slices.Values(volumeTags("a"))); !slices.Equal(got, want) {
		t.Errorf("the tags are %v, want %v", got, want)
	}
	if vg.Sequence <= empty.Sequence || vg.MetadataFree >= empty.MetadataFree {
		t.Errorf("the metadata went from %+v to %+v", empty, vg)
	}
	c.refuses(c.groupRemoval(empty)[0])

	// A removal passes over a volume that is no longer the one that the order names.
	c.works(lvm.Change{VG: name, Name: "a", Edit: tags.Edit{Delete: []string{tags.ID("a")}}}, c.removal(vg, "a"))
	c.works(lvm.Adopt{VG: name, Name: "a", UUID: vg.LV("s").UUID, Tags: []string{"wrong"}}, lvm.Adopt{VG: name, Name: "a", UUID: vg.LV("a").UUID, Tags: []string{tags.ID("a")}})
	equal(t, "a tag for another UUID", slices.Contains(c.shows("228/248 236/248 a:linear,8 s:striped,24").LV("a").Tags, "wrong"), false)

	// While a disk is away, tags can change and volumes can go, but none can be made or grown.
	c.sees = []string{disks[0], disks[2]}
	c.shows("228/248 236/248,missing a:linear,8 s:striped,24,partial")
	c.refuses(lvm.Create{VG: name, Name: "b", Size: 4 * mi})
	c.refuses(lvm.Extend{VG: name, Name: "a", Size: 12 * mi})
	c.works(lvm.TagGroup{VG: name, Edit: tags.Retire(nil, "d")})
	c.works(lvm.Change{VG: name, Name: "s", Edit: tags.Edit{Add: []string{"x"}}}, c.removal(vg, "a"))
	c.sees = disks
	c.shows("236/248 236/248,missing s:striped,24,partial")
	c.works(lvm.RestoreDisk{VG: name, Path: disks[1]}, lvm.ExtendGroup{VG: name, Path: disks[2]}, lvm.CloseDisk{Path: disks[0]})
	vg = c.shows("236/248,closed 236/248 248/248 s:striped,24")

	first := slices.IndexFunc(vg.PVs, func(pv *lvm.PV) bool { return pv.Path == disks[0] })
	release, err := lvm.ReleaseDisk(&agentv1.Retirement{VgUuid: vg.UUID, PvUuid: vg.PVs[first].UUID}, vg)
	check(t, err)
	c.refuses(release[0])
	c.works(c.removal(vg, "s"))
	c.works(release...)
	c.works(c.groupRemoval(c.shows("248/248 248/248"))...)
	if report := c.report(); len(report.VGs)+len(report.Orphans) > 0 {
		t.Errorf("left over: %+v", report)
	}
}

// thin needs device-mapper.
func (c *contract) thin() {
	t, name := c.t, c.name
	part := func(role tags.Role) []string { return tags.LV{Cluster: "c", Role: role}.Encode() }
	c.works(lvm.Create{VG: name, Name: "meta", Size: 8 * mi, Tags: part(tags.RolePoolMetadata), Paths: c.disks[:1]},
		lvm.Create{VG: name, Name: "pool", Size: 64 * mi, Tags: part(tags.RolePool), Paths: c.disks[1:2]})
	empty := c.shows("240/248 184/248 meta:linear,8 pool:linear,64")
	form, err := lvm.FormPool(empty, empty.LV("pool"), empty.LV("meta"), 128<<10)
	check(t, err)
	c.works(form)
	empty = c.shows("240/248 184/248 pool:thin-pool,64,zeroes pool_tdata:linear,64,hidden pool_tmeta:linear,8,hidden")
	pool := empty.LV("pool")
	equal(t, "the pool", fmt.Sprint(tags.DecodeLV(empty.TagsOf(pool)).Role, pool.ChunkSize, pool.MetadataSize, empty.LV("pool_tdata").Parent), fmt.Sprint(tags.RolePool, 128<<10, 8*mi, "pool"))

	c.works(lvm.Change{VG: name, Name: "pool", Activate: true},
		lvm.Create{VG: name, Name: "a", Size: gi, Pool: "pool", Tags: volumeTags("a")},
		lvm.Create{VG: name, Name: "snap", Origin: "a", ReadOnly: true, Tags: volumeTags("snap")},
		lvm.Create{VG: name, Name: "clone", Origin: "snap", Tags: volumeTags("clone")},
		lvm.Extend{VG: name, Name: "clone", Size: 2 * gi},
		lvm.Change{VG: name, Name: "a", Activate: true, Edit: tags.Advance(volumeTags("a"), agentv1.Stage_STAGE_USED)})
	const active = "pool:thin-pool,64,active,zeroes pool_tdata:linear,64,hidden,active pool_tmeta:linear,8,hidden,active"
	vg := c.shows("240/248 184/248 a:thin,1024,active clone:thin,2048 " + active + " snap:thin,1024,read-only")
	equal(t, "the stage", tags.DecodeLV(vg.LV("a").Tags).Stage, agentv1.Stage_STAGE_USED)
	equal(t, "a copy's id", tags.DecodeLV(vg.LV("clone").Tags).Identity.GetId(), "clone")
	equal(t, "a copy's pool", vg.LV("clone").Pool, "pool")

	c.refuses(lvm.Rename{VG: name, Name: "clone", To: "snap"})
	c.works(lvm.Rename{VG: name, Name: "clone", To: "other"}, lvm.Rename{VG: name, Name: "other", To: "clone"})
	c.refuses(c.removal(vg, "a"))
	c.works(lvm.Deactivate{VG: name, Name: "a"}, c.removal(vg, "a"), c.removal(vg, "snap"))
	c.shows("240/248 184/248 clone:thin,2048 " + active)
	removal := c.groupRemoval(empty)
	c.works(removal[0])
	c.refuses(removal[1])
	c.works(c.removal(vg, "clone"))
	c.works(removal...)
	equal(t, "the number of groups", len(c.report().VGs), 0)
}
