//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/lab"
)

const (
	namespace = "lvmplane"
	// patience bounds one step. Emulated nodes on a busy machine are slow.
	patience = 15 * time.Minute
)

// suite is a cluster, and what the steps so far have done to it.
type suite struct {
	*lab.Cluster
	dir string
	// sums holds the checksum of what was written to each claim.
	sums map[string]string
	api  *apiClient
	// values are given to each install.
	values string
}

// step is one stage of a story. Its helpers fail the test on any error.
type step struct {
	*testing.T
	*suite
	ctx context.Context
}

// start starts a lab, whose nodes also have the images of these archives.
func start(t *testing.T, nodes int, images ...string) *suite {
	host.NeedQEMU(t)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	dir := t.TempDir()
	artifacts := artifactDir(t)
	if err := os.RemoveAll(artifacts); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		if err := os.CopyFS(filepath.Join(artifacts, "lab"), os.DirFS(filepath.Join(dir, "logs"))); err != nil {
			t.Errorf("keep the lab's logs: %v", err)
		}
		t.Logf("what is known of the failure is in %s", artifacts)
	})
	cluster, err := lab.StartCluster(ctx, dir, nodes, images...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Stop)
	t.Logf("KUBECONFIG=%s nsenter --target %d --user --net --preserve-credentials", cluster.Kubeconfig, os.Getpid())
	return &suite{Cluster: cluster, dir: t.TempDir(), sums: map[string]string{}}
}

// bridgeHost returns this machine's address, as pods reach it.
func (s *suite) bridgeHost() string {
	host, _, _ := net.SplitHostPort(strings.TrimPrefix(s.Config.Host, "https://")) // the lab has made it
	return host
}

func artifactDir(t *testing.T) string { return filepath.Join(host.Root(t), "artifacts", t.Name()) }

// do runs a step. If it fails, do writes a support bundle of the cluster as it is.
// Each step builds on those before it, so one that did not reach its end ends the test.
func (s *suite) do(t *testing.T, name string, f func(step)) {
	finished := false
	passed := t.Run(name, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		f(step{T: t, suite: s, ctx: ctx})
		finished = true
	})
	if passed {
		return
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	if err := os.MkdirAll(artifactDir(t), 0o755); err != nil {
		t.Fatal(err)
	}
	bundle := filepath.Join(artifactDir(t), strings.ReplaceAll(name, " ", "-")+".tar.gz")
	if _, err := s.Run(ctx, "lvmplane", "--kubeconfig", s.Kubeconfig, "support-bundle", "-f", bundle); err != nil {
		t.Error(err)
	}
	if !finished {
		t.FailNow()
	}
}

func (s step) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s step) await(what string, check func() error) {
	s.Helper()
	began := time.Now()
	s.must(lab.Await(s.ctx, what, func(context.Context) error { return check() }))
	s.Logf("%s: %s", what, time.Since(began).Round(time.Second))
}

// run runs a program of this machine as the cluster's administrator.
func (s step) run(program string, args ...string) string {
	s.Helper()
	out, err := s.Kubernetes.Run(s.ctx, program, args...)
	s.must(err)
	return out
}

// on runs a script on a node.
func (s step) on(node *lab.Node, script string) string {
	s.Helper()
	out, err := node.Run(s.ctx, script)
	s.must(err)
	return out
}

// unless returns nil if ok, and otherwise an error that says what was seen.
func unless[T any](ok bool, seen T) error {
	if ok {
		return nil
	}
	return fmt.Errorf("%v", seen)
}

// file writes a file for kubectl or helm. They split a path at its commas, so its folder is not named after the step.
func (s step) file(content string) string {
	s.Helper()
	file, err := os.CreateTemp(s.dir, "*.yaml")
	s.must(err)
	_, err = file.WriteString(content)
	s.must(errors.Join(err, file.Close()))
	return file.Name()
}
