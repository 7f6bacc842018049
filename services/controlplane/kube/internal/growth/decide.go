package growth

import (
	"fmt"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/internal/spec"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumeapi"
)

// The reasons of the events.
const (
	reasonGrown   = "Grown"
	reasonInvalid = "GrowthInvalid"
	reasonCapped  = "GrowthLimitCapped"
	reasonLimit   = "GrowthLimitReached"
	reasonBlocked = "GrowthBlocked"
)

// situation is a claim that is to grow by itself, and its volume.
type situation struct {
	policy    spec.Growth
	requested int64
	volume    *v1.Volume
	room      volumeapi.Headroom
}

// decision is what to do about a claim. The zero value is nothing.
type decision struct {
	// size, unless it is zero, is what the claim is to ask for, and message then says so.
	size int64
	// reason is that of an event. Without one, message is only for those who ask.
	reason, message string
	// again is set if the matter may change with no new figure and no change to the claim.
	again bool
}

func decide(s situation) decision {
	use, size := s.volume.GetSpace().GetFilesystem(), s.volume.GetSizeBytes()
	// As df does, this leaves out the blocks that are kept for root.
	usable := use.GetUsedBytes() + use.GetAvailableBytes()
	switch {
	case s.room.Outdated:
		return decision{reason: reasonBlocked, message: s.room.Obstacle}
	case usable <= 0:
		return decision{again: s.room.Passing}
	}
	percent := int64(float64(use.GetUsedBytes()) * 100 / float64(usable))
	full := fmt.Sprintf("The file system is %d%% full", percent)
	switch {
	case percent < s.policy.ThresholdPercent:
		return decision{}
	case s.requested > size:
		return decision{message: fmt.Sprintf("%s, and the volume has yet to grow to the %s that the claim asks for", full, quantity.Format(s.requested)), again: true}
	case use.GetVolumeBytes() < size:
		// The figure is from before the last expansion, whoever asked for that.
		return decision{message: fmt.Sprintf("%s, and has yet to fill the %s of its volume", full, quantity.Format(size))}
	}
	return s.step(size, full)
}

// step decides how far a volume that is too full grows.
func (s situation) step(size int64, full string) decision {
	unit := max(s.room.Unit, 1)
	limit := s.policy.Limit / unit * unit
	least := quantity.RoundUp(max(size+1, s.room.Least), unit)
	fits := (size + s.room.Free) / unit * unit
	switch {
	case least > limit:
		return decision{reason: reasonLimit, message: fmt.Sprintf("%s, and the claim grows no further: it has %s, and its limit is %s", full, quantity.Format(size), quantity.Format(s.policy.Limit))}
	case s.room.Passing:
		return decision{message: full + ", and the claim is " + s.room.Obstacle, again: true}
	case s.room.Obstacle != "":
		return decision{reason: reasonBlocked, message: full + ", and " + s.room.Obstacle, again: true}
	}
	wanted := max(least, quantity.RoundUp(size+min(s.policy.Step(size), limit-size), unit))
	place := fmt.Sprintf("in class %q on %s", s.volume.GetDeviceClass(), s.volume.GetNode())
	if least > fits {
		return decision{reason: reasonBlocked, again: true, message: fmt.Sprintf("%s, and the volume cannot grow: %s more wanted, %s free %s", full, quantity.Format(wanted-size), quantity.Format(s.room.Free), place)}
	}
	d := decision{size: min(wanted, fits), reason: reasonGrown}
	d.message = fmt.Sprintf("%s, so the claim grows from %s to %s", full, quantity.Format(size), quantity.Format(d.size))
	switch d.size {
	case limit:
		d.message += ", which is its limit"
	case fits:
		d.message += ", which takes all that is free " + place
	}
	return d
}
