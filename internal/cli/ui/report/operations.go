package report

import (
	"cmp"
	"slices"
	"strings"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/ui/mirror"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

// listedOperations bounds each list of operations. An evacuation can start thousands.
const listedOperations = 50

// Operations is the long work. Header.Running says how many are under way in all.
type Operations struct {
	// Running has first those that have made progress, and then the oldest.
	Running []Operation `json:"running"`
	// Finished has the latest first.
	Finished []Operation `json:"finished"`
}

// Operation is one piece of long work.
type Operation struct {
	ID      string   `json:"id"`
	Kind    string   `json:"kind"`
	Subject string   `json:"subject"`
	Node    string   `json:"node"`
	Target  string   `json:"target"`
	State   Badge    `json:"state"`
	Message string   `json:"message"`
	Steps   []string `json:"steps"`
	Step    string   `json:"step"`
	// Progress is nil until its node has said how far it is, and once it has finished.
	Progress    *Share `json:"progress"`
	Cancellable bool   `json:"cancellable"`
	Created     int64  `json:"created"`
	Finished    int64  `json:"finished"`
}

// NewOperations lists the operations.
func NewOperations(s *mirror.State) Operations {
	waiting := func(o *v1.Operation) int {
		if view.HasProgress(o) {
			return 0
		}
		return 1
	}
	running := slices.SortedFunc(where(s.Operations, func(o *v1.Operation) bool { return !view.Finished(o) }), func(a, b *v1.Operation) int {
		return cmp.Or(waiting(a)-waiting(b), byAge(a, b))
	})
	return Operations{describeOperations(s, running), latestOperations(s, view.Finished)}
}

func latestOperations(s *mirror.State, match func(*v1.Operation) bool) []Operation {
	return describeOperations(s, slices.SortedFunc(where(s.Operations, match), func(a, b *v1.Operation) int { return byAge(b, a) }))
}

func describeOperations(s *mirror.State, all []*v1.Operation) []Operation {
	return each(first(all, listedOperations), func(o *v1.Operation) Operation { return operationOf(s, o) })
}

// volumesOf returns the ids of the volumes that an operation holds or moves.
func volumesOf(o *v1.Operation) []string {
	ids := each(o.GetMove().GetVolumes(), (*v1.MovedVolume).GetId)
	for _, hold := range o.GetHolds() {
		if id, isVolume := strings.CutPrefix(hold, "volume/"); isVolume {
			ids = append(ids, id)
		}
	}
	return ids
}

// byAge goes by when an operation finished or, if it has not, when it began.
func byAge(a, b *v1.Operation) int {
	when := func(o *v1.Operation) int64 { return millis(cmp.Or(o.GetFinishTime(), o.GetCreateTime())) }
	return cmp.Or(cmp.Compare(when(a), when(b)), cmp.Compare(a.GetId(), b.GetId()))
}

func operationOf(s *mirror.State, o *v1.Operation) Operation {
	described := Operation{
		ID: o.GetId(), Kind: o.GetKind(), Subject: o.GetSubject(), Node: o.GetNode(), Target: o.GetMove().GetTargetNode(),
		State: badge(o.GetState()), Message: cmp.Or(o.GetMessage(), o.GetReason()), Steps: append([]string{}, o.GetSteps()...), Step: o.GetStep(),
		Cancellable: o.GetCancellable(), Created: millis(o.GetCreateTime()), Finished: millis(o.GetFinishTime()),
	}
	for _, id := range volumesOf(o) {
		if v := s.Volumes.Items[id]; v != nil && v.GetName() == o.GetSubject() {
			described.Subject = volumeRow(v).Title
		}
	}
	if view.HasProgress(o) {
		described.Progress = &Share{o.GetProgress().GetDoneBytes(), o.GetProgress().GetTotalBytes()}
	}
	return described
}
