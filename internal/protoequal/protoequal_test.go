package protoequal

import (
	"testing"

	"google.golang.org/protobuf/proto"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
)

func node(name string) *v1.Node {
	return &v1.Node{Name: name, VolumeCount: 3, Labels: map[string]string{"zone": "a", "rack": "7", "role": "storage"}}
}

func TestEncoded(t *testing.T) {
	for name, c := range map[string]struct {
		a, b *v1.Node
		want bool
	}{
		"the same, with a map":   {node("a"), node("a"), true},
		"both empty":             {&v1.Node{}, &v1.Node{}, true},
		"another name":           {node("a"), node("b"), false},
		"one starts the other":   {&v1.Node{Name: "a"}, node("a"), false},
		"empty and not there":    {&v1.Node{}, nil, false},
		"text that is not UTF-8": {node("\xff"), node("\xff"), false},
	} {
		if got := Encoded(c.a, c.b); got != c.want || Encoded(c.b, c.a) != got {
			t.Errorf("%s: got %v, want %v in both orders", name, got, c.want)
		}
	}
}

func BenchmarkDevices(b *testing.B) {
	one := &v1.Device{Node: "node-1", Disk: &v1.Disk{Id: "wwn-1", Model: "model", SizeBytes: 1 << 40}, DeviceClass: "fast"}
	other := proto.CloneOf(one)
	b.Run("Encoded", func(b *testing.B) {
		for b.Loop() {
			Encoded(one, other)
		}
	})
	b.Run("proto.Equal", func(b *testing.B) {
		for b.Loop() {
			proto.Equal(one, other)
		}
	})
}
