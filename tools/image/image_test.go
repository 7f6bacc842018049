package main

import (
	"archive/tar"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func TestPushedImageHoldsThePrograms(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("HOME", t.TempDir()) // none of the user's logins
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	repository := server.Listener.Addr().String() + "/team/lvmplane"

	programs, archive := t.TempDir(), filepath.Join(t.TempDir(), "image.tar")
	check(os.WriteFile(filepath.Join(programs, "hello"), []byte("program"), 0o600))
	check(os.Symlink("hello", filepath.Join(programs, "alias")))
	check(run([]string{"build", "-o", archive, "-tag", "localhost/lvmplane:v1", programs}))
	digest, err := push([]string{archive}, repository+":v1")
	check(err)

	ref, err := name.NewDigest(repository + "@" + digest.String())
	check(err)
	image, err := remote.Image(ref)
	check(err)
	check(validate.Image(image))
	files := mutate.Extract(image)
	defer files.Close()
	link := ""
	for r := tar.NewReader(files); ; {
		header, err := r.Next()
		check(err)
		if header.Name == "usr/local/bin/alias" && header.Typeflag == tar.TypeSymlink {
			link = header.Linkname
		}
		if header.Name == "usr/local/bin/hello" {
			if data, err := io.ReadAll(r); string(data) != "program" || header.Mode != 0o755 {
				t.Errorf("got %q with mode %o, %v", data, header.Mode, err)
			}
			if link != "hello" {
				t.Errorf("the link leads to %q", link)
			}
			return
		}
	}
}
