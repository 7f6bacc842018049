package view

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// Status is the one-screen answer to "is it healthy, how full, what is wrong, what next".
type Status struct {
	Cluster *v1.Cluster
	// Nodes is as much of the fleet as was read in search of trouble.
	Nodes []*v1.Node
	// Wide shows the whole history and every line of each message.
	Wide bool
}

// Text writes the status for a person.
func (st Status) Text(now time.Time) string {
	c, s := st.Cluster, st.Cluster.GetStatus()
	problems := Problems(c, st.Nodes)
	var b strings.Builder
	fmt.Fprintf(&b, "Cluster %s %s.\n", render.Line(c.GetId()), verdict(c, len(problems)))
	fmt.Fprintln(&b, render.Line(fmt.Sprintf("%s, generation %d, led by %s (%s)", Management(c), c.GetGeneration(), s.GetLeader(), s.GetControlPlaneVersion())))

	if len(s.GetConditions()) > 0 {
		b.WriteString("\n" + st.conditionTable(s.GetConditions(), now).String())
	}
	if len(s.GetDeviceClasses()) > 0 {
		table := &render.Table{}
		table.Add("CLASS", "TYPE", "NODES", "RESERVED", "USED", "AVAILABLE")
		for _, class := range s.GetDeviceClasses() {
			kind, room := "thick", class.GetCapacity()
			if class.GetThin() {
				kind = "thin"
			}
			table.Add(class.GetName()+when(class.GetDefault(), " (default)"), kind,
				fmt.Sprintf("%d/%d", class.GetReadyNodes(), class.GetDesiredNodes()),
				share(room.GetReservedBytes(), room.GetTotalBytes()), share(room.GetUsedBytes(), room.GetPhysicalBytes()),
				quantity.Format(room.GetAvailableBytes()))
		}
		b.WriteString("\n" + table.String())
	}

	writeBackups(&b, s, now)

	some := func(n int32, what string) string { return when(n > 0, fmt.Sprintf("%d %s", n, what)) }
	n, v := s.GetNodes(), s.GetVolumes()
	simulated := n.GetSimulated() > 0
	fmt.Fprintf(&b, "\nNodes:    %s%s\n", render.Join(", ", fmt.Sprintf("%d ready", n.GetReady()), some(n.GetNotReady(), "not ready"),
		some(n.GetUnreachable(), "unreachable"), some(n.GetCordoned(), "cordoned"), some(n.GetUnselected(), "unselected")), when(simulated, " (simulated)"))
	fmt.Fprintf(&b, "Volumes:  %d, and %s\n", v.GetVolumes(), render.Count(v.GetSnapshots(), "snapshot"))
	if kept := v.GetKeptDeletes(); kept > 0 {
		fmt.Fprintf(&b, "Kept:     %s for nodes or disks that are gone; see lvmplane get volumes --state DeleteKept\n", render.Count(kept, "delete"))
	}
	writeProblems(&b, problems)

	const recent = 3
	if history := s.GetHistory(); len(history) > 0 {
		if !st.Wide {
			history = history[max(len(history)-recent, 0):]
		}
		b.WriteString("\nLatest changes:\n")
		table := &render.Table{Prefix: "  "}
		for _, h := range history {
			row := []string{render.Age(h.GetLastTransitionTime(), now) + " ago", h.GetType() + "=" + h.GetStatus(), h.GetReason()}
			if st.Wide {
				row = append(row, h.GetMessage())
			}
			table.Add(row...)
		}
		b.WriteString(table.String())
	}
	return b.String()
}

func (st Status) conditionTable(conditions []*v1.Condition, now time.Time) *render.Table {
	const shown = 4
	table := &render.Table{}
	table.Add("CONDITION", "STATUS", "REASON", "SINCE", "MESSAGE")
	for _, c := range conditions {
		lines := strings.Split(strings.TrimSpace(c.GetMessage()), "\n")
		if !st.Wide && len(lines) > shown+1 {
			lines = append(lines[:shown], fmt.Sprintf("and %d more lines; see -o wide", len(lines)-shown))
		}
		table.Add(c.GetType(), c.GetStatus(), c.GetReason(), render.Age(c.GetLastTransitionTime(), now), lines[0])
		for _, line := range lines[1:] {
			table.Add(" ", " ", " ", " ", line)
		}
	}
	return table
}

// Verdict sums up the cluster in the words that follow its name, such as "is healthy".
func (st Status) Verdict() string { return verdict(st.Cluster, len(Problems(st.Cluster, st.Nodes))) }

func verdict(c *v1.Cluster, problems int) string {
	is := func(t string) bool { return Condition(c, t).GetStatus() == api.True }
	switch state := Management(c); {
	case is(api.Degraded):
		return "is DEGRADED"
	case c.GetStatus().GetRecovering():
		return "is recovering"
	case c.GetSpec() == nil:
		return "has no spec"
	case state == api.Unmanaged:
		return "is unmanaged"
	case state != api.Managed && is(api.Progressing):
		return "is being removed"
	case state != api.Managed:
		return "is removed"
	case is(api.Progressing):
		return "is rolling out a change"
	case !is(api.Available):
		return "is NOT AVAILABLE"
	case problems > 0:
		return "is available, with " + render.Count(problems, "problem")
	}
	return "is healthy"
}

// JSON returns the API's ClusterStatus with the cluster's id, generation, management state and problems beside its fields.
func (st Status) JSON() (json.RawMessage, error) {
	status := st.Cluster.GetStatus()
	if status == nil {
		status = &v1.ClusterStatus{}
	}
	encoded, err := render.Encode(status)
	if err != nil {
		return nil, err
	}
	more, err := json.Marshal(struct {
		ID              string    `json:"id"`
		Generation      int64     `json:"generation,string"`
		ManagementState string    `json:"managementState"`
		Problems        []Problem `json:"problems"`
	}{st.Cluster.GetId(), st.Cluster.GetGeneration(), Management(st.Cluster), Problems(st.Cluster, st.Nodes)})
	if err != nil {
		return nil, err
	}
	fields := map[string]json.RawMessage{}
	for _, part := range [][]byte{encoded, more} {
		if err := json.Unmarshal(part, &fields); err != nil {
			return nil, err
		}
	}
	return json.Marshal(fields)
}
