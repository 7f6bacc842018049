//go:build kube

package kube

import (
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
)

// testRebound binds a volume to another claim than the one it was made for, as Velero's restores do.
func testRebound(t *testing.T, c *cluster) {
	for name, claim := range map[string]*v1.Claim{"given": nil, "restored": {Namespace: "velero", Name: "restore-1"}} {
		volume := must(c.volumes.CreateVolume(patient(t), &v1.CreateVolumeRequest{Name: name, Nodes: []string{"thin1"}, Claim: claim}))(t).GetVolume()
		c.bind(t, name, "lvmplane-thin", volume.GetId(), "thin1")
	}
	c.expectVolume(t, "restored", "named after its claim", func(v *v1.Volume) bool {
		return v.GetClaim().GetNamespace() == namespace && v.GetClaim().GetName() == "restored"
	})
	// With a claim it would later count as unclaimed, and be offered for deletion.
	c.expectVolume(t, "given", "without a claim", func(v *v1.Volume) bool { return v.GetClaim() == nil })

	for _, name := range []string{"given", "restored"} {
		c.delete(t, "persistentvolumeclaim/"+name)
		c.delete(t, "persistentvolume/"+name)
		must(c.volumes.DeleteVolume(patient(t), &v1.DeleteVolumeRequest{Volume: name}))(t)
	}
}
