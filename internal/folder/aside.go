package folder

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// SetAside renames a folder to NAME.former, in place of any earlier one, in a way that outlasts a power cut.
// It returns the new path, or "" if there was no folder.
func SetAside(path string) (string, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	former := filepath.Clean(path) + ".former"
	if err := os.RemoveAll(former); err != nil {
		return "", err
	}
	if err := os.Rename(path, former); err != nil {
		return "", err
	}
	parent, err := os.Open(filepath.Dir(former))
	if err != nil {
		return former, err
	}
	return former, errors.Join(parent.Sync(), parent.Close())
}
