//go:build linux

package datapath

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/lvmplane/lvmplane/test/host"
)

// onNode runs lvmplane-nodeagent against this system's agent. It must print some text, and fail if that starts with "!".
func (s *system) onNode(t *testing.T, command, want string) {
	t.Helper()
	args := append(strings.Fields(command), "--csi-socket", s.socket("node"))
	out, err := exec.CommandContext(bounded(t), host.Program(t, "lvmplane-nodeagent"), args...).CombinedOutput()
	if text, fails := strings.CutPrefix(want, "!"); fails != (err != nil) || !strings.Contains(string(out), text) {
		t.Fatalf("lvmplane-nodeagent %s: %v, want %q:\n%s", command, err, want, out)
	}
}
