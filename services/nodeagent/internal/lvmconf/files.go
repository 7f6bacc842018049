package lvmconf

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/lvmplane/lvmplane/internal/folder"
)

// Files keeps the private configuration on disk. Without it lvm2 would run, in
// silence, with its own defaults.
type Files struct {
	mu  sync.Mutex
	dir string
	// texts has each lvm.conf by its folder below dir.
	texts map[string]string
}

// Set writes a new configuration.
func (c *Files) Set(dir string, texts map[string]string) error {
	c.mu.Lock()
	c.dir, c.texts = dir, texts
	c.mu.Unlock()
	return c.Restore()
}

// Restore writes only what is missing or differs, so a folder that has become full or read-only still serves.
func (c *Files) Restore() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for sub, text := range c.texts {
		if err := writeIfChanged(filepath.Join(c.dir, sub, "lvm.conf"), text); err != nil {
			return folder.Explain("state folder", filepath.Dir(c.dir), err)
		}
	}
	_ = os.MkdirAll(filepath.Join(c.dir, "backup"), 0o700) // only a backup fails without it
	return nil
}

func writeIfChanged(path, text string) error {
	if have, err := os.ReadFile(path); err == nil && string(have) == text {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", []byte(text), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
