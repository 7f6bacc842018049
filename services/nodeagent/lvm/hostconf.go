package lvm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/lvmconf"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/udev"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// hostState is what a Runner remembers of the host's own lvm2.
type hostState struct {
	mu       sync.Mutex
	settings lvmconf.Settings
	// stamp tells one state of the host's configuration files from another.
	stamp string
	// unlisted holds the UUIDs of the physical volumes that the devices file has refused.
	unlisted map[string]bool
}

// hostSettings returns the host's settings, which it reads again once their files have changed.
func (r *Runner) hostSettings(ctx context.Context) (lvmconf.Settings, error) {
	var stamp string
	for _, name := range []string{"lvm.conf", "lvmlocal.conf"} {
		if info, err := os.Stat(r.visible(filepath.Join(hostConfigDir(), name))); err == nil {
			stamp += fmt.Sprintln(name, info.Size(), info.ModTime().UnixNano())
		}
	}
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	if r.host.settings != nil && r.host.stamp == stamp {
		return r.host.settings, nil
	}
	out, err := r.run(ctx, call{args: []string{"lvmconfig", "--typeconfig", "current", "--mergedconfig"}, hostConfig: true})
	if err != nil {
		return nil, err
	}
	r.host.settings = lvmconf.Parse(string(out))
	r.host.stamp = stamp
	return r.host.settings, nil
}

// devicesFile returns the text of the file that lists the disks which the host's lvm2 may use.
// RHEL 9 uses one without saying so in lvm.conf, so a file counts unless it is turned off.
func (r *Runner) devicesFile(settings lvmconf.Settings) (text string, used bool) {
	name := "system.devices"
	if _, set := settings["devices/devicesfile"]; set {
		name = settings.Text("devices/devicesfile")
	}
	if name == "" || settings["devices/use_devicesfile"] == "0" {
		return "", false
	}
	content, err := os.ReadFile(r.visible(filepath.Join(hostConfigDir(), "devices", name)))
	return string(content), err == nil
}

func (r *Runner) editDevicesFile(ctx context.Context, flag, device string) error {
	_, err := r.run(ctx, call{args: []string{"lvmdevices", "--yes", "--config", "devices/use_devicesfile=1", flag, device}, hostConfig: true})
	return err
}

// followInDevicesFile lists a disk that a command has just labelled, or drops one that it has released.
// Only the host's own commands need this, so a failure stops nothing.
func (r *Runner) followInDevicesFile(ctx context.Context, args []string) {
	flag := map[string]string{"pvcreate": "--adddev", "pvremove": "--deldev"}[args[0]]
	if flag == "" {
		return
	}
	settings, err := r.hostSettings(ctx)
	if _, used := r.devicesFile(settings); err == nil && used {
		err = r.editDevicesFile(ctx, flag, args[len(args)-1])
	}
	if err != nil {
		r.options.Logger.Warn("cannot update the host's lvm2 devices file", "error", err)
	}
}

// completeDevicesFile lists the disks of this node's volume groups that the file lacks, trying each once.
func (r *Runner) completeDevicesFile(ctx context.Context, listed string, report *Report) []*v1.Warning {
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	var warnings []*v1.Warning
	for _, vg := range report.VGs {
		if own := tags.DecodeGroup(vg.Tags); own.Cluster == "" || own.Node != r.options.Node {
			continue
		}
		for _, pv := range vg.PVs {
			if pv.Path == "" || strings.Contains(listed, "PVID="+strings.ReplaceAll(pv.UUID, "-", "")) {
				continue
			}
			if !r.host.unlisted[pv.UUID] {
				err := r.editDevicesFile(ctx, "--adddev", pv.Path)
				if err == nil {
					continue
				}
				r.options.Logger.Warn("cannot update the host's lvm2 devices file", "error", err)
				r.host.unlisted[pv.UUID] = ctx.Err() == nil
			}
			warnings = append(warnings, &v1.Warning{Reason: "NotInDevicesFile", Message: fmt.Sprintf(
				"the host's own lvm2 does not see %[1]s of volume group %[2]s; run `lvmdevices --adddev %[1]s` on the node", pv.Path, vg.Name)})
		}
	}
	return warnings
}

// checkHost keeps the host's devices file complete, and returns what is amiss with the host's own lvm2.
func (r *Runner) checkHost(ctx context.Context, report *Report) []*v1.Warning {
	settings, err := r.hostSettings(ctx)
	if err != nil {
		return []*v1.Warning{{Reason: "HostConfigUnreadable", Message: "the host's lvm.conf cannot be read; check it with `lvmconfig --validate`: " + err.Error()}}
	}
	if listed, used := r.devicesFile(settings); used {
		return r.completeDevicesFile(ctx, listed, report)
	}
	if r.options.NoActivation || !udev.Node.Running() || !udev.Node.HasRules("69-*lvm*.rules") {
		return nil
	}
	return settings.TenantWarnings()
}
