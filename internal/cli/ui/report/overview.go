package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/ui/mirror"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

// overviewRows is how long each of the overview's short lists may be.
const overviewRows = 5

// Overview is the cluster's health, and what to do about it.
type Overview struct {
	// Verdict goes after "the cluster", as in "is healthy".
	Verdict    Badge       `json:"verdict"`
	Leader     string      `json:"leader"`
	Version    string      `json:"version"`
	Problems   []Problem   `json:"problems"`
	Conditions []Condition `json:"conditions"`
	Volumes    int         `json:"volumes"`
	Snapshots  int         `json:"snapshots"`
	Backups    int         `json:"backups"`
	Classes    []Class     `json:"classes"`
	Fleet      Fleet       `json:"fleet"`
	// Pools are the fullest thin pools, and Namespaces those that hold the most.
	Pools      []NodePool  `json:"pools"`
	Namespaces []Namespace `json:"namespaces"`
	Running    []Operation `json:"running"`
}

// Condition is one of the cluster's conditions.
type Condition struct {
	Type    string `json:"type"`
	Status  Badge  `json:"status"`
	Message string `json:"message"`
	Since   int64  `json:"since"`
}

// Class is a device class, summed over the nodes.
type Class struct {
	Name      string `json:"name"`
	Thin      bool   `json:"thin"`
	Default   bool   `json:"default"`
	Ready     int32  `json:"ready"`
	Desired   int32  `json:"desired"`
	Used      Share  `json:"used"`
	Reserved  Share  `json:"reserved"`
	Available int64  `json:"available"`
}

// NodePool is a thin pool, and where it is.
type NodePool struct {
	Pool
	Node  string `json:"node"`
	Class string `json:"class"`
}

// Namespace sums the volumes of one namespace's claims. Those with no claim have the name "".
type Namespace struct {
	Name    string `json:"name"`
	Volumes int    `json:"volumes"`
	Used    int64  `json:"used"`
}

// NewOverview sums up the cluster.
func NewOverview(s *mirror.State) Overview {
	cluster, nodes := s.Cluster(), sortedNodes(s)
	status := cluster.GetStatus()
	o := Overview{
		Leader: status.GetLeader(), Version: status.GetControlPlaneVersion(),
		Volumes: len(s.Volumes.Items), Snapshots: len(s.Snapshots.Items), Backups: len(s.Backups.Items),
		Problems: each(view.Problems(cluster, nodes), func(p view.Problem) Problem { return withNode(s, p) }),
		Conditions: each(status.GetConditions(), func(c *v1.Condition) Condition {
			return Condition{c.GetType(), Badge{c.GetStatus(), conditionTone(c)}, render.Join(": ", c.GetReason(), c.GetMessage()), millis(c.GetLastTransitionTime())}
		}),
		Classes: each(status.GetDeviceClasses(), func(c *v1.ClassStatus) Class {
			room := c.GetCapacity()
			return Class{c.GetName(), c.GetThin(), c.GetDefault(), c.GetReadyNodes(), c.GetDesiredNodes(), used(room), reserved(room), room.GetAvailableBytes()}
		}),
		Fleet: fleetOf(cluster, nodes), Pools: fullestPools(nodes), Namespaces: largestNamespaces(s),
		Running: first(NewOperations(s).Running, overviewRows),
	}
	o.Verdict = Badge{strings.ToLower(view.Status{Cluster: cluster, Nodes: nodes}.Verdict()), o.tone(cluster)}
	return o
}

func (o Overview) tone(cluster *v1.Cluster) Tone {
	some := func(tone Tone) bool {
		return slices.ContainsFunc(o.Conditions, func(c Condition) bool { return c.Status.Tone == tone })
	}
	switch {
	case cluster.GetSpec() == nil:
		return Idle
	case some(Bad):
		return Bad
	case len(o.Problems) > 0:
		return Warn
	case some(Busy):
		return Busy
	}
	return Good
}

// withNode gives a problem that only points to a node that node's own next step, and a link.
func withNode(s *mirror.State, p view.Problem) Problem {
	if name, points := strings.CutPrefix(p.Next, "lvmplane describe node "); points && s.Nodes.Items[name] != nil {
		if own := view.NodeProblems(s.Nodes.Items[name]); len(own) > 0 {
			return Problem{view.Problem{What: p.What, Next: own[0].Next}, name}
		}
	}
	return Problem{Problem: p}
}

func fullestPools(nodes []*v1.Node) []NodePool {
	pools := []NodePool{}
	for _, n := range nodes {
		for _, g := range n.GetVolumeGroups() {
			if pool := poolOf(g); pool != nil {
				pools = append(pools, NodePool{*pool, n.GetName(), g.GetDeviceClass()})
			}
		}
	}
	slices.SortStableFunc(pools, func(a, b NodePool) int { return cmp.Compare(b.Data.fraction(), a.Data.fraction()) })
	return first(pools, overviewRows)
}

func largestNamespaces(s *mirror.State) []Namespace {
	sums := map[string]Namespace{}
	for _, v := range s.Volumes.Items {
		name := v.GetClaim().GetNamespace()
		sums[name] = Namespace{name, sums[name].Volumes + 1, sums[name].Used + max(figure(view.Mapped(v)), 0)}
	}
	all := slices.AppendSeq([]Namespace{}, maps.Values(sums))
	slices.SortFunc(all, func(a, b Namespace) int { return cmp.Or(cmp.Compare(b.Used, a.Used), compareNames(a.Name, b.Name)) })
	return first(all, overviewRows)
}

func used(c *v1.Capacity) Share     { return Share{c.GetUsedBytes(), c.GetPhysicalBytes()} }
func reserved(c *v1.Capacity) Share { return Share{c.GetReservedBytes(), c.GetTotalBytes()} }
