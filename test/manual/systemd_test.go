package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lvmplane/lvmplane/test/host"
)

const withoutKubernetes = "docs/guides/without-kubernetes.md"

// commandOf returns a shell's form of what a shipped unit runs for a setting, such as ExecStart.
// Its variables have the values that the guide gives them in an environment file.
func commandOf(t *testing.T, unit, setting, file string) string {
	t.Helper()
	text := strings.ReplaceAll(read(t, "deploy/systemd/"+unit+".service"), "\\\n", "")
	command := regexp.MustCompile(`(?m)^` + setting + `=/usr/local/bin/(.*)$`).FindStringSubmatch(text)
	saved := regexp.MustCompile("(?s)```ini\n# " + regexp.QuoteMeta(file) + "\n(.*?)```").FindStringSubmatch(read(t, withoutKubernetes))
	if command == nil || saved == nil || !strings.Contains(strings.ReplaceAll(text, "%i", "db"), file+"\n") {
		t.Fatalf("%s has no %s or does not read %s, or the guide does not show that file", unit, setting, file)
	}
	values := map[string]string{"VOLUME": "db"}
	for _, match := range regexp.MustCompile(`(?m)^(\w+)="?(.*?)"?$`).FindAllStringSubmatch(saved[1], -1) {
		values[match[1]] = match[2]
	}
	return os.Expand(command[1], func(name string) string { return values[name] })
}

func TestSystemdAcceptsTheUnits(t *testing.T) {
	t.Parallel()
	dir, programs := t.TempDir(), filepath.Dir(host.Program(t, "lvmplane-nodeagent"))
	host.Program(t, "lvmplane-controlplane")
	args := []string{"verify", "--man=no"}
	for _, unit := range []string{"lvmplane-controlplane", "lvmplane-nodeagent", "lvmplane-mount@"} {
		text := strings.ReplaceAll(read(t, "deploy/systemd/"+unit+".service"), "/usr/local/bin", programs)
		args = append(args, filepath.Join(dir, unit+".service"))
		if err := os.WriteFile(args[len(args)-1], []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	// It only warns of a setting that it does not know.
	if out := host.Run(t, "sh", append([]string{"-c", `systemd-analyze "$@" 2>&1`, "sh"}, args...)...); strings.Contains(out, "lvmplane") {
		t.Error(out)
	}
}

// Units stop in the reverse of their order. lvm2's would otherwise unmount a volume under a service that is still stopping.
func TestAVolumeIsUnmountedBeforeItsAgentAndLVMStop(t *testing.T) {
	t.Parallel()
	var after []string
	for line := range strings.Lines(read(t, "deploy/systemd/lvmplane-mount@.service")) {
		if units, ok := strings.CutPrefix(line, "After="); ok {
			after = append(after, strings.Fields(units)...)
		}
	}
	for _, unit := range []string{"lvmplane-nodeagent.service", "blk-availability.service"} {
		if !slices.Contains(after, unit) {
			t.Errorf("the mount is ordered after %v, and not after %s", after, unit)
		}
	}
}
