package linuxhost

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lvmplane/lvmplane/services/nodeagent/internal/blocks"
	"github.com/lvmplane/lvmplane/services/nodeagent/lvm"
)

const deltaOutput = `<superblock uuid="" time="1" transaction="2" data_block_size="2" nr_data_blocks="100">
  <diff left="1" right="2">
    <same begin="0" length="1"/>
    <different begin="1" length="2"/>
    <left_only begin="3" length="1"/>
    <right_only begin="8" length="4"/>
  </diff>
</superblock>
`

func readDelta(text string) (list []blocks.Range, _ error) {
	for r, err := range (&delta{output: strings.NewReader(text), chunk: 1024, size: 10 << 10}).All() {
		if err != nil {
			return nil, err
		}
		list = append(list, r)
	}
	return list, nil
}

func TestADeltaIsReadWholeOrNotAtAll(t *testing.T) {
	want := []blocks.Range{{Start: 1 << 10, End: 3 << 10}, {Start: 3 << 10, End: 4 << 10, Zero: true}, {Start: 8 << 10, End: 10 << 10}}
	if got, err := readDelta(deltaOutput); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	var bad []string
	for length := range len(deltaOutput) - 1 {
		bad = append(bad, deltaOutput[:length])
	}
	for old, text := range map[string]string{"left_only": "unheard_of", `begin="8"`: `begin="2"`, `length="2"`: `size="2"`, `size="2"`: `size="4"`} {
		bad = append(bad, strings.Replace(deltaOutput, old, text, 1))
	}
	for _, text := range bad {
		if got, err := readDelta(text); err == nil {
			t.Errorf("%q is read as %v", text, got)
		}
	}
}

func TestAThinDeltaThatMissesBlocksIsRefused(t *testing.T) {
	for version, refused := range map[string]bool{"0.9.0\n": false, "thin_delta 1.0.0\n": true, "thin_delta 1.0.5\n": true, "thin_delta 1.0.6\n": false, "thin_delta 1.0.12\n": false} {
		if err := checkDeltaVersion(version); err != nil != refused {
			t.Errorf("%q gives %v", version, err)
		}
	}
}

func TestAPoolThatDoesNotAnswerKeepsTheMarkOfItsSnapshot(t *testing.T) {
	h := New(Options{LVM: lvm.Options{Dir: t.TempDir()}})
	vg, pool := &lvm.VG{UUID: "vg"}, &lvm.LV{UUID: "pool"}
	if err := writeSynced(h.snapshotMark(pool)); err != nil {
		t.Fatal(err)
	}
	if err := h.releaseSnapshot(&mapper{}, vg, pool); err != nil { // A mapper that is not open finds no device.
		t.Fatal(err)
	}
	if _, err := os.Stat(h.snapshotMark(pool)); err != nil {
		t.Errorf("the snapshot would pass for another program's once the pool runs again: %v", err)
	}
}
