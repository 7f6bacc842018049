package faults

import (
	"context"
	"errors"
	"slices"
	"strings"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// ReasonStageFailed is the reason of a volume whose last attempt to stage has failed.
const ReasonStageFailed = "StageFailed"

// maxHealthMessage bounds how much of an error a volume's health repeats.
const maxHealthMessage = 900

type mistake struct{ error }

func (m mistake) Unwrap() error { return m.error }

// Mistake marks an error as the caller's own, which says nothing about the volume.
func Mistake(err error) error { return mistake{err} }

// NoteStage records how an attempt to mount a volume has ended, given the health that it and its group had.
func (t *Table) NoteStage(id string, err error, known ...*v1.Health) {
	// What lvm2 shows is the cause, and ends by itself when the disk or the pool is back.
	explains := func(h *v1.Health) bool {
		return h.GetState() == api.HealthInaccessible && h.GetReason() != ReasonStageFailed && h.GetReason() != reasonShutDown
	}
	switch _, mistaken := errors.AsType[mistake](err); {
	case err == nil:
		t.EndRecovery(id)
		t.Set(id, nil)
	case mistaken || errors.Is(err, context.Canceled) || slices.ContainsFunc(known, explains):
	default:
		text := strings.Join(strings.Fields(err.Error()), " ")
		text = strings.ToValidUTF8(text[:min(len(text), maxHealthMessage)], "?")
		t.Set(id, stageFailed("the last attempt to stage it failed: "+text))
	}
}

func stageFailed(message string) *v1.Health {
	return &v1.Health{State: api.HealthInaccessible, Reason: ReasonStageFailed, Message: message}
}
