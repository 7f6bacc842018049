package spec

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"google.golang.org/protobuf/proto"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// Limits on a spec, beside those in package api.
const (
	MaxRules          = 2048
	MaxGlobs          = 2048
	MaxPathsPerRule   = 256
	MaxStorageClasses = 64
	maxPatternBytes   = 1024
	// maxSelectorValues and maxGlobPairs bound the comparisons among rules.
	maxSelectorValues = 16384
	maxGlobPairs      = 8 << 20
)

// Validate checks a whole spec. The error is a Problems with all that is wrong.
func Validate(s *v1.ClusterSpec) error { return validate(s).err() }

func validate(s *v1.ClusterSpec) Problems {
	var ps Problems
	if ps.limits(s); len(ps) > 0 {
		return ps
	}
	ps.oneOf("managementState", s.GetManagementState(), api.Managed, api.Unmanaged, api.Removed)
	if s.GetToleratedUnavailableNodes() < 0 {
		ps.add("toleratedUnavailableNodes", "%d is negative", s.GetToleratedUnavailableNodes())
	}
	if _, ok := parseShare(s.GetMaxUnavailable()); !ok {
		ps.add("maxUnavailable", `%s is neither a count from 1 nor a share from "1%%" to "100%%"`, quote(s.GetMaxUnavailable()))
	}
	if len(s.GetDeviceClasses()) == 0 && s.GetManagementState() != api.Removed {
		ps.add("deviceClasses", "required: list at least one class")
	}
	named, defaultName := map[string]string{}, ""
	for i, dc := range s.GetDeviceClasses() {
		at := item("deviceClasses", i)
		if first, twice := named[dc.GetName()]; twice && dc.GetName() != "" {
			ps.add(at+".name", "duplicate class %s, also %s", quote(dc.GetName()), first)
		} else {
			named[dc.GetName()] = at
		}
		if dc.GetDefault() {
			if defaultName != "" {
				ps.add(at+".default", "only one class can be the default, and %s already is", defaultName)
			}
			defaultName = cmp.Or(defaultName, quote(dc.GetName()))
		}
		ps.class(at, dc)
	}
	ps.storageClasses(s)
	ps.overlaps(s)
	ps.transfers(s.GetTransfers())
	ps.backupStores(s)
	ps.schedules(s)
	return ps
}

// limits runs first, since it bounds the work of the other checks.
func (ps *Problems) limits(s *v1.ClusterSpec) {
	if size := proto.Size(s); size > api.MaxSpecBytes {
		ps.add("", "the spec has %s; the limit is %s", quantity.Format(int64(size)), quantity.Format(api.MaxSpecBytes))
	}
	ps.atMost("deviceClasses", "classes", len(s.GetDeviceClasses()), api.MaxDeviceClasses)
	var rules, globs, values int
	for i, dc := range s.GetDeviceClasses() {
		at := item("deviceClasses", i)
		ps.atMost(at+".storageClasses", "StorageClasses", len(dc.GetStorageClasses()), MaxStorageClasses)
		for j, rule := range dc.GetDevices() {
			ps.atMost(item(at+".devices", j), "paths", len(rule.GetPaths())+len(rule.GetOptionalPaths()), MaxPathsPerRule)
			rules++
			values += 2 * len(rule.GetNodeSelector().GetMatchLabels())
			for _, term := range rule.GetNodeSelector().GetMatchExpressions() {
				values += 1 + len(term.GetValues())
			}
			for _, p := range slices.Concat(rule.GetPaths(), rule.GetOptionalPaths()) {
				if IsGlob(p) {
					globs++
				}
			}
		}
	}
	ps.atMost("deviceClasses", "device rules", rules, MaxRules)
	ps.atMost("deviceClasses", "paths that are globs", globs, MaxGlobs)
	ps.atMost("deviceClasses", "keys and values in node selectors", values, maxSelectorValues)
}

func (ps *Problems) class(at string, dc *v1.DeviceClass) {
	ps.dnsLabel(at+".name", dc.GetName())
	if len(dc.GetDevices()) == 0 {
		ps.add(at+".devices", "required: no disk is taken by default; `devices: [{match: {}}]` takes every blank local disk")
	}
	for i, rule := range dc.GetDevices() {
		ps.rule(item(at+".devices", i), rule)
	}
	if ps.oneOf(at+".fsType", dc.GetFsType(), api.XFS, api.Ext4, api.Btrfs) {
		ps.mkfsOptions(at+".mkfsOptions", cmp.Or(dc.GetFsType(), api.XFS), dc.GetMkfsOptions())
	}
	ps.oneOf(at+".onDrain", dc.GetOnDrain(), Stay, Move)
	ps.size(at+".spare", dc.GetSpare())
	ps.layout(at+".layout", dc.GetLayout())
	if dc.GetThinPool() != nil {
		ps.thinPool(at, dc)
	}
	if text := dc.GetDeleteLostClaimsAfter(); text != "" {
		if delay, err := time.ParseDuration(text); err != nil || delay <= 0 {
			ps.add(at+".deleteLostClaimsAfter", `%s is not a duration above zero, such as "90s" or "48h"; leave it out for never`, quote(text))
		}
	}
}

func (ps *Problems) thinPool(classAt string, dc *v1.DeviceClass) {
	at, pool := classAt+".thinPool", dc.GetThinPool()
	ps.between(at+".sizePercent", pool.GetSizePercent(), 10, 100)
	ps.between(at+".overprovisionRatio", pool.GetOverprovisionRatio(), 1, 100)
	if size, ok := ps.size(at+".chunkSize", pool.GetChunkSize()); ok && (size == 0 || size > quantity.Gi || size%(64*quantity.Ki) != 0) {
		ps.add(at+".chunkSize", "%s is not a multiple of 64Ki from 64Ki to 1Gi", quote(pool.GetChunkSize()))
	}
	if size, ok := ps.size(at+".metadataSize", pool.GetMetadataSize()); ok && (size < 2*quantity.Mi || size > 16*quantity.Gi) {
		ps.add(at+".metadataSize", "%s is not from 2Mi to 16Gi", quote(pool.GetMetadataSize()))
	}
	ps.trimInterval(at+".trimInterval", pool.GetTrimInterval())
	if pool.GetExisting() == "" {
		return
	}
	ps.lvmName(at+".existing", pool.GetExisting())
	for i, rule := range dc.GetDevices() {
		if rule.GetVolumeGroup() == "" {
			ps.add(item(classAt+".devices", i), "needs a volumeGroup, in which to find the existing pool %s", quote(pool.GetExisting()))
		}
	}
	unused := func(field string, given bool) {
		if given {
			ps.add(field, "has no effect on an existing pool, which is used as it is; leave it out")
		}
	}
	unused(at+".sizePercent", pool.GetSizePercent() != 0)
	unused(at+".chunkSize", pool.GetChunkSize() != "")
	unused(at+".metadataSize", pool.GetMetadataSize() != "")
	unused(classAt+".layout", resolveLayout(dc.GetLayout()).GetType() != "linear")
}

func (ps *Problems) rule(at string, r *v1.DeviceRule) {
	if selector := compileSelector(at+".nodeSelector", r.GetNodeSelector(), ps); !canOverlap(selector, selector) {
		if _, valid := selector.Requirements(); valid {
			ps.add(at+".nodeSelector", "contradicts itself, so it selects no node")
		}
	}
	disks := len(r.GetPaths())+len(r.GetOptionalPaths()) > 0 || r.GetMatch() != nil
	switch {
	case r.GetVolumeGroup() != "" && disks:
		ps.add(at+".volumeGroup", "an existing group is never grown, so the rule cannot also have paths, optionalPaths or match")
	case r.GetVolumeGroup() != "":
		ps.lvmName(at+".volumeGroup", r.GetVolumeGroup())
	case !disks:
		ps.add(at, "the rule selects nothing: give paths, optionalPaths, match or volumeGroup (`match: {}` is every blank local disk)")
	}
	if r.GetOverwriteUnknownData() && r.GetVolumeGroup() != "" {
		ps.add(at+".overwriteUnknownData", "it applies to disks, and the rule names an existing volume group; leave it out")
	}
	ps.paths(at+".paths", r.GetPaths())
	ps.paths(at+".optionalPaths", r.GetOptionalPaths())
	if ps.oneOf(at+".discovery", r.GetDiscovery(), Dynamic, Static) && r.GetDiscovery() == Static && r.GetMatch() == nil {
		ps.add(at+".discovery", "Static applies to match only, and the rule has none")
	}
	if m := r.GetMatch(); m != nil {
		ps.match(at+".match", m)
	}
}

func (ps *Problems) paths(at string, paths []string) {
	for i, p := range paths {
		switch {
		case !path.IsAbs(p):
			ps.add(item(at, i), "%s is not an absolute path, such as /dev/disk/by-id/nvme-X", quote(p))
		case strings.TrimSpace(p) != p || strings.Contains(p, " /") || strings.Contains(p, ",/"):
			ps.add(item(at, i), "%s is not one path; give each its own item, with no space around it", quote(p))
		default:
			ps.pattern(item(at, i), p)
		}
	}
}

func (ps *Problems) match(at string, m *v1.DeviceMatch) {
	least, _ := ps.size(at+".minSize", m.GetMinSize())
	if most, ok := ps.size(at+".maxSize", m.GetMaxSize()); ok && most == 0 {
		ps.add(at+".maxSize", "no disk is that small; leave it out for no bound")
	} else if ok && most < least {
		ps.add(at+".maxSize", "%s is below minSize, %s", quantity.Format(most), quantity.Format(least))
	}
	ps.pattern(at+".model", m.GetModel())
	ps.pattern(at+".vendor", m.GetVendor())
	for i, kind := range m.GetInclude() {
		if kind == "" {
			ps.add(item(at+".include", i), "has no value")
		}
		ps.oneOf(item(at+".include", i), kind, KindNetwork, KindRemovable, KindLoop)
	}
}

func (ps *Problems) pattern(at, pattern string) {
	if len(pattern) > maxPatternBytes {
		ps.atMost(at, "bytes", len(pattern), maxPatternBytes)
	} else if strings.ContainsFunc(pattern, func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune("“”‘’", r) }) {
		ps.add(at, "%s has an invisible character or a curly quote in it", quote(pattern))
	} else if _, err := path.Match(asGlob(pattern), ""); err != nil {
		ps.add(at, `%s is not a glob: check its "[" and "]"`, quote(pattern))
	}
}

var lvmNameShape = regexp.MustCompile(`^[\w+.][\w+.-]{0,126}$`)

func (ps *Problems) lvmName(at, name string) {
	if !lvmNameShape.MatchString(name) || name == "." || name == ".." {
		ps.add(at, `%s is not an LVM name: up to 127 letters, digits and "+_.-", not starting with "-"`, quote(name))
	}
}

// oneOf checks an optional word.
func (ps *Problems) oneOf(at, word string, known ...string) bool {
	ok := word == "" || slices.Contains(known, word)
	if !ok {
		ps.add(at, "%s is not supported; %s", quote(word), suggest(word, known))
	}
	return ok
}

// between checks an optional number.
func (ps *Problems) between(at string, n, least, most int32) {
	if n != 0 && (n < least || n > most) {
		ps.add(at, "%d is not from %d to %d", n, least, most)
	}
}

func (ps *Problems) atMost(at, what string, n, limit int) {
	if n > limit {
		ps.add(at, "%d %s; the limit is %d", n, what, limit)
	}
}

// size checks an optional size, and reports whether there is a valid one.
func (ps *Problems) size(at, text string) (int64, bool) {
	if text == "" {
		return 0, false
	}
	bytes, err := ParseSize(text)
	if err != nil {
		ps.add(at, "%v", err)
	}
	return bytes, err == nil
}
