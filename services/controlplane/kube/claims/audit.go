package claims

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/watch"
)

// auditor is a Leader that has Kubernetes' objects checked against its records.
type auditor interface {
	GetNode(context.Context, *v1.GetNodeRequest) (*v1.GetNodeResponse, error)
	ObserveMismatch(volumeID, claim string)
	RecordClaim(volumeID string, claim *v1.Claim)
	SetBoundClaims(func(context.Context) ([]string, error))
}

// finding is what is wrong with a bound claim's volume. The zero value is nothing.
type finding struct {
	reason, message string
	// mismatch says in a few words how the PersistentVolume differs from the records, if it does.
	mismatch string
}

func (c *Volumes) audit(id, claim string) {
	if c.auditor != nil {
		c.auditor.ObserveMismatch(id, claim)
	}
}

// examine looks at a volume that has a record.
func (c *Volumes) examine(volume *v1.Volume, pv *corev1.PersistentVolume) finding {
	node := c.objects.Nodes.Get(volume.GetNode())
	if node != nil && watch.Misplaced(pv, node) {
		return finding{reason: "VolumeMisplaced", mismatch: "its volume is on " + node.Name, message: fmt.Sprintf(
			"Volume %s is on node %s, which the node affinity of PersistentVolume %s does not allow, so no pod can mount it", volume.GetId(), node.Name, pv.Name)}
	}
	reason, message := diagnose(volume)
	return finding{reason: reason, message: message}
}

// examineUnrecorded looks at a PersistentVolume whose volume has no record, and returns a stand-in for that.
func (c *Volumes) examineUnrecorded(ctx context.Context, pv *corev1.PersistentVolume) (*v1.Volume, finding) {
	volume := &v1.Volume{Id: watch.VolumeID(pv), DeviceClass: c.deviceClassOf(ctx, pv)}
	c.queue.AddAfter(volume.GetId(), recheck)
	homes := 0
	for _, node := range c.objects.Nodes.List() {
		if !watch.Admits(pv, node) {
			continue
		}
		if !c.ready(ctx, node.Name) {
			return volume, finding{} // it may yet report the volume
		}
		homes++
	}
	if homes > 0 {
		return volume, finding{reason: "VolumeMissing", mismatch: "no such volume", message: fmt.Sprintf(
			"Volume %s is missing: it has no record, and the node of PersistentVolume %s does not have it", volume.GetId(), pv.Name)}
	}
	volume.State = api.VolumeLost
	return volume, finding{reason: "VolumeLost", mismatch: "no such volume or Node", message: fmt.Sprintf(
		"Volume %s is lost: it has no record, and the Node of PersistentVolume %s is gone. It returns if the node does, with its disks", volume.GetId(), pv.Name)}
}

func (c *Volumes) ready(ctx context.Context, node string) bool {
	if c.auditor == nil {
		return false
	}
	answer, err := c.auditor.GetNode(ctx, &v1.GetNodeRequest{Name: node})
	return err == nil && answer.GetNode().GetState() == api.NodeReady
}

// deviceClassOf returns the device class that a PersistentVolume's StorageClass leads to, or "".
func (c *Volumes) deviceClassOf(ctx context.Context, pv *corev1.PersistentVolume) string {
	class := c.objects.StorageClasses.Get(pv.Spec.StorageClassName)
	if class == nil || class.Provisioner != api.DriverName {
		return ""
	}
	if name := class.Parameters[api.ParamDeviceClass]; name != "" {
		return name
	}
	// A failure leaves the class unknown, and so the claim in place.
	answer, _ := c.leader.GetCluster(ctx, &v1.GetClusterRequest{})
	for _, status := range answer.GetCluster().GetStatus().GetDeviceClasses() {
		if status.GetDefault() {
			return status.GetName()
		}
	}
	return ""
}

// boundClaims names the claims that are bound to a PersistentVolume of our driver.
func (c *Volumes) boundClaims(ctx context.Context) ([]string, error) {
	if !watch.Await(ctx, c.objects.Volumes.Filled, c.objects.Claims.Filled) {
		return nil, fmt.Errorf("wait for the list of claims: %w", ctx.Err())
	}
	var names []string
	for _, pv := range c.objects.Volumes.List() {
		if claim := c.objects.ClaimOf(pv); claim != nil {
			names = append(names, claim.Namespace+"/"+claim.Name)
		}
	}
	return names, nil
}
