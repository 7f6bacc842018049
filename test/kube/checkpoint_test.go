//go:build kube

package kube

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/services/controlplane"
	"github.com/lvmplane/lvmplane/services/controlplane/kube"
	"github.com/lvmplane/lvmplane/services/controlplane/leader"
	"github.com/lvmplane/lvmplane/services/controlplane/store"
	"github.com/lvmplane/lvmplane/test/etcdtest"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/lab"
	"github.com/lvmplane/lvmplane/test/port"
)

const checkpoint = "lvmplane-checkpoint"

// TestKubeControlPlaneMoves carries one installation's records from the released chart's host folder through a series of empty stores.
func TestKubeControlPlaneMoves(t *testing.T) {
	t.Parallel()
	c := newCluster(t, false, thinClass)
	c.grace = 3 * time.Second
	c.join(t, "a", nil)
	c.join(t, "gone", nil)
	steps(t, c, []step{
		{"a new installation is tied to no node", testMovableByDefault},
		{"the released chart is upgraded, and keeps its store", testUpgradeFromRelease},
		{"a clean stop loses nothing, again and again", testCleanMoves},
		{"the program takes over, with the chart's arguments and any uid", testProgramTakesOver},
		{"one member becomes three, and three one", testThreeAndBack},
		{"a leader that is cut off stops before the next starts", testCutOff},
		{"a saved state takes the checkpoint's place", testRestoreByHand},
		{"a damaged checkpoint loses no volume", testDamagedCheckpoint},
	})
}

func testMovableByDefault(t *testing.T, c *cluster) {
	c.expectNames(t, "persistentvolumes")
	pod := must(c.Client.AppsV1().Deployments(namespace).Get(t.Context(), "lvmplane-controlplane", metav1.GetOptions{}))(t).Spec.Template.Spec
	equal(t, "volumes that outlast the pod", slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.EmptyDir == nil }), false)
	equal(t, "keeping checkpoints", slices.Contains(pod.Containers[0].Args, "--kube-checkpoints"), true)
	c.patch(t, "namespace/"+namespace, "metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}")
	try := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "try"}, Spec: pod}
	must(c.Client.CoreV1().Pods(namespace).Create(t.Context(), try, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}))(t)
	c.patch(t, "namespace/"+namespace, "metadata: {labels: {pod-security.kubernetes.io/enforce: privileged}}")
}

func testUpgradeFromRelease(t *testing.T, c *cluster) {
	dir, root := c.t.TempDir(), host.Root(t)
	commit := strings.TrimSpace(string(must(os.ReadFile(filepath.Join(root, "test/compat/testdata/commit")))(t)))
	host.Run(t, "sh", "-ec", `git -C "$1" archive "$2" "$3" | tar -x -C "$4"`, "sh", root, commit, lab.Chart, dir)
	check(t, os.WriteFile(filepath.Join(dir, "values.yaml"), []byte(thinClass+"image: {repository: localhost/lvmplane}"), 0o600))
	must(c.Run(patient(t), "helm", "upgrade", "lvmplane", filepath.Join(dir, lab.Chart), "--namespace", namespace, "--values", filepath.Join(dir, "values.yaml")))(t)
	// Today's control plane stands in for the released one until the upgrade. It needs rights that the released chart does not grant.
	must(c.Run(patient(t), "kubectl", "create", "clusterrolebinding", "stand-in", "--clusterrole", "cluster-admin", "--serviceaccount", namespace+":lvmplane-controlplane"))(t)
	c.configure = func(cfg *controlplane.Config) { cfg.Checkpoints = nil }
	c.rollControlPlane(t)
	c.startControlPlane(t)
	c.expectSettled(t, 2)

	for name, node := range map[string]string{"data": "a", "doomed": "gone"} {
		must(c.volumes.CreateVolume(patient(t), &v1.CreateVolumeRequest{Name: name, Nodes: []string{node}}))(t)
	}
	c.kubelets["gone"].shutDown()
	c.delete(t, "node/gone")
	c.expectVolumeState(t, "doomed", api.VolumeLost)
	must(c.volumes.DeleteVolume(patient(t), &v1.DeleteVolumeRequest{Volume: "doomed"}))(t)
	must(c.nodes.CordonNode(patient(t), &v1.CordonNodeRequest{Name: "a", Cordoned: true}))(t)
	history := c.status(t).GetHistory()

	refused(t, c.InstallChart(patient(t), namespace, thinClass+"etcd: {location: pod}"), "has saved no checkpoint")
	volume := c.get(t, hostVolume, "{.metadata.uid}")
	must(c.Run(patient(t), "helm", "upgrade", "lvmplane", lab.Chart, "--namespace", namespace, "--reuse-values"))(t)
	c.upgrade(t, thinClass)
	equal(t, "the host folder's volume", c.get(t, hostVolume, "{.metadata.uid}{.metadata.deletionTimestamp}"), volume)
	c.expectNames(t, "deployments")
	c.stopControlPlane()
	c.delete(t, "clusterrolebinding/stand-in")
	c.configure = nil
	c.startControlPlane(t)
	c.expectWhole(t, false)

	c.upgrade(t, thinClass+"etcd: {location: pod}")
	c.expectNames(t, "statefulsets")
	c.rollControlPlane(t)
	c.move(t)
	c.expectWhole(t, false)
	equal(t, "the oldest change of a condition", c.status(t).GetHistory()[0].GetLastTransitionTime().AsTime(), history[0].GetLastTransitionTime().AsTime())
}

// move stops the control plane, and starts one on an empty store.
func (c *cluster) move(t *testing.T) {
	t.Helper()
	c.stopControlPlane()
	c.dataDir = c.t.TempDir()
	c.startControlPlane(t)
}

// expectWhole wants what no disk holds, and a store that has been through a recovery or not.
func (c *cluster) expectWhole(t *testing.T, recovered bool) {
	t.Helper()
	c.expectVolumeState(t, "data", api.VolumeReady)
	await(t, "node a to report, and any recovery to end", func(ctx context.Context) error {
		answer, err := c.nodes.GetNode(ctx, &v1.GetNodeRequest{Name: "a"})
		if err != nil {
			return err
		}
		return differ(answer.GetNode().GetLastHeartbeatTime() != nil && !c.status(t).GetRecovering(), true)
	})
	equal(t, "the cordon", must(c.nodes.GetNode(t.Context(), &v1.GetNodeRequest{Name: "a"}))(t).GetNode().GetCordoned(), true)
	equal(t, "the kept deletes", c.status(t).GetVolumes().GetKeptDeletes(), 1)
	archive := must(store.ReadArchive(c.saveState(t)))(t)
	equal(t, "having recovered", len(archive.Set.Meta.GetFormerIncarnations()) > 0, recovered)
}

func (c *cluster) saveState(t *testing.T) (data []byte) {
	t.Helper()
	stream := must(c.clusters.Backup(patient(t), &v1.BackupRequest{}))(t)
	for stream.Receive() {
		data = append(data, stream.Msg().GetData()...)
	}
	check(t, stream.Err())
	return data
}

// The last store has led before, and must not go by its own records.
func testCleanMoves(t *testing.T, c *cluster) {
	first := c.dataDir
	c.move(t)
	c.expectWhole(t, false)
	must(c.volumes.CreateSnapshot(patient(t), &v1.CreateSnapshotRequest{Name: "later", SourceVolume: "data"}))(t)
	c.stopControlPlane()
	c.dataDir = first
	c.startControlPlane(t)
	c.expectWhole(t, false)
	must(c.volumes.GetSnapshot(patient(t), &v1.GetSnapshotRequest{Snapshot: "later"}))(t)
}

func testProgramTakesOver(t *testing.T, c *cluster) {
	c.stopControlPlane()
	dir := must(os.MkdirTemp("", "pod"))(t)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	host.Run(t, "sh", "-ec", `cd "$1"; cp "$2" program; cp "$3" kubeconfig; mkdir -p data run/tls run/csi; chmod -R a+rwX .`, "sh", dir, host.Program(t, "lvmplane-controlplane"), c.kubeconfig)
	args := strings.NewReplacer("--kubernetes", "--kubeconfig="+dir+"/kubeconfig --kube-namespace="+namespace, "=/", "="+dir+"/", "$(POD_IP)", "127.0.0.1",
		":7420", c.apiAddr, ":7421", c.agentAddr, ":7422", port.Reserve(t)).Replace(c.get(t, c.workload(t), "{.spec.template.spec.containers[0].args[*]}"))
	program := exec.CommandContext(t.Context(), dir+"/program", strings.Fields(args)...)
	program.Env, program.Stderr = []string{}, t.Output()
	if os.Geteuid() == 0 {
		program.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1000670000}}
	}
	check(t, program.Start())
	c.expectWhole(t, false)
	check(t, program.Process.Signal(syscall.SIGTERM))
	check(t, program.Wait())
	equal(t, "the lease's holder", c.get(t, "lease/lvmplane-controlplane", "{.spec.holderIdentity}"), "")
	c.move(t)
	c.expectWhole(t, false)
}

// another returns a view of the cluster for a second control plane, with an empty store and addresses that no agent dials.
func (c *cluster) another(t *testing.T) *cluster {
	other := *c
	other.apiAddr, other.agentAddr, other.dataDir = port.Reserve(c.t), port.Reserve(c.t), c.t.TempDir()
	other.dir = must(os.MkdirTemp(c.dir, ""))(t)
	return &other
}

func testThreeAndBack(t *testing.T, c *cluster) {
	const three = thinClass + "controlPlane: {replicas: 3}"
	c.addNode(t, "b", map[string]string{corev1.LabelOSStable: "none"})
	c.addNode(t, "c", map[string]string{corev1.LabelOSStable: "none"})
	c.patch(t, "node/c", "spec: {taints: [{key: reserved, effect: NoSchedule}]}")
	refused(t, c.InstallChart(patient(t), namespace, three), "2 nodes could run a replica")
	c.patch(t, "node/c", "spec: {taints: null}")
	c.tryReplicas(t, three)
	c.expect(t, "deployments", "{.items[*].spec.replicas}", "0")
	must(c.Run(patient(t), "helm", "rollback", "lvmplane", "--namespace", namespace))(t)
	c.expectNames(t, "statefulsets")
	c.rollControlPlane(t)

	c.stopControlPlane()
	c.dataDir = c.t.TempDir()
	members, peers := []*cluster{c, c.another(t), c.another(t)}, map[string]string{}
	for i := range members {
		peers[fmt.Sprint("m", i)] = port.Reserve(t)
	}
	for i, member := range members {
		member.configure = func(cfg *controlplane.Config) {
			cfg.Name, cfg.Etcd.Peers, cfg.Lease = fmt.Sprint("m", i), peers, 30*time.Second
		}
		member.startControlPlane(t)
	}
	c.expectWhole(t, false)
	var stopping sync.WaitGroup
	for _, member := range members {
		stopping.Go(member.stopControlPlane)
	}
	stopping.Wait()
	// As after Helm's rollback, the first member starts alone on its own folder.
	c.configure = nil
	c.startControlPlane(t)
	c.expectWhole(t, false)
	must(os.Stat(filepath.Join(c.dataDir+".former", "etcd")))(t)
	c.move(t)
	c.expectWhole(t, false)
}

func testCutOff(t *testing.T, c *cluster) {
	var leading, terms atomic.Int32
	c.configure = func(cfg *controlplane.Config) {
		run := cfg.Platform
		cfg.CheckpointInterval, cfg.Platform = 200*time.Millisecond, func(ctx context.Context, l *leader.Leader) error {
			if terms.Add(1); leading.Add(1) > 1 {
				c.t.Error("two control planes lead")
			}
			var running sync.WaitGroup
			running.Go(func() { _ = run(ctx, l) })
			<-ctx.Done()
			leading.Add(-1)
			running.Wait()
			return nil
		}
	}
	next := c.another(t)
	// The lease alone goes through the link, so the old leader's callers and agents still reach it.
	link := (&etcdtest.Server{Address: strings.TrimPrefix(c.Config.Host, "https://")}).Link(t)
	account, file := must(c.ConfigForServiceAccount(t.Context(), namespace, "lvmplane-controlplane"))(t), filepath.Join(t.TempDir(), "kubeconfig")
	account.Host = "https://" + link.Address
	check(t, lab.WriteKubeconfig(file, account))
	c.configure = func(cfg *controlplane.Config) {
		next.configure(cfg)
		cfg.Checkpoints = must(kube.New(kube.Config{Kubeconfig: file, Namespace: namespace, Logger: c.logger}))(t).Checkpoints(9 * time.Second)
	}
	c.move(t)
	c.expectWhole(t, false)
	must(c.volumes.CreateSnapshot(patient(t), &v1.CreateSnapshotRequest{Name: "in a checkpoint", SourceVolume: "data"}))(t)
	await(t, "a checkpoint", func(ctx context.Context) error {
		archive, err := store.ReadArchive(must(c.Client.CoreV1().Secrets(namespace).Get(ctx, checkpoint, metav1.GetOptions{}))(t).Data["state"])
		if err != nil {
			return err
		}
		return differ(len(archive.Set.Volumes), 4)
	})

	before := terms.Load()
	resume := link.Stall()
	defer resume()
	next.startControlPlane(t)
	await(t, "the next leader", func(context.Context) error { return differ(terms.Load() > before, true) })
	brief, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := c.nodes.CordonNode(brief, &v1.CordonNodeRequest{Name: "a"}); err == nil {
		t.Error("the old leader has made a change")
	}
	next.expectVolumeState(t, "data", api.VolumeReady)
	must(next.volumes.GetSnapshot(patient(t), &v1.GetSnapshotRequest{Snapshot: "in a checkpoint"}))(t)

	// The old one comes back, and leads again only once the other has gone.
	resume()
	next.stopControlPlane()
	c.expectWhole(t, true)
	c.stopControlPlane()
	c.configure = nil
	c.startControlPlane(t)
	c.expectWhole(t, true)
}

// replaceCheckpoint does what docs/reference/high-availability.md says.
func (c *cluster) replaceCheckpoint(t *testing.T, data []byte) {
	c.stopControlPlane()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: checkpoint}, Data: map[string][]byte{"state": data}}
	must(c.Client.CoreV1().Secrets(namespace).Update(t.Context(), secret, metav1.UpdateOptions{}))(t)
}

func testRestoreByHand(t *testing.T, c *cluster) {
	saved := c.saveState(t)
	must(c.nodes.CordonNode(patient(t), &v1.CordonNodeRequest{Name: "a"}))(t)
	c.replaceCheckpoint(t, saved)
	c.startControlPlane(t)
	c.expectWhole(t, true)
}

func testDamagedCheckpoint(t *testing.T, c *cluster) {
	saved := c.saveState(t)
	c.replaceCheckpoint(t, saved[:len(saved)/2])
	c.move(t)
	c.expectVolumeState(t, "data", api.VolumeReady)
}

// testKeeper has stores take turns with no control plane around them.
func testKeeper(t *testing.T, r *release, platform *kube.Platform) {
	keeper := platform.Checkpoints(time.Hour)
	first, firstCopy, err := keeper.Acquire(patient(t), "one")
	check(t, err)
	must(firstCopy.Load(t.Context()))(t)
	check(t, firstCopy.Claim(t.Context()))
	data := make([]byte, 8000<<10+1)
	_, _ = rand.Read(data)
	refused(t, firstCopy.Save(t.Context(), data, false), "use an external etcd")
	check(t, firstCopy.Save(t.Context(), data[1:], false))
	data = data[:1500<<10]
	check(t, firstCopy.Save(t.Context(), data, true))

	brief, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, _, err := keeper.Acquire(brief, "two"); err == nil || !first.Held() {
		t.Fatal("another store has taken a lease that is held")
	}
	second, secondCopy, err := keeper.Acquire(patient(t), "one")
	check(t, err)
	saved := must(secondCopy.Load(t.Context()))(t)
	equal(t, "the checkpoint", fmt.Sprintln(bytes.Equal(saved.Data, data), saved.StoreID, saved.Final), "true one true\n")
	check(t, secondCopy.Claim(t.Context()))
	refused(t, firstCopy.Save(t.Context(), []byte("stale"), true), "a later leader's")
	check(t, first.Release(t.Context()))
	equal(t, "the lease being free after a deposed holder's release", r.get(t, "lease/lvmplane-controlplane", "{.spec.holderIdentity}") == "", false)

	check(t, second.Release(t.Context()))
	_, thirdCopy, err := keeper.Acquire(patient(t), "two")
	check(t, err)
	saved = must(thirdCopy.Load(t.Context()))(t)
	equal(t, "the checkpoint of a leader that saved none", fmt.Sprintln(bytes.Equal(saved.Data, data), saved.Final, second.Held()), "true false false\n")
}
