package lvm

import (
	"fmt"
	"slices"
	"strings"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// Doomed is a volume, the order that deletes it, and how many of its bytes have been erased.
type Doomed struct {
	Order  *agentv1.Order
	LV     *LV
	Erased int64
}

// Batch marks thick volumes as deleting, or removes them, in one process. It needs no fresh report, since lvm2
// passes over, under its own lock, a volume that is not as the last one had it. It fails unless it has done them all.
type Batch struct {
	vg  *VG
	lvs []LV
	// direct is set if the volumes are erased through their disks.
	direct, activates bool
	// edit is empty for a removal.
	edit tags.Edit
}

// Batchable reports whether a Batch can check all that matters of a volume. Direct is as for EraseDirect.
func Batchable(vg *VG, lv *LV, direct bool) bool {
	var placed int64
	for _, extent := range lv.Extents {
		if pv := vg.PV(extent.PV); pv != nil && !pv.Missing {
			placed += extent.Size
		}
	}
	return (lv.Type == Linear || lv.Type == Striped) && lv.UUID != "" && placed == lv.Size && (!direct || len(lv.Extents) == 1) &&
		!lv.Locked && !lv.Stale && !lv.Suspended && !lv.ReadOnly && lv.Health == "" && (!lv.Active || marked(lv))
}

func marked(lv *LV) bool { return tags.DecodeLV(lv.Tags).Stage == agentv1.Stage_STAGE_DELETING }

func batch(vg *VG, members []Doomed, direct bool, allowed func(Doomed) bool) (Batch, error) {
	b := Batch{vg: vg, direct: direct}
	for _, m := range members {
		if deletes(m.Order, vg, m.LV) != nil || m.Order.GetDelete() == nil || !Batchable(vg, m.LV, direct) || !allowed(m) {
			return Batch{}, fmt.Errorf("destroy %s/%s: %w", vg.Name, m.LV.Name, ErrNotAllowed)
		}
		b.lvs = append(b.lvs, *m.LV)
	}
	if len(members) == 0 {
		return Batch{}, fmt.Errorf("destroy no volume of %s: %w", vg.Name, ErrNotAllowed)
	}
	return b, nil
}

// MarkVolumes tags inactive volumes as deleting, for the orders that erase them. It can activate them too,
// which clears their activation skip flag.
func MarkVolumes(vg *VG, members []Doomed, direct, activate bool) (Batch, error) {
	b, err := batch(vg, members, direct, func(m Doomed) bool { return Erases(m.Order) && !marked(m.LV) })
	for _, lv := range b.lvs {
		edit := tags.Advance(lv.Tags, agentv1.Stage_STAGE_DELETING)
		b.edit = tags.Edit{Add: edit.Add, Delete: slices.Compact(slices.Sorted(slices.Values(slices.Concat(b.edit.Delete, edit.Delete))))}
	}
	b.activates = activate
	return b, err
}

// RemoveVolumes removes volumes that have been erased, or that their orders do not erase. lvm2 refuses one that is open.
func RemoveVolumes(vg *VG, members []Doomed, direct bool) (Batch, error) {
	return batch(vg, members, direct, func(m Doomed) bool { return !Erases(m.Order) || marked(m.LV) && m.Erased >= m.LV.Size })
}

// Target returns the group and the volumes, as they must be.
func (b Batch) Target() (*VG, []LV) { return b.vg, slices.Clone(b.lvs) }

// Marking returns the edit, which is empty for a removal, and whether the volumes are activated after it.
func (b Batch) Marking() (edit tags.Edit, activates bool) { return b.edit, b.activates }

// Args implements Command.
func (b Batch) Args() []string {
	args := []string{"lvremove"}
	switch {
	case b.activates:
		args = slices.Concat([]string{"lvchange"}, edit(b.edit), activateWithEdit())
	case !b.edit.Empty():
		args = append([]string{"lvchange"}, edit(b.edit)...)
	case slices.ContainsFunc(b.lvs, func(lv LV) bool { return lv.Active }):
		args = append(args, "--yes") // the selection leaves lvm2 only that to ask about
	}
	args = append(args, "--select", b.selection())
	for _, lv := range b.lvs {
		args = append(args, b.vg.Name+"/"+lv.Name)
	}
	return args
}

func (b Batch) selection() string {
	var each []string
	for _, lv := range b.lvs {
		own := tags.DecodeLV(lv.Tags)
		only := fmt.Sprintf("lv_uuid=%q && lv_size=%s && lv_tags={%q}", lv.UUID, size(lv.Size), tags.ID(own.Identity.GetId()))
		if own.Node != "" { // in the user's group
			only += fmt.Sprintf(" && lv_tags={%q}", tags.SetNode(nil, own.Node).Add[0])
		}
		if b.direct {
			at, unit := lv.Extents[0], b.vg.ExtentSize
			only += fmt.Sprintf(` && seg_count=1 && seg_pe_ranges=["%s:%d-%d"]`, b.vg.PV(at.PV).Path, at.Start/unit, (at.Start+at.Size)/unit-1)
		} else if !marked(&lv) {
			only += " && lv_active_locally=0"
		}
		each = append(each, "("+only+")")
	}
	// A volume with a snapshot has other roles too. The group's tags say whose it is.
	all := fmt.Sprintf(`vg_uuid=%q && vg_missing_pv_count=0 && lv_role=["public"]`, b.vg.UUID)
	for _, tag := range b.vg.Tags {
		all += fmt.Sprintf(" && vg_tags={%q}", tag)
	}
	return all + " && (" + strings.Join(each, " || ") + ")"
}

// confirm fails unless lvm2's output names each volume. Its exit status does not tell of those that it passed over.
func (b Batch) confirm(output string) error {
	for _, lv := range b.lvs {
		command, path := "lvremove", b.vg.Name+"/"+lv.Name
		said := `Logical volume "` + lv.Name + `" successfully removed`
		if !b.edit.Empty() {
			command, said = "lvchange", "Logical volume "+path+" changed"
		}
		if !strings.Contains(output, said) {
			return &Error{Command: command, Message: path + " has changed since lvm2 was last read"}
		}
	}
	return nil
}
