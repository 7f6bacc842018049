// Package content finds out whether a volume that no pod has had holds data. It changes nothing.
package content

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/blockdev"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/fingerprint"
	"github.com/lvmplane/lvmplane/services/nodeagent/tool"
)

// Kind is what a volume holds that no pod has had.
type Kind int

const (
	// None is a thin volume without blocks, or a thick one that reads as zeros.
	None Kind = iota
	// Leftover is what earlier users of its extents, or an unfinished format, left.
	Leftover
	// Data was written to this volume, by someone who activated it by hand.
	Data
	// Mixed is data, with signatures that may be leftovers.
	Mixed
	// Unknown may be data or leftovers: the volume has no fingerprint.
	Unknown
)

// Inspect finds out whether a volume has been written to since it was made, when it had the fingerprint then, if any.
func Inspect(ctx context.Context, device blockdev.Device, thin bool, then fingerprint.Fingerprint) (Kind, error) {
	if thin && then == "" { // one that was thick has brought its extents' old bytes along
		return inspectThin(ctx, device)
	}
	size, err := device.Size()
	if err != nil {
		return Unknown, err
	}
	now, err := fingerprint.Take(device.Path(), 0, cmp.Or(then.Size(), size))
	switch {
	case err != nil:
		return Unknown, err
	case now.Zeros() && (now == then || then.Size() == 0):
		return None, nil
	case now == then:
		return Leftover, nil
	case then.Zeros():
		return Data, nil
	case then.Size() > 0:
		return Mixed, nil
	}
	return Unknown, nil
}

// inspectThin asks the pool, which knows of every write.
func inspectThin(ctx context.Context, device blockdev.Device) (Kind, error) {
	out, err := tool.Run(ctx, "dmsetup", "status", "--", device.MappedName())
	if err != nil {
		return Unknown, err
	}
	// The start, the length, the target, the mapped sectors and the highest of them.
	switch fields := strings.Fields(out); {
	case len(fields) != 5 || fields[2] != "thin":
		return Unknown, fmt.Errorf("its thin device has the status %q", strings.TrimSpace(out))
	case fields[3] == "0":
		return None, nil
	}
	return Data, nil
}
