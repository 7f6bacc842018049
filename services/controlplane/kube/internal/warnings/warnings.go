// Package warnings gives an object a Warning event for as long as something is wrong with it, and no more often than is useful.
package warnings

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"
)

const (
	// Repeat is how often a warning is given again. Kubernetes keeps an event for an hour.
	Repeat = 30 * time.Minute
	// update is how soon one is given again if only its figures have changed.
	update = time.Minute
)

// Standing holds the warnings that stand, at most one for each key. It is safe for concurrent use.
type Standing struct {
	events record.EventRecorder

	mu   sync.Mutex
	last map[string]warning
}

type warning struct {
	reason, message string
	given           time.Time
}

// New returns a Standing with no warning.
func New(events record.EventRecorder) *Standing {
	return &Standing{events: events, last: map[string]warning{}}
}

// Warn says that a warning stands now. It gives the event if that is due.
func (s *Standing) Warn(key string, object runtime.Object, reason, message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.last[key]
	if age := time.Since(last.given); reason != last.reason || age >= Repeat || message != last.message && age >= update {
		s.last[key] = warning{reason, message, time.Now()}
		s.events.Event(object, corev1.EventTypeWarning, reason, message)
	}
}

// Message returns that of the last event for a key, or "" if its warning has ended.
func (s *Standing) Message(key string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last[key].message
}

// End forgets a key's warning, so that the next is given at once.
func (s *Standing) End(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.last, key)
}
