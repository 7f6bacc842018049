package warnings

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"
)

func TestAWarningIsGivenWhenItIsNews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := record.NewFakeRecorder(1)
		standing := New(events)
		for i, step := range []struct {
			after           time.Duration
			ended           bool
			reason, message string
			given           bool
		}{
			{reason: "Full", message: "90%", given: true},
			{after: time.Second, reason: "Full", message: "91%"},
			{after: update, reason: "Full", message: "92%", given: true},
			{after: Repeat - time.Second, reason: "Full", message: "92%"},
			{after: time.Second, reason: "Full", message: "92%", given: true},
			{reason: "Other", message: "92%", given: true},
			{ended: true, reason: "Other", message: "92%", given: true},
		} {
			time.Sleep(step.after)
			if step.ended {
				standing.End("a")
			}
			standing.Warn("a", &corev1.PersistentVolumeClaim{}, step.reason, step.message)
			if given := len(events.Events) > 0; given != step.given {
				t.Fatalf("step %d: given is %v", i, given)
			}
			if step.given {
				<-events.Events
			}
		}
	})
}
