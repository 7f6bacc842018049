// Package host lets a test say which kind of machine it needs, and gives it
// loop devices and this project's programs there.
//
// A test whose needs are not met is skipped, except when CI is set: then it fails.
package host

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/lvmplane/lvmplane/test/guest"
)

// envDeferred names a folder, and is set by make test for a user who cannot
// make loop devices. A test that needs them leaves its name there and skips,
// and make test then runs it in a guest.
const envDeferred = "LVMPLANE_DEFERRED_TESTS"

// EnvBin names a folder of programs that are already built.
const EnvBin = "LVMPLANE_BIN"

// InGuest reports whether this process runs in a guest.
func InGuest() bool { return os.Getenv(guest.EnvInside) == "1" }

// Deferred reports whether this is a test that needs only loop devices, and runs in a guest since its user cannot make those.
func Deferred() bool { return InGuest() && os.Getenv(envDeferred) != "" }

// NeedGuest requires that the test runs in a guest, where it may use
// device-mapper, mount file systems and load modules.
func NeedGuest(t testing.TB) {
	t.Helper()
	if !InGuest() {
		Lacks(t, "needs a guest: run it with make test-guest")
	}
}

// NeedQEMU requires that the test can start guests of its own.
func NeedQEMU(t testing.TB) {
	t.Helper()
	if InGuest() {
		t.Skip("starts guests of its own, so it runs natively")
	}
	if err := guest.Check(); err != nil {
		Lacks(t, err.Error())
	}
}

// NeedLoop requires root, lvm2 and loop devices.
func NeedLoop(t testing.TB) {
	t.Helper()
	if dir := os.Getenv(envDeferred); dir != "" && !InGuest() {
		deferToGuest(t, dir)
	}
	if os.Geteuid() != 0 {
		Lacks(t, "needs root for loop devices; make test runs it in a guest")
	}
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		Lacks(t, "needs loop devices: "+err.Error())
	}
	for _, program := range []string{"lvm", "losetup"} {
		if _, err := exec.LookPath(program); err != nil {
			Lacks(t, "needs "+program+": run make deps")
		}
	}
}

func deferToGuest(t testing.TB, dir string) {
	t.Helper()
	pkg, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	name, _, _ := strings.Cut(t.Name(), "/")
	line := name + " " + pkg + "\n"
	file := filepath.Join(dir, fmt.Sprintf("%x", sha256.Sum256([]byte(line))))
	if err := os.WriteFile(file, []byte(line), 0o644); err != nil {
		t.Fatal(err)
	}
	t.Skip("needs loop devices: runs in a guest later")
}

// Lacks skips the test for the given reason, or fails it when CI is set.
func Lacks(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// Loop returns the path of a blank, sparse loop device of size bytes, which is
// detached when the test ends. It implies NeedLoop.
func Loop(t testing.TB, size int64) string {
	t.Helper()
	NeedLoop(t)
	file := filepath.Join(t.TempDir(), "disk")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(file, size); err != nil {
		t.Fatal(err)
	}
	device := Run(t, "losetup", "--find", "--show", file)
	t.Cleanup(func() {
		// The test may have detached it, and the name may be another's by now.
		for name := range strings.FieldsSeq(Run(t, "losetup", "--noheadings", "--output", "NAME", "--associated", file)) {
			Run(t, "losetup", "--detach", name)
		}
	})
	return device
}

// Run runs a program, fails the test if it fails, and returns its standard
// output without the space around it.
func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s%s", program, strings.Join(args, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// Root returns the top folder of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatal("no go.mod above the current folder")
	return ""
}

// building lets one test build at a time. Otherwise one could run a program that another is still writing.
var building sync.Mutex

func build(t testing.TB, dir, name string) {
	t.Helper()
	building.Lock()
	defer building.Unlock()
	Run(t, "env", "CGO_ENABLED=0", "go", "build", "-C", Root(t), "-o", dir+"/", "./cmd/"+name)
}

// Program returns the path of one of the programs under cmd/, such as
// "lvmplane-nodeagent". The make targets build them first. A bare go test
// builds the program into bin/, except in a guest, which takes what is there.
func Program(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv(EnvBin)
	if dir == "" {
		dir = filepath.Join(Root(t), "bin")
		if !InGuest() {
			build(t, dir, name)
		}
	}
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run make build", err)
	}
	return path
}
