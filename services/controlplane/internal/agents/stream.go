package agents

import (
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/inputs"
)

// These bound what one agent can make the leader hold, in all parts of one report.
const (
	maxReportEntries = 200_000
	maxReportBytes   = 256 << 20
)

// Stream is the leader's end of an agent's stream.
type Stream interface {
	Recv() (*agentv1.SyncRequest, error)
	Send(*agentv1.SyncResponse) error
}

// Receiver takes in one message, as an update. The report is set once all of its parts have come.
type Receiver func(tx *commit.Tx, message *agentv1.SyncRequest, report *agentv1.Report)

// Serve moves messages until the session, the call or the term ends. It returns
// the session's gRPC status, or nil if the session has not been ended.
func (s *Session) Serve(ctx context.Context, p *commit.Pipeline, stream Stream, receive Receiver) error {
	go s.read(p, stream, receive)
	s.writeUntilEnd(ctx, p, stream)
	select {
	case <-s.ended:
		return s.err
	default:
		return nil
	}
}

// writeUntilEnd sends from another goroutine, since a send may block. That one lasts only
// while there is something to send, which spares a quiet fleet a stack for each node.
func (s *Session) writeUntilEnd(ctx context.Context, p *commit.Pipeline, stream Stream) {
	written := make(chan struct{}, 1)
	for posted := s.posted; ; {
		select {
		case <-s.ended:
			return
		case <-ctx.Done():
			return
		case <-p.Done():
			return
		case <-written:
			posted = s.posted
		case <-posted:
			posted = nil
			go func() {
				s.write(p, stream)
				written <- struct{}{}
			}()
		}
	}
}

func (s *Session) write(p *commit.Pipeline, stream Stream) {
	var messages []*agentv1.SyncResponse
	p.Locked(func() { messages, s.outbox = s.outbox, nil })
	for _, message := range messages {
		if err := stream.Send(message); err != nil {
			p.Locked(func() { s.End(err) })
			return
		}
	}
}

func (s *Session) read(p *commit.Pipeline, stream Stream, receive Receiver) {
	var parts assembly
	for open := true; open; {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			err = status.Error(codes.Canceled, "the agent closed its stream")
		}
		var report *agentv1.Report
		if err == nil {
			report, err = s.accept(message, &parts)
		}
		open = false
		p.Update(func(tx *commit.Tx) {
			if err != nil {
				s.End(err)
			}
			open = s.Open()
			if open {
				receive(tx, message, report)
			}
		})
	}
}

// accept holds a message to the limits, and returns the report that it completes, if any.
func (s *Session) accept(message *agentv1.SyncRequest, parts *assembly) (report *agentv1.Report, err error) {
	err = inputs.TrimMessage(message)
	if err == nil && message.GetReport() != nil {
		report, err = parts.add(message.GetReport())
	}
	if err != nil {
		return nil, status.Errorf(codes.ResourceExhausted, "node %q sent %v", s.node, err)
	}
	return report, nil
}

// assembly joins the parts of a report.
type assembly struct {
	report *agentv1.Report
	bytes  int
}

// add returns the whole report if this is its last part.
func (a *assembly) add(part *agentv1.Report) (*agentv1.Report, error) {
	if a.report == nil {
		a.report = &agentv1.Report{}
	}
	r := a.report
	if part.GetStatus() != nil {
		r.Status = part.GetStatus()
	}
	r.Volumes = append(r.Volumes, part.GetVolumes()...)
	r.Gone = append(r.Gone, part.GetGone()...)
	r.Results = append(r.Results, part.GetResults()...)
	r.Jobs = append(r.Jobs, part.GetJobs()...)
	a.bytes += proto.Size(part)
	if n := len(r.GetVolumes()) + len(r.GetGone()) + len(r.GetResults()) + len(r.GetJobs()); n > maxReportEntries || a.bytes > maxReportBytes {
		return nil, fmt.Errorf("a report of %d entries and %d bytes; the limits are %d and %d", n, a.bytes, maxReportEntries, maxReportBytes)
	}
	if part.GetMore() {
		return nil, nil
	}
	*a = assembly{}
	return r, nil
}
