package view

import (
	"fmt"
	"strings"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// DescribeClaim says what state a claim is in and why. Unless wide, it shows only the nodes that come nearest.
func DescribeClaim(e *v1.ClaimExplanation, wide bool, now time.Time) string {
	state := "Pending"
	if e.GetBound() {
		state = "Bound"
	}
	v, growth := e.GetVolume(), e.GetGrowth()
	use := v.GetSpace().GetFilesystem()
	var b strings.Builder
	fields(&b, "",
		"Claim", ClaimName(e.GetClaim()),
		"State", state,
		"Reason", e.GetReason(),
		"Message", e.GetMessage(),
		"Next", e.GetNextStep(),
		"Asks for", quantity.Format(e.GetRequestedBytes()),
		"StorageClass", e.GetStorageClass(),
		"Class", e.GetDeviceClass(),
		"Pods", strings.Join(e.GetPods(), ", "),
		"Volume", when(v != nil, fmt.Sprintf("%s, %s, %s on %s", v.GetName(), quantity.Format(v.GetSizeBytes()), volumeState(v), v.GetNode())),
		"File system", when(use != nil, share(use.GetUsedBytes(), use.GetUsedBytes()+use.GetAvailableBytes())),
		"Grows", when(growth.GetLimitBytes() > 0, fmt.Sprintf("by %s when %d%% full, up to %s", growth.GetStep(), growth.GetThresholdPercent(), quantity.Format(growth.GetLimitBytes()))),
		"Growth", growth.GetProblem(),
		"Created", moment(e.GetCreateTime(), now))
	if v != nil {
		writeProblems(&b, volumeProblems("volume", v.GetName(), v.GetNode(), v.GetState(), v.GetHealth(), false))
	}

	const shown = 20
	nodes := e.GetNodes()
	if !wide {
		nodes = nodes[:min(len(nodes), shown)]
	}
	if len(nodes) > 0 {
		table := &render.Table{}
		table.Add("NODE", "FREE", "SUITS", "WHY NOT")
		for _, n := range nodes {
			suits, why := "yes", render.Join("; ", n.GetVolumeObstacle(), n.GetPodObstacle())
			if why != "" {
				suits = "no"
			}
			table.Add(n.GetNode(), when(n.FreeBytes != nil, quantity.Format(n.GetFreeBytes())), suits, why)
		}
		section(&b, "Nodes", table)
	}
	if more := len(e.GetNodes()) - len(nodes); more > 0 {
		fmt.Fprintf(&b, "  and %d more; see -o wide\n", more)
	}
	return b.String()
}

// pendingProblems names a few of the claims that fit nowhere, and counts the rest.
func pendingProblems(pending *v1.PendingClaims) (problems []Problem) {
	const named = 3
	oldest := pending.GetOldest()
	for _, e := range oldest[:min(len(oldest), named)] {
		name := ClaimName(e.GetClaim())
		problems = append(problems, Problem{"claim " + name + " is Pending: " + e.GetMessage(), "lvmplane describe claim " + name})
	}
	if more := int(pending.GetCount()) - len(problems); more > 0 {
		problems = append(problems, Problem{render.Count(more, "more claim") + " that no node can take", "kubectl get pvc --all-namespaces, then lvmplane describe claim NAMESPACE/NAME"})
	}
	return problems
}
