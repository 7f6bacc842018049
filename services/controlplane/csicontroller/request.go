package csicontroller

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/spec"
)

// sidecarPrefix starts the parameters that the sidecars add or read.
const sidecarPrefix = "csi.storage.k8s.io/"

// usage is how a volume is to be used.
type usage struct {
	block  bool
	fsType string
}

// usageOf fails unless one volume can have all of the capabilities.
func usageOf(capabilities []*csi.VolumeCapability) (usage, error) {
	var all usage
	for i, capability := range capabilities {
		switch mode := capability.GetAccessMode().GetMode(); mode {
		case csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY,
			csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER, csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER:
		default:
			return usage{}, fmt.Errorf("the access mode %s is not supported: a volume is on one node, so use ReadWriteOnce or ReadWriteOncePod", mode)
		}
		block, fsType := capability.GetBlock() != nil, capability.GetMount().GetFsType()
		switch {
		case !block && capability.GetMount() == nil:
			return usage{}, errors.New("a volume capability is neither block nor mount")
		case !slices.Contains([]string{"", api.XFS, api.Ext4, api.Btrfs}, fsType):
			return usage{}, fmt.Errorf("the file system %.40q is not supported: use xfs, ext4 or btrfs", fsType)
		case i > 0 && block != all.block:
			return usage{}, errors.New("a volume cannot be both block and mount")
		case fsType != "" && all.fsType != "" && fsType != all.fsType:
			return usage{}, fmt.Errorf("a volume cannot be both %s and %s", all.fsType, fsType)
		}
		all = usage{block: block, fsType: cmp.Or(fsType, all.fsType)}
	}
	return all, nil
}

// parameters is what a StorageClass and a VolumeAttributesClass ask for.
type parameters struct {
	class     string
	encrypted bool
	limits    *v1.IoLimits
}

// parametersOf refuses a key that it does not know: a misspelt one could leave a volume unencrypted.
func parametersOf(fixed, mutable map[string]string) (parameters, error) {
	p := parameters{limits: &v1.IoLimits{}}
	for _, key := range slices.Sorted(maps.Keys(fixed)) {
		switch value := fixed[key]; {
		case strings.HasPrefix(key, sidecarPrefix), strings.HasPrefix(key, api.GrowPrefix):
		case key == api.ParamDeviceClass:
			p.class = value
		case key == api.ParamEncrypted:
			if p.encrypted = value == "true"; !p.encrypted && value != "false" {
				return p, fmt.Errorf(`the parameter %s is "true" or "false", not %.40q`, key, value)
			}
		default:
			if err := setLimit(p.limits, key, value, api.ParamDeviceClass, api.ParamEncrypted); err != nil {
				return p, err
			}
		}
	}
	if _, err := spec.GrowthOf(fixed, nil); err != nil {
		return p, err
	}
	return p, setLimits(p.limits, mutable)
}

// setLimits changes the limits that are named, and leaves the others.
func setLimits(limits *v1.IoLimits, mutable map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(mutable)) {
		if strings.HasPrefix(key, sidecarPrefix) {
			continue
		}
		if err := setLimit(limits, key, mutable[key]); err != nil {
			return err
		}
	}
	return nil
}

func setLimit(limits *v1.IoLimits, key, value string, otherKeys ...string) error {
	var err error
	switch key {
	case api.ParamReadIOPS:
		limits.ReadIops, err = parseCount(value)
	case api.ParamWriteIOPS:
		limits.WriteIops, err = parseCount(value)
	case api.ParamReadBandwidth:
		limits.ReadBytesPerSecond, err = spec.ParseSize(value)
	case api.ParamWriteBandwidth:
		limits.WriteBytesPerSecond, err = spec.ParseSize(value)
	default:
		known := append(otherKeys, api.ParamReadIOPS, api.ParamWriteIOPS, api.ParamReadBandwidth, api.ParamWriteBandwidth)
		return fmt.Errorf("the parameter %.100q is not one of %s", key, strings.Join(known, ", "))
	}
	if err != nil {
		return fmt.Errorf("the parameter %s: %w", key, err)
	}
	return nil
}

func parseCount(text string) (int64, error) {
	count, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a whole number of operations a second", text)
	}
	return int64(count), nil
}

// claimOf returns the Kubernetes object that a sidecar names; kind is "pvc" or "volumesnapshot".
func claimOf(parameters map[string]string, kind string) *v1.Claim {
	name := parameters[sidecarPrefix+kind+"/name"]
	if name == "" {
		return nil
	}
	return &v1.Claim{Namespace: parameters[sidecarPrefix+kind+"/namespace"], Name: name}
}

func checkRange(size *csi.CapacityRange) error {
	switch least, most := size.GetRequiredBytes(), size.GetLimitBytes(); {
	case least < 0 || most < 0:
		return invalid("the capacity range is negative")
	case most > 0 && least > most:
		return status.Errorf(codes.OutOfRange, "required_bytes, %d, is over limit_bytes, %d", least, most)
	}
	return nil
}

// nodesOf lists the nodes that may hold a volume: the preferred, then the other
// requisite ones. For a claim that the scheduler has placed, the provisioner's
// --strict-topology makes both lists that one node, so no other is tried.
func nodesOf(requirement *csi.TopologyRequirement) ([]string, error) {
	requisite := map[string]bool{}
	for _, topology := range requirement.GetRequisite() {
		requisite[topology.GetSegments()[api.TopologyKey]] = true
	}
	var nodes []string
	taken := map[string]bool{"": true}
	all := slices.Concat(requirement.GetPreferred(), requirement.GetRequisite())
	for _, topology := range all {
		if node := topology.GetSegments()[api.TopologyKey]; !taken[node] && (len(requisite) == 0 || requisite[node]) {
			nodes, taken[node] = append(nodes, node), true
		}
	}
	if len(all) > 0 && len(nodes) == 0 {
		return nil, invalid("the topology requirement names no node by the key %s", api.TopologyKey)
	}
	return nodes, nil
}

func csiLabels() map[string]string { return map[string]string{api.LabelProvisioner: "csi"} }

// made selects what a caller has been, or could be, told exists.
func made() []string { return []string{api.VolumeReady, api.VolumeLost, api.VolumeMissing} }

// pageSize returns the API's page size for a CSI list, where zero sets no limit.
func pageSize(maxEntries int32) (int32, error) {
	if maxEntries < 0 {
		return 0, invalid("max_entries is negative")
	}
	return min(cmp.Or(maxEntries, api.MaxPageSize), api.MaxPageSize), nil
}
