package report

import (
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/ui/mirror"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

// Fleet is every node, in brief.
type Fleet struct {
	Classes []string `json:"classes"`
	Nodes   []Tile   `json:"nodes"`
}

// Tile is a node on the map.
type Tile struct {
	Name  string `json:"name"`
	State Badge  `json:"state"`
	// Problem is the worst thing that is wrong with it, or empty.
	Problem string   `json:"problem"`
	Labels  []string `json:"labels"`
	Volumes int64    `json:"volumes"`
	Rooms   []Room   `json:"rooms"`
}

// Room is how full a class is on one node.
type Room struct {
	Class    string `json:"class"`
	Used     Share  `json:"used"`
	Reserved Share  `json:"reserved"`
}

// NewFleet lists the nodes by name.
func NewFleet(s *mirror.State) Fleet { return fleetOf(s.Cluster(), sortedNodes(s)) }

func fleetOf(cluster *v1.Cluster, nodes []*v1.Node) Fleet {
	return Fleet{each(cluster.GetStatus().GetDeviceClasses(), (*v1.ClassStatus).GetName), each(nodes, tileOf)}
}

func tileOf(n *v1.Node) Tile {
	t := Tile{Name: n.GetName(), State: nodeBadge(n), Labels: labels(n.GetLabels()), Volumes: n.GetVolumeCount(), Rooms: []Room{}}
	if found := view.NodeProblems(n); len(found) > 0 {
		t.Problem = found[0].What
	}
	for _, g := range n.GetVolumeGroups() {
		if room := roomOf(g); room.Used.Whole > 0 {
			t.Rooms = append(t.Rooms, room)
		}
	}
	return t
}

func roomOf(g *v1.VolumeGroup) Room {
	return Room{g.GetDeviceClass(), used(g.GetCapacity()), reserved(g.GetCapacity())}
}
