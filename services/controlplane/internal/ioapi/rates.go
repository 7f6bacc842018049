package ioapi

import (
	"cmp"
	"slices"
	"strings"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// row is one measured volume. Most rows of a fleet never become a message.
type row struct {
	identity *agentv1.Identity
	node     string
	rates
}

type rates struct {
	read, write rate
	inFlight    int64
}

// rate is what passes in a second: requests, their bytes, and the sum of their times.
type rate struct{ requests, bytes, seconds float64 }

func ratesOf(traffic *agentv1.VolumeTraffic, seconds float64) rates {
	of := func(t *agentv1.Traffic) rate {
		return rate{float64(t.GetRequests()) / seconds, float64(t.GetBytes()) / seconds, float64(t.GetMilliseconds()) / 1000 / seconds}
	}
	return rates{of(traffic.GetRead()), of(traffic.GetWrite()), int64(traffic.GetInFlight())}
}

func (r rate) plus(other rate) rate {
	return rate{r.requests + other.requests, r.bytes + other.bytes, r.seconds + other.seconds}
}

func (r rate) latency() float64 {
	if r.requests == 0 {
		return 0
	}
	return r.seconds / r.requests
}

func (r rate) message() *v1.IoRate {
	return &v1.IoRate{Iops: r.requests, BytesPerSecond: r.bytes, LatencySeconds: r.latency()}
}

func (r rates) message() *v1.IoRates {
	return &v1.IoRates{Read: r.read.message(), Write: r.write.message(), InFlight: r.inFlight}
}

// figure returns what an order goes by.
func (r rates) figure(order string) float64 {
	switch order {
	case api.ByThroughput:
		return r.read.bytes + r.write.bytes
	case api.ByLatency:
		return max(r.read.latency(), r.write.latency())
	case api.ByQueue:
		return float64(r.inFlight)
	}
	return r.read.requests + r.write.requests
}

func total(rows []row) *v1.IoRates {
	var sum rates
	for _, r := range rows {
		sum = rates{sum.read.plus(r.read), sum.write.plus(r.write), sum.inFlight + r.inFlight}
	}
	return sum.message()
}

// first sorts the rows, and returns the first of them. A volume whose requests hang comes before those that are idle.
func first(rows []row, order string, limit int) []*v1.VolumeIo {
	slices.SortFunc(rows, func(a, b row) int {
		if order != api.ByName {
			if busier := cmp.Or(cmp.Compare(b.figure(order), a.figure(order)), cmp.Compare(b.inFlight, a.inFlight)); busier != 0 {
				return busier
			}
		}
		return cmp.Or(strings.Compare(a.identity.GetName(), b.identity.GetName()), strings.Compare(a.identity.GetId(), b.identity.GetId()))
	})
	var list []*v1.VolumeIo
	for _, r := range rows[:min(len(rows), limit)] {
		id := r.identity
		list = append(list, &v1.VolumeIo{Id: id.GetId(), Name: id.GetName(), Node: r.node, DeviceClass: id.GetDeviceClass(), Claim: id.GetClaim(), Rates: r.message()})
	}
	return list
}
