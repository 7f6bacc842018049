package rules

import "testing"

// TestLayersOfTheKubernetesSide lists, for each internal package of the Kubernetes side, the others that it may import.
func TestLayersOfTheKubernetesSide(t *testing.T) {
	checkLayers(t, "./services/controlplane/kube/internal", map[string][]string{
		"fit":        nil,
		"keeper":     nil,
		"workloads":  nil,
		"repoint":    nil,
		"moving":     {"fit", "repoint", "workloads"},
		"warnings":   nil,
		"explain":    {"fit", "warnings", "workloads"},
		"growth":     {"warnings"},
		"evacuation": {"workloads"},
	}, "./services/controlplane/store", "./services/controlplane/server")
}
