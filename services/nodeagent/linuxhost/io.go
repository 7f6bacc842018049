package linuxhost

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs/blockdevice"

	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/blockdev"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/iostat"
)

// CountIO implements iostat.Host. It touches no disk, so it answers while one hangs.
func (*Host) CountIO(devices []string) (map[string]iostat.Counters, time.Time, error) {
	const sector = 512 // in these counters, whatever the disk's own
	paths := map[blockdev.Device]string{}
	for _, path := range devices {
		paths[blockdev.At(path)] = path
	}
	proc, err := blockdevice.NewDefaultFS()
	if err != nil {
		return nil, time.Time{}, err
	}
	at := time.Now()
	all, err := proc.ProcDiskstats()
	counters := map[string]iostat.Counters{}
	for _, d := range all {
		if path, ours := paths[blockdev.Device(fmt.Sprintf("%d:%d", d.MajorNumber, d.MinorNumber))]; ours {
			counters[path] = iostat.Counters{
				Read:     iostat.Totals{Requests: d.ReadIOs, Bytes: d.ReadSectors * sector, Milliseconds: uint32(d.ReadTicks)},
				Write:    iostat.Totals{Requests: d.WriteIOs, Bytes: d.WriteSectors * sector, Milliseconds: uint32(d.WriteTicks)},
				InFlight: uint32(d.IOsInProgress),
			}
		}
	}
	return counters, at, err
}
