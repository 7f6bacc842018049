package lvmconf

import (
	"regexp"
	"slices"
	"strings"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
)

// accepts reports whether the global filter lets a device through. The first pattern that matches decides.
func (s Settings) accepts(device string) bool {
	for _, pattern := range s.List("devices/global_filter") {
		if len(pattern) < 3 {
			continue
		}
		// A pattern is "a" or "r", and an expression between two delimiters.
		if matched, _ := regexp.MatchString(pattern[2:len(pattern)-1], device); matched {
			return pattern[0] == 'a'
		}
	}
	return true
}

// TenantWarnings is for a host with no devices file, whose udev hands each new physical volume to its lvm2.
func (s Settings) TenantWarnings() []*v1.Warning {
	_, restricted := s["activation/auto_activation_volume_list"]
	if _, set := s["activation/volume_list"]; set || restricted || s["global/event_activation"] == "0" {
		return nil
	}
	var cures []string
	// Kubelet attaches a loop device to each block volume.
	if slices.ContainsFunc([]string{"/dev/loop0", "/dev/loop9", "/dev/loop123"}, s.accepts) {
		cures = append(cures, `put "r|^/dev/loop|" first in devices/global_filter`)
	}
	if s["devices/scan_lvs"] == "1" && s.accepts("/dev/dm-9") && s.accepts("/dev/mapper/vg-lv") {
		cures = append(cures, "set devices/scan_lvs to 0")
	}
	if len(cures) == 0 {
		return nil
	}
	return []*v1.Warning{{Reason: "HostActivatesTenants", Message: "the host's lvm2 would activate a volume group that a pod makes in its block volume, " +
		"which then cannot be unstaged; in the host's /etc/lvm/lvm.conf, " + strings.Join(cures, ", and ")}}
}
