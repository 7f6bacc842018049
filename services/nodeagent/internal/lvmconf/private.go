package lvmconf

import (
	"slices"
	"strconv"
	"strings"
)

// Private is what the agent's own lvm.conf depends on.
type Private struct {
	Host                 Settings
	OnHost, NoActivation bool
}

// Text returns the private lvm.conf. Of the host's settings it takes only those
// that two programs on one machine must agree on. The rest, such as filters,
// activation lists and report formats, would change what a command means.
func (p Private) Text(bufferKiB int) string {
	settings := []string{
		// Asynchronous reads cost more to tear down than the command takes.
		"global/use_aio=0",
		"global/io_memory_size=" + strconv.Itoa(bufferKiB),
		"global/use_lvmpolld=0", "global/notify_dbus=0",
		// Each change would write two more copies of the metadata; Backup does it now and then.
		"backup/backup=0", "backup/archive=0",
		"log/report_command_log=0",
		// Forming a pool or an array needs /dev/VG/LV, which udev makes only where the host has lvm2's rules.
		"activation/verify_udev_operations=1",
		"devices/use_devicesfile=0", "devices/obtain_device_list_from_udev=0", "devices/scan_lvs=0",
	}
	shared := []string{
		"global/locking_dir", "global/system_id_source", "global/system_id_file",
		"local/system_id", "local/extra_system_ids", "local/host_id",
		"activation/udev_sync", "activation/udev_rules",
	}
	if p.OnHost {
		shared = append(shared, "activation/monitoring", "global/thin_check_executable", "global/thin_check_options")
	} else {
		// dmeventd would be started inside the container. The agent watches pools itself.
		settings = append(settings, "activation/monitoring=0")
	}
	if p.NoActivation {
		settings = append(settings, "global/activation=0")
	}
	for _, key := range shared {
		if value, ok := p.Host[key]; ok {
			settings = append(settings, key+"="+value)
		}
	}
	slices.Sort(settings)
	out, open := "# Written by lvmplane-nodeagent at each start.\n", ""
	for _, setting := range settings {
		section, rest, _ := strings.Cut(setting, "/")
		if section != open {
			if open != "" {
				out += "}\n"
			}
			out, open = out+section+" {\n", section
		}
		out += "\t" + rest + "\n"
	}
	return out + "}\n"
}
