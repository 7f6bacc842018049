package view_test

import (
	"strings"
	"testing"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

// Someone who replaces a disk waits for "100% in sync" before they pull the next.
func TestOnlyWholeArraysAreFullyInSync(t *testing.T) {
	for want, raid := range map[string]*v1.RaidStatus{
		"100% in sync":          {SyncPercent: 100},
		"99% in sync":           {SyncPercent: 99.7},
		"degraded":              {SyncPercent: 100, Degraded: true},
		"degraded, 40% in sync": {SyncPercent: 40, Degraded: true},
	} {
		text := view.DescribeNode(&v1.Node{VolumeGroups: []*v1.VolumeGroup{{Raid: raid}}}, nil, nil, time.Now())
		_, rest, _ := strings.Cut(text, "RAID:")
		if got, _, _ := strings.Cut(strings.TrimSpace(rest), "\n"); got != want {
			t.Errorf("{%v} reads %q, want %q", raid, got, want)
		}
	}
}
