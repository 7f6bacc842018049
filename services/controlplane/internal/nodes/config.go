package nodes

import (
	"slices"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/spec"
)

// configFor resolves the spec for one node.
func (t *Table) configFor(n *Node) *agentv1.Config {
	config := &agentv1.Config{Generation: t.cluster.Generation(), Mode: agentv1.Mode_MODE_HOLD}
	switch {
	case t.cluster.Spec() == nil:
		return config
	case t.cluster.Management() == api.Unmanaged:
		config.Mode = agentv1.Mode_MODE_UNMANAGED
	case n.released == t.cluster.Generation():
		config.Mode = agentv1.Mode_MODE_MANAGE
	}
	config.Transfers = t.cluster.Spec().Transfers
	for _, class := range t.cluster.Spec().Classes {
		rec, selected := n.primary(class.Name), slices.Contains(n.classes, class)
		// A volume group that the node is no longer selected for is still looked after while it has volumes.
		if rec.GetRemoving() || !selected && t.use(n, rec.GetUuid()).Records == 0 {
			continue
		}
		group := groupConfig(n, class, rec)
		if rec == nil && group.GetExistingGroup() != "" && (!n.Known() || n.plan.Problems[class.Name] != "") {
			continue // its disks are not recorded as the node's
		}
		if selected && config.GetMode() == agentv1.Mode_MODE_MANAGE && (rec == nil || n.Reported(rec.GetUuid()) != nil) {
			group.TakeDisks = n.plan.Take[class.Name]
			group.OverwriteDisks = n.plan.Overwrite[class.Name]
		}
		config.Groups = append(config.Groups, group)
	}
	for _, group := range n.rec.GetGroups() {
		if t.groupRemovable(n, group) {
			config.RemoveGroups = append(config.RemoveGroups, group.GetUuid())
		}
	}
	return config
}

func groupConfig(n *Node, class *spec.Class, rec *storev1.Group) *agentv1.GroupConfig {
	group := &agentv1.GroupConfig{
		DeviceClass: class.Name, VgUuid: rec.GetUuid(), ThinPool: class.Pool, Layout: class.Layout,
		SpareBytes: class.SpareBytes, FsType: class.FSType, Erase: class.Erase, TrimSeconds: int64(class.TrimInterval.Seconds()),
	}
	if rec.GetExisting() {
		group.ExistingGroup = rec.GetName()
	}
	for _, rule := range class.RulesFor(n.rec.GetLabels()) {
		if rec == nil && rule.VolumeGroup != "" {
			group.ExistingGroup = rule.VolumeGroup
		}
	}
	for _, retirement := range n.rec.GetRetirements() {
		if n.Recorded(retirement.GetVgUuid()).GetDeviceClass() == class.Name {
			group.Retirements = append(group.Retirements, retirement)
		}
	}
	return group
}
