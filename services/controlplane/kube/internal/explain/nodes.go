package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumeapi"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/internal/fit"
	"github.com/lvmplane/lvmplane/services/controlplane/kube/watch"
	"github.com/lvmplane/lvmplane/services/controlplane/placement"
)

// This file judges nodes for a claim. It has no I/O.

// The reasons for which a claim stays Pending until someone acts.
const (
	reasonNoRoom       = "NoRoom"
	reasonUnknownClass = "UnknownDeviceClass"
	reasonAccessMode   = "UnsupportedAccessMode"
)

// verdict is why a claim waits, and what to do about that.
type verdict struct{ reason, message, next string }

// stuck reports whether the verdict is about storage, and will not change by itself.
func (v verdict) stuck() bool {
	return v.reason == reasonNoRoom || v.reason == reasonUnknownClass || v.reason == reasonAccessMode
}

// waiter is a pod that has no node.
type waiter struct {
	name   string
	placed *fit.Pod
	// bound has the PersistentVolumes of its claims, by the claim's name.
	bound map[string]*corev1.PersistentVolume
}

// podObstacle says why one of some pods cannot run on a node, or returns "".
func podObstacle(waiters []waiter, node *corev1.Node) string {
	for _, w := range waiters {
		why := w.placed.Refusal(node)
		if why == "" {
			why = w.claimElsewhere(node)
		}
		if why != "" {
			return "pod " + w.name + ": " + why
		}
	}
	return ""
}

func (w waiter) claimElsewhere(node *corev1.Node) string {
	first := ""
	for claim, pv := range w.bound {
		if (first == "" || claim < first) && !watch.Admits(pv, node) {
			first = claim
		}
	}
	if first == "" {
		return ""
	}
	return "its claim " + first + " is bound elsewhere"
}

// request is an unbound claim of our driver.
type request struct {
	claim   *corev1.PersistentVolumeClaim
	class   *storagev1.StorageClass
	survey  volumeapi.Survey
	waiters []waiter
}

func (r request) waitsForPod() bool {
	return ptr.Deref(r.class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
}

// size returns the least that the volume would have.
func (r request) size() int64 {
	fsType := cmp.Or(r.class.Parameters["csi.storage.k8s.io/fstype"], r.survey.FSType)
	if ptr.Deref(r.claim.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock {
		fsType = ""
	}
	return max(r.claim.Spec.Resources.Requests.Storage().Value(), placement.MinimumSize(fsType, r.class.Parameters[api.ParamEncrypted] == "true"))
}

// refusal returns what keeps the volume from being made on any node, whatever room that has.
func (r request) refusal() verdict {
	for _, mode := range r.claim.Spec.AccessModes {
		if mode == corev1.ReadWriteMany || mode == corev1.ReadOnlyMany {
			return verdict{reasonAccessMode, fmt.Sprintf("the access mode %s is not supported, since a volume is on one node", mode), "make the claim again with ReadWriteOnce"}
		}
	}
	switch {
	case r.survey.Cause == api.ReasonUnknownClass:
		return verdict{reasonUnknownClass, r.survey.Refusal, fmt.Sprintf("correct the parameter %s of StorageClass %s", api.ParamDeviceClass, r.class.Name)}
	case r.survey.Refusal != "":
		return verdict{"ClusterNotReady", r.survey.Refusal, "lvmplane status"}
	}
	return verdict{}
}

func (r request) judge(node *corev1.Node) *v1.NodeFit {
	f := &v1.NodeFit{Node: node.Name}
	// With Immediate binding the volume is placed with no regard to pods.
	if r.waitsForPod() {
		f.PodObstacle = podObstacle(r.waiters, node)
	}
	switch offer, known := r.survey.Nodes[node.Name]; {
	case !fit.Allows(r.class, node):
		f.VolumeObstacle = "the StorageClass's allowedTopologies leave it out"
	case !known:
		f.VolumeObstacle = "it has no agent"
	case offer.WhyNot != "":
		f.VolumeObstacle = offer.WhyNot
	default:
		f.FreeBytes = &offer.Largest
		if short := r.size() - offer.Largest; short > 0 {
			f.VolumeObstacle = "it is " + quantity.Format(short) + " short"
		}
	}
	return f
}

func suits(f *v1.NodeFit) bool { return f.GetVolumeObstacle() == "" && f.GetPodObstacle() == "" }

// judgeAll returns the nodes that suit first, then those that the pods could use, each by free space.
func (r request) judgeAll(nodes []*corev1.Node) []*v1.NodeFit {
	fits := make([]*v1.NodeFit, len(nodes))
	for i, node := range nodes {
		fits[i] = r.judge(node)
	}
	rank := func(f *v1.NodeFit) int {
		switch {
		case suits(f):
			return 0
		case f.GetPodObstacle() == "":
			return 1
		}
		return 2
	}
	slices.SortFunc(fits, func(a, b *v1.NodeFit) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(ptr.Deref(b.FreeBytes, -1), ptr.Deref(a.FreeBytes, -1)), strings.Compare(a.GetNode(), b.GetNode()))
	})
	return fits
}

// sumUp returns the verdict on what judgeAll has returned, or the zero value if a node suits.
func (r request) sumUp(fits []*v1.NodeFit) verdict {
	var barred, short, closed, awaited int
	for _, f := range fits {
		switch {
		case suits(f):
			return verdict{}
		case f.GetPodObstacle() != "":
			barred++
		case r.survey.Nodes[f.GetNode()].Awaited:
			awaited++
		case f.FreeBytes != nil:
			short++
		default:
			closed++
		}
	}
	switch {
	case awaited > 0:
		return verdict{"WaitingForNodes", "nodes that may have room have yet to report to the leader", "wait a few seconds"}
	case barred > 0 && barred == len(fits):
		return verdict{"PodFitsNowhere", "its pod cannot run on any node, whatever room that has", "change the pod, or the nodes"}
	}
	v := verdict{reason: reasonNoRoom, next: "see why the nodes offer none: lvmplane get nodes"}
	found := "no node that it may use offers space"
	if short > 0 {
		found = fmt.Sprintf("the most that a node can give is %s, on %s", quantity.Format(fits[0].GetFreeBytes()), fits[0].GetNode())
		v.next = "add a disk, free some space, or make the claim again with a smaller size"
	}
	var counts []string
	for _, group := range []struct {
		count int
		what  string
	}{{short, "with too little room"}, {closed, "with no space on offer"}, {barred, "where its pod cannot run"}} {
		if group.count > 0 {
			counts = append(counts, fmt.Sprint(group.count, " ", group.what))
		}
	}
	v.message = fmt.Sprintf("%s asked in class %q, and %s (nodes: %s)", quantity.Format(r.size()), r.survey.Class, found, cmp.Or(strings.Join(counts, ", "), "none"))
	return v
}
