//go:build e2e

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	_ "embed"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/transport"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/gen/lvmplane/v1/lvmplanev1connect"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/test/lab"
)

//go:embed testdata/values.yaml
var labValues string

// install installs or upgrades the release with more values.
func (s step) install(values string) {
	s.Helper()
	s.must(s.InstallChart(s.ctx, namespace, labValues, s.values, values))
}

// cli runs the CLI as a user would, with only a kubeconfig.
func (s step) cli(args ...string) string {
	s.Helper()
	return s.run("lvmplane", append([]string{"--kubeconfig", s.Kubeconfig}, args...)...)
}

// apiClient calls one control plane pod directly. Polling through the CLI
// would cost an emulated kubelet a port-forward each time.
type apiClient struct {
	pod      string // its UID, address and CA
	clusters lvmplanev1connect.ClusterServiceClient
	nodes    lvmplanev1connect.NodeServiceClient
	volumes  lvmplanev1connect.VolumeServiceClient
}

func (s step) connect() (*apiClient, error) {
	pods, err := s.pods(api.ComponentControlPlane)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(pods, podReady)
	if i < 0 {
		return nil, fmt.Errorf("no control plane pod is ready: %s", describePods(pods...))
	}
	pod := pods[i]
	ca, err := s.Client.CoreV1().ConfigMaps(namespace).Get(s.ctx, "lvmplane-ca", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	key := string(pod.UID) + pod.Status.PodIP + ca.Data[api.KeyCA]
	if s.api != nil && s.api.pod == key {
		return s.api, nil
	}
	viewer, err := s.ConfigForServiceAccount(s.ctx, namespace, "lvmplane-viewer")
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca.Data[api.KeyCA]))
	client := &http.Client{Timeout: 30 * time.Second, Transport: transport.NewBearerAuthRoundTripper(viewer.BearerToken,
		&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: ca.Data[api.KeyServerName]}})}
	url := "https://" + pod.Status.PodIP + ":7420"
	s.api = &apiClient{
		pod:      key,
		clusters: lvmplanev1connect.NewClusterServiceClient(client, url),
		nodes:    lvmplanev1connect.NewNodeServiceClient(client, url),
		volumes:  lvmplanev1connect.NewVolumeServiceClient(client, url),
	}
	return s.api, nil
}

// awaitCluster returns the first state of the cluster that passes the check.
func (s step) awaitCluster(what string, check func(*v1.Cluster) bool) (cluster *v1.Cluster) {
	s.Helper()
	s.await(what, func() error {
		c, err := s.connect()
		if err != nil {
			return err
		}
		got, err := c.clusters.GetCluster(s.ctx, &v1.GetClusterRequest{})
		if err != nil {
			return err
		}
		cluster = got.GetCluster()
		return unless(check(cluster), cluster.GetStatus())
	})
	return cluster
}

// condition returns a condition's status, or "" if it is absent.
func condition(c *v1.Cluster, kind string) string {
	for _, each := range c.GetStatus().GetConditions() {
		if each.GetType() == kind {
			return each.GetStatus()
		}
	}
	return ""
}

func settled(c *v1.Cluster) bool {
	return condition(c, api.Available) == api.True && condition(c, api.Progressing) == api.False
}

// awaitInstalled holds the conditions to their word: from the moment they say
// that the installation is done, every node must have the driver.
func (s step) awaitInstalled() {
	s.Helper()
	s.awaitCluster("Available and not Progressing", settled)
	for _, node := range s.Nodes {
		s.must(s.driverListed(node))
	}
	s.awaitHealthy()
}

// expectSameHistory checks that the records have been carried over since the cluster was in an earlier state.
func (s step) expectSameHistory(before *v1.Cluster) {
	s.Helper()
	was, is := before.GetStatus().GetHistory()[0], s.awaitHealthy().GetStatus().GetHistory()[0]
	if !proto.Equal(was, is) {
		s.Errorf("the history began with %v, and now with %v", was, is)
	}
}

// awaitRollout waits until all of so many control plane pods are ready, and they and the agents are of the chart's present revision.
func (s step) awaitRollout(replicas int) {
	s.Helper()
	s.await(fmt.Sprint("the rollout of ", replicas, " replicas"), func() error {
		maps := s.Client.CoreV1().ConfigMaps(namespace)
		config, err1 := maps.Get(s.ctx, "lvmplane-config", metav1.GetOptions{})
		status, err2 := maps.Get(s.ctx, "lvmplane-status", metav1.GetOptions{})
		pods, err3 := s.pods(api.ComponentControlPlane)
		if err := errors.Join(err1, err2, err3); err != nil {
			return err
		}
		return errors.Join(
			unless(len(pods) == replicas && !slices.ContainsFunc(pods, func(p corev1.Pod) bool { return !podReady(p) }), describePods(pods...)),
			unless(status.Data["revision"] == config.Data["revision"], status.Data["status.yaml"]))
	})
	s.awaitHealthy()
}

func (s step) awaitHealthy() *v1.Cluster {
	s.Helper()
	return s.awaitCluster("every node Ready", func(c *v1.Cluster) bool {
		return settled(c) && condition(c, api.Degraded) == api.False && !c.GetStatus().GetRecovering() &&
			int(c.GetStatus().GetNodes().GetReady()) == len(s.Nodes)
	})
}

func (s step) driverListed(node *lab.Node) error {
	csiNode, err := s.Client.StorageV1().CSINodes().Get(s.ctx, node.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	listed := slices.ContainsFunc(csiNode.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == api.DriverName })
	return unless(listed, "the CSINode of "+node.Name+" does not list the driver")
}

// awaitVolumes waits for the volumes of these claims, and no others, to be in a state.
func (s step) awaitVolumes(state string, claims ...string) {
	s.Helper()
	var want []string
	for _, claim := range claims {
		want = append(want, s.volumeOf(claim).Spec.CSI.VolumeHandle)
	}
	slices.Sort(want)
	s.await(fmt.Sprintf("the volumes of %v to be %s", claims, state), func() error {
		c, err := s.connect()
		if err != nil {
			return err
		}
		list, err := c.volumes.ListVolumes(s.ctx, &v1.ListVolumesRequest{})
		if err != nil {
			return err
		}
		var got []string
		for _, v := range list.GetVolumes() {
			if v.GetState() == state {
				got = append(got, v.GetId())
			}
		}
		slices.Sort(got)
		return unless(slices.Equal(got, want), list)
	})
}

func (s step) pods(component string) ([]corev1.Pod, error) {
	list, err := s.Client.CoreV1().Pods(namespace).List(s.ctx, metav1.ListOptions{LabelSelector: api.LabelComponent + "=" + component})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// otherNode returns a node that runs no control plane.
func (s step) otherNode() *lab.Node {
	s.Helper()
	pods, err := s.pods(api.ComponentControlPlane)
	s.must(err)
	for _, node := range s.Nodes {
		if !slices.ContainsFunc(pods, func(p corev1.Pod) bool { return p.Spec.NodeName == node.Name }) {
			return node
		}
	}
	s.Fatal("every node runs a control plane")
	return nil
}

func (s step) uninstall() error {
	_, err := s.Kubernetes.Run(s.ctx, "helm", "uninstall", "lvmplane", "--namespace", namespace, "--timeout", patience.String())
	return err
}

// awaitNothingLeft looks through every kind of object for one in our namespace
// or with our name, other than those that Kubernetes itself keeps.
func (s step) awaitNothingLeft() {
	s.Helper()
	names := func(namespaced string, args ...string) (left []string, err error) {
		kinds, err := s.Kubernetes.Run(s.ctx, "kubectl", "api-resources", "--verbs=list", "--namespaced="+namespaced, "-o", "name")
		if err != nil {
			return nil, err
		}
		wanted := slices.DeleteFunc(strings.Fields(kinds), func(kind string) bool {
			return strings.HasPrefix(kind, "events") || kind == "namespaces" || kind == "componentstatuses"
		})
		out, err := s.Kubernetes.Run(s.ctx, "kubectl", append([]string{"get", strings.Join(wanted, ","), "-o", "name"}, args...)...)
		return strings.Fields(out), err
	}
	s.await("no object of ours to be left", func() error {
		inside, err1 := names("true", "--namespace", namespace)
		outside, err2 := names("false")
		left := slices.Concat(
			slices.DeleteFunc(inside, func(name string) bool {
				return name == "configmap/kube-root-ca.crt" || name == "serviceaccount/default"
			}),
			slices.DeleteFunc(outside, func(name string) bool { return !strings.Contains(name, "lvmplane") }))
		return errors.Join(err1, err2, unless(len(left) == 0, left))
	})
}

// expectBlankDisks checks that our volume groups are gone from the nodes.
func (s step) expectBlankDisks() {
	s.Helper()
	for _, node := range s.Nodes {
		if out := s.on(node, "wipefs /dev/vda /dev/vdb; dmsetup ls | grep -v 'No devices' || true"); out != "" {
			s.Errorf("%s still has:\n%s", node.Name, out)
		}
	}
}
