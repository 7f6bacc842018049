package lvm

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/lvmconf"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// lvm2 stamps a new volume group with the machine's system ID, and hides those that
// have another. In a container it would take the ID from the container's own name or
// files, so the private configuration spells out the host's.

// systemIDs are those whose volume groups the Runner may use.
type systemIDs struct {
	mu sync.Mutex
	// host is the host's, if it had to be spelt out.
	host string
	// settings are the host's, with that ID in place of its source.
	settings lvmconf.Settings
	// former holds the ID that a container once put on each of our volume groups, by the group's UUID.
	former map[string]string
	// searched names the hidden disks that have been searched for such groups.
	searched string
}

// configure writes the private configuration from the host's settings.
func (r *Runner) configure(ctx context.Context, settings lvmconf.Settings) error {
	id, err := settings.SystemID(ctx, HostRoot)
	if err != nil {
		return err
	}
	settings = maps.Clone(settings)
	// lvm2 takes a name that starts with "localhost" for no ID at all.
	if id != "" && !strings.HasPrefix(id, "localhost") {
		settings["global/system_id_source"] = `"lvmlocal"`
		settings["local/system_id"] = strconv.Quote(id)
	} else if id != "" {
		settings["global/system_id_source"] = `"none"`
	}
	r.ids.mu.Lock()
	defer r.ids.mu.Unlock()
	r.ids.host = id
	r.ids.settings = settings
	return r.writeConfs(settings)
}

// admitFormerIDs looks among the devices that a report leaves out for volume groups of this node
// that have a container's system ID. It reports whether a new report would show more.
func (r *Runner) admitFormerIDs(ctx context.Context, devices []string, report *Report) (bool, error) {
	r.ids.mu.Lock()
	defer r.ids.mu.Unlock()
	hidden := slices.DeleteFunc(slices.Clone(devices), report.shows)
	key := strings.Join(hidden, " ")
	if r.ids.host == "" || len(hidden) == 0 || key == r.ids.searched {
		r.ids.searched = key
		return false, nil
	}
	out, err := r.run(ctx, call{args: strings.Fields("vgs --foreign --noheadings --separator | -o vg_uuid,vg_systemid,vg_tags"), devices: hidden, interruptible: true})
	if err != nil {
		return false, err
	}
	known := len(r.ids.former)
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(strings.TrimSpace(line), "|")
		if len(fields) != 3 || fields[1] == "" || fields[1] == r.ids.host {
			continue
		}
		// A Runner with no node only inspects, and shows the groups of any.
		if own := tags.DecodeGroup(strings.Split(fields[2], ",")); own.Cluster != "" && (own.Node == r.options.Node || r.options.Node == "") {
			r.ids.former[fields[0]] = fields[1]
		}
	}
	var extra []string
	for _, id := range slices.Concat(r.ids.settings.List("local/extra_system_ids"), slices.Sorted(maps.Values(r.ids.former))) {
		extra = append(extra, strconv.Quote(id))
	}
	settings := maps.Clone(r.ids.settings)
	settings["local/extra_system_ids"] = "[" + strings.Join(extra, ",") + "]"
	if len(r.ids.former) > 0 {
		if err := r.writeConfs(settings); err != nil {
			return false, err
		}
	}
	r.ids.searched = key
	return len(r.ids.former) > known, nil
}

// formerIDWarnings names each volume group that still has the ID by which admitFormerIDs found it.
func (r *Runner) formerIDWarnings(report *Report) []*v1.Warning {
	r.ids.mu.Lock()
	defer r.ids.mu.Unlock()
	var warnings []*v1.Warning
	for _, vg := range report.VGs {
		if id := r.ids.former[vg.UUID]; id != "" && vg.SystemID == id {
			warnings = append(warnings, &v1.Warning{Reason: "FormerSystemID", Message: fmt.Sprintf(
				"volume group %[1]s has the system ID %[2]s, so the host's own lvm2 does not see it; run `vgchange --config 'local/extra_system_ids=[\"%[2]s\"]' --systemid %[3]s %[1]s` on the node",
				vg.Name, id, r.ids.host)})
		}
	}
	return warnings
}

// shows reports whether lvm2 has anything to say of a device.
func (r *Report) shows(device string) bool {
	at := func(pv *PV) bool { return pv.Path == device }
	return slices.Contains(r.Damaged, device) || slices.ContainsFunc(r.Orphans, at) ||
		slices.ContainsFunc(r.VGs, func(vg *VG) bool { return slices.ContainsFunc(vg.PVs, at) })
}
