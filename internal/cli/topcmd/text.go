package topcmd

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/view"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// namedNodes is how many nodes one warning names.
const namedNodes = 5

// table returns a sample's rows, or "" if it has none. A volume goes by its claim if it has one, which other commands take too.
func (t *top) table(sample *v1.SampleIoResponse) string {
	if len(sample.GetVolumes()) == 0 {
		return ""
	}
	var table render.Table
	add := func(narrow []string, more ...string) {
		if t.format == render.Wide {
			narrow = append(narrow, more...)
		}
		table.Add(narrow...)
	}
	if !t.noHeaders {
		add([]string{"VOLUME", "NODE", "R/S", "W/S", "READ/S", "WRITE/S", "R-LAT", "W-LAT", "QUEUE"}, "CLASS", "NAME", "ID")
	}
	for _, v := range sample.GetVolumes() {
		name := v.GetName()
		if claim := v.GetClaim(); claim.GetName() != "" {
			name = view.ClaimName(claim)
		}
		read, write := v.GetRates().GetRead(), v.GetRates().GetWrite()
		add([]string{
			name, v.GetNode(), iops(read), iops(write), throughput(read), throughput(write), latency(read), latency(write),
			strconv.FormatInt(v.GetRates().GetInFlight(), 10),
		}, v.GetDeviceClass(), v.GetName(), v.GetId())
	}
	return table.String()
}

// iops shows even one request in a long interval as more than none.
func iops(rate *v1.IoRate) string {
	n := rate.GetIops()
	if n == 0 || n >= 9.95 {
		return strconv.FormatFloat(n, 'f', 0, 64)
	}
	return strconv.FormatFloat(max(n, 0.1), 'f', 1, 64)
}

func throughput(rate *v1.IoRate) string {
	return quantity.Format(int64(math.Round(rate.GetBytesPerSecond())))
}

// latency is empty if there was no request to time.
func latency(rate *v1.IoRate) string {
	switch ms := rate.GetLatencySeconds() * 1000; {
	case rate.GetIops() == 0:
		return ""
	case ms < 9.995:
		return fmt.Sprintf("%.2fms", ms)
	case ms < 999.5:
		return fmt.Sprintf("%.0fms", ms)
	}
	return fmt.Sprintf("%.1fs", rate.GetLatencySeconds())
}

func summary(sample *v1.SampleIoResponse) string {
	return fmt.Sprintf("%s   %s in use, from %s", sample.GetTime().AsTime().Local().Format(time.DateTime),
		render.Count(sample.GetActiveVolumes(), "volume"), render.Count(sample.GetSampledNodes(), "node"))
}

func totals(sample *v1.SampleIoResponse) string {
	read, write := sample.GetTotal().GetRead(), sample.GetTotal().GetWrite()
	return fmt.Sprintf("Read: %s IOPS, %s/s   Write: %s IOPS, %s/s", iops(read), throughput(read), iops(write), throughput(write))
}

// warningsOf says which nodes are missing from a sample, with one line for each reason.
func warningsOf(sample *v1.SampleIoResponse) []string {
	var reasons []string
	byReason := map[string][]*v1.UnsampledNode{}
	for _, node := range sample.GetUnsampledNodes() {
		if !slices.Contains(reasons, node.GetReason()) {
			reasons = append(reasons, node.GetReason())
		}
		byReason[node.GetReason()] = append(byReason[node.GetReason()], node)
	}
	var warnings []string
	for _, reason := range reasons {
		nodes := byReason[reason]
		var names []string
		for _, node := range nodes[:min(len(nodes), namedNodes)] {
			names = append(names, node.GetNode())
		}
		list := strings.Join(names, ", ")
		if len(nodes) > namedNodes {
			list += fmt.Sprintf(" and %d more", len(nodes)-namedNodes)
		}
		warnings = append(warnings, render.Line(fmt.Sprintf("Warning: no figures (%s) from %s", cause(nodes[0]), list)))
	}
	return warnings
}

func cause(node *v1.UnsampledNode) string {
	switch node.GetReason() {
	case api.UnsampledNotConnected:
		return "agent not connected"
	case api.UnsampledUpgradeNeeded:
		return "agent too old; upgrade it"
	case api.UnsampledNoAnswer:
		return "no answer in time"
	}
	return render.Join(": ", strings.ToLower(node.GetReason()), node.GetMessage())
}
