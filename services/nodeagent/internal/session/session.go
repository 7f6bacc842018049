// Package session holds what lasts as long as one stream to a leader: the orders
// and queries that have come, and the messages that have yet to go.
package session

import (
	"context"
	"sync"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/published"
)

// Session is safe for concurrent use.
type Session struct {
	ctx    context.Context
	cancel context.CancelFunc
	ready  chan struct{}
	feed   *published.Feed

	mu sync.Mutex
	// inbox holds the requests that Accept has not returned yet, and orders the latest for each id.
	inbox  []*Request
	orders map[string]*Request
	// reporting is set once no command from before the session can change the published state.
	reporting bool
	results   []*agentv1.Result
	outbox    []*agentv1.SyncRequest
	confirms  map[uint64]chan *agentv1.Confirmation
	confirmID uint64
	// storeCalls holds where the answer to each StoreRequest goes.
	storeCalls  map[uint64]chan *agentv1.StoreResponse
	storeCallID uint64
}

// Request is an order or a query.
type Request struct {
	Order *agentv1.Order
	Query *agentv1.Query

	session *Session
	ctx     context.Context
	end     context.CancelFunc
	// reported is guarded by session.mu.
	reported *agentv1.Problem
}

// Session returns the session that the request came on.
func (r *Request) Session() *Session { return r.session }

// Context ends when the request has been answered, replaced or settled, or its session is closed.
func (r *Request) Context() context.Context { return r.ctx }

// New starts a session that reports this state, and lasts no longer than life.
func New(life context.Context, state *published.State) *Session {
	s := &Session{ready: make(chan struct{}, 1), orders: map[string]*Request{}, confirms: map[uint64]chan *agentv1.Confirmation{}}
	s.storeCalls = map[uint64]chan *agentv1.StoreResponse{}
	s.ctx, s.cancel = context.WithCancel(life)
	s.feed = state.Follow(s.notify)
	return s
}

// Close ends the session and its requests.
func (s *Session) Close() {
	s.cancel()
	s.feed.Close()
}

// Receive takes the orders, the query or the answer in a message. It reports whether there is something new to do.
func (s *Session) Receive(message *agentv1.SyncResponse) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch m := message.GetMessage().(type) {
	case *agentv1.SyncResponse_Desired:
		for _, id := range m.Desired.GetSettled() {
			s.forget(id)
		}
		for _, order := range m.Desired.GetOrders() {
			if last := s.orders[order.GetId()]; last == nil || last.Order.GetSerial() < order.GetSerial() {
				s.forget(order.GetId())
				s.orders[order.GetId()] = s.add(&Request{Order: order})
			}
		}
	case *agentv1.SyncResponse_Query:
		s.add(&Request{Query: m.Query})
	case *agentv1.SyncResponse_Confirmation:
		if answer := s.confirms[m.Confirmation.GetId()]; answer != nil {
			delete(s.confirms, m.Confirmation.GetId())
			answer <- m.Confirmation
		}
	case *agentv1.SyncResponse_Store:
		s.storeAnswered(m.Store)
	}
	return len(s.inbox) > 0
}

func (s *Session) add(r *Request) *Request {
	s.inbox = append(s.inbox, s.own(r))
	return r
}

func (s *Session) own(r *Request) *Request {
	r.session = s
	r.ctx, r.end = context.WithCancel(s.ctx)
	return r
}

// Unqueued returns the request for a query that the caller answers itself, in place of giving it to Receive.
func (s *Session) Unqueued(query *agentv1.Query) *Request { return s.own(&Request{Query: query}) }

func (s *Session) forget(id string) {
	if r := s.orders[id]; r != nil {
		r.end()
		delete(s.orders, id)
	}
}

// Accept returns the requests that have come since it was last called, oldest first.
func (s *Session) Accept() []*Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	inbox := s.inbox
	s.inbox = nil
	return inbox
}

// Order returns the order for an id that the leader has not settled, or nil.
func (s *Session) Order(id string) *agentv1.Order {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.orders[id]; r != nil {
		return r.Order
	}
	return nil
}
