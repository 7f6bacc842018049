package cli_test

import (
	"strings"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/test/cluster"
)

func TestAClaimNamesItsVolume(t *testing.T) {
	c, s := running(t, cluster.Options{}, thinSpec)
	claimed := func(name, claim string) string {
		request := &v1.CreateVolumeRequest{Name: name, Claim: &v1.Claim{Namespace: "shop", Name: claim}}
		return cluster.Call(c, c.CreateVolume, request).GetVolume().GetId()
	}
	id := claimed("pvc-1", "db")
	s.prints("describe volume shop/db", id)
	s.prints("get volumes shop/db -o name", "volume/pvc-1")
	s.prints("get volumes volume/shop/db -o name", "volume/pvc-1")
	s.prints("volume manifests shop/db", id)
	s.prints("volume modify shop/db --read-iops 9", "pvc-1")
	s.says("volume move shop/db --node "+c.Agents[0].Name, "nothing to move: volume/shop/db is there already")
	s.run("snapshot create s --volume shop/db")
	s.run("volume create copy --from-volume shop/db")
	s.prints("get volumes copy -o json", id)
	s.fails("describe volume shop/other", "shop/other")

	s.refusesBoth("shop/again", []string{claimed("pvc-2", "again"), claimed("pvc-3", "again")}, volumeCommands...)
	s.refusesBoth("shop/named", []string{claimed("pvc-4", "named"), makeVolume(c, "shop/named")}, volumeCommands...)
	s.prints("volume delete shop/db", "volume/pvc-1 deleted")
}

func TestADryRunTakesHelmValues(t *testing.T) {
	_, s := running(t, cluster.Options{}, thinSpec)
	const values = "image: {tag: v1}\ncontrolPlane: {replicas: 3}\nmaxUnavailable: 2\ndeviceClasses: [{name: fast, devices: [{match: {}}], thinPool: {}}]"
	for _, c := range []struct {
		input, args, want string
		code              int
	}{
		{values, "--dry-run", "Nothing was changed (dry run)", 0},
		{values, "", "image", 1},
		{values, "", "holds Helm values", 1},
		{"image: {tag: v1}", "", "holds Helm values", 1},
		{"deviceClases: []", "", "is not a valid spec", 1},
		{"imagee: {}\n" + values, "--dry-run", "imagee", 1},
	} {
		if text, code := s.try(c.input, strings.Fields("apply -f - "+c.args)...); code != c.code || !strings.Contains(text, c.want) {
			t.Errorf("apply %s: exit %d, want %d and %q:\n%s", c.args, code, c.code, c.want, text)
		}
	}
}

func TestDescribingAClaimNeedsKubernetes(t *testing.T) {
	_, s := running(t, cluster.Options{}, thinSpec)
	s.fails("describe claim shop/db", "does not run under Kubernetes")
	s.fails("describe claim Shop/db", "as Kubernetes writes them")
	if text, code := s.try("", "describe", "claim", "db"); code != 2 || !strings.Contains(text, "is not NAMESPACE/NAME") {
		t.Errorf("exit %d:\n%s", code, text)
	}
}
