package report

import (
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/trouble"
)

// badge gives a state its tone. The API's resources share their words, and one that a later release adds is Idle.
func badge(state string) Badge {
	switch state {
	case api.VolumeReady, api.DeviceInUse, api.OperationSucceeded:
		return Badge{state, Good}
	case api.VolumeCreating, api.VolumeDeleting, api.GroupBuilding, api.GroupRemoving, api.DeviceSelected, api.DeviceEvacuating,
		api.OperationRunning, api.OperationCancelling:
		return Badge{state, Busy}
	case api.HealthDegraded, api.GroupForeign, api.OperationPaused:
		return Badge{state, Warn}
	case api.NodeNotReady, api.NodeUnreachable, api.GroupFailed, api.GroupAbsent, api.VolumeLost, api.VolumeMissing,
		api.HealthInaccessible, api.HealthDataLoss, api.BackupDamaged:
		return Badge{state, Bad}
	}
	return Badge{state, Idle}
}

func nodeBadge(n *v1.Node) Badge {
	switch {
	case n.GetState() != api.NodeReady:
		return badge(n.GetState())
	case trouble.Node(n):
		return Badge{"Needs attention", Warn}
	case n.GetEvacuating():
		return Badge{"Evacuating", Idle}
	case n.GetCordoned() || n.GetUnschedulable():
		return Badge{"Cordoned", Idle}
	}
	return badge(n.GetState())
}

// volumeBadge is for a volume or a snapshot.
func volumeBadge(state string, health *v1.Health, unclaimed bool) Badge {
	switch {
	case state != api.VolumeReady:
	case health != nil:
		return badge(health.GetState())
	case unclaimed:
		return Badge{"Unclaimed", Warn}
	}
	return badge(state)
}

func conditionTone(c *v1.Condition) Tone {
	switch is := c.GetStatus() == api.True; {
	case c.GetStatus() == api.Unknown:
		return Idle
	case c.GetType() == api.Progressing && is:
		return Busy
	case c.GetType() == api.Available && !is, c.GetType() == api.Degraded && is:
		return Bad
	}
	return Good
}
