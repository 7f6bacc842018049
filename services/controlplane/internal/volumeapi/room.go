package volumeapi

import (
	"context"
	"errors"

	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/apierr"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/call"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/volumes"
)

// This file tells the platform what a create or an expansion would meet, without trying one.

// Survey is what the nodes offer new volumes of one class.
type Survey struct {
	// Refusal says why no volume of the class is made anywhere, and Cause is that error's reason. The rest is then unset.
	Refusal string
	Cause   api.Reason

	Class, FSType string
	// Nodes has each node that is on record, by name.
	Nodes map[string]NodeOffer
}

// NodeOffer is what one node offers.
type NodeOffer struct {
	Largest int64
	// WhyNot says why it takes no volume. Awaited is set if that is because it has yet to report to this leader.
	WhyNot  string
	Awaited bool
}

// SurveyClass returns what each node offers in a class. No name means the default.
func (s *Service) SurveyClass(ctx context.Context, name string) (survey Survey, err error) {
	c := call.New("no volume can be made", "")
	err = s.pipeline.View(ctx, func() error {
		refusal := s.cluster.Admit(c, cluster.CreateVolume)
		if refusal == nil {
			survey, refusal = s.survey(c, name)
		}
		if refusal != nil {
			survey = Survey{Refusal: apierr.Message(refusal), Cause: apierr.ReasonOf(refusal)}
		}
		return nil
	})
	return survey, err
}

func (s *Service) survey(c call.Call, name string) (Survey, error) {
	class, err := s.classNamed(c, name)
	if err != nil {
		return Survey{}, err
	}
	survey := Survey{Class: class.Name, FSType: class.FSType, Nodes: make(map[string]NodeOffer, s.nodes.Len())}
	for n := range s.nodes.All() {
		if n.Report() == nil && n.Expected() {
			survey.Nodes[n.Name()] = NodeOffer{WhyNot: "it has yet to report to the leader", Awaited: true}
			continue
		}
		offer, why := s.nodes.Offer(n, n.Serving(class.Name))
		survey.Nodes[n.Name()] = NodeOffer{Largest: offer.Room.Largest(), WhyNot: why}
	}
	return survey, nil
}

// Headroom is how far a volume can grow where it is.
type Headroom struct {
	// Free is what may be added. The new size is a multiple of Unit, and at least Least.
	Free, Unit, Least int64
	// Obstacle says why it cannot grow at all. The figures are then unset.
	Obstacle string
	// Passing is set if the obstacle is about to end by itself, and Outdated if it is the node's agent.
	Passing, Outdated bool
}

// HeadroomOf returns how far the volume with an id can grow.
func (s *Service) HeadroomOf(ctx context.Context, id string) (room Headroom, err error) {
	c := call.New("the volume cannot grow", "")
	err = s.pipeline.View(ctx, func() error {
		var obstacle error
		if room, obstacle = s.headroom(c, s.volumes.WithID(volumes.KindVolume, id)); obstacle != nil {
			_, room.Passing = errors.AsType[*commit.Wait](obstacle)
			room.Obstacle, room.Outdated = apierr.Message(obstacle), apierr.ReasonOf(obstacle) == api.ReasonUpgradeNeeded
		}
		return nil
	})
	return room, err
}

func (s *Service) headroom(c call.Call, v *volumes.Volume) (Headroom, error) {
	if v == nil {
		return Headroom{}, c.NotFound("it has no record")
	}
	if err := s.updatable(c, v, 0); err != nil {
		return Headroom{}, err
	}
	n := s.nodes.Get(v.Node())
	if err := n.RequireFeature(c, api.FeatureGrowFilesystem); err != nil {
		return Headroom{}, err
	}
	group := n.Reported(v.Record().GetVgUuid())
	if full := group.GetFull(); full != nil {
		return Headroom{}, c.NoSpace("on %s, %s", n.Name(), full.GetMessage())
	}
	room := s.nodes.Room(n, group)
	return Headroom{Free: room.Free(), Unit: room.Unit, Least: grownSize(v.Record().GetIdentity(), 0)}, nil
}
