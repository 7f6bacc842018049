package volumeapi

import (
	"cmp"
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/apierr"
	"github.com/lvmplane/lvmplane/internal/quantity"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/feed"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/nodes"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
	"github.com/lvmplane/lvmplane/services/controlplane/placement"
)

const defaultVolumeBytes = quantity.Gi

// creation is a request for a volume or a snapshot, whose name is the call's subject.
type creation struct {
	call.Call
	kind volumes.Kind
	// differs says how a volume that has the name is not what was asked for, or returns "".
	differs func(v *volumes.Volume) string
	// draft returns the record of a new one, with its place and size.
	draft func() (*storev1.Volume, error)
}

// checkSame fails unless the volume that has the name is what was asked for.
func (c creation) checkSame(v *volumes.Volume) error {
	if how := c.differs(v); how != "" {
		return c.Fail(connect.CodeAlreadyExists, api.ReasonNameTaken, "a %s of that name exists, but %s", c.kind, how)
	}
	return nil
}

// create returns the volume of a name once it exists, making it if need be. It has existed if there was no wait for it.
func (s *Service) create(ctx context.Context, c creation) (view *v1.Volume, existed bool, err error) {
	var awaited *volumes.Volume
	err = s.pipeline.Do(ctx, func(tx *commit.Tx) (err error) {
		if awaited != nil && (awaited.Dropped() || awaited.Phase() == volumes.Deleting) {
			return undone(c.Call, awaited)
		}
		v := s.volumes.Named(c.kind, c.Subject)
		if v != nil && v.Phase() == volumes.Creating && s.volumes.Lost(v) && s.cluster.Admits(cluster.TrustRecords) {
			s.volumes.Apply(tx, v, volumes.Abandon{Erase: s.erases(v)})
			v = nil
		}
		if v == nil {
			v, err = s.order(tx, c)
		} else {
			err = c.checkSame(v)
		}
		if err != nil {
			return err
		}
		switch state := v.State(); {
		case state == api.VolumeCreating:
			awaited = v
			if v.Record().GetFilled() {
				return s.waitForFill(c.Call, v)
			}
			return s.waitIfReachable(c.Call, v)
		case !v.Present() && !s.cluster.Admits(cluster.TrustRecords):
			return s.cluster.Admit(c.Call, cluster.TrustRecords)
		case state == api.VolumeDeleting:
			return c.Busy("a %s of that name is being deleted; try again", c.kind)
		case state != api.VolumeReady:
			return c.WrongState("a %s of that name exists and is %s; delete it first", c.kind, state)
		}
		view = s.volumes.View(v)
		return nil
	})
	return view, awaited == nil, err
}

// order records a new volume.
func (s *Service) order(tx *commit.Tx, c creation) (*volumes.Volume, error) {
	if err := s.cluster.Admit(c.Call, cluster.CreateVolume); err != nil {
		return nil, err
	}
	if err := s.notSealed(c.Call, c.kind, "", c.Subject); err != nil {
		return nil, err
	}
	rec, err := c.draft()
	if err != nil {
		return nil, err
	}
	rec.Identity.Id = c.kind.NewID()
	rec.Identity.Name = c.Subject
	rec.Identity.Snapshot = c.kind == volumes.KindSnapshot
	rec.Identity.CreateTime = timestamppb.New(time.Now().Truncate(time.Second))
	source := s.volumes.WithID(kindOfSource(rec), rec.GetIdentity().GetSourceId())
	if source != nil {
		rec.SourceName = source.Name()
	}
	v := s.volumes.Create(tx, rec)
	if rec.GetFilled() {
		s.moves.StartCopy(tx, v, source)
	}
	return v, nil
}

func kindOfSource(rec *storev1.Volume) volumes.Kind {
	if rec.GetIdentity().GetSourceIsSnapshot() {
		return volumes.KindSnapshot
	}
	return volumes.KindVolume
}

// undone returns the error for a create whose volume will not come to be.
func undone(c call.Call, v *volumes.Volume) error {
	if v.Phase() == volumes.Creating {
		if err := refusal(c, v, v.Record().GetSerial()); err != nil {
			return err
		}
	}
	return c.Busy("it was deleted before it was ready; try again")
}

// CreateVolume implements VolumeService.
func (s *Service) CreateVolume(ctx context.Context, req *v1.CreateVolumeRequest) (*v1.CreateVolumeResponse, error) {
	c := call.New("create volume", req.GetName())
	if err := checkCreate(c, req); err != nil {
		return nil, err
	}
	source := reference{volumes.KindVolume, req.GetSourceVolume(), req.GetSourceById()}
	if req.GetSourceSnapshot() != "" {
		source = reference{volumes.KindSnapshot, req.GetSourceSnapshot(), req.GetSourceById()}
	}
	view, existed, err := s.create(ctx, creation{
		Call: c, kind: volumes.KindVolume,
		differs: func(v *volumes.Volume) string { return cmp.Or(s.otherSource(v, source), differs(v, req)) },
		draft: func() (*storev1.Volume, error) {
			if source.text == "" {
				return s.draftBlank(c, req)
			}
			return s.draftCopy(c, req, source)
		},
	})
	if err != nil {
		return nil, err
	}
	return &v1.CreateVolumeResponse{Volume: view, Existed: &existed}, nil
}

func differs(v *volumes.Volume, req *v1.CreateVolumeRequest) string {
	id, size := v.Record().GetIdentity(), v.Record().GetSizeBytes()
	switch {
	case size < req.GetSizeBytes() || req.GetLimitBytes() > 0 && size > req.GetLimitBytes():
		return "its size is " + quantity.Format(size)
	case !feed.UnsetOr(req.GetDeviceClass(), v.Class()):
		return "its class is " + v.Class()
	case !allowsNode(req, v.Node()):
		return "it is on " + v.Node()
	case req.GetBlock() != (id.GetFsType() == "") || !feed.UnsetOr(req.GetFsType(), id.GetFsType()):
		return "it is for " + cmp.Or(id.GetFsType(), "raw block use")
	case req.GetEncrypted() && !id.GetEncrypted():
		return "it is not encrypted"
	}
	return ""
}

func allowsNode(req *v1.CreateVolumeRequest, node string) bool {
	names := req.GetNodes()
	return len(names) == 0 || slices.Contains(names, node) || slices.Contains(names, nodes.NameOnly+node) || slices.Contains(names, api.TopologyValue(node))
}

func (s *Service) draftBlank(c call.Call, req *v1.CreateVolumeRequest) (*storev1.Volume, error) {
	class, err := s.classNamed(c, req.GetDeviceClass())
	if err != nil {
		return nil, err
	}
	id := newIdentity(req, class.Name, class.FSType)
	if id.GetFsType() == class.FSType {
		id.MkfsOptions = class.MkfsOptions
	}
	size := req.GetSizeBytes()
	if size == 0 {
		size = min(defaultVolumeBytes, cmp.Or(req.GetLimitBytes()/(4*quantity.Mi)*(4*quantity.Mi), req.GetLimitBytes(), defaultVolumeBytes))
	}
	least := placement.MinimumSize(id.GetFsType(), id.GetEncrypted())
	choice, err := s.place(c, class.Name, req.GetNodes(), max(size, least), req.GetLimitBytes())
	if size < least && apierr.ReasonOf(err) == api.ReasonNoSpace {
		return nil, apierr.New(connect.CodeResourceExhausted, api.ReasonNoSpace, "%s (%s was raised to the least that its file system or encryption needs)",
			apierr.Message(err), quantity.Format(size))
	}
	if err != nil {
		return nil, err
	}
	return placed(id, choice), nil
}

func newIdentity(req *v1.CreateVolumeRequest, class, fsType string) *agentv1.Identity {
	id := &agentv1.Identity{DeviceClass: class, Claim: known(req.GetClaim()), Labels: req.GetLabels(), Encrypted: req.GetEncrypted()}
	if !volumes.SameLimits(req.GetIoLimits(), nil) {
		id.IoLimits = known(req.GetIoLimits())
	}
	if !req.GetBlock() {
		id.FsType = cmp.Or(req.GetFsType(), fsType)
	}
	return id
}

func placed(id *agentv1.Identity, at placement.Choice) *storev1.Volume {
	return &storev1.Volume{Identity: id, Node: at.Offer.Node, VgUuid: at.Offer.GroupUUID, Thin: at.Offer.Thin, SizeBytes: at.Bytes}
}
