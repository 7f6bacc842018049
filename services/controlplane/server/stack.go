package server

import "runtime"

// callStack is about as much stack as a call needs, and less than the 16 KiB that Go then gives it.
const callStack = 12 << 10

// growStack grows a new goroutine's stack in one step, while it has few frames to copy.
// Left to itself, a call does that twice, and once under the leader's lock.
//
//go:noinline
func growStack() {
	var frame [callStack]byte
	runtime.KeepAlive(&frame)
}
