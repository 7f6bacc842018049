package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// MoveSource is the leader of one term.
type MoveSource interface {
	ListOperations(context.Context, *v1.ListOperationsRequest) (*v1.ListOperationsResponse, error)
}

// Moves is a prometheus.Collector of the unfinished moves and copies. Only the replica that leads exports them.
type Moves struct {
	current func() MoveSource
	gauges  []gauge[[]*v1.Operation]
}

// NewMoves returns the collector. current returns nil while this replica does not lead.
func NewMoves(current func() MoveSource) *Moves {
	return &Moves{current: current, gauges: []gauge[[]*v1.Operation]{
		newGauge("moves", "Unfinished moves and copies, by step.", []string{"kind", "step"}, func(all []*v1.Operation, emit emit) {
			counts := map[string]float64{}
			for _, op := range all {
				counts[op.GetStep()]++
			}
			for _, step := range []string{api.MoveCopying, api.MoveSwitching, api.MoveSealed, api.MoveCommitted, api.MoveCleaning, api.MoveUndoing} {
				emit(counts[step], step)
			}
		}),
		newGauge("moves_remaining_bytes", "What their current rounds have yet to copy or erase.", []string{"kind"}, func(all []*v1.Operation, emit emit) {
			var bytes int64
			for _, op := range all {
				bytes += op.GetProgress().GetTotalBytes() - op.GetProgress().GetDoneBytes()
			}
			emit(float64(bytes))
		}),
		newGauge("moves_stalled_seconds", "The longest that one of them has gone without progress, unless it waits for its turn.", []string{"kind"}, func(all []*v1.Operation, emit emit) {
			var longest time.Duration
			for _, op := range all {
				if at := op.GetMove().GetAdvanceTime(); at != nil && op.GetReason() != api.TransferQueued {
					longest = max(longest, time.Since(at.AsTime()))
				}
			}
			emit(longest.Seconds())
		}),
	}}
}

// Describe sends every metric that Collect may send.
func (m *Moves) Describe(ch chan<- *prometheus.Desc) { describe(ch, m.gauges) }

// Collect sends the series of both kinds, or none.
func (m *Moves) Collect(ch chan<- prometheus.Metric) {
	source := m.current()
	if source == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	byKind := map[string][]*v1.Operation{}
	for token, more := "", true; more; more = token != "" {
		page, err := source.ListOperations(ctx, &v1.ListOperationsRequest{Filter: &v1.OperationFilter{Unfinished: true}, PageSize: api.DefaultPageSize, PageToken: token})
		if err != nil {
			return
		}
		for _, op := range page.GetOperations() {
			byKind[op.GetKind()] = append(byKind[op.GetKind()], op)
		}
		token = page.GetNextPageToken()
	}
	for _, kind := range []string{api.KindMoveVolume, api.KindCopyVolume} {
		collect(sendTo(ch), m.gauges, byKind[kind], kind)
	}
}
