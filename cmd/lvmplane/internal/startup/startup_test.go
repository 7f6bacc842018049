package startup

import (
	"runtime/debug"
	"testing"
)

func TestTheCollectorIsOffUntilDone(t *testing.T) {
	if got := debug.SetGCPercent(-1); got != -1 {
		t.Errorf("GOGC is %d at the start, want it off", got)
	}
	Done()
	if got := debug.SetGCPercent(percent); got != percent {
		t.Errorf("GOGC is %d after Done, want %d", got, percent)
	}
}
