package leader

import (
	"context"
	"maps"
	"slices"
	"strings"

	"connectrpc.com/connect"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/conditions"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
)

const mismatchesPrefix = "claims that do not match a volume: "

// platformClaims is what the platform knows of the claims on our volumes.
type platformClaims struct {
	// mismatched describes each claim that does not match its volume, by volume id.
	mismatched map[string]string
	bound      func(context.Context) ([]string, error)
	adviseCopy func(context.Context, *v1.Claim) (string, error)
	explain    func(context.Context, *v1.Claim) (*v1.ClaimExplanation, error)
	pending    *v1.PendingClaims
}

// ObserveMismatch describes a claim that does not match its volume's record, or with "" says that it does. It lasts for this term.
func (l *Leader) ObserveMismatch(volumeID, claim string) {
	l.pipeline.Update(func(tx *commit.Tx) {
		claims := &l.platform.claims
		if claims.mismatched[volumeID] == claim {
			return
		}
		if claims.mismatched == nil {
			claims.mismatched = map[string]string{}
		}
		claims.mismatched[volumeID] = claim
		if claim == "" {
			delete(claims.mismatched, volumeID)
		}
		l.cluster.Stale.MarkConditions(tx)
	})
}

// mismatches returns the line that Degraded has for the claims that do not match a volume, or "".
func (l *Leader) mismatches() string {
	mismatched := l.platform.claims.mismatched
	if len(mismatched) > 0 {
		return mismatchesPrefix + conditions.Few(slices.Collect(maps.Values(mismatched)))
	}
	if mismatched != nil || !l.cluster.History.InGrace() {
		return ""
	}
	// What the last leader found stands until this one has had time to look.
	for line := range strings.SplitSeq(conditions.Find(l.cluster.Record().GetConditions(), api.Degraded).GetMessage(), "\n") {
		if strings.HasPrefix(line, mismatchesPrefix) {
			return line
		}
	}
	return ""
}

// OnFilesystemUse gives the function that is told of each new figure for a volume's file system. It must not block.
func (l *Leader) OnFilesystemUse(changed func(volumeID string)) {
	l.pipeline.Locked(func() { l.volumes.Measured = changed })
}

// SetBoundClaims gives the function that names the claims which are bound to a PersistentVolume of our driver.
func (l *Leader) SetBoundClaims(list func(context.Context) ([]string, error)) {
	l.pipeline.Locked(func() { l.platform.claims.bound = list })
}

func (l *Leader) boundClaims(ctx context.Context) ([]string, error) {
	var list func(context.Context) ([]string, error)
	l.pipeline.Locked(func() { list = l.platform.claims.bound })
	if list == nil {
		return nil, nil
	}
	return list(ctx)
}

// checkNoneBound fails while a claim is bound, whether or not its volume has a record.
func checkNoneBound(c call.Call, bound []string) error {
	if len(bound) == 0 {
		return nil
	}
	return c.Fail(connect.CodeFailedPrecondition, api.ReasonInUse, "claims are still bound to this driver's PersistentVolumes: %s; delete them first. Nothing was changed", conditions.Few(bound))
}
