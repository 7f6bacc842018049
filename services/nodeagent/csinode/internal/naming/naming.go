// Package naming finds the volume that a person means, by the references that the CLI takes.
package naming

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
)

// Choose returns the volume that has a reference as its id, its name or its claim, or nil. It fails if several have, or only a snapshot.
func Choose(identities []*agentv1.Identity, reference string, byID bool) (*agentv1.Identity, error) {
	var found *agentv1.Identity
	var candidates []string
	snapshot := false
	for _, identity := range identities {
		switch {
		case !means(reference, identity, byID):
		case identity.GetSnapshot():
			snapshot = true
		default:
			found = identity
			candidates = append(candidates, fmt.Sprintf("the volume named %q (id %s)", identity.GetName(), identity.GetId()))
		}
	}
	slices.Sort(candidates)
	switch {
	case len(candidates) > 1:
		return nil, fmt.Errorf("that can mean %s; give the id, with --by-id", strings.Join(candidates, " or "))
	case found == nil && snapshot:
		return nil, errors.New("it is a snapshot; make a volume of it with `lvmplane volume create --from-snapshot`")
	}
	return found, nil
}

func means(reference string, identity *agentv1.Identity, byID bool) bool {
	names := []string{identity.GetId()}
	if !byID {
		names = append(names, identity.GetName())
	}
	if claim := identity.GetClaim(); claim != nil && !byID {
		names = append(names, claim.GetNamespace()+"/"+claim.GetName())
	}
	return slices.Contains(names, reference) || slices.Contains(names, strings.TrimPrefix(reference, "volume/"))
}
