package lvm

import (
	"slices"

	"github.com/lvmplane/lvmplane/services/nodeagent/internal/damage"
)

// retryNotice is what lvm2 prints in the middle of its JSON when a copy of some metadata fails its checksum.
const retryNotice = "Retrying metadata scan.\n"

// noteDamage records the devices whose metadata lvm2 has complained of. It shows one as an
// orphan when no good copy is left, but its volume group is only unknown, so it is taken off that list.
func (r *Report) noteDamage(stderr string) {
	r.Damaged = damage.Metadata(stderr)
	r.Orphans = slices.DeleteFunc(r.Orphans, func(pv *PV) bool { return pv.InUse && slices.Contains(r.Damaged, pv.Path) })
}

// markUnwritable sets Unwritable on the disks that lvm2 could not write to.
func (r *Report) markUnwritable(writes *damage.Writes) {
	writes.Review(func(unwritable func(string, int64) bool) {
		for _, vg := range r.VGs {
			for _, pv := range vg.PVs {
				pv.Unwritable = unwritable(pv.Path, vg.Sequence)
			}
		}
	})
}
