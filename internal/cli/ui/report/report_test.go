package report

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/ui/mirror"
)

func collect[T any](key func(T) string, items ...T) mirror.Collection[T] {
	c := mirror.Collection[T]{Items: map[string]T{}, Loaded: true}
	for _, item := range items {
		c.Items[key(item)] = item
	}
	return c
}

func small() *mirror.State {
	return &mirror.State{
		Nodes: collect((*v1.Node).GetName, &v1.Node{Name: "node-1", State: api.NodeReady, VolumeGroups: []*v1.VolumeGroup{
			{DeviceClass: "fast", Uuid: "ours", State: api.GroupReady}, {DeviceClass: "fast", Uuid: "theirs", State: api.GroupForeign},
		}}),
		Devices: collect(func(d *v1.Device) string { return d.GetDisk().GetId() },
			&v1.Device{Node: "node-1", State: api.DeviceInUse, DeviceClass: "fast", Disk: &v1.Disk{Id: "member", VgUuid: "ours"}},
			&v1.Device{Node: "node-1", State: api.DeviceMissing, DeviceClass: "fast", Disk: &v1.Disk{Id: "pulled"}},
			&v1.Device{Node: "node-1", State: api.DeviceExcluded, Disk: &v1.Disk{Id: "moved", VgUuid: "theirs"}},
			&v1.Device{Node: "node-1", State: api.DeviceExcluded, DeviceClass: "fast", Disk: &v1.Disk{Id: "dirty"}},
			&v1.Device{Node: "node-10", State: api.DeviceAvailable, Disk: &v1.Disk{Id: "elsewhere"}}),
		Volumes: collect((*v1.Volume).GetId,
			&v1.Volume{Id: "vol-a", Name: "db-10", Node: "node-1", DeviceClass: "fast", State: api.VolumeReady, Space: &v1.Space{MappedBytes: new(int64(0))}},
			&v1.Volume{Id: "vol-b", Name: "db-9", Node: "node-10", DeviceClass: "fast", State: api.VolumeLost, Labels: map[string]string{"tier": "Gold"}},
			&v1.Volume{Id: "vol-c", Name: "pvc-1", Node: "node-1", DeviceClass: "fast", State: api.VolumeReady, UsedBytes: 7, Claim: &v1.Claim{Namespace: "app", Name: "data"}}),
		Snapshots: collect((*v1.Snapshot).GetId,
			&v1.Snapshot{Id: "snap-a", Name: "monday", Node: "node-1", DeviceClass: "fast", SourceVolumeId: "vol-a", Space: &v1.Space{ExclusiveBytes: new(int64(3))}},
			&v1.Snapshot{Id: "snap-b", Name: "orphan", SourceVolumeId: "vol-gone", SourceName: "gone"}),
		Backups: collect((*v1.Backup).GetId, &v1.Backup{Id: "bak-a", Name: "weekly", VolumeId: "vol-c"}),
	}
}

func titles(rows []Row) string {
	return strings.Join(each(rows, func(r Row) string { return r.Title }), " ")
}

func TestTableSearchesAndSorts(t *testing.T) {
	for query, want := range map[Query]string{
		{}:                                     "app/data db-9 db-10",
		{Kind: "junk", Sort: "junk", Page: -4}: "app/data db-9 db-10",
		{Sort: "-name"}:                        "db-10 db-9 app/data",
		{Sort: "used"}:                         "db-9 db-10 app/data", // Unknown is below zero.
		{Sort: "-state"}:                       "db-9 app/data db-10",
		{Sort: "-snapshots"}:                   "db-10 app/data db-9",
		{Sort: "backups"}:                      "db-9 db-10 app/data",
		{Search: "node-1"}:                     "app/data db-9 db-10",
		{Search: "node:node-1"}:                "app/data db-10",
		{Search: " DB  node:node-1 "}:          "db-10",
		{Search: "namespace:"}:                 "db-9 db-10",
		{Search: "tier=gold"}:                  "db-9",
		{Search: "lost"}:                       "db-9",
		{Search: "vol-c"}:                      "app/data",
		{Search: "vol"}:                        "",
		{Kind: kindSnapshot, Search: "gone"}:   "orphan",
		{Kind: kindBackup, Search: "app/data"}: "weekly",
	} {
		if got := titles(NewTable(small(), query).Rows); got != want {
			t.Errorf("%+v gives %q, want %q", query, got, want)
		}
	}
}

func large(volumes int) *mirror.State {
	s := small()
	clear(s.Volumes.Items)
	for i := range volumes {
		id := fmt.Sprint("vol-", i)
		s.Volumes.Items[id] = &v1.Volume{
			Id: id, Name: fmt.Sprint("pvc-", i), Node: "node-1", DeviceClass: "fast", State: api.VolumeReady, UsedBytes: 10,
			Claim: &v1.Claim{Namespace: "app", Name: fmt.Sprint("data-", i)},
		}
	}
	return s
}

func TestReportsOfManyVolumesStaySmall(t *testing.T) {
	s := large(50_000)
	last := NewTable(s, Query{Page: 9999})
	if last.Page != 1000 || last.Total != 50_000 || len(last.Rows) != pageRows || last.Rows[pageRows-1].Title != "app/data-49999" {
		t.Errorf("page %d of %d rows has %s", last.Page, last.Total, titles(last.Rows))
	}
	if g := NewNode(s, "node-1").Groups[0]; len(g.Largest) != drawnVolumes || g.Rest != 50_001-drawnVolumes || g.RestBytes != (50_000-drawnVolumes)*10+3 {
		t.Errorf("%d are drawn, and %d with %d bytes are not", len(g.Largest), g.Rest, g.RestBytes)
	}
}

func BenchmarkTableOf50000(b *testing.B) {
	s := large(50_000)
	for b.Loop() {
		NewTable(s, Query{Search: "data"})
	}
}

func TestNodePutsEachDiskAndVolumeInItsGroup(t *testing.T) {
	n := NewNode(small(), "node-1")
	names := func(disks []Disk) string {
		return strings.Join(each(disks, func(d Disk) string { return d.Name }), " ")
	}
	got := []string{names(n.Groups[0].Disks), titles(n.Groups[0].Largest), names(n.Groups[1].Disks), titles(n.Groups[1].Largest), names(n.Spare)}
	if want := []string{"member pulled", "app/data monday db-10", "moved", "", "dirty"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if NewNode(small(), "node-2") != nil || NewVolume(small(), "vol-gone") != nil {
		t.Error("got a report of what does not exist")
	}
}

func TestHeaderSaysWhatCannotBeRead(t *testing.T) {
	s := small()
	s.Clusters.Loaded = true
	if !NewHeader(s).Loading {
		t.Error("the operations have yet to be listed, but nothing is loading")
	}
	s.Operations.Loaded, s.Operations.Refused = true, "upgrade it first"
	if h := NewHeader(s); h.Loading || !slices.Equal(h.Refused, []string{"Cannot read operations: upgrade it first"}) {
		t.Errorf("got %+v", h)
	}
}

// The page takes every list for an array.
func TestNoListOfAnEmptyClusterIsNull(t *testing.T) {
	s := &mirror.State{}
	encoded, err := json.Marshal([]any{NewHeader(s), NewOverview(s), NewFleet(s), NewTable(s, Query{}), NewOperations(s)})
	if err != nil || strings.Contains(string(encoded), "null") {
		t.Errorf("got %s, %v", encoded, err)
	}
}
