// Package startup keeps the garbage collector off while a program's packages are initialised. They
// allocate enough to start a collection, which frees little and is a sixth of a short command's time.
//
// It imports next to nothing, so that Go initialises it early.
package startup

import "runtime/debug"

var percent = debug.SetGCPercent(-1)

// Done turns the collector back on, with GOGC as it was set.
func Done() { debug.SetGCPercent(percent) }
