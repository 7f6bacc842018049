package lvm

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// This file and the others named destroy_*.go hold every operation that can destroy data. The fields of their types
// are private, so each can only come from a function that has checked the order
// or the tags that allow it.

// ErrNotAllowed means that nothing allows a destructive operation.
var ErrNotAllowed = errors.New("no order allows it")

// Destruction is a Command that removes or overwrites something.
type Destruction struct{ args []string }

// Args implements Command.
func (d Destruction) Args() []string { return slices.Clone(d.args) }

// Zeroing is a range of a logical volume to overwrite with zeros.
type Zeroing struct {
	vg       VG
	lv       LV
	from, to int64
	direct   bool
	free     bool
	watcher  func(done int64)
}

// Direct reports whether the whole of an inactive volume is to be zeroed through its disks.
func (z Zeroing) Direct() bool { return z.direct }

// Watched returns the same Zeroing with a function, which must not block, for Reached to call.
func (z Zeroing) Watched(watcher func(done int64)) Zeroing {
	z.watcher = watcher
	return z
}

// Reached is how a host says that it has zeroed the range up to an offset.
func (z Zeroing) Reached(offset int64) {
	if z.watcher != nil {
		z.watcher(offset)
	}
}

// Target returns the volume, and its group without the other volumes.
func (z Zeroing) Target() (*VG, *LV) { return &z.vg, &z.lv }

// Range returns the first byte and the one after the last.
func (z Zeroing) Range() (from, to int64) { return z.from, z.to }

func zeroing(vg *VG, lv *LV, from, to int64) Zeroing {
	z := Zeroing{vg: VG{UUID: vg.UUID, Name: vg.Name}, lv: *lv, from: max(from, 0), to: min(to, lv.Size)}
	for _, pv := range vg.PVs {
		z.vg.PVs = append(z.vg.PVs, new(*pv))
	}
	return z
}

func deletes(order *agentv1.Order, vg *VG, lv *LV) error {
	if !condemned(order, vg, tags.DecodeLV(lv.Tags)) || lv.Open || lv.Entangled {
		return fmt.Errorf("destroy %s/%s: %w", vg.Name, lv.Name, ErrNotAllowed)
	}
	return nil
}

// RemoveVolume removes the volume that an order deletes. lvm2 checks the id and
// the group again under its lock, and refuses a volume that is active.
func RemoveVolume(order *agentv1.Order, vg *VG, lv *LV) (Destruction, error) {
	if err := deletes(order, vg, lv); err != nil {
		return Destruction{}, err
	}
	if tags.DecodeLV(lv.Tags).Identity == nil {
		return removeByUUID(vg, lv), nil
	}
	only := fmt.Sprintf("vg_uuid=%q && lv_tags={%q}", vg.UUID, tags.ID(order.GetId()))
	return Destruction{[]string{"lvremove", "--select", only, vg.Name + "/" + lv.Name}}, nil
}

// Erase zeroes part of a volume that an order deletes and that is tagged as deleting.
func Erase(order *agentv1.Order, vg *VG, lv *LV, from, to int64) (Zeroing, error) {
	if err := deletes(order, vg, lv); err != nil {
		return Zeroing{}, err
	}
	if !Erases(order) || tags.DecodeLV(lv.Tags).Stage != agentv1.Stage_STAGE_DELETING {
		return Zeroing{}, fmt.Errorf("erase %s/%s: %w", vg.Name, lv.Name, ErrNotAllowed)
	}
	return zeroing(vg, lv, from, to), nil
}

// EraseDirect is Erase for all of a volume that cannot be activated. It passes over disks that are missing.
func EraseDirect(order *agentv1.Order, vg *VG, lv *LV) (Zeroing, error) {
	z, err := Erase(order, vg, lv, 0, lv.Size)
	z.direct = true
	return z, err
}

// FormPool joins two volumes that were made for it into a thin pool, which
// overwrites the second. The pool zeroes each chunk before a volume gets it.
func FormPool(vg *VG, data, metadata *LV, chunkSize int64) (Destruction, error) {
	if tags.DecodeLV(data.Tags).Role != tags.RolePool || tags.DecodeLV(metadata.Tags).Role != tags.RolePoolMetadata || data.Type == ThinPool {
		return Destruction{}, fmt.Errorf("make a pool of %s/%s: %w", vg.Name, data.Name, ErrNotAllowed)
	}
	args := []string{"lvconvert", "--yes", "--type", "thin-pool", "--zero", "y", "--poolmetadataspare", "n", "--poolmetadata", vg.Name + "/" + metadata.Name}
	if chunkSize > 0 {
		args = append(args, "--chunksize", size(chunkSize))
	}
	return Destruction{append(args, vg.Name+"/"+data.Name)}, nil
}

// Occupants returns the names of the logical volumes that keep a group from being
// removed: all but our own pool.
func Occupants(vg *VG) []string {
	var names []string
	for _, lv := range vg.LVs {
		if role := tags.DecodeLV(vg.TagsOf(lv)).Role; !lv.Hidden && !role.OfPool() {
			names = append(names, lv.Name)
		}
	}
	return names
}

// EmptyGroup is the first part of RemoveGroup: it removes the pool, and drops the disks that are missing.
func EmptyGroup(config *agentv1.Config, confirmation *agentv1.Confirmation, vg *VG) ([]Command, error) {
	if !slices.Contains(config.GetRemoveGroups(), vg.UUID) || !confirmation.GetGranted() || tags.DecodeGroup(vg.Tags).Cluster == "" || len(Occupants(vg)) > 0 {
		return nil, fmt.Errorf("remove volume group %s: %w", vg.Name, ErrNotAllowed)
	}
	var commands []Command
	var pools []Command // they go after what they hold
	for _, lv := range vg.LVs {
		switch {
		case lv.Type == ThinPool:
			pools = append(pools, StopPool{VG: vg.Name, Name: lv.Name}, removeByUUID(vg, lv))
		case !lv.Hidden:
			commands = append(commands, Deactivate{VG: vg.Name, Name: lv.Name}, removeByUUID(vg, lv))
		}
	}
	commands = append(commands, pools...)
	if slices.ContainsFunc(vg.PVs, func(pv *PV) bool { return pv.Missing }) {
		commands = append(commands, Destruction{[]string{"vgreduce", "--removemissing", vg.Name}})
	}
	return commands, nil
}

// RemoveGroup removes an empty volume group that the config lists, with the confirmation that
// the leader has just given. lvm2 refuses too if a volume has appeared.
func RemoveGroup(config *agentv1.Config, confirmation *agentv1.Confirmation, vg *VG) ([]Command, error) {
	commands, err := EmptyGroup(config, confirmation, vg)
	if err != nil {
		return nil, err
	}
	commands = append(commands, Destruction{[]string{"vgremove", "--select", "vg_uuid=" + strconv.Quote(vg.UUID), vg.Name}})
	for _, pv := range vg.PVs {
		if !pv.Missing {
			commands = append(commands, Destruction{[]string{"pvremove", pv.Path}})
		}
	}
	return commands, nil
}

func removeByUUID(vg *VG, lv *LV) Destruction {
	return Destruction{[]string{"lvremove", "--select", "lv_uuid=" + strconv.Quote(lv.UUID), vg.Name + "/" + lv.Name}}
}

func retires(r *agentv1.Retirement, vg *VG) (*PV, error) {
	pv := vg.PV(r.GetPvUuid())
	if r.GetVgUuid() != vg.UUID || pv == nil {
		return nil, fmt.Errorf("take disk %s out of %s: %w", r.GetDiskId(), vg.Name, ErrNotAllowed)
	}
	return pv, nil
}

// ReplaceLeg drops the leg that an array has on a retiring disk, and rebuilds it on another.
func ReplaceLeg(r *agentv1.Retirement, vg *VG, array *LV, onto string) (Destruction, error) {
	pv, err := retires(r, vg)
	if err != nil {
		return Destruction{}, err
	}
	if pv.Missing {
		return Destruction{[]string{"lvconvert", "--yes", "--repair", vg.Name + "/" + array.Name, onto}}, nil
	}
	return Destruction{[]string{"lvconvert", "--yes", "--replace", pv.Path, vg.Name + "/" + array.Name, onto}}, nil
}

// ReleaseDisk takes a retiring disk that holds no data out of its group.
func ReleaseDisk(r *agentv1.Retirement, vg *VG) ([]Command, error) {
	pv, err := retires(r, vg)
	if err != nil {
		return nil, err
	}
	var commands []Command
	for _, lv := range vg.LVs {
		if lv.IsSpare() && lv.BytesOn(pv.UUID) > 0 {
			commands = append(commands, Destruction{[]string{"lvremove", "--yes", vg.Name + "/" + lv.Name}})
		}
	}
	if pv.Missing {
		return append(commands, Destruction{[]string{"vgreduce", "--removemissing", vg.Name}}), nil
	}
	return append(commands, Destruction{[]string{"vgreduce", vg.Name, pv.Path}}, Destruction{[]string{"pvremove", pv.Path}}), nil
}

// RemoveLostPool removes our own pool, of which a part lies on a missing disk that is being given up. The volumes in
// it go too, so each must be tagged as deleting. lvm2 cannot remove those one by one without the pool's metadata.
func RemoveLostPool(r *agentv1.Retirement, vg *VG, pool *LV) ([]Command, error) {
	pv, err := retires(r, vg)
	if err != nil {
		return nil, err
	}
	lost := pv.Missing && r.GetReplacementDiskId() == "" &&
		slices.ContainsFunc(vg.LVs, func(lv *LV) bool { return lv.Parent == pool.Name && lv.BytesOn(pv.UUID) > 0 })
	kept := slices.ContainsFunc(vg.LVs, func(lv *LV) bool {
		return lv.Pool == pool.Name && (lv.Open || tags.DecodeLV(lv.Tags).Stage != agentv1.Stage_STAGE_DELETING)
	})
	if !lost || kept || pool.Type != ThinPool || !tags.DecodeLV(vg.TagsOf(pool)).Role.OfPool() {
		return nil, fmt.Errorf("remove %s/%s: %w", vg.Name, pool.Name, ErrNotAllowed)
	}
	remove := slices.Insert(removeByUUID(vg, pool).args, 1, "--yes")
	return []Command{StopPool{VG: vg.Name, Name: pool.Name}, Destruction{remove}}, nil
}
