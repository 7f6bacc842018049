//go:build linux

package datapath

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/test/guest"
	"github.com/lvmplane/lvmplane/test/host"
)

const (
	// envBoot tells this test's own binary, in a guest, which half to run.
	envBoot = "LVMPLANE_POWER_BOOT"
	// envPromised carries what the first boot was promised to the second.
	envPromised = "LVMPLANE_POWER_PROMISED"
	// promised starts a line "NAME ID FILE": that file in that volume has been synced.
	promised = "promised "
	loaded   = "loaded"
)

// TestPowerCut kills the agent while volumes are being formatted and grown, and
// then cuts the guest's power while they are being written and made. After the
// reboot every file that was synced must be there, with the control plane still down.
func TestPowerCut(t *testing.T) {
	switch os.Getenv(envBoot) {
	case "1":
		beforeTheCut(t)
		return
	case "2":
		afterTheCut(t)
		return
	}
	host.NeedQEMU(t)
	self, err := os.Executable()
	must(t, err)
	host.Program(t, "lvmplane-controlplane")
	host.Program(t, "lvmplane-nodeagent")
	dir, err := os.Getwd()
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 4*patience)
	defer cancel()

	config := guest.Config{Dir: t.TempDir(), Disks: []guest.Disk{{Serial: "thin", Size: 8 * quantity.Gi}, {Serial: "thick", Size: 2 * quantity.Gi}}}
	boot := func(env ...string) (*guest.Guest, guest.Command) {
		g, err := guest.Start(ctx, config)
		must(t, err)
		t.Cleanup(g.PowerCut)
		env = append(env, host.EnvBin+"="+os.Getenv(host.EnvBin))
		return g, guest.Command{Args: []string{self, "-test.run=^TestPowerCut$"}, Dir: dir, Env: env}
	}

	g, command := boot(envBoot + "=1")
	output, input := io.Pipe()
	command.Stdout, command.Stderr = input, input
	go func() { _ = input.CloseWithError(g.Exec(ctx, command)) }()
	var promises, rest []string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if promise, ok := strings.CutPrefix(lines.Text(), promised); ok && len(strings.Fields(promise)) == 4 {
			promises = append(promises, promise)
		} else if rest = append(rest, lines.Text()); lines.Text() == loaded {
			go g.PowerCut()
		}
	}
	if !slices.Contains(rest, loaded) {
		t.Fatalf("before the cut:\n%s", strings.Join(rest, "\n"))
	}
	g.PowerCut()
	t.Logf("%d files were synced before the cut", len(promises))

	// The disks swap their kernel names.
	slices.Reverse(config.Disks)
	g, command = boot(envBoot+"=2", envPromised+"="+strings.Join(promises, ","))
	var report strings.Builder
	command.Stdout = &report
	if err := g.Exec(ctx, command); err != nil {
		t.Fatalf("after the cut: %v\n%s", err, &report)
	}
}

// powerSystem names the disks by links, which stay right when the kernel's names change.
func powerSystem(t *testing.T) *system {
	for _, serial := range []string{"thin", "thick"} {
		must(t, os.Symlink(host.Disk(t, serial), "/run/"+serial))
	}
	return newSystem(t, guest.Scratch+"/power", "/run/thin", "/run/thick")
}

// promise writes a file and tells the test outside the guest.
func (c *claim) promise(file string) error {
	err := c.write(file)
	if err == nil {
		fmt.Printf("%s%s %s %s .\n", promised, c.name, c.id, file)
	}
	return err
}

// killDuring starts a step, kills the agent once a program that the step runs has
// started, and then has a new agent finish the step.
func (s *system) killDuring(t *testing.T, program string, step func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithCancel(bounded(t))
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = step(ctx)
	}()
	for tick := time.Tick(5 * time.Millisecond); !s.agent.runs(program); {
		select {
		case <-tick:
		case <-ended:
			t.Fatalf("the step ended, and the agent was not seen to run %s", program)
		}
	}
	s.agent.kill()
	cancel()
	<-ended
	s.agent.start(t)
	await(t, "the step that ran "+program+" is finished", step)
}

// runs reports whether the process has a child with this among its first arguments.
func (p *process) runs(word string) bool {
	tasks := fmt.Sprintf("/proc/%d/task/", p.PID())
	threads, _ := os.ReadDir(tasks)
	for _, thread := range threads {
		children, _ := os.ReadFile(tasks + thread.Name() + "/children")
		for child := range strings.FieldsSeq(string(children)) {
			line, _ := os.ReadFile("/proc/" + child + "/cmdline")
			if args := strings.Split(string(line), "\x00"); slices.Contains(args[:min(2, len(args))], word) {
				return true
			}
		}
	}
	return false
}

func beforeTheCut(t *testing.T) {
	s := powerSystem(t)
	s.start(t, s.disks[0], s.disks[1])
	xfs := &claim{s: s, name: "thin-xfs", class: "thin", kind: api.XFS, size: 320 * mi}
	ext4 := &claim{s: s, name: "thick-ext4", class: "thick", kind: api.Ext4, size: 256 * mi}
	raw := &claim{s: s, name: "thin-block", class: "thin", kind: block, size: 8 * mi}

	must(t, errors.Join(xfs.create(bounded(t)), raw.create(bounded(t))))
	s.killDuring(t, "mkfs.xfs", xfs.attach)
	must(t, xfs.promise("first"))
	s.killDuring(t, "lvcreate", ext4.create)
	must(t, ext4.attach(bounded(t)))
	must(t, ext4.promise("first"))
	s.killDuring(t, "lvchange", raw.attach)
	must(t, raw.promise("first"))
	s.killDuring(t, "lvextend", func(ctx context.Context) error { return xfs.expand(ctx, 640*mi) })
	xfs.wantSize(t, 500*mi)
	must(t, errors.Join(xfs.check("first"), ext4.check("first"), raw.check("first")))

	// From here on the power may go at any moment.
	failed := make(chan error)
	for _, c := range []*claim{xfs, ext4} {
		go func() {
			for i, tick := 0, time.Tick(200*time.Millisecond); i < 500; i++ {
				if err := c.promise("file-" + strconv.Itoa(i)); err != nil {
					failed <- err
				}
				<-tick
			}
		}()
	}
	go func() {
		for i := 0; ; i++ {
			c := &claim{s: s, name: "late" + strconv.Itoa(i) + "-ext4", class: "thin", kind: api.Ext4, size: 16 * mi}
			for _, step := range []func(context.Context) error{c.create, c.attach, func(context.Context) error { return c.promise("first") }} {
				if err := step(t.Context()); err != nil {
					failed <- err
				}
			}
			if i == 1 {
				fmt.Println(loaded)
			}
		}
	}()
	t.Fatal(<-failed)
}

func afterTheCut(t *testing.T) {
	s := powerSystem(t)
	must(t, os.RemoveAll(s.dir+"/agent"))
	s.agent.start(t)
	// So it is for a volume that systemd mounts by its name, as soon as the agent has been started.
	s.onNode(t, "mount thick-ext4 "+s.dir+"/mounted --wait 5m", "mounted at")
	if got, err := os.ReadFile(s.dir + "/mounted/first"); err != nil || !slices.Equal(got, content("first")) {
		t.Errorf("the mounted volume's file has the wrong bytes: %v", err)
	}
	s.onNode(t, "unmount "+s.dir+"/mounted", "unmounted from")
	claims := map[string]*claim{}
	for promise := range strings.SplitSeq(os.Getenv(envPromised), ",") {
		fields := strings.Fields(promise)
		name, id, file := fields[0], fields[1], fields[2]
		c := claims[id]
		if c == nil {
			_, kind, _ := strings.Cut(name, "-")
			c = &claim{s: s, name: name, id: id, kind: kind}
			claims[id] = c
			must(t, c.attach(bounded(t)))
		}
		must(t, c.check(file))
	}
	if len(claims) < 5 {
		t.Errorf("only %d volumes were checked", len(claims))
	}

	s.controlPlane.start(t)
	s.awaitReady(t)
	await(t, "the API and lvm2 agree", func(ctx context.Context) error {
		resp, err := s.volumes.ListVolumes(ctx, &v1.ListVolumesRequest{})
		if err != nil {
			return err
		}
		var listed []string
		for _, volume := range resp.Volumes {
			if volume.State != api.VolumeReady {
				return fmt.Errorf("a volume is not ready: %v", volume)
			}
			listed = append(listed, fmt.Sprintf("%s:%d", volume.LogicalVolume, volume.SizeBytes))
		}
		found := strings.Fields(s.lvs(t, "-o", "lv_full_name,lv_size", "--separator", ":", "--select", "segtype!=thin-pool"))
		slices.Sort(listed)
		slices.Sort(found)
		if !slices.Equal(listed, found) || len(listed) < len(claims) {
			return fmt.Errorf("the API has %v, and lvm2 %v", listed, found)
		}
		return nil
	})
}
