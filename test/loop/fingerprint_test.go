package loop_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/lvmplane/lvmplane/services/nodeagent/agenttest"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

func TestFingerprintIsOfTheVolumesOwnExtents(t *testing.T) {
	disks := loops(t, 1, 64*mi)
	n := prepare(t, disks...)
	n.Config.ScanInterval = time.Hour
	n.Start()
	g := n.build(Thick("c", n.ids(disks...)...))
	field := func(name, id string) string {
		return strings.TrimSpace(n.lvm("lvs", "--noheadings", "--units", "b", "--nosuffix", "-o", name, g.GetName()+"/"+id))
	}
	fingerprint := func(id string) string { return tags.Fingerprint(strings.Split(field("lv_tags", id), ",")) }
	start, err := strconv.ParseInt(strings.TrimSpace(n.lvm("pvs", "--noheadings", "--units", "b", "--nosuffix", "-o", "pe_start")), 10, 64)
	check(t, err)
	writeAt(t, disks[0], start+4*mi, []byte("old"))

	for _, id := range []string{"a", "b", "c"} {
		n.Do(Create(g, id, 4*mi))
		onOldBytes := strings.HasSuffix(field("seg_pe_ranges", id), ":1-1")
		equal(t, "b lying on the old bytes", onOldBytes, id == "b")
		equal(t, id+" having the fingerprint of zeros", fingerprint(id) == "4194304-0", !onOldBytes)
	}

	// lvm2 chooses the extents that a volume grows by.
	n.Do(Grow(g, "c", 8*mi))
	n.Do(Create(g, "d", 4*mi))
	equal(t, "the fingerprint after another volume has grown", fingerprint("d"), "4194304-0")

	// Someone else takes the extents that the agent has in mind.
	n.lvm("lvcreate", "--name", "theirs", "--size", "4m", "--zero", "n", "--activate", "n", g.GetName())
	equal(t, "the size of a volume whose place was taken", n.Do(Create(g, "e", 4*mi)).GetSizeBytes(), 4*mi)

	// From then on the agent keeps out of their way. Without activation, only a volume that it has placed has a fingerprint.
	n.Do(Create(g, "f", 4*mi))
	n.lvm("lvcreate", "--name", "theirs-too", "--size", "4m", "--zero", "n", "--activate", "n", g.GetName())
	n.Do(Create(g, "g", 4*mi))
	equal(t, "the fingerprint beside another creator", fingerprint("g"), "4194304-0")
}
