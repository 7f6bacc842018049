package cluster

import (
	"slices"
	"strings"
	"time"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/records"
)

// How many past terms and incarnations the store remembers.
const (
	termsKept        = 256
	incarnationsKept = 32
)

// deletesKept is how many deletes of volumes that had moved the store remembers.
const deletesKept = 256

// lineagesKept is how many other stores an agent remembers.
const lineagesKept = 4

// History is the store's terms and incarnations, and how far this term has got in hearing from the nodes.
type History struct {
	meta    *storev1.Meta
	term    *storev1.Term
	stale   Stale
	started time.Time
	// grace is how long nodes have to report to a new or recovering leader.
	grace time.Duration
	// recoveryEnds is when the grace of the current recovery is over.
	recoveryEnds time.Time
	graceOver    bool
	// heard is set once any node has reported in this term.
	heard bool
	// Reported fires when a node first reports or changes its state, and when the grace ends.
	Reported commit.Signal
}

// BeginTerm adds a term to a store's history, which is nil for a new store.
func BeginTerm(tx *commit.Tx, meta *storev1.Meta, clusterID string, grace time.Duration) *History {
	if meta == nil {
		meta = &storev1.Meta{Format: records.Format, ClusterId: clusterID, Incarnation: RandomID()}
	}
	term := &storev1.Term{Epoch: 1, Id: RandomID(), StartSequence: tx.Sequence()}
	if terms := meta.GetTerms(); len(terms) > 0 {
		term.Epoch = terms[len(terms)-1].GetEpoch() + 1
	}
	meta.Terms = keepLast(append(meta.Terms, term), termsKept)
	h := &History{meta: meta, term: term, started: time.Now(), grace: grace}
	h.save(tx)
	return h
}

func (h *History) save(tx *commit.Tx) {
	tx.Put(records.MetaKey, h.meta)
	h.stale.MarkStatus(tx)
}

// RaiseFormat keeps a release that does not know a format from opening the store.
func (h *History) RaiseFormat(tx *commit.Tx, format uint32) {
	if h.meta.GetFormat() < format {
		h.meta.Format = format
		h.save(tx)
	}
}

// Term returns this term.
func (h *History) Term() *storev1.Term { return h.term }

// Incarnation returns the store's incarnation. An order from another one is void.
func (h *History) Incarnation() string { return h.meta.GetIncarnation() }

// Lineage returns what all incarnations of one store share. It is part of their text, so every agent hands it back.
func Lineage(incarnation string) string {
	lineage, _, _ := strings.Cut(incarnation, ".")
	return strings.ToValidUTF8(lineage[:min(len(lineage), api.MaxNameBytes)], "")
}

// Lineage returns the store's lineage.
func (h *History) Lineage() string { return Lineage(h.Incarnation()) }

// Position returns this term's position, less its sequence, for an agent that comes from another.
func (h *History) Position(from *agentv1.Position) *agentv1.Position {
	var former []string
	for _, lineage := range append(slices.Clone(from.GetFormerLineages()), from.GetIncarnation()) {
		if lineage = Lineage(lineage); lineage != "" && lineage != h.Lineage() {
			former = append(former, lineage)
		}
	}
	return &agentv1.Position{Incarnation: h.Incarnation(), Epoch: h.term.GetEpoch(), Term: h.term.GetId(), FormerLineages: keepLast(former, lineagesKept)}
}

// Recovering reports whether the records are being rebuilt from the disks.
func (h *History) Recovering() bool { return h.meta.GetRecovering() }

// GraceEnds returns when the nodes' time to report to this leader is over.
func (h *History) GraceEnds() time.Time { return h.started.Add(h.grace) }

// InGrace reports whether nodes still have time to report to this leader.
func (h *History) InGrace() bool { return time.Now().Before(h.GraceEnds()) }

// AwaitsFirstReport reports whether no node has reported in this term, and one still may.
func (h *History) AwaitsFirstReport() bool { return !h.heard && h.InGrace() }

// NoteFirstReport records that a node has reported its whole state.
func (h *History) NoteFirstReport(*commit.Tx) {
	h.heard = true
	h.Reported.Fire()
}

// PassedThrough reports whether a position is in this store's past, or in one that it has recovered from.
func (h *History) PassedThrough(p *agentv1.Position, sequence uint64) bool {
	if p.GetIncarnation() != h.Incarnation() {
		return slices.Contains(h.meta.GetFormerIncarnations(), p.GetIncarnation())
	}
	end := sequence
	for _, term := range slices.Backward(h.meta.GetTerms()) {
		if term.GetEpoch() <= p.GetEpoch() {
			return term.GetId() == p.GetTerm() && p.GetSequence() <= end
		}
		end = term.GetStartSequence()
	}
	return true // older than all that is remembered
}

// BeginRecovery takes a new incarnation in a lineage, which voids every order on record.
// A recovery lasts the whole grace: the store cannot know which nodes it has forgotten.
func (h *History) BeginRecovery(tx *commit.Tx, lineage string) {
	h.RetireIncarnation(tx, h.Incarnation())
	h.meta.Incarnation = lineage + "." + RandomID()
	h.meta.Recovering = true
	h.recoveryEnds = time.Now().Add(h.grace)
	h.stale.MarkConditions(tx)
}

// RetireIncarnation records that a position in an incarnation starts no further recovery.
func (h *History) RetireIncarnation(tx *commit.Tx, id string) {
	if !slices.Contains(h.meta.GetFormerIncarnations(), id) {
		h.meta.FormerIncarnations = keepLast(append(h.meta.FormerIncarnations, id), incarnationsKept)
	}
	h.save(tx)
}

// NoteDeleted records that a volume has been destroyed on order, if a move may have left a copy of it.
func (h *History) NoteDeleted(tx *commit.Tx, id string, generation uint64) {
	if generation > 0 {
		h.meta.DeletedAfterMove = keepLast(append(h.meta.DeletedAfterMove, &storev1.DeletedVolume{Id: id, Generation: generation}), deletesKept)
		tx.Put(records.MetaKey, h.meta)
	}
}

// DeletedAt returns the generation that a volume had when it was destroyed, or zero if that is not remembered.
func (h *History) DeletedAt(id string) (generation uint64) {
	for _, deleted := range h.meta.GetDeletedAfterMove() {
		if deleted.GetId() == id {
			generation = max(generation, deleted.GetGeneration())
		}
	}
	return generation
}

// Tick ends the term's grace and the recovery when their time has come. It reports whether it ended a recovery.
func (h *History) Tick(tx *commit.Tx, now time.Time) bool {
	if !h.graceOver && !h.InGrace() {
		h.graceOver = true
		h.stale.MarkConditions(tx)
		h.Reported.Fire()
	}
	if !h.Recovering() || now.Before(h.recoveryEnds) {
		return false
	}
	h.meta.Recovering = false
	h.save(tx)
	return true
}

func keepLast[T any](all []T, n int) []T { return all[max(len(all)-n, 0):] }
