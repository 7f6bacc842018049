package report

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/controlplane/conditions"
)

// Keys of the mirror, beside one for each condition.
const (
	keyStatus     = "status.yaml"
	keyRevision   = "revision"
	keyNodes      = "nodes"
	keyReady      = "Ready"
	keyReadyUntil = "readyUntil"
)

const (
	// validity is how long a Ready mirror may be believed. A leader that dies cannot take its word back.
	validity = 45 * time.Second
	// maxRows keeps the mirror of a large fleet small, since it is written at each heartbeat.
	maxRows = 200
	// annotationWriter tells one term's mirror from the next one's.
	annotationWriter = "lvmplane.io/writer"
)

// mirror returns the keys that follow from the status alone.
func mirror(status *v1.ClusterStatus, now time.Time) (map[string]string, error) {
	text, err := protojson.Marshal(status)
	if err == nil {
		text, err = yaml.JSONToYAML(text)
	}
	data := map[string]string{keyStatus: string(text), keyReadyUntil: "0"}
	for _, condition := range status.GetConditions() {
		data[condition.GetType()] = condition.GetStatus()
	}
	data[keyReady] = cmp.Or(data[api.Available], api.False)
	if status.GetRecovering() {
		data[keyReady] = api.False
	}
	if data[keyReady] == api.True {
		data[keyReadyUntil] = strconv.FormatInt(now.Add(validity).Unix(), 10)
	}
	return data, err
}

// withdraw turns the conditions Unknown at the end of a term, unless the next leader has written already.
func (c *Controller) withdraw(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value string `json:"value"`
	}
	patch := []operation{
		{"test", "/metadata/annotations/" + strings.ReplaceAll(annotationWriter, "/", "~1"), c.writer},
		{"add", "/data/" + keyReadyUntil, "0"},
	}
	for _, key := range append(c.shown, keyReady) {
		patch = append(patch, operation{"add", "/data/" + key, api.Unknown})
	}
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = c.site.Client.CoreV1().ConfigMaps(c.site.Namespace).Patch(ctx, c.site.StatusName(), types.JSONPatchType, body, metav1.PatchOptions{})
	}
	// Invalid is the answer to a failed test: the mirror is another leader's.
	if err != nil && !apierrors.IsInvalid(err) && !apierrors.IsNotFound(err) {
		c.site.Logger.Warn("could not withdraw the status in Kubernetes, which stands until its readyUntil", "error", err)
	}
}

// fleet is the latest view of each node.
type fleet struct {
	mu    sync.Mutex
	nodes map[string]*v1.Node
}

// observe takes a watch's change. The first of a watch holds every node.
func (f *fleet) observe(change *v1.WatchNodesResponse, first bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if first {
		f.nodes = map[string]*v1.Node{}
	}
	for _, node := range change.GetNodes() {
		f.nodes[node.GetName()] = node
	}
	for _, node := range change.GetRemoved() {
		delete(f.nodes, node.GetName())
	}
}

// table has a row for each device class on each node, the fullest first.
func (f *fleet) table() string {
	type row struct {
		node  *v1.Node
		group *v1.VolumeGroup
		use   int64
	}
	var rows []row
	f.mu.Lock()
	for _, node := range f.nodes {
		for _, group := range node.GetVolumeGroups() {
			rows = append(rows, row{node, group, percent(group.GetCapacity().GetUsedBytes(), group.GetCapacity().GetPhysicalBytes())})
		}
		if len(node.GetVolumeGroups()) == 0 && node.GetSelected() {
			rows = append(rows, row{node: node})
		}
	}
	f.mu.Unlock()
	slices.SortFunc(rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(b.use, a.use), cmp.Compare(a.node.GetName(), b.node.GetName()), cmp.Compare(a.group.GetDeviceClass(), b.group.GetDeviceClass()))
	})

	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, "NODE\tSTATE\tCLASS\tSIZE\tUSED\tUSE%\tMETADATA%\tRESERVED\tAVAILABLE")
	for _, r := range rows[:min(len(rows), maxRows)] {
		state, metadata, room := r.node.GetState(), "-", r.group.GetCapacity()
		if r.node.GetCordoned() {
			state += ",Cordoned"
		}
		if r.node.GetUnschedulable() {
			state += ",SchedulingDisabled"
		}
		if pool := r.group.GetThinPool(); pool != nil {
			metadata = fmt.Sprintf("%d%%", percent(pool.GetMetadataUsedBytes(), pool.GetMetadataSizeBytes()))
		}
		fmt.Fprintf(columns, "%s\t%s\t%s\t%s\t%s\t%d%%\t%s\t%s\t%s\n", r.node.GetName(), state, cmp.Or(r.group.GetDeviceClass(), "-"),
			quantity.Format(room.GetPhysicalBytes()), quantity.Format(room.GetUsedBytes()), r.use, metadata,
			quantity.Format(room.GetReservedBytes()), quantity.Format(room.GetAvailableBytes()))
	}
	_ = columns.Flush() // A strings.Builder takes every write.
	if len(rows) > maxRows {
		fmt.Fprintf(&text, "and %s; see lvmplane get nodes\n", conditions.Count(len(rows)-maxRows, "emptier row"))
	}
	return text.String()
}

func percent(part, whole int64) int64 { return int64(100 * float64(part) / float64(max(whole, 1))) }
