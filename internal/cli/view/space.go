package view

import (
	"cmp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// Unknown stands for a figure that nobody has measured.
const Unknown = "unknown"

// Bytes writes a size that may be unknown.
func Bytes(bytes *int64) string {
	if bytes == nil {
		return Unknown
	}
	return quantity.Format(*bytes)
}

// SpaceOf returns what a volume or a snapshot holds. It is never nil.
func SpaceOf(holder interface{ GetSpace() *v1.Space }) *v1.Space {
	return cmp.Or(holder.GetSpace(), &v1.Space{})
}

// Mapped returns what a volume has mapped, or nil. An older control plane gives only used_bytes, and zero for unknown.
func Mapped(v *v1.Volume) *int64 {
	if mapped := SpaceOf(v).MappedBytes; mapped != nil || v.GetUsedBytes() == 0 {
		return mapped
	}
	return new(v.GetUsedBytes())
}

func inPool(mapped, exclusive *int64) string {
	switch {
	case mapped == nil:
		return Unknown
	case exclusive == nil:
		return Bytes(mapped) + "; how much of that it shares is unknown"
	}
	return Bytes(mapped) + ", of which deleting it frees " + Bytes(exclusive)
}

func filesystemUse(v *v1.Volume) string {
	if use := v.GetSpace().GetFilesystem(); use != nil {
		return share(use.GetUsedBytes(), use.GetSizeBytes())
	}
	return when(v.GetFsType() != "", Unknown)
}

// UntilFull writes how long a pool takes to fill, or "" if it is not on its way there.
func UntilFull(t *v1.PoolTrend) string {
	if t == nil || t.SecondsUntilFull == nil {
		return ""
	}
	return duration.HumanDuration(time.Duration(t.GetSecondsUntilFull()) * time.Second)
}

// Trend completes "the pool is".
func Trend(pool *v1.PoolStatus) string {
	t := pool.GetTrend()
	switch rate := t.GetBytesPerHour(); {
	case t == nil:
		return Unknown
	case rate == 0:
		return "steady"
	case rate < 0:
		return "emptying by " + quantity.Format(-rate) + " an hour"
	default:
		return "filling by " + quantity.Format(rate) + " an hour" + when(UntilFull(t) != "", ", and will be full in "+UntilFull(t))
	}
}

func poolWarnings(pool *v1.PoolStatus) string {
	var messages []string
	for _, w := range pool.GetWarnings() {
		messages = append(messages, w.GetMessage())
	}
	return strings.Join(messages, "; ")
}

func freeSpace(node string) string {
	return "add a disk, or see what holds the space: lvmplane space --node " + node
}
