// Package iostat turns the kernel's I/O counters into the traffic of volumes, for the
// leader and for Prometheus. It reads them only when it is asked, and runs no lvm process.
package iostat

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode"
)

// Host is a machine that counts I/O.
type Host interface {
	// CountIO returns the counters of those of the devices that are active, by path, and when they were read.
	CountIO(devices []string) (map[string]Counters, time.Time, error)
}

// Counters is what a device has served since it was activated.
type Counters struct {
	Read, Write Totals
	// InFlight counts the requests that have not ended.
	InFlight uint32
}

// Totals sums the requests in one direction.
type Totals struct {
	Requests, Bytes uint64
	// Milliseconds has 32 bits in the kernel too, so on a busy device it wraps within days.
	Milliseconds uint32
}

// since returns what has been added to earlier totals, or nil if the count has begun again.
func (t Totals) since(earlier Totals) *agentv1.Traffic {
	if t.Requests < earlier.Requests || t.Bytes < earlier.Bytes {
		return nil
	}
	return &agentv1.Traffic{Requests: t.Requests - earlier.Requests, Bytes: t.Bytes - earlier.Bytes, Milliseconds: t.Milliseconds - earlier.Milliseconds}
}

// Meter measures one node's volumes.
type Meter struct {
	// Host is nil for a machine that counts nothing.
	Host Host
	// Volumes returns the node's volumes and snapshots from memory.
	Volumes func() []csinode.Volume
}

// reading is one active volume's counters.
type reading struct {
	Counters
	identity *agentv1.Identity
}

// read returns the readings by id.
func (m Meter) read() (map[string]reading, time.Time, error) {
	if m.Host == nil {
		return nil, time.Time{}, errors.New("this host has no I/O counters")
	}
	identities := map[string]*agentv1.Identity{}
	var devices []string
	for _, v := range m.Volumes() {
		if identity := v.LV.GetIdentity(); !identity.GetSnapshot() {
			identities[v.Device] = identity
			devices = append(devices, v.Device)
		}
	}
	counted, at, err := m.Host.CountIO(devices)
	readings := make(map[string]reading, len(counted))
	for device, counters := range counted {
		readings[identities[device].GetId()] = reading{counters, identities[device]}
	}
	return readings, at, err
}

// Sample returns the traffic of the volumes that are active from now until an interval has passed.
func (m Meter) Sample(ctx context.Context, interval time.Duration) (*agentv1.IoSample, error) {
	before, start, err := m.read()
	if err != nil {
		return nil, err
	}
	if err := retry.Sleep(ctx, interval); err != nil {
		return nil, err
	}
	after, end, err := m.read()
	if err != nil {
		return nil, err
	}
	sample := &agentv1.IoSample{Elapsed: durationpb.New(end.Sub(start))}
	for id, now := range after {
		then, wasActive := before[id]
		read, write := now.Read.since(then.Read), now.Write.since(then.Write)
		if wasActive && read != nil && write != nil {
			sample.Volumes = append(sample.Volumes, &agentv1.VolumeTraffic{Id: id, Read: read, Write: write, InFlight: now.InFlight})
		}
	}
	return sample, nil
}
