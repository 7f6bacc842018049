package volumeapi

import (
	"context"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/feed"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
)

// GetVolume implements VolumeService.
func (s *Service) GetVolume(ctx context.Context, req *v1.GetVolumeRequest) (*v1.GetVolumeResponse, error) {
	view, err := s.get(ctx, reference{volumes.KindVolume, req.GetVolume(), req.GetById()})
	if err != nil {
		return nil, err
	}
	return &v1.GetVolumeResponse{Volume: view}, nil
}

// GetSnapshot implements VolumeService.
func (s *Service) GetSnapshot(ctx context.Context, req *v1.GetSnapshotRequest) (*v1.GetSnapshotResponse, error) {
	view, err := s.get(ctx, reference{volumes.KindSnapshot, req.GetSnapshot(), req.GetById()})
	if err != nil {
		return nil, err
	}
	return &v1.GetSnapshotResponse{Snapshot: asSnapshot(view)}, nil
}

func (s *Service) get(ctx context.Context, ref reference) (view *v1.Volume, err error) {
	c := call.New("get "+ref.kind.String(), ref.text)
	if ref.text == "" {
		return nil, c.Invalid("an id or a name is required")
	}
	err = s.pipeline.View(ctx, func() error {
		v, err := s.find(c, ref)
		if err != nil {
			return err
		}
		if v != nil && v.State() != "" {
			view = s.volumes.View(v)
			return nil
		}
		if err := s.cluster.Admit(c, cluster.TrustRecords); err != nil {
			return err
		}
		return c.NotFound("there is no such %s", ref.kind)
	})
	return view, err
}

// ListVolumes implements VolumeService.
func (s *Service) ListVolumes(ctx context.Context, req *v1.ListVolumesRequest) (*v1.ListVolumesResponse, error) {
	p, err := s.page(ctx, volumes.KindVolume, req.GetFilter(), req.GetPageSize(), req.GetPageToken())
	if err != nil {
		return nil, err
	}
	return &v1.ListVolumesResponse{Volumes: p.Items, NextPageToken: p.NextToken, WatchToken: p.WatchToken}, nil
}

// ListSnapshots implements VolumeService.
func (s *Service) ListSnapshots(ctx context.Context, req *v1.ListSnapshotsRequest) (*v1.ListSnapshotsResponse, error) {
	p, err := s.page(ctx, volumes.KindSnapshot, req.GetFilter(), req.GetPageSize(), req.GetPageToken())
	if err != nil {
		return nil, err
	}
	return &v1.ListSnapshotsResponse{Snapshots: asSnapshots(p.Items), NextPageToken: p.NextToken, WatchToken: p.WatchToken}, nil
}

func (s *Service) page(ctx context.Context, k volumes.Kind, f *v1.VolumeFilter, size int32, token string) (feed.Page[v1.Volume], error) {
	all, err := s.volumes.Listing(k, f)
	if err != nil {
		return feed.Page[v1.Volume]{}, err
	}
	return all.Page(ctx, size, token)
}

// WatchVolumes implements VolumeService.
func (s *Service) WatchVolumes(ctx context.Context, req *v1.WatchVolumesRequest, send func(*v1.WatchVolumesResponse) error) error {
	all, err := s.volumes.Listing(volumes.KindVolume, req.GetFilter())
	if err != nil {
		return err
	}
	return all.Watch(ctx, req.GetWatchToken(), func(changed, removed []*v1.Volume, token string) error {
		return send(&v1.WatchVolumesResponse{Volumes: changed, Removed: removed, WatchToken: token})
	})
}

// WatchSnapshots implements VolumeService.
func (s *Service) WatchSnapshots(ctx context.Context, req *v1.WatchSnapshotsRequest, send func(*v1.WatchSnapshotsResponse) error) error {
	all, err := s.volumes.Listing(volumes.KindSnapshot, req.GetFilter())
	if err != nil {
		return err
	}
	return all.Watch(ctx, req.GetWatchToken(), func(changed, removed []*v1.Volume, token string) error {
		return send(&v1.WatchSnapshotsResponse{Snapshots: asSnapshots(changed), Removed: asSnapshots(removed), WatchToken: token})
	})
}

func asSnapshot(v *v1.Volume) *v1.Snapshot {
	return &v1.Snapshot{
		Id: v.GetId(), Name: v.GetName(), Node: v.GetNode(), DeviceClass: v.GetDeviceClass(), SizeBytes: v.GetSizeBytes(),
		State: v.GetState(), Reason: v.GetReason(), Message: v.GetMessage(), Health: v.GetHealth(), Claim: v.GetClaim(),
		Labels: v.GetLabels(), SourceVolumeId: v.GetSourceVolumeId(), SourceName: v.GetSourceName(), Recovered: v.GetRecovered(),
		LogicalVolume: v.GetLogicalVolume(), CreateTime: v.GetCreateTime(), Version: v.GetVersion(), Space: v.GetSpace(),
	}
}

func asSnapshots(views []*v1.Volume) []*v1.Snapshot {
	snapshots := make([]*v1.Snapshot, len(views))
	for i, v := range views {
		snapshots[i] = asSnapshot(v)
	}
	return snapshots
}
