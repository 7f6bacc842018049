package manual

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/cli/client"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/nodeagent/simhost"
	"github.com/lvmplane/lvmplane/test/cluster"
	"github.com/lvmplane/lvmplane/test/host"
	"github.com/lvmplane/lvmplane/test/port"
)

// The guides that need Kubernetes are followed in test/kube.

func TestReadme(t *testing.T) {
	t.Parallel()
	address := port.Reserve(t)
	r := NewReader(t, []string{host.Program(t, "lvmplane")}, "LVMPLANE_SERVER="+address)
	r.Adapt = strings.NewReplacer("bin/lvmplane dev", "lvmplane dev --listen "+address, "bin/lvmplane", "lvmplane", client.DefaultAddress, address).Replace
	r.Follow(t, "README.md")

	files, guides := Files(t, "README.md"), Files(t, "docs/guides/first-volume.md")
	for _, name := range []string{"values.yaml", "app.yaml"} {
		if files[name] == "" || files[name] != guides[name] {
			t.Errorf("the README's %s is not the one that the first guide runs:\n%s", name, files[name])
		}
	}
}

func TestReplaceADisk(t *testing.T) {
	t.Parallel()
	const page = "docs/guides/replace-a-disk.md"
	c := cluster.Start(t, cluster.Options{})
	node := c.NewAgent("node-1")
	node.Host = simhost.New(node.Name)
	attach := func(name string) {
		id := node.Host.AddDisk(&v1.Disk{Id: "wwn-0x5" + name[2:], Path: "/dev/" + name, SizeBytes: 100 * quantity.Gi})
		if len(node.Host.Groups()) > 0 {
			c.WaitDevices(name+" is seen", func(devices map[string]*v1.Device) bool { return devices["node-1/"+id] != nil })
		}
	}
	attach("sdb")
	attach("sdc")
	node.Start()
	c.Apply(Files(t, page)["spec.yaml"])
	c.WaitReady(1)
	cluster.Call(c, c.CreateVolume, &v1.CreateVolumeRequest{Name: "db", SizeBytes: 10 * quantity.Gi})

	r := NewReader(t, []string{host.Program(t, "lvmplane")}, "LVMPLANE_SERVER="+c.Replicas[0].API)
	r.Events = map[string]func(*testing.T){
		"sdb dies":        func(*testing.T) { node.Host.PullDisk("wwn-0x5b") },
		"sdd is attached": func(*testing.T) { attach("sdd") },
		"sde is attached": func(*testing.T) { attach("sde") },
	}
	r.Follow(t, page)
}

// TestWithoutKubernetes runs the commands of both machines' units here, with mutual TLS and real lvm2.
func TestWithoutKubernetes(t *testing.T) {
	t.Parallel()
	disk, api, agents := host.Loop(t, 100*quantity.Gi), port.Reserve(t), port.Reserve(t)
	dir, err := os.MkdirTemp("", "manual") // t.TempDir is too deep for a socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	programs := []string{host.Program(t, "lvmplane"), host.Program(t, "lvmplane-controlplane"), host.Program(t, "lvmplane-nodeagent")}
	r := NewReader(t, programs, "LVMPLANE_SERVER="+api)
	r.Adapt = strings.NewReplacer(
		"cp.example.com:7420", api, "cp.example.com:7421", agents, " :7420", " "+api, " :7421", " "+agents,
		"--advertise-host cp.example.com", "--advertise-host 127.0.0.1 --lease 1m --node-timeout 2m", "/var/lib", dir, "/run/lvmplane", dir,
		"/etc/lvmplane", "certs", "--peer-listen :7425 --peer-advertise node-1.example.com", "--peer-listen 127.0.0.1:0", "/srv", dir,
		"--node-name", "--devices "+disk+" --no-activation --vg-prefix "+filepath.Base(dir)+"- --node-name",
	).Replace
	service := func(name string) func(*testing.T) {
		return func(t *testing.T) {
			r.start(t, commandOf(t, "lvmplane-"+name, "ExecStart", "/etc/lvmplane/"+name+".env"))
		}
	}
	// Without device-mapper the mount gets as far as activation. test/datapath has the rest.
	mount := func(t *testing.T) {
		for setting, want := range map[string]string{"ExecStart": "--no-activation", "ExecStop": "nothing is mounted"} {
			command := commandOf(t, "lvmplane-mount@", setting, "/etc/lvmplane/mounts/db.env") + " --csi-socket /run/lvmplane/csi.sock"
			if out, err := r.shell(t.Context(), r.Adapt(command)).CombinedOutput(); !strings.Contains(string(out), want) {
				t.Errorf("%s: %v, want %q:\n%s", command, err, want, out)
			}
		}
	}
	r.Events = map[string]func(*testing.T){"the control plane starts": service("controlplane"), "the agent starts": service("nodeagent"), "db is mounted": mount}
	r.Follow(t, withoutKubernetes)
}
