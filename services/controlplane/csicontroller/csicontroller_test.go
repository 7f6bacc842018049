package csicontroller

import (
	"context"
	"errors"
	"slices"
	"testing"

	"connectrpc.com/connect"
	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/apierr"
)

func TestOnlyTheLeadersRefusalsLookFinal(t *testing.T) {
	for want, errs := range map[codes.Code][]error{
		codes.Unavailable: {
			errors.New("connection reset"),
			status.Error(codes.ResourceExhausted, "etcdserver: mvcc: database space exceeded"),
			connect.NewError(connect.CodeResourceExhausted, errors.New("message too large")),
			connect.NewError(connect.CodeInvalidArgument, errors.New("protocol error: incomplete envelope")),
			apierr.New(connect.CodeResourceExhausted, api.ReasonStoreUnavailable, "full"),
			apierr.New(connect.CodeInternal, api.ReasonRefusedByNode, "lvcreate failed"),
			apierr.New(connect.CodePermissionDenied, api.ReasonForbidden, "no"),
		},
		codes.DeadlineExceeded:   {connect.NewError(connect.CodeDeadlineExceeded, context.DeadlineExceeded)},
		codes.ResourceExhausted:  {apierr.New(connect.CodeResourceExhausted, api.ReasonNoSpace, "no room")},
		codes.AlreadyExists:      {apierr.New(connect.CodeAlreadyExists, api.ReasonNameTaken, "taken")},
		codes.FailedPrecondition: {apierr.New(connect.CodeFailedPrecondition, api.ReasonInUse, "open")},
		codes.Aborted:            {apierr.New(connect.CodeInvalidArgument, api.ReasonBadPageToken, "bad")},
	} {
		for _, err := range errs {
			if got := status.Code(toStatus(err)); got != want {
				t.Errorf("%v: got %s, want %s", err, got, want)
			}
		}
	}
}

func topologies(nodes ...string) []*csi.Topology {
	var all []*csi.Topology
	for _, node := range nodes {
		all = append(all, &csi.Topology{Segments: map[string]string{api.TopologyKey: node}})
	}
	return all
}

func TestNodesAreThePreferredThenTheRequisite(t *testing.T) {
	for _, c := range []struct{ preferred, requisite, want []string }{
		{},
		{[]string{"b"}, []string{"b"}, []string{"b"}},
		{[]string{"c", "a"}, []string{"a", "b", "c"}, []string{"c", "a", "b"}},
		{[]string{"outside"}, []string{"a"}, []string{"a"}},
		{nil, []string{"a"}, []string{"a"}},
		{[]string{"a"}, nil, []string{"a"}},
	} {
		got, err := nodesOf(&csi.TopologyRequirement{Preferred: topologies(c.preferred...), Requisite: topologies(c.requisite...)})
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%v: got %v, %v", c, got, err)
		}
	}
}

func TestBadCreatesAreRefused(t *testing.T) {
	capability := func(mode csi.VolumeCapability_AccessMode_Mode, fsType string) *csi.VolumeCapability {
		return &csi.VolumeCapability{
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
			AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: fsType}},
		}
	}
	const writer = csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	type request = csi.CreateVolumeRequest
	for name, spoil := range map[string]func(*request){
		"": func(*request) {},
		"ReadWriteMany": func(r *request) {
			r.VolumeCapabilities[0].AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
		},
		"two formats":    func(r *request) { r.VolumeCapabilities = append(r.VolumeCapabilities, capability(writer, "ext4")) },
		"an option":      func(r *request) { r.VolumeCapabilities[0] = capability(writer, "--force") },
		"no access type": func(r *request) { r.VolumeCapabilities[0].AccessType = nil },
		"a misspelt key": func(r *request) { r.Parameters["lvmplane.io/encrpyted"] = "true" },
		"a vague value":  func(r *request) { r.Parameters[api.ParamEncrypted] = "yes" },
		"a bad limit":    func(r *request) { r.Parameters[api.ParamReadIOPS] = "-1" },
		"endless growth": func(r *request) { r.Parameters[api.ParamGrowStep] = "10%" },
		"a fixed key":    func(r *request) { r.MutableParameters = map[string]string{api.ParamDeviceClass: "other"} },
		"negative size":  func(r *request) { r.CapacityRange = &csi.CapacityRange{RequiredBytes: -1} },
		"empty source":   func(r *request) { r.VolumeContentSource = &csi.VolumeContentSource{} },
		"other topology": func(r *request) {
			r.AccessibilityRequirements = &csi.TopologyRequirement{Requisite: []*csi.Topology{{Segments: map[string]string{"zone": "a"}}}}
		},
	} {
		req := &request{Name: "pvc", VolumeCapabilities: []*csi.VolumeCapability{capability(writer, "xfs")}, Parameters: map[string]string{"csi.storage.k8s.io/pv/name": "pv"}}
		spoil(req)
		want := codes.InvalidArgument
		if name == "" {
			want = codes.OK
		}
		if _, err := createRequest(req); status.Code(err) != want {
			t.Errorf("%q: got %v, want %s", name, err, want)
		}
	}
}
