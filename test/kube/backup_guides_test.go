//go:build kube

package kube

import (
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/test/manual"
	"github.com/lvmplane/lvmplane/test/s3test"
)

// TestKubeBackupGuides backs a claim up in one cluster, and brings it back in another. Only the bucket and the reader's files outlast the first.
func TestKubeBackupGuides(t *testing.T) {
	t.Parallel()
	const written = "hello"
	// The store is the test's own, and a night takes a minute.
	local := strings.NewReplacer(
		"--from-file=accessKeyID", "--from-literal=accessKeyID="+s3test.AccessKeyID,
		"--from-file=secretAccessKey", "--from-literal=secretAccessKey="+s3test.SecretAccessKey,
		"--values backups.yaml", "--values backups.yaml --set 'backupStores[0].s3.endpoint=http://"+s3test.Start(t, s3test.Rclone).Address+"'",
		"--values schedules.yaml", "--values schedules.yaml --set 'schedules[0].cron=* * * * *'",
		"--foreign NAME", "--foreign $(lvmplane get backups --schedule nightly -o name | head -n 1)",
	)
	var reader *manual.Reader
	follow := func(guides ...string) bool {
		return t.Run(guides[len(guides)-1], func(sub *testing.T) {
			c := newReadersCluster(sub)
			here := c.newReader(t)
			adapt := here.Adapt
			if reader == nil {
				reader = here
			}
			reader.Adapt = func(command string) string {
				return "export KUBECONFIG=" + c.Kubeconfig + "; " + adapt(local.Replace(command))
			}
			holds := func(claim string) func(*testing.T) {
				return func(t *testing.T) { equal(t, "the content of "+claim, c.readersVolume(t, claim).Content, written) }
			}
			reader.Events = map[string]func(*testing.T){
				"the pods start":                     c.startReadersPods,
				"the pod writes":                     func(t *testing.T) { c.kubelets["node-1"].host.Write(c.readersVolume(t, "data").ID, written) },
				"data-restored has what was written": holds("data-restored"),
				"data has what was written":          holds("data"),
			}
			sub.Run("in order", func(t *testing.T) {
				c.exposeControlPlane(t, "node-1")
				for _, guide := range guides {
					reader.Follow(t, "docs/guides/"+guide+".md")
				}
			})
		})
	}
	if follow("first-volume", "back-up-and-restore") {
		follow("recover-a-cluster")
	}
}

// readersVolume returns what node-1 has of a bound claim in the namespace default.
func (c *cluster) readersVolume(t *testing.T, claim string) simhost.Volume {
	t.Helper()
	name := must(c.Client.CoreV1().PersistentVolumeClaims(metav1.NamespaceDefault).Get(t.Context(), claim, metav1.GetOptions{}))(t).Spec.VolumeName
	id := must(c.volumes.GetVolume(t.Context(), &v1.GetVolumeRequest{Volume: name}))(t).GetVolume().GetId()
	volumes := c.kubelets["node-1"].host.Volumes()
	i := slices.IndexFunc(volumes, func(v simhost.Volume) bool { return v.ID == id })
	if i < 0 {
		t.Fatalf("node-1 does not have volume %s", name)
	}
	return volumes[i]
}
