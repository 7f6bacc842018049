package simhost

import (
	"fmt"

	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
)

func (r *run) rename(c lvm.Rename) error {
	return r.onVolume(c.VG+"/"+c.Name, true, func(g *group, lv *logical) error {
		if g.lv(c.To) != nil {
			return fmt.Errorf("logical volume %s exists already", c.To)
		}
		if err := r.whole(g); err != nil {
			return err
		}
		lv.Name = c.To
		return nil
	})
}
