package growth

import (
	"math"
	"strings"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/internal/spec"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumeapi"
)

func TestDecisions(t *testing.T) {
	const mi, gi = quantity.Mi, quantity.Gi
	use := func(s *situation) *v1.FilesystemUse { return s.volume.Space.Filesystem }
	for name, c := range map[string]struct {
		change func(*situation)
		want   decision
	}{
		"at the threshold":    {func(*situation) {}, decision{size: 12 * gi, reason: reasonGrown, message: "80% full, so the claim grows from 10Gi to 12Gi"}},
		"below the threshold": {func(s *situation) { use(s).UsedBytes -= mi }, decision{}},
		"not mounted":         {func(s *situation) { s.volume.Space = nil }, decision{}},
		"a step is rounded up to extents": {
			func(s *situation) { s.policy.StepPercent, s.policy.StepBytes = 0, mi },
			decision{size: 10*gi + 4*mi, reason: reasonGrown},
		},
		"a vast step ends at the limit, rounded down": {
			func(s *situation) {
				s.policy.StepPercent, s.policy.StepBytes, s.policy.Limit = 0, math.MaxInt64-1, 11*gi+3*mi
			},
			decision{size: 11 * gi, reason: reasonGrown, message: "which is its limit"},
		},
		"less than an extent below the limit":           {func(s *situation) { s.policy.Limit = 10*gi + 3*mi }, decision{reason: reasonLimit}},
		"above the limit":                               {func(s *situation) { s.policy.Limit = gi }, decision{reason: reasonLimit, message: "it has 10Gi, and its limit is 1Gi"}},
		"a file system's least size is above the limit": {func(s *situation) { s.room.Least = 21 * gi }, decision{reason: reasonLimit}},
		"room for part of a step": {
			func(s *situation) { s.room.Free = gi + mi },
			decision{size: 11 * gi, reason: reasonGrown, message: `takes all that is free in class "fast" on n1`},
		},
		"no room": {func(s *situation) { s.room.Free = 0 }, decision{reason: reasonBlocked, message: `2Gi more wanted, 0 free in class "fast" on n1`, again: true}},
		"an obstacle": {
			func(s *situation) { s.room = volumeapi.Headroom{Obstacle: "its pool is full"} },
			decision{reason: reasonBlocked, message: "its pool is full", again: true},
		},
		"an obstacle that is about to end": {func(s *situation) { s.room = volumeapi.Headroom{Obstacle: "waiting", Passing: true} }, decision{again: true}},
		"an old agent": {
			func(s *situation) {
				s.volume.Space, s.room = nil, volumeapi.Headroom{Obstacle: "upgrade node n1 first", Outdated: true}
			},
			decision{reason: reasonBlocked, message: "upgrade node n1 first"},
		},
		"the volume has yet to follow the claim":       {func(s *situation) { s.requested = 12 * gi }, decision{message: "has yet to grow to the 12Gi", again: true}},
		"the figure is from before the last expansion": {func(s *situation) { use(s).VolumeBytes -= 4 * mi }, decision{message: "has yet to fill"}},
	} {
		s := situation{
			policy: spec.Growth{ThresholdPercent: 80, StepPercent: 20, Limit: 20 * gi}, requested: 10*gi - mi, room: volumeapi.Headroom{Free: 100 * gi, Unit: 4 * mi},
			volume: &v1.Volume{SizeBytes: 10 * gi, DeviceClass: "fast", Node: "n1", Space: &v1.Space{
				Filesystem: &v1.FilesystemUse{SizeBytes: 9900 * mi, UsedBytes: 7600 * mi, AvailableBytes: 1900 * mi, VolumeBytes: 10 * gi},
			}},
		}
		c.change(&s)
		got := decide(s)
		if got.size != c.want.size || got.reason != c.want.reason || got.again != c.want.again || !strings.Contains(got.message, c.want.message) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
