package sim

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/retry"
	"github.com/lvmplane/lvmplane/services/controlplane/conditions"
	"github.com/lvmplane/lvmplane/services/nodeagent/tags"
)

// checkConvergence checks, with no more faults, that the records and the disks come
// to agree. Some seeds go on to check that pods need no control plane, or that everything can be taken down.
func (w *world) checkConvergence() {
	c := client{w, w.dice("auditor"), w.ctx}
	for _, v := range locked(w, func() []*volume { return w.model.order }) {
		if locked(w, func() bool { return v.staged }) {
			c.eventually("unstage "+v.String(), func() string { return complaint(c.unstage(v)) })
		}
	}
	c.eventually("agree with the disks", func() string {
		if c.apply(intent{}).code != codes.OK {
			return "the spec is not taken"
		}
		c.dismissGhosts()
		c.giveUpGhosts()
		c.settleDoubts()
		return c.disagreement()
	})
	switch w.seed % 4 {
	case 0:
		c.checkPodsAlone()
		c.eventually("agree with the disks after a reboot", c.disagreement)
	case 1:
		c.eventually("take everything down", c.takeDown)
	}
}

// dismissGhosts does what the status says to do about a group that a rollback has
// brought back on record, with volumes, though it has since been removed.
func (c client) dismissGhosts() {
	for _, n := range c.nodes {
		haunted := locked(c.world, func() bool {
			return c.model.losses > 0 && slices.ContainsFunc(c.store.nodes[n.name].GetGroups(), func(g *storev1.Group) bool { return n.groups[g.GetUuid()] == nil })
		})
		if haunted {
			c.removeNode(n)
		}
		if locked(c.world, func() bool { return c.store.nodes[n.name].GetCordoned() }) {
			c.cordon(n, false)
		}
	}
}

func complaint(err error) string {
	if err != nil {
		return err.Error()
	}
	return ""
}

// eventually fails unless something has no complaint within the longest back-off and a few graces.
func (c client) eventually(what string, complain func() string) {
	deadline := time.Now().Add(10 * time.Minute)
	var backoff retry.Backoff
	for c.ctx.Err() == nil {
		why := complain()
		if why == "" {
			return
		}
		if time.Now().After(deadline) {
			c.do(func() { c.fail("no convergence: cannot %s: %s", what, why) })
		}
		sleep(c.ctx, backoff.Next(retry.Policy{First: time.Second, Limit: 20 * time.Second}))
	}
}

// listed is a volume or a snapshot as the API shows it.
type listed interface {
	GetId() string
	GetNode() string
	GetState() string
	GetReason() string
	GetSizeBytes() int64
}

func (c client) survey() (cluster *v1.Cluster, all map[string]listed, err error) {
	r := locked(c.world, func() *replica { return c.leading })
	if r == nil {
		return nil, nil, errDeposed
	}
	all = map[string]listed{}
	status, err := r.GetCluster(c.ctx, &v1.GetClusterRequest{})
	if err != nil {
		return nil, nil, err
	}
	volumes, err := r.ListVolumes(c.ctx, &v1.ListVolumesRequest{})
	for _, v := range volumes.GetVolumes() {
		all[v.GetId()] = v
	}
	if err != nil {
		return nil, nil, err
	}
	snapshots, err := r.ListSnapshots(c.ctx, &v1.ListSnapshotsRequest{})
	for _, s := range snapshots.GetSnapshots() {
		all[s.GetId()] = s
	}
	return status.GetCluster(), all, err
}

// disagreement says how the cluster is not healthy, or its lists are not what the disks hold.
func (c client) disagreement() string {
	cluster, all, err := c.survey()
	if err != nil {
		return err.Error()
	}
	status := cluster.GetStatus()
	for kind, want := range map[string]string{"Available": "True", "Progressing": "False", "Degraded": "False"} {
		if got := conditions.Find(status.GetConditions(), kind); got.GetStatus() != want {
			return fmt.Sprintf("%s is %v", kind, got)
		}
	}
	if status.GetRecovering() || int(status.GetNodes().GetReady()) != len(c.nodes) {
		return fmt.Sprintf("recovering: %t; nodes: %v", status.GetRecovering(), status.GetNodes())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if why := cmp.Or(c.moveChecks.unsettled(), c.backupChecks.unsaved()); why != "" {
		return why
	}
	var reserved, want int64
	for _, v := range c.model.order {
		if why := c.misfit(v, all[v.id]); why != "" {
			return fmt.Sprintf("promise 4: %s %s", v, why)
		}
		if all[v.id] != nil && !v.snapshot && all[v.id].GetState() != api.VolumeLost {
			want += all[v.id].GetSizeBytes()
		}
	}
	for _, class := range status.GetDeviceClasses() {
		if reserved += class.GetCapacity().GetReservedBytes(); int(class.GetReadyNodes()) != len(c.nodes) {
			return fmt.Sprintf("class %v", class)
		}
	}
	if reserved != want {
		return fmt.Sprintf("promise 5: %d bytes are reserved for volumes of %d", reserved, want)
	}
	return c.unmended()
}

// misfit says how a volume's entry in the lists, which may be nil, is wrong for a cluster at rest.
func (w *world) misfit(v *volume, entry listed) string {
	m := &w.model
	switch {
	case v.disk != nil && m.binding(v.deleted):
		return "is still on the disk, though its deletion was acknowledged"
	case v.disk == nil && entry == nil:
		return ""
	case entry == nil:
		return "is on the disk and is not listed"
	case v.disk == nil && v.recordedAfter < m.losses && (entry.GetState() == api.VolumeMissing || entry.GetState() == api.VolumeLost):
		return "" // a rollback has brought its record back
	case v.disk == nil:
		return "is listed as " + entry.GetState() + " and is not on the disk"
	case v.disk.Stage == deleting && entry.GetReason() == "NeedsConfirming" && m.losses > 0:
		return ""
	case v.disk.Stage == deleting || entry.GetState() != api.VolumeReady || entry.GetReason() != "":
		return fmt.Sprintf("is %s (%s), at %s", entry.GetState(), entry.GetReason(), v.disk.Stage)
	case entry.GetSizeBytes() != v.disk.Size || entry.GetNode() != v.node:
		return fmt.Sprintf("is listed with %d bytes on %s, and the disk has %+v", entry.GetSizeBytes(), entry.GetNode(), *v.disk)
	}
	return ""
}

// checkPodsAlone stops the control plane, reboots every node, and uses every volume.
func (c client) checkPodsAlone() {
	var volumes []*volume
	c.do(func() {
		c.note("the control plane stops, and every node reboots")
		c.vacant = true
		for _, r := range c.replicas {
			r.crash()
		}
		for _, n := range c.nodes {
			n.cutPower(time.Millisecond)
		}
		for _, v := range c.model.order {
			if v.disk != nil && !v.snapshot && !v.doomed {
				volumes = append(volumes, v)
			}
		}
	})
	sleep(c.ctx, time.Second)
	for _, v := range volumes {
		err := c.stage(v)
		if err == nil {
			err = c.unstage(v)
		}
		if err != nil {
			c.do(func() { c.broken(7, "%s cannot be used while the control plane is down: %v", v, err) })
		}
	}
	c.do(func() { c.vacant = false })
}

// takeDown deletes what is listed and then the cluster, and says what is left.
func (c client) takeDown() string {
	cluster, all, err := c.survey()
	if err != nil {
		return err.Error()
	}
	for _, v := range locked(c.world, func() []*volume { return c.model.order }) {
		if all[v.id] != nil {
			c.delete(v, false)
		}
	}
	if cluster.GetSpec() != nil {
		c.call("delete the cluster", func(ctx context.Context, r *replica) error {
			_, err := r.DeleteCluster(ctx, &v1.DeleteClusterRequest{})
			return err
		}, nil)
		return fmt.Sprintf("%d volumes are listed; %v", len(all), cluster.GetStatus().GetConditions())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		for _, vg := range n.host.Groups() {
			if tags.DecodeGroup(vg.Tags).Node == n.name {
				return fmt.Sprintf("the cluster is deleted, and %s still has group %s", n.name, vg.Name)
			}
		}
	}
	return ""
}
