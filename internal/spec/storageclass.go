package spec

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

const (
	csiPrefix   = "csi.storage.k8s.io/"
	paramFSType = csiPrefix + "fstype"
	stageSecret = csiPrefix + "node-stage-secret-name"
)

// Parameters returns the keys that a StorageClass of ours may have.
func Parameters() []string {
	keys := []string{api.ParamDeviceClass, api.ParamEncrypted, api.ParamReadIOPS, api.ParamWriteIOPS, api.ParamReadBandwidth, api.ParamWriteBandwidth, paramFSType}
	keys = append(keys, GrowthKeys()...)
	for _, step := range []string{"node-stage-", "node-expand-", "node-publish-", "provisioner-", "controller-expand-", "controller-modify-", "controller-publish-", ""} {
		keys = append(keys, csiPrefix+step+"secret-name", csiPrefix+step+"secret-namespace")
	}
	return keys
}

func (ps *Problems) storageClasses(s *v1.ClusterSpec) {
	owners, defaultName := map[string]string{}, ""
	for i, dc := range s.GetDeviceClasses() {
		for j, sc := range resolveStorageClasses(dc) {
			at := item("deviceClasses", i)
			if len(dc.GetStorageClasses()) > 0 {
				at = item(at+".storageClasses", j)
				ps.storageClass(at, dc.GetName(), sc)
			}
			// Two classes of one name have been reported already.
			owner, twice := owners[sc.GetName()]
			if twice && sc.GetName() != "" && (owner != dc.GetName() || len(dc.GetStorageClasses()) > 0) {
				ps.add(at+".name", "duplicate StorageClass %s, also in class %s", quote(sc.GetName()), quote(owner))
			}
			owners[sc.GetName()] = dc.GetName()
			if sc.GetDefault() && defaultName != "" {
				ps.add(at+".default", "only one StorageClass can be the default, and %s already is", defaultName)
			} else if sc.GetDefault() {
				defaultName = quote(sc.GetName())
			}
		}
	}
}

func (ps *Problems) storageClass(at, class string, sc *v1.StorageClass) {
	if sc.GetName() == "" {
		ps.add(at+".name", "required")
	} else if len(validation.IsDNS1123Subdomain(sc.GetName())) > 0 {
		ps.add(at+".name", `%s is not a Kubernetes name: up to 253 lower-case letters, digits, "-" and ".", with a letter or digit at each end`, quote(sc.GetName()))
	}
	ps.oneOf(at+".reclaimPolicy", sc.GetReclaimPolicy(), "Delete", "Retain")
	ps.oneOf(at+".volumeBindingMode", sc.GetVolumeBindingMode(), "WaitForFirstConsumer", "Immediate")
	for i, option := range sc.GetMountOptions() {
		if option == "" || option[0] == '-' || strings.ContainsFunc(option, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
			ps.add(item(at+".mountOptions", i), "%s is not a mount option, such as noatime", quote(option))
		}
	}
	ps.labels(at+".labels", sc.GetLabels())
	for _, key := range slices.Sorted(maps.Keys(sc.GetParameters())) {
		ps.parameter(child(at+".parameters", key), class, key, sc.GetParameters())
	}
}

func (ps *Problems) parameter(at, class, key string, all map[string]string) {
	value := all[key]
	switch {
	case !slices.Contains(Parameters(), key):
		ps.add(at, "unknown parameter; %s", suggest(key, Parameters()))
	case key == api.ParamDeviceClass:
		if value != class {
			ps.add(at, "%s is not the class that lists this StorageClass; leave the parameter out", quote(value))
		}
	case value == "":
		ps.add(at, "has no value")
	case key == api.ParamEncrypted:
		if ps.oneOf(at, value, "true", "false") && value == "true" && all[stageSecret] == "" && all[csiPrefix+"secret-name"] == "" {
			ps.add(at, "needs %s and %sspace, for the Secret that holds the passphrase", stageSecret, stageSecret)
		}
	case key == api.ParamReadIOPS || key == api.ParamWriteIOPS:
		if _, err := strconv.ParseUint(value, 10, 32); err != nil {
			ps.add(at, "%s is not a whole number of operations a second", quote(value))
		}
	case key == api.ParamReadBandwidth || key == api.ParamWriteBandwidth:
		ps.size(at, value)
	case slices.Contains(GrowthKeys(), key):
		if err := new(Growth).set(key, value); err != nil {
			ps.add(at, "%v", err)
		} else if _, limited := all[api.ParamGrowLimit]; !limited {
			ps.add(at, "needs %s too", api.ParamGrowLimit)
		}
	case key == paramFSType:
		ps.oneOf(at, value, api.XFS, api.Ext4, api.Btrfs)
	default:
		// A secret's name and its namespace come as a pair.
		pair, isNamespace := strings.CutSuffix(key, "space")
		if !isNamespace {
			pair = key + "space"
		}
		if _, given := all[pair]; !given {
			ps.add(at, "needs %s too", pair)
		}
	}
}
