package claims

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
)

// followClaim has a volume name the claim that it is bound to. Backup tools and volume populators
// fill a volume under a claim of their own, and then bind its PersistentVolume to the user's.
func (c *Volumes) followClaim(volume *v1.Volume, claim *corev1.PersistentVolumeClaim) {
	id, recorded := volume.GetId(), volume.GetClaim()
	// If the node refuses, the record changes back, and that must not be answered at once.
	if wait := recheck - time.Since(c.rebound[id]); wait > 0 {
		c.queue.AddAfter(id, wait)
		return
	}
	delete(c.rebound, id)
	if c.auditor == nil || !forKubernetes(volume) || recorded.GetNamespace() == claim.Namespace && recorded.GetName() == claim.Name {
		return
	}
	c.auditor.RecordClaim(id, &v1.Claim{Namespace: claim.Namespace, Name: claim.Name})
	c.rebound[id] = time.Now()
	c.queue.AddAfter(id, recheck)
}
