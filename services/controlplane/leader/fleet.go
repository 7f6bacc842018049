package leader

import (
	"context"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
)

// AllNodes returns the nodes that ListNodes would, but for the times of their last heartbeats.
// It holds up other calls for less time than one page does. The caller must not change the nodes.
func (l *Leader) AllNodes(ctx context.Context) (all []*v1.Node, err error) {
	err = l.pipeline.View(ctx, func() error {
		all = l.nodes.Views()
		return nil
	})
	return all, err
}
