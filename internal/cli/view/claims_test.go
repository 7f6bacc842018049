package view

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
)

func TestManyNodesAndPendingClaimsFitOneScreen(t *testing.T) {
	e := &v1.ClaimExplanation{Claim: &v1.Claim{Namespace: "shop", Name: "db"}, Message: "no room"}
	for i := range 1000 {
		e.Nodes = append(e.Nodes, &v1.NodeFit{Node: fmt.Sprint("node-", i), VolumeObstacle: "it is cordoned"})
	}
	if text := DescribeClaim(e, false, time.Now()); strings.Count(text, "node-") != 20 || !strings.Contains(text, "and 980 more") {
		t.Errorf("got:\n%s", text)
	}
	if got := strings.Count(DescribeClaim(e, true, time.Now()), "node-"); got != 1000 {
		t.Errorf("the wide form has %d nodes", got)
	}
	problems := pendingProblems(&v1.PendingClaims{Count: 50, Oldest: []*v1.ClaimExplanation{e, e, e, e}})
	if len(problems) != 4 || problems[0].Next != "lvmplane describe claim shop/db" || !strings.HasPrefix(problems[3].What, "47 more claims") {
		t.Errorf("got %q", problems)
	}
}
