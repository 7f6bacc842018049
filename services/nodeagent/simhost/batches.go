package simhost

import (
	"errors"
	"fmt"
	"slices"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// activateAll goes on after a volume that fails, as lvm2 does.
func (r *run) activateAll(c lvm.ActivateAll) error {
	var failures error
	var steps []func() error
	for _, name := range c.Names {
		steps = append(steps, just(func() { failures = errors.Join(failures, r.do(lvm.Change{VG: c.VG, Name: name, Activate: true})) }))
	}
	if err := r.steps(steps...); err != nil {
		return err
	}
	return failures
}

// batch passes over the volumes that are not as the command has them, and then fails.
func (r *run) batch(c lvm.Batch) error {
	vg, wanted := c.Target()
	g, err := r.group(vg.Name)
	if err != nil {
		return err
	}
	same := g.uuid == vg.UUID && r.whole(g) == nil && !slices.ContainsFunc(vg.Tags, func(tag string) bool { return !slices.Contains(g.tags, tag) })
	var selected []*logical
	var passedOver error
	for _, want := range wanted {
		own := tags.DecodeLV(want.Tags)
		if lv := g.lv(want.Name); same && lv != nil && lv.UUID == want.UUID && lv.Size == want.Size &&
			slices.Contains(lv.Tags, tags.ID(own.Identity.GetId())) && (!lv.Active || own.Stage == agentv1.Stage_STAGE_DELETING) {
			selected = append(selected, lv)
		} else {
			passedOver = fmt.Errorf("%s has changed since lvm2 was last read", want.Name)
		}
	}
	if edit, activates := c.Marking(); edit.Empty() {
		err = r.removeAll(g, selected, slices.Contains(c.Args(), "--yes"))
	} else {
		err = r.markAll(g, selected, edit, activates)
	}
	if r.cut {
		return nil
	}
	return errors.Join(err, passedOver)
}

func (r *run) markAll(g *group, lvs []*logical, edit tags.Edit, activates bool) error {
	var steps []func() error
	for _, lv := range lvs {
		steps = append(steps, func() error { return r.commit(g, r.change(g, lv, lvm.Change{Edit: edit})) })
	}
	for _, lv := range lvs {
		if activates {
			steps = append(steps, func() error { return r.change(g, lv, lvm.Change{Activate: true}) })
		}
	}
	return r.steps(steps...)
}

// removeAll commits once, at its end, and only if no volume has failed.
func (r *run) removeAll(g *group, lvs []*logical, deactivates bool) (err error) {
	for _, lv := range lvs {
		if lv.Open || lv.Active && (lv.openers > 0 || !deactivates) {
			err = fmt.Errorf("%s is in use", lv.Name)
		} else {
			lv.Active = false
		}
	}
	if err != nil || len(lvs) == 0 {
		return err
	}
	for _, lv := range lvs {
		g.remove(lv)
	}
	return r.commit(g, nil)
}
