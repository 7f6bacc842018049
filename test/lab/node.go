package lab

import (
	"context"
	_ "embed" // the node's script
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/template"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lvmplane/lvmplane/test/guest"
)

//go:embed node.sh
var nodeScript string

// Node is a guest that runs containerd, kubelet and kube-proxy. Its disks, its
// images and kubelet's files survive a power cut.
type Node struct {
	// Name is that of its Node object: node-1, node-2 and so on.
	Name string

	k      *Kubernetes
	config guest.Config
	guest  *guest.Guest
}

// newNode prepares the i-th of so many nodes, with a copy of containerd's folder images.
func newNode(ctx context.Context, k *Kubernetes, i, nodes int, images string) (*Node, error) {
	name := "node-" + strconv.Itoa(i+1)
	n := &Node{Name: name, k: k, config: guest.Config{
		Dir:       k.path(name),
		Share:     k.path("logs", name),
		Hostname:  name,
		Udev:      true,
		MemoryMiB: 4096,
		Disks:     []guest.Disk{{Serial: name + "-a", Size: 10 << 30}, {Serial: name + "-b", Size: 10 << 30}, {Serial: "containerd", Size: 8 << 30}},
		NIC:       &guest.NIC{Tap: tapName(i), MAC: fmt.Sprintf("52:54:00:00:01:%02x", i), Address: nodeIP(i) + "/24"},
	}}
	for _, dir := range []string{n.config.Dir, n.config.Share} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	if err := n.writeCredentials(nodeIP(i)); err != nil {
		return nil, err
	}

	_, err := run(ctx, nil, "mkfs.ext4", "-q", "-E", "lazy_itable_init=1,lazy_journal_init=1", "-d", images,
		guest.DiskFile(n.config.Dir, "containerd"), "8G")
	if err != nil {
		return nil, err
	}

	settings := map[string]string{
		"Dir": n.config.Dir, "Logs": n.config.Share, "CA": k.path("ca.crt"),
		"Sandbox": BusyboxImage,
		"IP":      nodeIP(i), "Gateway": bridgeIP, "PodRange": podRange(i), "PodsRange": podsRange, "Routes": "",
	}
	for key, program := range map[string]string{"Kubelet": "kubelet", "KubeProxy": "kube-proxy"} {
		if settings[key], err = Find(program); err != nil {
			return nil, err
		}
	}
	for other := range nodes {
		if other != i {
			settings["Routes"] += "ip " + podRoute(other) + "; "
		}
	}
	var script strings.Builder
	if err := template.Must(template.New("node").Option("missingkey=error").Parse(nodeScript)).Execute(&script, settings); err != nil {
		return nil, err
	}
	return n, os.WriteFile(n.script(), []byte(script.String()), 0o644)
}

func (n *Node) script() string { return filepath.Join(n.config.Dir, "node.sh") }

func (n *Node) writeCredentials(ip string) error {
	for program, user := range map[string][2]string{
		"kubelet":    {"system:node:" + n.Name, "system:nodes"},
		"kube-proxy": {"system:kube-proxy", "lab"},
	} {
		cfg, err := n.k.ConfigForUser(user[0], user[1])
		if err != nil {
			return err
		}
		if err := WriteKubeconfig(filepath.Join(n.config.Dir, program+".kubeconfig"), cfg); err != nil {
			return err
		}
	}
	cert, key, err := n.k.ca.issue(n.Name, "lab", ip)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(n.config.Dir, "serving.pem"), append(cert, key...), 0o600)
}

// Boot starts a node that is off, and returns when Kubernetes has seen this boot and the node is Ready.
func (n *Node) Boot(ctx context.Context) error {
	g, err := guest.Start(ctx, n.config)
	if err != nil {
		return fmt.Errorf("%s: %w", n.Name, err)
	}
	n.guest = g
	if err := n.do(ctx, "boot"); err != nil {
		return err
	}
	bootID, err := n.Run(ctx, "cat /proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	return Await(ctx, n.Name+" to be Ready (logs are in "+n.config.Share+")", func(ctx context.Context) error {
		node, err := n.k.Client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, c := range node.Status.Conditions {
			if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue && node.Status.NodeInfo.BootID == strings.TrimSpace(bootID) {
				return nil
			}
		}
		return fmt.Errorf("boot %s has conditions %v", node.Status.NodeInfo.BootID, node.Status.Conditions)
	})
}

// PowerCut turns the node off at once.
func (n *Node) PowerCut() {
	if n.guest != nil {
		n.guest.PowerCut()
	}
}

// RestartKubelet kills kubelet and starts it again. Containers keep running.
func (n *Node) RestartKubelet(ctx context.Context) error { return n.do(ctx, "restart_kubelet") }

// Run runs a bash script on the node as root, and returns its standard output.
func (n *Node) Run(ctx context.Context, script string) (string, error) {
	out, err := n.guest.Run(ctx, script)
	if err != nil {
		err = fmt.Errorf("%s: %w", n.Name, err)
	}
	return out, err
}

// do calls a function of node.sh.
func (n *Node) do(ctx context.Context, function string) error {
	_, err := n.Run(ctx, fmt.Sprintf(". %q; %s", n.script(), function))
	return err
}
