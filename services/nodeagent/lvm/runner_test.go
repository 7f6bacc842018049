package lvm

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/lvmplane/lvmplane/services/nodeagent/internal/lvmconf"
)

// scripted returns a Runner whose lvm is a shell script, which has a folder of its own as $D.
func scripted(t *testing.T, version, script string) (*Runner, string) {
	t.Helper()
	dir := t.TempDir()
	text := "#!/bin/sh\nD=" + dir + `
case $1 in
version) echo "  LVM version:     ` + version + `(2) (2022-05-18)"; exit 5;;
lvmconfig) printf 'global {\n\tlocking_dir="/run/their-locks"\n\tsystem_id_source="machineid"\n}\nactivation {\n\tvolume_list=["root"]\n}\n'; exit;;
esac
` + script + "\n"
	if err := os.WriteFile(dir+"/lvm", []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
	return NewRunner(Options{Dir: dir + "/conf", Program: dir + "/lvm"}), dir
}

func TestOldOrMissingLVMIsNamed(t *testing.T) {
	old, _ := scripted(t, "2.03.9", "")
	for want, r := range map[string]*Runner{"install 2.03.12": old, "install it": NewRunner(Options{Program: "/nonexistent/lvm"})} {
		if err := r.Prepare(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want %q in it", err, want)
		}
	}
}

func TestPrivateConfigAgreesWithTheHostOnLocksOnly(t *testing.T) {
	r, dir := scripted(t, "2.03.16", `cat "$LVM_SYSTEM_DIR/lvm.conf" >$D/seen`)
	if err := r.Do(t.Context(), []string{"/dev/a"}, GrowDisk{"/dev/a"}); err != nil {
		t.Fatal(err)
	}
	seen, err := os.ReadFile(dir + "/seen")
	if err != nil {
		t.Fatal(err)
	}
	settings := lvmconf.Parse(string(seen))
	for key, want := range map[string]string{
		"global/locking_dir": `"/run/their-locks"`, "global/system_id_source": `"machineid"`, "global/use_aio": "0", "activation/volume_list": "",
	} {
		if settings[key] != want {
			t.Errorf("%s is %q, want %q", key, settings[key], want)
		}
	}
}

func TestFailureIsOnePrintableLineWithoutWarnings(t *testing.T) {
	r, _ := scripted(t, "2.03.16", `printf '  WARNING: noise\n  No \033[31mroom.\n  Sorry \377.\n' >&2; exit 5`)
	err := r.Do(t.Context(), []string{"/dev/a"}, GrowDisk{"/dev/a"})
	if _, ok := errors.AsType[*Error](err); !ok || err.Error() != "pvresize: No ?[31mroom. Sorry \uFFFD." {
		t.Errorf("the error is %q", err)
	}
	if err := r.Do(t.Context(), nil, GrowDisk{"/dev/a"}); err == nil || !strings.Contains(err.Error(), "devices") {
		t.Errorf("a command that would see every disk gave %v", err)
	}
}

// TestRunningProcessKeepsTheLock closes the agent's share of the lock, as its death would, under a running command.
func TestRunningProcessKeepsTheLock(t *testing.T) {
	r, dir := scripted(t, "2.03.16", `echo >$D/started; read x <$D/finish`)
	path := filepath.Join(dir, "lock")
	lock, err := Acquire(t.Context(), path, func() { t.Error("the first agent had to wait") })
	if err := errors.Join(err, syscall.Mkfifo(dir+"/started", 0o600), syscall.Mkfifo(dir+"/finish", 0o600)); err != nil {
		t.Fatal(err)
	}
	r.options.Lock = lock
	ran := make(chan error, 1)
	go func() { ran <- r.Do(context.Background(), []string{"/dev/a"}, GrowDisk{"/dev/a"}) }()
	if _, err := os.ReadFile(dir + "/started"); errors.Join(err, lock.Close()) != nil {
		t.Fatal(err)
	}

	waited := false
	finish := func() {
		if err := os.WriteFile(dir+"/finish", []byte("\n"), 0); err != nil {
			t.Error(err)
		}
	}
	next, err := Acquire(t.Context(), path, func() { waited = true; finish() })
	if !waited {
		t.Error("the successor did not wait for the command")
		finish()
	}
	if err := errors.Join(err, <-ran, next.Close()); err != nil {
		t.Fatal(err)
	}
}
