// Command image builds and pushes container images with no Docker daemon.
//
//	image build -o FILE -tag NAME [-rootfs TAR] [-cmd PROGRAM] FOLDER...
//	image push FILE... NAME
//
// Each folder becomes a layer that has its files and links in /usr/local/bin. The result
// is an archive that `docker load` and `ctr images import` read. Pushing uses
// the credentials of `docker login` or `podman login`, and prints the digest.
// Several files, one for each architecture, are pushed as one multi-platform image.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) > 0 && args[0] == "build":
		return runBuild(args[1:])
	case len(args) >= 3 && args[0] == "push":
		digest, err := push(args[1:len(args)-1], args[len(args)-1])
		if err == nil {
			fmt.Println(digest)
		}
		return err
	default:
		return errors.New("usage: image build -o FILE -tag NAME [flags] FOLDER... | image push FILE... NAME")
	}
}

func runBuild(args []string) error {
	var c contents
	flags := flag.NewFlagSet("image build", flag.ExitOnError)
	out := flags.String("o", "", "the archive to write")
	tagName := flags.String("tag", "", "the image's name and tag")
	command := flags.String("cmd", "", "the default command, as words")
	flags.StringVar(&c.rootfs, "rootfs", "", "an uncompressed tar file for the first layer")
	flags.StringVar(&c.arch, "arch", runtime.GOARCH, "the architecture of the files")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if *out == "" {
		return errors.New("build needs -o")
	}
	tag, err := name.NewTag(*tagName, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("-tag: %w", err)
	}
	c.command, c.folders, c.version = strings.Fields(*command), flags.Args(), tag.TagStr()
	image, err := c.build()
	if err != nil {
		return err
	}
	if err := tarball.WriteToFile(*out+".new", tag, image); err != nil {
		return err
	}
	return os.Rename(*out+".new", *out)
}
