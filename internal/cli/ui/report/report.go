// Package report works out what each view of the page shows. It does no I/O. The page's types.js describes the same types.
package report

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/ui/mirror"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

// Tone is how worrying a state is. The page colours by it.
type Tone string

// The tones.
const (
	Good Tone = "good"
	Busy Tone = "busy"
	Idle Tone = "idle"
	Warn Tone = "warn"
	Bad  Tone = "bad"
)

// Badge is a state, in a word or two.
type Badge struct {
	Text string `json:"text"`
	Tone Tone   `json:"tone"`
}

// Share is a part of a whole, in bytes.
type Share struct {
	Part  int64 `json:"part"`
	Whole int64 `json:"whole"`
}

// fraction puts what is not known below zero.
func (s *Share) fraction() float64 {
	if s == nil {
		return -1
	}
	return float64(s.Part) / float64(max(s.Whole, 1))
}

// Problem is one thing that is wrong, and the next step. Node is set if the page should link to one.
type Problem struct {
	view.Problem
	Node string `json:"node,omitempty"`
}

// Frame is one answer to the page.
type Frame[T any] struct {
	Header Header `json:"header"`
	View   T      `json:"view"`
}

// Header is what is shown around every view.
type Header struct {
	Cluster string `json:"cluster"`
	Target  string `json:"target"`
	// Lost is why the control plane does not answer, or empty.
	Lost    string `json:"lost"`
	Loading bool   `json:"loading"`
	// Refused says which lists cannot be read, and why.
	Refused []string `json:"refused"`
	// Running counts the operations that have not finished.
	Running int `json:"running"`
}

// NewHeader says how far the state can be trusted.
func NewHeader(s *mirror.State) Header {
	h := Header{Cluster: s.Cluster().GetId(), Target: s.Target, Lost: s.Lost, Refused: []string{}}
	note(&h, "the cluster", s.Clusters)
	note(&h, "nodes", s.Nodes)
	note(&h, "disks", s.Devices)
	note(&h, "volumes", s.Volumes)
	note(&h, "snapshots", s.Snapshots)
	note(&h, "backups", s.Backups)
	note(&h, "operations", s.Operations)
	for _, o := range s.Operations.Items {
		if !view.Finished(o) {
			h.Running++
		}
	}
	return h
}

func note[T any](h *Header, name string, c mirror.Collection[T]) {
	h.Loading = h.Loading || !c.Loaded
	if c.Refused != "" {
		h.Refused = append(h.Refused, "Cannot read "+name+": "+c.Refused)
	}
}

// each converts a list. The result is never nil, so the page always gets an array.
func each[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// where yields the items of a collection that match, in no order.
func where[T any](c mirror.Collection[T], match func(T) bool) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, item := range c.Items {
			if match(item) && !yield(item) {
				return
			}
		}
	}
}

func first[T any](items []T, n int) []T { return items[:min(len(items), n)] }

func problems(found []view.Problem) []Problem {
	return each(found, func(p view.Problem) Problem { return Problem{Problem: p} })
}

// millis returns a time as JavaScript counts it, or 0 for none.
func millis(t *timestamppb.Timestamp) int64 {
	if t == nil {
		return 0
	}
	return t.AsTime().UnixMilli()
}

func labels(all map[string]string) []string {
	return each(slices.Sorted(maps.Keys(all)), func(key string) string { return key + "=" + all[key] })
}

func sortedNodes(s *mirror.State) []*v1.Node {
	return slices.SortedFunc(maps.Values(s.Nodes.Items), func(a, b *v1.Node) int { return compareNames(a.GetName(), b.GetName()) })
}

// compareNames orders names as a person would, with node-2 before node-10.
func compareNames(a, b string) int {
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	for same > 0 && digits(a[same-1:same]) > 0 { // back to the start of a number
		same--
	}
	a, b = a[same:], b[same:]
	if x, y := digits(a), digits(b); x > 0 && y > 0 && x != y {
		return cmp.Compare(x, y)
	}
	return strings.Compare(a, b)
}

// digits counts the digits that a text starts with.
func digits(text string) (n int) {
	for n < len(text) && '0' <= text[n] && text[n] <= '9' {
		n++
	}
	return n
}
