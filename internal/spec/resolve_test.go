package spec_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/spec"
)

func wantClass(t *testing.T, got, want *spec.Class) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform(), cmpopts.IgnoreFields(spec.Class{}, "Rules")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestDefaults(t *testing.T) {
	r := spec.Resolve(load(t, "deviceClasses: [{name: a, devices: [{match: {}}]}]"))
	if r.State != "Managed" || r.Tolerated != 0 || r.Class("b") != nil || spec.Resolve(nil).Class("a") != nil {
		t.Errorf("got %+v", r)
	}
	wantClass(t, r.Default, &spec.Class{
		Name: "a", FSType: "xfs", Erase: true, Overprovision: 1, Layout: &agentv1.LayoutConfig{Type: "linear", Stripes: 1},
		StorageClasses: []*v1.StorageClass{{
			Name: "lvmplane-a", ReclaimPolicy: "Delete", VolumeBindingMode: "WaitForFirstConsumer",
			Parameters: map[string]string{"lvmplane.io/device-class": "a"},
		}},
	})
	r = spec.Resolve(load(t, "deviceClasses: [{name: a, thinPool: {}, devices: [{match: {}}]}, {name: b, devices: [{volumeGroup: vg}]}]"))
	if a := r.Class("a"); r.Default != nil || a.Overprovision != 10 || a.Pool.GetSizePercent() != 90 {
		t.Errorf("got default %v and %+v", r.Default, a)
	}
}

func TestResolveKeepsWhatIsGiven(t *testing.T) {
	s := load(t, string(must(os.ReadFile("testdata/full.yaml"))))
	original := proto.Clone(s)
	r := spec.Resolve(s)
	wantClass(t, r.Default, &spec.Class{
		Name: "fast", FSType: "ext4", MkfsOptions: []string{"-m", "0", "-O", "^has_journal"}, Overprovision: 5,
		Pool:       &agentv1.PoolConfig{SizePercent: 80, ChunkBytes: 256 << 10, MetadataBytes: 1 << 30},
		Layout:     &agentv1.LayoutConfig{Type: "raid10", Stripes: 3, Mirrors: 1, StripeBytes: 128 << 10},
		SpareBytes: 1536 << 20, DeleteLostClaimsAfter: 90 * time.Minute, TrimInterval: 6 * time.Hour,
		StorageClasses: []*v1.StorageClass{{
			Name: "fast", Default: true, ReclaimPolicy: "Retain", VolumeBindingMode: "Immediate", MountOptions: []string{"noatime"},
			Labels:     map[string]string{"backup": "yes"},
			Parameters: map[string]string{"lvmplane.io/device-class": "fast", "lvmplane.io/read-iops": "500"},
		}},
	})
	for generation, want := range map[string][]*spec.Rule{"3": r.Default.Rules[:1], "10": r.Default.Rules[1:], "2": nil, "new": nil} {
		if got := r.Default.RulesFor(map[string]string{"generation": generation}); len(got) != len(want) || len(got) > 0 && got[0] != want[0] {
			t.Errorf("generation %s: got rules %v, want %v", generation, got, want)
		}
	}
	if rules := r.Class("old").RulesFor(nil); len(rules) != 1 || rules[0].VolumeGroup != "vg1" {
		t.Errorf("got %v", rules)
	}
	if !proto.Equal(s, original) {
		t.Error("Resolve changed its input")
	}
}

func TestMaxUnavailable(t *testing.T) {
	for _, c := range []struct {
		text        string
		nodes, want int
	}{{"", 0, 1}, {"", 5, 1}, {"", 11, 2}, {"", 1000, 100}, {"3", 1000, 3}, {"100%", 7, 7}} {
		if got := spec.Resolve(&v1.ClusterSpec{MaxUnavailable: c.text}).MaxUnavailable(c.nodes); got != c.want {
			t.Errorf("%q of %d: got %d, want %d", c.text, c.nodes, got, c.want)
		}
	}
}

func TestDisksFor(t *testing.T) {
	for layout, want := range map[string]int{
		"linear": 1, "striped": 2, "striped, stripes: 4": 4, "raid1": 2, "raid1, mirrors: 2": 3,
		"raid4": 3, "raid5": 3, "raid5, stripes: 4": 5, "raid6": 5, "raid10": 4, "raid10, stripes: 3": 6,
	} {
		class := spec.Resolve(load(t, "deviceClasses: [{name: a, devices: [{match: {}}], layout: {type: "+layout+"}}]")).Default
		if got := spec.DisksFor(class.Layout); got != want {
			t.Errorf("%s: got %d disks, want %d", layout, got, want)
		}
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "512": 512, "1Ki": 1024, "1k": 1000, "1.5Gi": 1536 << 20, ".5Mi": 512 << 10, "+2T": 2e12, "7Ei": 7 << 60, "1E": 1e18,
		"5e9": 5e9, "1E3": 1000, "1.073741824e+11": 100 << 30, "1181116006400m": 1181116007, "0.1Ki": 103, " 1Gi ": 1 << 30,
	} {
		if got, err := spec.ParseSize(text); got != want || err != nil {
			t.Errorf("%q: got %d, %v; want %d", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "not a size", "Gi": "not a size", "1,5Gi": "not a size", "1e2000000000": "not a size",
		"10GiB": "did you mean 10Gi?", "10 gb": "did you mean 10Gi?", "64K": "did you mean 64Ki?", "500m": "less than one byte; did you mean 500Mi?",
		"-1": "negative", "8Ei": "too large", "100Ei": "too large", "1e19": "too large",
	} {
		if got, err := spec.ParseSize(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %d, %v; want %q", text, got, err, want)
		}
	}
}
