// Package agents is the leader's end of the agents' streams: what is waiting to
// be sent, reports that come in parts, and requests that wait for an answer.
package agents

import (
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/internal/protoequal"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
)

const (
	// ordersPerMessage bounds one Desired.
	ordersPerMessage = 500
	// backlog is how many messages an agent may leave unread before its stream is ended.
	backlog = 4096
)

// Session is one stream of one agent. It is used under the leader's lock.
type Session struct {
	node        string
	hadPosition bool
	synced      bool
	// config is the latest that has been put in a batch for it.
	config *agentv1.Config
	// staged is sent once the batch in flight is committed.
	staged *agentv1.Desired

	orders    map[string]*Request
	queries   map[uint64]*Request
	lastQuery uint64

	// outbox is never waited on, so a stuck agent holds up nobody.
	outbox []*agentv1.SyncResponse
	posted chan struct{}
	// ended is closed, with err set, when the stream is to end.
	ended chan struct{}
	err   error
}

// Request is a query or a one-shot order that a caller is waiting on. It lasts no
// longer than its caller or its stream, so it is never sent twice.
type Request struct {
	// Done is closed when there is an answer or a result, or the stream has ended.
	Done   chan struct{}
	Answer *agentv1.Answer
	Result *agentv1.Result
}

// NewSession returns the session that a Hello opens.
func NewSession(hello *agentv1.Hello) *Session {
	return &Session{
		node:        hello.GetNode(),
		hadPosition: hello.GetPosition().GetIncarnation() != "",
		orders:      map[string]*Request{}, queries: map[uint64]*Request{},
		posted: make(chan struct{}, 1), ended: make(chan struct{}),
	}
}

// HadPosition reports whether the agent had saved a position in some store's history.
func (s *Session) HadPosition() bool { return s.hadPosition }

// Synced reports whether the agent has reported its whole state. Only then is it told anything. It is false for nil.
func (s *Session) Synced() bool { return s != nil && s.synced }

// MarkSynced records that the agent has reported its whole state.
func (s *Session) MarkSynced() { s.synced = true }

// Open reports whether the stream has not been ended. It is false for nil.
func (s *Session) Open() bool { return s != nil && s.err == nil }

// Send queues a message.
func (s *Session) Send(message *agentv1.SyncResponse) {
	if len(s.outbox) >= backlog {
		s.End(status.Error(codes.ResourceExhausted, "the agent is not reading its stream"))
	}
	if s.err != nil {
		return
	}
	s.outbox = append(s.outbox, message)
	select {
	case s.posted <- struct{}{}:
	default:
	}
}

// End ends the stream with a gRPC status, unless it has ended.
func (s *Session) End(err error) {
	if s.err == nil {
		s.err, s.outbox = err, nil
		close(s.ended)
	}
}

// TellConfig sends a config once a batch is committed, unless the agent has it.
func (s *Session) TellConfig(b *commit.Batch, config *agentv1.Config) {
	if !protoequal.Encoded(s.config, config) {
		s.config = config
		s.stage(b).Config = config
	}
}

// TellOrder sends an order once a batch is committed.
func (s *Session) TellOrder(b *commit.Batch, order *agentv1.Order) {
	desired := s.stage(b)
	desired.Orders = append(desired.Orders, order)
}

// TellSettled says, once a batch is committed, that an id has no order any more.
func (s *Session) TellSettled(b *commit.Batch, id string) {
	desired := s.stage(b)
	desired.Settled = append(desired.Settled, id)
}

func (s *Session) stage(b *commit.Batch) *agentv1.Desired {
	if s.staged == nil {
		s.staged = &agentv1.Desired{}
		b.AfterCommit(func(sequence uint64) {
			s.sendDesired(s.staged, sequence)
			s.staged = nil
		})
	}
	return s.staged
}

func (s *Session) sendDesired(desired *agentv1.Desired, sequence uint64) {
	post := func(d *agentv1.Desired) {
		d.Sequence = sequence
		s.Send(&agentv1.SyncResponse{Message: &agentv1.SyncResponse_Desired{Desired: d}})
	}
	orders := desired.GetOrders()
	first := min(len(orders), ordersPerMessage)
	desired.Orders = orders[:first]
	post(desired)
	for rest := range slices.Chunk(orders[first:], ordersPerMessage) {
		post(&agentv1.Desired{Orders: rest})
	}
}

// Ask gives a query its id and sends it.
func (s *Session) Ask(query *agentv1.Query) *Request {
	s.lastQuery++
	query.Id = s.lastQuery
	r := &Request{Done: make(chan struct{})}
	s.queries[query.GetId()] = r
	s.Send(&agentv1.SyncResponse{Message: &agentv1.SyncResponse_Query{Query: query}})
	return r
}

// EndQuery gives a query's caller the answer, which is nil if there will be none.
func (s *Session) EndQuery(id uint64, answer *agentv1.Answer) {
	if r := s.queries[id]; r != nil {
		r.Answer = answer
		close(r.Done)
		delete(s.queries, id)
	}
}

// EndQueries tells the callers of all queries that there will be no answer.
func (s *Session) EndQueries() {
	for id := range s.queries {
		s.EndQuery(id, nil)
	}
}

// Order sends a one-shot order once the update is committed, unless it has been ended by then.
func (s *Session) Order(tx *commit.Tx, order *agentv1.Order) *Request {
	r := &Request{Done: make(chan struct{})}
	s.orders[order.GetId()] = r
	tx.AfterCommit(func(sequence uint64) {
		if s.orders[order.GetId()] != nil {
			s.sendDesired(&agentv1.Desired{Orders: []*agentv1.Order{order}}, sequence)
		}
	})
	return r
}

// Orders returns the ids of the one-shot orders that are waited on.
func (s *Session) Orders() []string { return slices.Collect(maps.Keys(s.orders)) }

// EndOrder gives a one-shot order's caller the result, which is nil if there will
// be none. It reports whether there was such an order.
func (s *Session) EndOrder(tx *commit.Tx, id string, result *agentv1.Result) bool {
	r := s.orders[id]
	if r == nil {
		return false
	}
	r.Result = result
	close(r.Done)
	delete(s.orders, id)
	tx.AfterCommit(func(sequence uint64) { s.sendDesired(&agentv1.Desired{Settled: []string{id}}, sequence) })
	return true
}
