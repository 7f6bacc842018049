package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	scheduling "k8s.io/component-helpers/scheduling/corev1"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/folder"
)

var errPinnedElsewhere = errors.New("its data is on another node")

// PinVolume gives a host-path PersistentVolume an affinity to a node, unless it has
// one, so that an etcd member is only ever scheduled where its data is. It waits
// out an API server that cannot be reached, and fails if the volume belongs elsewhere.
// A volume with no affinity has never been used, so whatever its folder holds is set aside.
func (p *Platform) PinVolume(ctx context.Context, volume, node string) error {
	if node == "" {
		return fmt.Errorf("pin the PersistentVolume %s: this replica's node is not known; set NODE_NAME", volume)
	}
	for {
		err := p.pin(ctx, volume, node)
		if err == nil {
			return nil
		}
		err = fmt.Errorf("pin the PersistentVolume %s to node %s: %w", volume, node, err)
		if errors.Is(err, errPinnedElsewhere) {
			return err
		}
		p.site.Logger.Warn("will try again", "error", err)
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(2 * time.Second):
		}
	}
}

func (p *Platform) pin(ctx context.Context, volume, name string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	core := p.site.Client.CoreV1()
	node, err := core.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	pv, err := core.PersistentVolumes().Get(ctx, volume, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if affinity := pv.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		if here, _ := scheduling.MatchNodeSelectorTerms(node, affinity.Required); !here {
			return errPinnedElsewhere
		}
		return nil
	}
	// A volume's affinity can match labels only.
	hostname := node.Labels[corev1.LabelHostname]
	if hostname == "" {
		return fmt.Errorf("the node has no label %s", corev1.LabelHostname)
	}
	if err := p.setAside(); err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":{"nodeAffinity":{"required":{"nodeSelectorTerms":[{"matchExpressions":[{"key":%q,"operator":"In","values":[%q]}]}]}}}}`,
		pv.ResourceVersion, corev1.LabelHostname, hostname)
	_, err = core.PersistentVolumes().Patch(ctx, volume, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: api.AppName})
	return err
}

// setAside moves away the data that an earlier installation, or a member that has
// been replaced, left on this node. That member's peers are elsewhere or gone, so it
// would wait for them for ever, and keep the new ones from founding a cluster.
func (p *Platform) setAside() error {
	if p.dataDir == "" {
		return nil
	}
	former, err := folder.SetAside(p.dataDir)
	if former != "" {
		p.site.Logger.Warn("set aside the etcd data of an earlier installation", "folder", former)
	}
	return err
}
