package engine

import (
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/session"
)

// reregisterTime is how long Probe fails: long enough for the registrar to see it.
const reregisterTime = 3 * time.Second

// Session is the engine's side of one stream to a leader. Nothing that the leader
// sent outlives it, but for running jobs and the offline config, which keeps pools from filling.
type Session struct {
	e      *Engine
	stream *session.Session
	// samplers are the IoQuery answers that are being measured.
	samplers sync.WaitGroup
}

// Attach starts a session, and the last one must be closed. A new store counts
// generations from the start.
func (e *Engine) Attach(newStore bool) *Session {
	e.mu.Lock()
	defer e.mu.Unlock()
	if newStore && e.applied != 0 {
		e.applied = 0
		e.remember()
		e.published.EditStatus(func(status *agentv1.NodeStatus) { status.AppliedGeneration = 0 })
	}
	e.session = session.New(e.life, e.published)
	e.wake()
	return &Session{e: e, stream: e.session}
}

// Close drops the session's orders. Jobs go on, until the next leader has no order for them.
func (s *Session) Close() {
	s.stream.Close()
	s.samplers.Wait()
	s.e.mu.Lock()
	defer s.e.mu.Unlock()
	s.e.session = nil
	s.e.setConfig(offlineConfig(s.e.config))
}

// Receive takes a message from the leader. It does not block.
func (s *Session) Receive(message *agentv1.SyncResponse) {
	if query := message.GetQuery(); query.GetIo() != nil {
		s.sampleIO(query)
		return
	}
	e := s.e
	e.mu.Lock()
	defer e.mu.Unlock()
	if config := message.GetDesired().GetConfig(); config != nil {
		e.setConfig(config)
	}
	if _, ok := message.GetMessage().(*agentv1.SyncResponse_Reregister); ok {
		e.notReadyUntil = time.Now().Add(reregisterTime)
	}
	if pending := s.stream.Receive(message); pending {
		e.wake()
	}
	if message.GetDesired() != nil {
		e.jobs.SetOrders(s.stream.Order)
	}
}

// Ready gets a value when Take may have something.
func (s *Session) Ready() <-chan struct{} { return s.stream.Ready() }

// Take returns the messages for the leader: the whole state at first, then what has changed.
func (s *Session) Take() []*agentv1.SyncRequest { return s.stream.Take() }

// offlineConfig returns the part of a config that holds without a leader.
func offlineConfig(config *agentv1.Config) *agentv1.Config {
	if config == nil {
		return nil
	}
	config = proto.CloneOf(config)
	config.RemoveGroups = nil
	if config.GetMode() == agentv1.Mode_MODE_MANAGE {
		config.Mode = agentv1.Mode_MODE_HOLD
	}
	for _, group := range config.GetGroups() {
		group.TakeDisks = nil
	}
	return config
}

// setConfig needs mu.
func (e *Engine) setConfig(config *agentv1.Config) {
	if proto.Equal(e.config, config) {
		return
	}
	e.config = config
	e.configChanged = true
	e.remember()
	e.wake()
}

// remember needs mu.
func (e *Engine) remember() {
	if e.cfg.Remember != nil {
		e.cfg.Remember(offlineConfig(e.config), e.applied)
	}
}
