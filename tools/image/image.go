package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// contents says what goes into an image.
type contents struct {
	rootfs  string
	folders []string
	command []string
	arch    string
	version string
}

// build leaves the layers uncompressed, since an emulated node takes far longer
// to inflate them than to read them. Pushing compresses them.
func (c contents) build() (v1.Image, error) {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: c.arch,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Cmd:    c.command,
			Env:    []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
			Labels: map[string]string{"org.opencontainers.image.version": c.version},
		},
	})
	if err != nil {
		return nil, err
	}
	var layers []v1.Layer
	if c.rootfs != "" {
		data, err := readRootfs(c.rootfs)
		if err != nil {
			return nil, err
		}
		layers = append(layers, static.NewLayer(data, types.DockerUncompressedLayer))
	}
	for _, folder := range c.folders {
		data, err := archivePrograms(folder)
		if err != nil {
			return nil, err
		}
		layers = append(layers, static.NewLayer(data, types.DockerUncompressedLayer))
	}
	return mutate.AppendLayers(image, layers...)
}

// readRootfs gives every file to root, and drops device nodes and set-id bits.
// No container needs them, and without them the image unpacks with no privilege.
func readRootfs(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var archive bytes.Buffer
	r, w := tar.NewReader(file), tar.NewWriter(&archive)
	for {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			err = w.Close()
			return archive.Bytes(), err
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", path, err)
		}
		if header.Typeflag == tar.TypeChar || header.Typeflag == tar.TypeBlock {
			continue
		}
		header.Uid, header.Gid, header.Uname, header.Gname = 0, 0, "", ""
		header.Mode &^= 0o6000
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := io.Copy(w, r); err != nil {
			return nil, err
		}
	}
}

// archivePrograms records no times or owners, so the same programs give the same layer.
func archivePrograms(folder string) ([]byte, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("%s has no programs", folder)
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, dir := range []string{"usr/", "usr/local/", "usr/local/bin/"} {
		if err := w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755}); err != nil {
			return nil, err
		}
	}
	for _, entry := range entries {
		path, header := filepath.Join(folder, entry.Name()), &tar.Header{Name: "usr/local/bin/" + entry.Name(), Mode: 0o755}
		var data []byte
		if entry.Type() == os.ModeSymlink {
			header.Typeflag = tar.TypeSymlink
			header.Linkname, err = os.Readlink(path)
		} else {
			data, err = os.ReadFile(path)
		}
		if err != nil {
			return nil, err
		}
		header.Size = int64(len(data))
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(data); err != nil {
			return nil, err
		}
	}
	err = w.Close()
	return archive.Bytes(), err
}
