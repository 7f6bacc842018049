package engine

import (
	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/iostat"
)

func (e *Engine) ioMeter() iostat.Meter {
	host, _ := e.cfg.Host.(iostat.Host)
	return iostat.Meter{Host: host, Volumes: e.published.Volumes}
}

// sampleIO answers an IoQuery beside the queue of orders, since a busy node is the one that people look at.
func (s *Session) sampleIO(query *agentv1.Query) {
	request := s.stream.Unqueued(query)
	s.samplers.Go(func() {
		sample, err := s.e.ioMeter().Sample(request.Context(), min(query.GetIo().GetInterval().AsDuration(), api.MaxIOInterval))
		answer := &agentv1.Answer{Io: sample}
		if err != nil {
			answer.Problem = &agentv1.Problem{Reason: api.UnsampledFailed, Message: err.Error()}
		}
		request.Answer(answer)
	})
}
