package nodes

import (
	"slices"

	"google.golang.org/protobuf/proto"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// poolView returns a pool as the node has reported it, and says so if the node's agent is too old to look after its space.
func (n *Node) poolView(pool *v1.PoolStatus) *v1.PoolStatus {
	if pool == nil || slices.Contains(n.features, api.FeatureSpace) {
		return pool
	}
	pool = proto.CloneOf(pool)
	pool.Warnings = append(pool.Warnings, &v1.Warning{
		Reason: api.PoolNotMeasured, Message: "its agent neither measures nor trims it; upgrade node " + n.Name() + " first",
	})
	return pool
}
