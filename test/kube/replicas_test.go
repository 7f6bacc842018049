//go:build kube

package kube

import (
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/lvmplane/lvmplane/test/lab"
)

func TestKubeThreeReplicasBecomeOneOnlyFromACheckpoint(t *testing.T) {
	t.Parallel()
	r := install(t, lab.Kube(t, lab.Options{}), thinClass+"controlPlane: {replicas: 3}")
	r.patch(t, "statefulset/lvmplane-controlplane", "status: {replicas: 3, readyReplicas: 3}", "status")
	refused(t, r.InstallChart(patient(t), namespace, thinClass), "go to one once that has rolled out")
	r.create(t, `{apiVersion: v1, kind: Secret, metadata: {name: lvmplane-checkpoint}}`)
	check(t, r.InstallChart(patient(t), namespace, thinClass))
}

func TestKubeTrialPodsAskForTheReplicasStorage(t *testing.T) {
	t.Parallel()
	k := lab.Kube(t, lab.Options{})
	install(t, k, thinClass)
	hooks := must(k.Run(patient(t), "helm", "upgrade", "lvmplane", lab.Chart, "--namespace", namespace, "--reuse-values", "--dry-run=server",
		"--set", "controlPlane.replicas=3,etcd.storageClassName=other,etcd.size=3Gi", "--set-json", `controlPlane.affinity={"podAntiAffinity": {}}`))(t)
	_, trial, found := strings.Cut(hooks, "# Source: lvmplane/templates/trial.yaml\napiVersion: batch/v1")
	equal(t, "the trial being among the hooks", found, true)
	trial, _, _ = strings.Cut("apiVersion: batch/v1"+trial, "\n---\n")
	dryRun(t, k, trial)
	volumes := objectsIn[batchv1.Job](t, trial, "Job")["lvmplane-replica-trial"].Spec.Template.Spec.Volumes
	if len(volumes) != 1 {
		t.Fatalf("the trial's volumes are %v", volumes)
	}
	claim := volumes[0].Ephemeral.VolumeClaimTemplate.Spec
	equal(t, "the trial's claim", *claim.StorageClassName+" "+claim.Resources.Requests.Storage().String(), "other 3Gi")
}
