// Package ioapi serves IoService. It keeps nothing: each call asks the nodes, and sorts their answers.
package ioapi

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/agents"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodes"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
)

const (
	// patience is how long past the interval a node may take to answer.
	patience     = 3 * time.Second
	defaultLimit = 500
)

// Service implements IoService for one term.
type Service struct {
	pipeline *commit.Pipeline
	volumes  *volumes.Table
	nodes    *nodes.Table
}

// New returns the service.
func New(pipeline *commit.Pipeline, vols *volumes.Table, table *nodes.Table) *Service {
	return &Service{pipeline: pipeline, volumes: vols, nodes: table}
}

// question is a query that one node has been sent.
type question struct {
	*agents.Request
	node    string
	session *agents.Session
	id      uint64
}

// sampling is the state of one call. Its methods need the lock.
type sampling struct {
	call      call.Call
	volumes   *volumes.Table
	matches   func(*volumes.Volume) bool
	questions []question
	rows      []row
	resp      *v1.SampleIoResponse
}

// SampleIo implements IoService.
func (s *Service) SampleIo(ctx context.Context, req *v1.SampleIoRequest) (*v1.SampleIoResponse, error) {
	c := call.New("sample I/O", "")
	interval, err := check(c, req)
	if err != nil {
		return nil, err
	}
	matches, err := volumes.Matcher(volumes.KindVolume, req.GetFilter())
	if err != nil {
		return nil, err
	}
	sample := &sampling{call: c, volumes: s.volumes, matches: matches, resp: &v1.SampleIoResponse{}}
	err = s.pipeline.View(ctx, func() error { return sample.ask(s.nodes, req.GetFilter().GetNode(), interval) })

	late, cancel := context.WithTimeout(ctx, interval+patience)
	defer cancel()
	for _, q := range sample.questions {
		_ = s.pipeline.Await(late, q.Done, "the nodes") // One that is late is listed.
		// The lock is taken for one node at a time, so a fleet's answers hold up no other call.
		s.pipeline.Locked(func() { sample.collect(q) })
	}
	if s.pipeline.Over() {
		return nil, commit.ErrNoLeader()
	}
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}

	resp := sample.resp
	resp.Time, resp.ActiveVolumes = timestamppb.Now(), int32(len(sample.rows))
	resp.Total = total(sample.rows)
	resp.Volumes = first(sample.rows, req.GetOrderBy(), min(cmp.Or(int(req.GetLimit()), defaultLimit), api.MaxIOVolumes))
	slices.SortFunc(resp.UnsampledNodes, func(a, b *v1.UnsampledNode) int { return strings.Compare(a.GetNode(), b.GetNode()) })
	return resp, nil
}

// check returns a request's interval, or what is wrong with the request.
func check(c call.Call, req *v1.SampleIoRequest) (time.Duration, error) {
	interval := api.DefaultIOInterval
	if req.GetInterval() != nil {
		interval = req.GetInterval().AsDuration()
	}
	switch order := req.GetOrderBy(); {
	case interval < api.MinIOInterval || interval > api.MaxIOInterval:
		return 0, c.Invalid("the interval is %s; use %s to %s", interval, api.MinIOInterval, api.MaxIOInterval)
	case order != "" && !slices.Contains(api.IOOrders(), order):
		return 0, c.Invalid("the order %.64q is not one of %s", order, strings.Join(api.IOOrders(), ", "))
	case req.GetLimit() < 0:
		return 0, c.Invalid("the limit is %d; it cannot be negative", req.GetLimit())
	}
	return interval, nil
}

// ask sends the query to each node that has a volume which matches. Only, unless it is empty, must name a node.
func (s *sampling) ask(table *nodes.Table, only string, interval time.Duration) error {
	if only != "" && table.Get(only) == nil {
		return s.call.NotFound("there is no node %.200q; see `lvmplane get nodes`", only)
	}
	for n := range table.All() {
		switch {
		case only != "" && n.Name() != only, !s.hasMatch(n.Name()):
		case !n.Session().Synced():
			s.miss(n.Name(), api.UnsampledNotConnected, "")
		case n.RequireFeature(s.call, api.FeatureSampleIO) != nil:
			s.miss(n.Name(), api.UnsampledUpgradeNeeded, "")
		default:
			query := &agentv1.Query{Question: &agentv1.Query_Io{Io: &agentv1.IoQuery{Interval: durationpb.New(interval)}}}
			request := n.Session().Ask(query)
			s.questions = append(s.questions, question{request, n.Name(), n.Session(), query.GetId()})
		}
	}
	return nil
}

func (s *sampling) hasMatch(node string) bool {
	for v := range s.volumes.On(node).All() {
		if s.matches(v) {
			return true
		}
	}
	return false
}

func (s *sampling) miss(node, reason, message string) {
	s.resp.UnsampledNodes = append(s.resp.UnsampledNodes, &v1.UnsampledNode{Node: node, Reason: reason, Message: message})
}

// collect ends a question, and takes in its answer if that has come.
func (s *sampling) collect(q question) {
	q.session.EndQuery(q.id, nil)
	seconds := q.Answer.GetIo().GetElapsed().AsDuration().Seconds()
	switch {
	case q.Answer == nil:
		s.miss(q.node, api.UnsampledNoAnswer, "")
		return
	case seconds <= 0:
		s.miss(q.node, api.UnsampledFailed, cmp.Or(q.Answer.GetProblem().GetMessage(), "its answer has no figures"))
		return
	}
	s.resp.SampledNodes++
	for _, traffic := range q.Answer.GetIo().GetVolumes() {
		// An agent speaks only for the volumes that are on record on its node.
		if v := s.volumes.Get(traffic.GetId()); v != nil && v.Node() == q.node && s.matches(v) {
			s.rows = append(s.rows, row{v.Record().GetIdentity(), q.node, ratesOf(traffic, seconds)})
		}
	}
}
