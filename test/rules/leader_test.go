package rules

import (
	"path"
	"slices"
	"testing"
)

// TestLeaderLayers lists, for each of the leader's internal packages, the others that it may import.
func TestLeaderLayers(t *testing.T) {
	const controlPlane = "./services/controlplane"
	checkLayers(t, controlPlane+"/internal", map[string][]string{
		"call":         nil,
		"commit":       nil,
		"feed":         {"call", "commit"},
		"agents":       {"commit"},
		"cluster":      {"call", "commit"},
		"volumes":      {"agents", "call", "cluster", "commit", "feed"},
		"nodes":        {"agents", "call", "cluster", "commit", "feed", "volumes"},
		"operations":   {"call", "cluster", "commit", "feed", "nodes", "volumes"},
		"moves":        {"call", "cluster", "commit", "nodes", "operations", "volumes"},
		"moveapi":      {"call", "cluster", "commit", "feed", "moves", "nodes", "operations", "volumes"},
		"volumeapi":    {"call", "cluster", "commit", "feed", "moves", "nodes", "operations", "volumes"},
		"nodeapi":      {"call", "cluster", "commit", "feed", "nodes", "operations", "volumes"},
		"ioapi":        {"agents", "call", "commit", "nodes", "volumes"},
		"buckets":      nil,
		"stores":       {"call", "cluster", "commit"},
		"backups":      {"agents", "call", "cluster", "commit", "feed", "nodes", "operations", "stores", "volumes"},
		"schedules":    {"backups", "call", "cluster", "commit", "feed", "volumes"},
		"backupapi":    {"backups", "call", "cluster", "commit", "feed", "schedules", "stores", "volumeapi", "volumes"},
		"operationapi": {"call", "cluster", "commit", "feed", "nodes", "operations"},
	}, controlPlane+"/leader", controlPlane+"/server", controlPlane+"/store", controlPlane+"/kube", "go.etcd.io")
}

// outsideLayers are the internal packages that are no layer of their service.
var outsideLayers = []string{
	"./services/controlplane/internal/checkpoint",
	"./services/controlplane/internal/inputs",
	"./services/nodeagent/internal/blocks",
	"./services/nodeagent/internal/fingerprint",
	"./services/nodeagent/internal/udev",
}

// checkLayers fails if a package in a folder imports another there that is not listed for it, or anything that is forbidden to all.
// A folder named internal may have no package that is not listed, since no rule would hold it.
func checkLayers(t *testing.T, folder string, layers map[string][]string, forbiddenToAll ...string) {
	t.Helper()
	g := load(t)
	for _, p := range g.packages() {
		_, listed := layers[path.Base(p)]
		if path.Base(folder) == "internal" && path.Dir(p) == folder && !listed && !slices.Contains(outsideLayers, p) {
			t.Errorf("%s is not among the layers: list what it may import", p)
		}
	}
	for name, allowed := range layers {
		forbidden := slices.Clone(forbiddenToAll)
		for other := range layers {
			if other != name && !slices.Contains(allowed, other) {
				forbidden = append(forbidden, folder+"/"+other)
			}
		}
		for _, violation := range g.violations(rule{from: []string{folder + "/" + name}, to: forbidden, direct: true}) {
			t.Error(violation)
		}
	}
}
