package lab

import (
	"context"
	_ "embed" // the script
)

//go:embed images.sh
var imagesScript string

// importImages fills dir/root as containerd's folder on a node that has the
// lab's images. It takes seconds here, and minutes in an emulated guest.
func importImages(ctx context.Context, dir string, archives []string) error {
	// In namespaces of its own, its mounts and processes end with it.
	_, err := run(ctx, nil, "unshare", append([]string{"--mount", "--pid", "--kill-child", "bash", "-euc", imagesScript, "import", dir}, archives...)...)
	return err
}
