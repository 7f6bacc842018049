// Package protoequal compares messages on paths that compare one for each volume or each report.
package protoequal

import (
	"bytes"
	"sync"

	"google.golang.org/protobuf/proto"
)

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Encoded reports whether two messages are both there and have the same encoding. It is about twice as fast as
// proto.Equal, which reads each field by reflection. It takes a message that cannot be encoded, and unknown fields in
// another order, for a difference, so it suits callers for whom a needless update is harmless.
func Encoded[M proto.Message](a, b M) bool {
	if !a.ProtoReflect().IsValid() || !b.ProtoReflect().IsValid() {
		return false
	}
	buffer, _ := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	options := proto.MarshalOptions{Deterministic: true}
	first, err := options.MarshalAppend((*buffer)[:0], a)
	if err != nil {
		return false
	}
	both, err := options.MarshalAppend(first, b)
	*buffer = both
	return err == nil && bytes.Equal(both[:len(first)], both[len(first):])
}
