package spacecmd

import (
	"strings"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// shown writes a table on one line.
func shown[T any](t *testing.T, of table[T], items []T, l layout) string {
	t.Helper()
	by, err := of.sortColumn(l)
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, row := range of.rows(items, by, l.reverse) {
		var texts []string
		for _, c := range row {
			texts = append(texts, c.text)
		}
		lines = append(lines, strings.Join(strings.Fields(strings.Join(texts, " ")), " "))
	}
	return strings.Join(lines, " | ")
}

func TestUnknownFiguresAreNeverZero(t *testing.T) {
	measured := &v1.Volume{
		Name: "a", Node: "n1", SizeBytes: 90, FsType: "xfs", Claim: &v1.Claim{Namespace: "shop", Name: "db"},
		Space: &v1.Space{MappedBytes: new(int64(30)), ExclusiveBytes: new(int64(0)), Filesystem: &v1.FilesystemUse{UsedBytes: 20}},
	}
	holders := []holder{
		volumeHolder(&v1.Volume{Name: "new", Node: "n1", SizeBytes: 10, FsType: "xfs"}),
		volumeHolder(measured),
		volumeHolder(&v1.Volume{Name: "old", Node: "n2", SizeBytes: 100, UsedBytes: 50}), // from a released control plane
		snapshotHolder(&v1.Snapshot{Name: "s", Node: "n1", Space: &v1.Space{MappedBytes: new(int64(40)), ExclusiveBytes: new(int64(10))}}, measured),
	}
	const a, s, old, fresh = "volume/a n1 shop/db 90 30 0 20", "snapshot/s n1 40 10", "volume/old n2 100 50 unknown", "volume/new n1 10 unknown unknown unknown"
	for _, c := range []struct {
		by   string
		l    layout
		want []string
	}{
		{"", layout{sortBy: "mapped"}, []string{old, s, a, fresh}},
		{"", layout{sortBy: "MAPPED", reverse: true}, []string{a, s, old, fresh}},
		{"", layout{sortBy: "name"}, []string{s, a, fresh, old}},
		{"node", layout{sortBy: "mapped"}, []string{"n1 2 1 100 >=70 >=10 >=20", "n2 1 0 100 50 unknown"}},
		{"namespace", layout{sortBy: "snapshots"}, []string{"shop 1 1 90 70 10 20", "2 0 110 >=50 unknown unknown"}},
	} {
		items := holders
		if c.by != "" {
			items = sumBy(holders, groupings()[c.by])
		}
		if got, want := shown(t, holderTable(c.by), items, c.l), strings.Join(c.want, " | "); got != want {
			t.Errorf("by %q, %+v:\n got %s\nwant %s", c.by, c.l, got, want)
		}
	}

	byNode := holderTable("node")
	got := string(byNode.document(byNode.rows(sumBy(holders[:3], groupings()["node"]), 0, false)))
	const want = `{"items":[` +
		`{"exclusiveBytes":null,"filesystemUsedBytes":20,"mappedBytes":30,"node":"n1","partial":["mappedBytes","filesystemUsedBytes"],"sizeBytes":100,"snapshots":0,"volumes":2},` +
		`{"exclusiveBytes":null,"filesystemUsedBytes":null,"mappedBytes":50,"node":"n2","sizeBytes":100,"snapshots":0,"volumes":1}]}`
	if got != want {
		t.Errorf("the document is\n%s, want\n%s", got, want)
	}
	if _, err := byNode.sortColumn(layout{sortBy: "claim"}); err == nil || !strings.Contains(err.Error(), "node, volumes, snapshots, size") {
		t.Errorf("a column that the table lacks gave %v", err)
	}
}

func TestThePoolThatIsFullSoonestComesFirst(t *testing.T) {
	with := func(name, state string, trend *v1.PoolTrend) pool {
		return pool{&v1.PoolStatus{SizeBytes: 100, MaxSizeBytes: 110, UsedBytes: 50, Trend: trend}, &v1.Node{Name: name, State: state}, "c"}
	}
	filling := func(seconds int64) *v1.PoolTrend { return &v1.PoolTrend{BytesPerHour: 6, SecondsUntilFull: &seconds} }
	pools := []pool{
		with("idle", api.NodeReady, &v1.PoolTrend{}), with("slow", api.NodeReady, filling(36000)), with("fast", api.NodeReady, filling(600)),
		with("silent", api.NodeUnreachable, filling(1)),
		{&v1.PoolStatus{SizeBytes: 100, Warnings: []*v1.Warning{{Reason: api.PoolNotMeasured}}}, &v1.Node{Name: "stopped"}, "c"},
	}
	const want = "fast c 100 110 50 50% 0% 6/h 10m | slow c 100 110 50 50% 0% 6/h 10h | idle c 100 110 50 50% 0% 0/h | " +
		"silent c 100 110 50 50% 0% unknown unknown | stopped c 100 unknown unknown unknown unknown unknown unknown"
	if got := shown(t, poolTable(), pools, layout{sortBy: "full-in"}); got != want {
		t.Errorf(" got %s\nwant %s", got, want)
	}
}
