package filesystem

import (
	"path/filepath"
	"testing"

	"github.com/lvmplane/lvmplane/test/host"
)

func TestOnlyAFileSystemWithRoomIsHandedToItsGrowTool(t *testing.T) {
	for _, fsType := range []string{"xfs", "ext4"} {
		t.Run(fsType, func(t *testing.T) {
			if err := CheckTools(fsType); err != nil {
				host.Lacks(t, err.Error())
			}
			image := filepath.Join(t.TempDir(), "image")
			host.Run(t, "truncate", "--size=320M", image)
			if fills(fsType, image) {
				t.Error("a blank device counts as filled")
			}
			if err := new(Maker).Make(t.Context(), fsType, image, "a", nil); err != nil {
				t.Fatal(err)
			}
			grown := filepath.Join(t.TempDir(), "grown")
			host.Run(t, "cp", "--sparse=always", image, grown)
			host.Run(t, "truncate", "--size=+4M", grown)
			t.Setenv("PATH", "") // so that a tool that is run fails
			if err := Grow(t.Context(), fsType, image, t.TempDir()); err != nil {
				t.Errorf("with no room: %v", err)
			}
			if Grow(t.Context(), fsType, grown, t.TempDir()) == nil {
				t.Error("with room, no tool was run")
			}
		})
	}
}
