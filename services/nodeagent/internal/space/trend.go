package space

import (
	"math"
	"slices"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
)

// These count scan intervals.
const (
	trendWindow      = 60
	trendKnown       = 5
	trendEstablished = 30
)

// horizon is the longest time until full that is given.
const horizon = 365 * 24 * time.Hour

type sample struct {
	at   time.Time
	used int64
}

// history is a pool's recent use, oldest first.
type history []sample

// add takes at most two samples an interval, so that a burst of scans does not outweigh the rest.
func (h history) add(s sample, interval time.Duration) history {
	if len(h) > 0 && s.at.Sub(h[len(h)-1].at) < interval/2 {
		return h
	}
	return append(slices.DeleteFunc(h, func(old sample) bool { return s.at.Sub(old.at) > trendWindow*interval }), s)
}

// trend fits a line to the samples, for a pool with this much room left. It is nil while they cover too little time.
func (h history) trend(room int64, interval time.Duration) *v1.PoolTrend {
	if len(h) < 2 {
		return nil
	}
	first, last := h[0], h[len(h)-1]
	span := last.at.Sub(first.at)
	if span < trendKnown*interval {
		return nil
	}
	var sumX, sumY, sumXX, sumXY float64
	for _, s := range h {
		x, y := s.at.Sub(first.at).Hours(), float64(s.used-first.used)
		sumX, sumY, sumXX, sumXY = sumX+x, sumY+y, sumXX+x*x, sumXY+x*y
	}
	n := float64(len(h))
	t := &v1.PoolTrend{BytesPerHour: int64(math.Round((n*sumXY - sumX*sumY) / (n*sumXX - sumX*sumX)))}
	if t.GetBytesPerHour() <= 0 {
		return t
	}
	if seconds := float64(max(room, 0)) / float64(t.GetBytesPerHour()) * time.Hour.Seconds(); seconds <= horizon.Seconds() {
		t.SecondsUntilFull = new(int64(math.Round(seconds)))
	}
	early, late := h[len(h)/3], h[2*len(h)/3]
	t.Established = span >= trendEstablished*interval && first.used < early.used && early.used < late.used && late.used < last.used
	return t
}
