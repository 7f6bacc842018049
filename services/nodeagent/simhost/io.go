package simhost

import (
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/iostat"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// load is steady traffic that began at some time.
type load struct {
	rates *v1.IoRates
	since time.Time
}

// SetLoad gives a volume steady traffic, or with nil none. Its counters start again, and
// while it has a load it counts as active. SetLoad reports whether the host has the volume.
func (h *Host) SetLoad(id string, rates *v1.IoRates) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, g := range h.groups {
		for _, lv := range g.lvs {
			if tags.DecodeLV(lv.Tags).Identity.GetId() == id {
				lv.load = load{rates, time.Now()}
				return true
			}
		}
	}
	return false
}

// CountIO implements iostat.Host.
func (h *Host) CountIO(devices []string) (map[string]iostat.Counters, time.Time, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now, loads := time.Now(), map[string]load{}
	for _, g := range h.groups {
		for _, lv := range g.lvs {
			if lv.Active || lv.load.rates != nil {
				loads[lvm.DevicePath(g.name, lv.Name)] = lv.load
			}
		}
	}
	counters := map[string]iostat.Counters{}
	for _, device := range devices {
		if l, active := loads[device]; active {
			seconds := now.Sub(l.since).Seconds()
			counters[device] = iostat.Counters{Read: served(l.rates.GetRead(), seconds), Write: served(l.rates.GetWrite(), seconds), InFlight: uint32(l.rates.GetInFlight())}
		}
	}
	return counters, now, nil
}

func served(rate *v1.IoRate, seconds float64) iostat.Totals {
	requests := rate.GetIops() * seconds
	milliseconds := uint64(requests * (rate.GetLatencySeconds() * 1000))
	return iostat.Totals{Requests: uint64(requests), Bytes: uint64(rate.GetBytesPerSecond() * seconds), Milliseconds: uint32(milliseconds)}
}
