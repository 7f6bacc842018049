package rules

import "testing"

// TestAgentLayers lists, for each of the agent's internal packages, the others that it may import.
func TestAgentLayers(t *testing.T) {
	const internal = "./services/nodeagent/internal"
	layers := map[string][]string{
		"metrics":   nil,
		"jobs":      nil,
		"lvmconf":   nil,
		"damage":    nil,
		"process":   nil,
		"segments":  nil,
		"iostat":    nil,
		"inventory": {"metrics"},
		"published": {"inventory"},
		"session":   {"published"},
		"usage":     {"inventory", "published"},
		"executor":  {"inventory", "metrics", "published"},
		"pools":     {"executor", "inventory", "jobs", "usage"},
		"reconcile": {"executor", "inventory", "jobs", "pools", "session", "usage"},
		"copier":    {"executor", "inventory", "pools", "usage"},
		"space":     {"inventory", "jobs", "published"},
		"peer":      nil,
		"transfers": {"copier", "executor", "inventory", "jobs", "metrics", "peer", "pools", "usage"},
		"backups":   {"copier", "inventory", "jobs", "session"},
		"orders":    {"backups", "copier", "transfers", "executor", "inventory", "jobs", "metrics", "pools", "session", "usage"},
	}
	checkLayers(t, internal, layers, "./services/nodeagent/engine", "./services/nodeagent/uplink", "./services/nodeagent/linuxhost", "./services/nodeagent/simhost")
}

// TestCSINodeLayers does the same for the packages that only csinode uses.
func TestCSINodeLayers(t *testing.T) {
	checkLayers(t, "./services/nodeagent/csinode/internal", map[string][]string{
		"content":    nil,
		"kernelfs":   nil,
		"mountpoint": nil,
		"naming":     nil,
		"faults":     {"kernelfs"},
	}, "./services/nodeagent/engine", "./services/nodeagent/lvm")
}
