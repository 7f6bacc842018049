package lvm

import (
	"errors"
	"testing"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

func TestNothingIsDestroyedWithoutItsOrder(t *testing.T) {
	volume := func(stage agentv1.Stage) *LV {
		return &LV{Name: "a", Size: 8, Tags: tags.ForVolume("c", "", &agentv1.Identity{Id: "a"}, stage).Encode()}
	}
	used, deleting, open := volume(agentv1.Stage_STAGE_USED), volume(agentv1.Stage_STAGE_DELETING), volume(agentv1.Stage_STAGE_DELETING)
	open.Open = true
	empty := &VG{UUID: "vg", Tags: tags.Group{Cluster: "c"}.Encode(), PVs: []*PV{{UUID: "pv"}}}
	order := func(id, vg string) *agentv1.Order {
		return &agentv1.Order{Id: id, VgUuid: vg, Action: &agentv1.Order_Delete{Delete: &agentv1.DeleteVolume{Erase: true}}}
	}
	remove := func(order *agentv1.Order, lv *LV) error { _, err := RemoveVolume(order, empty, lv); return err }
	erase := func(order *agentv1.Order, lv *LV) error { _, err := Erase(order, empty, lv, 0, 8); return err }
	removeGroup := func(listed string, granted bool, vg *VG) error {
		_, err := RemoveGroup(&agentv1.Config{RemoveGroups: []string{listed}}, &agentv1.Confirmation{Granted: granted}, vg)
		return err
	}
	placed := func(lv LV) *LV {
		lv.UUID, lv.Type, lv.Extents = "a", Linear, []Extent{{PV: "pv", Size: 8}}
		return &lv
	}
	active, fine := placed(*used), Doomed{order("a", "vg"), placed(*deleting), 8}
	active.Active = true
	mark := func(m Doomed) error { _, err := MarkVolumes(empty, []Doomed{m}, false, true); return err }
	removeWith := func(m Doomed) error { _, err := RemoveVolumes(empty, []Doomed{fine, m}, false); return err }
	_, none := RemoveVolumes(empty, nil, false)
	_, pool := FormPool(empty, used, used, 0)
	_, release := ReleaseDisk(&agentv1.Retirement{VgUuid: "other", PvUuid: "pv"}, empty)
	for what, err := range map[string]error{
		"no order":                   remove(nil, used),
		"another kind":               remove(&agentv1.Order{Id: "a", VgUuid: "vg", Action: &agentv1.Order_Update{}}, used),
		"another id":                 remove(order("b", "vg"), used),
		"another group":              remove(order("a", "other"), used),
		"only the name":              remove(order("a", "vg"), &LV{Name: "a"}),
		"an open volume":             erase(order("a", "vg"), open),
		"no deleting stage":          erase(order("a", "vg"), used),
		"a batch of none":            none,
		"an unordered member":        removeWith(Doomed{nil, placed(*deleting), 8}),
		"another's order in a batch": mark(Doomed{order("b", "vg"), placed(*used), 0}),
		"an active member":           mark(Doomed{order("a", "vg"), active, 0}),
		"an open member":             removeWith(Doomed{order("a", "vg"), placed(*open), 8}),
		"an unmarked member":         removeWith(Doomed{order("a", "vg"), placed(*used), 8}),
		"a half erased member":       removeWith(Doomed{order("a", "vg"), placed(*deleting), 4}),
		"a member never scanned":     mark(Doomed{order("a", "vg"), used, 0}),
		"an unlisted group":          removeGroup("other", true, empty),
		"no leave":                   removeGroup("vg", false, empty),
		"the user's group":           removeGroup("vg", true, &VG{UUID: "vg"}),
		"an occupied group":          removeGroup("vg", true, &VG{UUID: "vg", Tags: empty.Tags, LVs: []*LV{{Name: "theirs"}}}),
		"a pool of volumes":          pool,
		"another's retirement":       release,
	} {
		if !errors.Is(err, ErrNotAllowed) {
			t.Errorf("with %s the error is %v", what, err)
		}
	}
	if err := errors.Join(remove(order("a", "vg"), used), erase(order("a", "vg"), deleting), removeGroup("vg", true, empty),
		mark(Doomed{order("a", "vg"), placed(*used), 0}), removeWith(fine)); err != nil {
		t.Errorf("with the right orders: %v", err)
	}
}

func TestALostPoolGoesOnlyWithItsDiskAndNoVolumeThatIsWanted(t *testing.T) {
	const pool, volume = 0, 2
	for what, c := range map[string]struct {
		change  func(*agentv1.Retirement, *VG)
		allowed bool
	}{
		"all in order":           {func(*agentv1.Retirement, *VG) {}, true},
		"another group's order":  {change: func(r *agentv1.Retirement, _ *VG) { r.VgUuid = "other" }},
		"a replacement":          {change: func(r *agentv1.Retirement, _ *VG) { r.ReplacementDiskId = "new" }},
		"a disk that is present": {change: func(_ *agentv1.Retirement, vg *VG) { vg.PVs[0].Missing = false }},
		"a disk without a part":  {change: func(r *agentv1.Retirement, _ *VG) { r.PvUuid = "empty" }},
		"the user's pool":        {change: func(_ *agentv1.Retirement, vg *VG) { vg.LVs[pool].Tags = nil }},
		"the user's volume":      {change: func(_ *agentv1.Retirement, vg *VG) { vg.LVs[volume].Tags = nil }},
		"an open volume":         {change: func(_ *agentv1.Retirement, vg *VG) { vg.LVs[volume].Open = true }},
		"a volume that is wanted": {change: func(_ *agentv1.Retirement, vg *VG) {
			vg.LVs[volume].Tags = tags.ForVolume("c", "", &agentv1.Identity{Id: "a"}, agentv1.Stage_STAGE_USED).Encode()
		}},
	} {
		r := &agentv1.Retirement{VgUuid: "vg", PvUuid: "pv"}
		vg := &VG{UUID: "vg", PVs: []*PV{{UUID: "pv", Missing: true}, {UUID: "empty", Missing: true}}, LVs: []*LV{
			{Name: "pool", Type: ThinPool, Tags: tags.LV{Cluster: "c", Role: tags.RolePool}.Encode()},
			{Name: "pool_tdata", Parent: "pool", Hidden: true, Extents: []Extent{{PV: "pv", Size: 8}}},
			{Name: "a", Type: Thin, Pool: "pool", Tags: tags.ForVolume("c", "", &agentv1.Identity{Id: "a"}, agentv1.Stage_STAGE_DELETING).Encode()},
		}}
		c.change(r, vg)
		if _, err := RemoveLostPool(r, vg, vg.LVs[pool]); (err == nil) != c.allowed || err != nil && !errors.Is(err, ErrNotAllowed) {
			t.Errorf("with %s the error is %v", what, err)
		}
	}
}
