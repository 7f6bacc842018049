package lvmconf

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/lvmplane/lvmplane/services/nodeagent/tool"
)

// SystemID returns the host's system ID if lvm2 in a container would find another, and otherwise "". The host's files are under root.
func (s Settings) SystemID(ctx context.Context, root string) (string, error) {
	file := "/etc/machine-id"
	switch s.Text("global/system_id_source") {
	case "uname":
		return hostName(ctx)
	case "file":
		file = s.Text("global/system_id_file")
	case "machineid":
	default:
		return "", nil
	}
	text, _ := os.ReadFile(filepath.Join(root, file)) // without it the host has no ID either
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			return line, nil
		}
	}
	return "", nil
}

func hostName(ctx context.Context) (string, error) {
	own, _ := os.Readlink("/proc/self/ns/uts")
	if first, _ := os.Readlink("/proc/1/ns/uts"); first == own {
		return os.Hostname()
	}
	name, err := tool.Run(ctx, "nsenter", "--target", "1", "--uts", "--", "uname", "--nodename")
	if err != nil {
		return "", fmt.Errorf("read the host's name, which is its lvm2 system ID: %w", err)
	}
	return strings.TrimSpace(name), nil
}
