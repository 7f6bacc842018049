// Package api holds the fixed words of lvmplane's public surface: names, states,
// reasons and limits. It imports only the generated messages, so every program can afford it.
package api

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// Names that Kubernetes and the disks know lvmplane by.
const (
	DriverName       = "csi.lvmplane.io"
	TopologyKey      = "topology.lvmplane.io/node"
	ErrorDomain      = "lvmplane.io"
	DefaultClusterID = "lvmplane"
)

// Parameters of a StorageClass. The four limits also serve a VolumeAttributesClass.
const (
	ParamDeviceClass    = "lvmplane.io/device-class"
	ParamEncrypted      = "lvmplane.io/encrypted"
	ParamReadIOPS       = "lvmplane.io/read-iops"
	ParamWriteIOPS      = "lvmplane.io/write-iops"
	ParamReadBandwidth  = "lvmplane.io/read-bandwidth"
	ParamWriteBandwidth = "lvmplane.io/write-bandwidth"
)

// These make a claim grow by itself, as parameters of its StorageClass or as annotations of its own.
const (
	GrowPrefix         = "lvmplane.io/grow"
	ParamGrowLimit     = GrowPrefix + "-limit"
	ParamGrowStep      = GrowPrefix + "-step"
	ParamGrowThreshold = GrowPrefix + "-threshold"
)

// FeatureGrowFilesystem says that the agent grows a mounted file system along with its volume, and reports its use.
const FeatureGrowFilesystem = "grow-filesystem"

// FeatureSetClaim says that the agent writes the claim of an UpdateVolume to the volume's tags.
const FeatureSetClaim = "set-claim"

// LabelProvisioner is the label, with the value "csi", on the volumes and
// snapshots that were made through CSI.
const LabelProvisioner = "lvmplane.io/provisioner"

// AgentProtocol is the version of the agent stream that this release speaks.
const AgentProtocol = 1

// Management states.
const (
	Managed   = "Managed"
	Unmanaged = "Unmanaged"
	Removed   = "Removed"
)

// Condition types and statuses.
const (
	Available   = "Available"
	Progressing = "Progressing"
	Degraded    = "Degraded"

	True    = "True"
	False   = "False"
	Unknown = "Unknown"
)

// States of a node.
const (
	NodeReady       = "Ready"
	NodeNotReady    = "NotReady"
	NodeUnreachable = "Unreachable"
)

// States of a volume group.
const (
	GroupBuilding = "Building"
	GroupReady    = "Ready"
	GroupFailed   = "Failed"
	GroupAbsent   = "Absent"
	GroupRemoving = "Removing"
	GroupForeign  = "Foreign"
)

// States of a device.
const (
	DeviceInUse      = "InUse"
	DeviceSelected   = "Selected"
	DeviceAvailable  = "Available"
	DeviceExcluded   = "Excluded"
	DeviceEvacuating = "Evacuating"
	DeviceRetired    = "Retired"
	DeviceMissing    = "Missing"
)

// States of a volume or a snapshot.
const (
	VolumeCreating = "Creating"
	VolumeReady    = "Ready"
	VolumeDeleting = "Deleting"
	VolumeLost     = "Lost"
	VolumeMissing  = "Missing"
	// VolumeDeleteKept is a delete that waits for a node or a volume group to return. It is listed only on request.
	VolumeDeleteKept = "DeleteKept"
)

// NeedsConfirming is the reason of a volume whose delete a recovery has stopped.
const NeedsConfirming = "NeedsConfirming"

// States of an unhealthy volume.
const (
	HealthDegraded     = "Degraded"
	HealthInaccessible = "Inaccessible"
	HealthDataLoss     = "DataLoss"
)

// File systems.
const (
	XFS   = "xfs"
	Ext4  = "ext4"
	Btrfs = "btrfs"
)

// Limits, each above any real use.
const (
	MaxMessageBytes  = 4 << 20
	MaxSpecBytes     = 512 << 10
	MaxDeviceClasses = 64
	MaxNameBytes     = 128
	MaxLabels        = 16
	MaxLabelBytes    = 1024
	DefaultPageSize  = 500
	MaxPageSize      = 5000
	MaxWatchers      = 1000
	MaxDisksPerNode  = 1024
)

// TopologyValue returns a node's value for TopologyKey. A label value holds 63
// bytes and a node name 253, so a long name is cut and ends in a hash of the whole.
func TopologyValue(node string) string {
	const limit, hashed = 63, 16
	if len(node) <= limit {
		return node
	}
	sum := sha256.Sum256([]byte(node))
	return strings.TrimRight(node[:limit-hashed-1], "-.") + "-" + hex.EncodeToString(sum[:])[:hashed]
}
