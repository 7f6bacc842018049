package mirror

import (
	"context"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/retry"
)

const (
	figuresInterval = 5 * time.Second
	// figuresRest is how many times as long as a listing took the next one waits, which spares the leader of a large cluster.
	figuresRest = 20
)

// refreshFigures lists the volumes and snapshots again while somebody looks, since no watch sends a change in their use alone.
func (m *Mirror) refreshFigures(ctx context.Context) {
	var seen uint64
	for pause := figuresInterval; retry.Sleep(ctx, pause) == nil; {
		pause = figuresInterval
		if reads := m.reads.Load(); reads != seen {
			start := time.Now()
			relist(ctx, m, m.client.VolumeSource(nil), &m.state.Volumes)
			relist(ctx, m, m.client.SnapshotSource(nil), &m.state.Snapshots)
			seen, pause = reads, min(max(pause, figuresRest*time.Since(start)), 2*time.Minute)
		}
	}
}

// relist takes each listed item in place of the mirror's, unless the watch has brought another since the listing began.
func relist[T interface {
	comparable
	proto.Message
}](ctx context.Context, m *Mirror, source client.Source[T], into *Collection[T]) {
	m.mu.RLock()
	before := maps.Clone(into.Items)
	m.mu.RUnlock()
	for page, err := range source.Pages(ctx) {
		if err != nil {
			return // The probe or the watch says why.
		}
		m.update(func() (changed bool) {
			for _, item := range page {
				key := source.Key(item)
				if known, ok := into.Items[key]; ok && known == before[key] && !proto.Equal(known, item) {
					into.Items[key], changed = item, true
				}
			}
			return changed
		})
	}
}
