package spec

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// The defaults of a thin pool.
const (
	DefaultSizePercent   = 90
	DefaultOverprovision = 10
)

// Values of a rule's discovery.
const (
	Dynamic = "Dynamic"
	Static  = "Static"
)

// Kinds of disk that a match passes over unless it includes them.
const (
	KindNetwork   = "network"
	KindRemovable = "removable"
	KindLoop      = "loop"
)

// Resolved is a valid spec with its defaults filled in and its values parsed.
// It is never changed, so it may be shared.
type Resolved struct {
	// State is the management state.
	State   string
	Classes []*Class
	// Default serves requests that name no class. It may be nil.
	Default *Class
	// Tolerated is how many nodes may be unavailable before the cluster is Degraded.
	Tolerated int
	// Transfers is nil for the defaults.
	Transfers *agentv1.TransferLimits

	BackupStores []*v1.BackupStore
	Schedules    []*Schedule

	maxUnavailable share
}

// Class is a resolved device class.
type Class struct {
	Name, FSType string
	// MkfsOptions has one argument an element.
	MkfsOptions []string
	Erase       bool
	// Overprovision is 1 for a thick class.
	Overprovision int64
	// Pool is nil for a thick class.
	Pool *agentv1.PoolConfig
	// TrimInterval is zero for never, and for a thick class.
	TrimInterval time.Duration
	// Layout is never nil.
	Layout     *agentv1.LayoutConfig
	SpareBytes int64
	Rules      []*Rule
	// StorageClasses is never empty. Each has its policy, its binding mode and
	// the parameter that names this class.
	StorageClasses []*v1.StorageClass
	// DeleteLostClaimsAfter is zero for never.
	DeleteLostClaimsAfter time.Duration
	// MoveOnDrain is set for onDrain: Move.
	MoveOnDrain bool
}

// Rule is a resolved device rule.
type Rule struct {
	// NodeSelector is nil or empty for every node.
	NodeSelector *v1.LabelSelector
	// Paths and OptionalPaths are patterns for MatchPath.
	Paths, OptionalPaths []string
	// Match is nil if the rule takes no disks by their properties.
	Match *Match
	// Static is set if Match takes disks only until the group has been made.
	Static bool
	// VolumeGroup names the user's own group, in place of disks.
	VolumeGroup string
	// OverwriteUnknownData lets Match and globs take disks that hold data with no known signature.
	OverwriteUnknownData bool

	selector labels.Selector
}

// Match is a resolved device match.
type Match struct {
	// Rotational is nil for either kind.
	Rotational *bool
	// MinBytes and MaxBytes are zero for no bound.
	MinBytes, MaxBytes int64
	// Model and Vendor are patterns for MatchText, or empty for any.
	Model, Vendor string
	Include       []string
}

// Resolve fills in the defaults of a valid spec. For nil it returns nil.
func Resolve(s *v1.ClusterSpec) *Resolved {
	if s == nil {
		return nil
	}
	r := &Resolved{State: cmp.Or(s.GetManagementState(), api.Managed), Tolerated: int(s.GetToleratedUnavailableNodes())}
	r.maxUnavailable, _ = parseShare(s.GetMaxUnavailable())
	r.Transfers = resolveTransfers(s.GetTransfers())
	r.BackupStores = s.GetBackupStores()
	r.Schedules = resolveSchedules(s)
	for _, dc := range s.GetDeviceClasses() {
		class := resolveClass(dc)
		r.Classes = append(r.Classes, class)
		if dc.GetDefault() || len(s.GetDeviceClasses()) == 1 {
			r.Default = class
		}
	}
	return r
}

// Class returns the class of that name, or nil. The receiver may be nil.
func (r *Resolved) Class(name string) *Class {
	if r == nil {
		return nil
	}
	for _, class := range r.Classes {
		if class.Name == name {
			return class
		}
	}
	return nil
}

// MaxUnavailable returns how many of so many nodes a rollout changes at once: at least one.
func (r *Resolved) MaxUnavailable(nodes int) int {
	switch {
	case r == nil:
		return 1
	case r.maxUnavailable.percent:
		return max(1, (nodes*r.maxUnavailable.number+99)/100)
	}
	return max(1, r.maxUnavailable.number)
}

// RulesFor returns the rules that select a node. The class is on the node if there are any.
func (c *Class) RulesFor(nodeLabels map[string]string) []*Rule {
	var rules []*Rule
	for _, rule := range c.Rules {
		if rule.selector.Matches(labels.Set(nodeLabels)) {
			rules = append(rules, rule)
		}
	}
	return rules
}

func resolveClass(dc *v1.DeviceClass) *Class {
	c := &Class{
		Name:           dc.GetName(),
		FSType:         cmp.Or(dc.GetFsType(), api.XFS),
		Erase:          dc.Erase == nil || dc.GetErase(),
		Overprovision:  1,
		Layout:         resolveLayout(dc.GetLayout()),
		SpareBytes:     bytesOf(dc.GetSpare()),
		StorageClasses: resolveStorageClasses(dc),
		MoveOnDrain:    dc.GetOnDrain() == Move,
	}
	for _, option := range dc.GetMkfsOptions() {
		c.MkfsOptions = append(c.MkfsOptions, strings.Fields(option)...)
	}
	c.DeleteLostClaimsAfter, _ = time.ParseDuration(dc.GetDeleteLostClaimsAfter())
	if pool := dc.GetThinPool(); pool != nil {
		c.Overprovision = int64(cmp.Or(pool.GetOverprovisionRatio(), DefaultOverprovision))
		c.TrimInterval = resolveTrimInterval(pool.GetTrimInterval())
		c.Pool = &agentv1.PoolConfig{
			SizePercent:   cmp.Or(pool.GetSizePercent(), DefaultSizePercent),
			ChunkBytes:    bytesOf(pool.GetChunkSize()),
			MetadataBytes: bytesOf(pool.GetMetadataSize()),
			ExistingPool:  pool.GetExisting(),
		}
	}
	for _, rule := range dc.GetDevices() {
		c.Rules = append(c.Rules, resolveRule(rule))
	}
	return c
}

func resolveRule(dr *v1.DeviceRule) *Rule {
	r := &Rule{
		NodeSelector:         dr.GetNodeSelector(),
		Paths:                cleanPaths(dr.GetPaths()),
		OptionalPaths:        cleanPaths(dr.GetOptionalPaths()),
		Static:               dr.GetDiscovery() == Static,
		VolumeGroup:          dr.GetVolumeGroup(),
		OverwriteUnknownData: dr.GetOverwriteUnknownData(),
		selector:             compileSelector("", dr.GetNodeSelector(), new(Problems)),
	}
	if m := dr.GetMatch(); m != nil {
		r.Match = &Match{
			Rotational: m.Rotational,
			MinBytes:   bytesOf(m.GetMinSize()),
			MaxBytes:   bytesOf(m.GetMaxSize()),
			Model:      m.GetModel(),
			Vendor:     m.GetVendor(),
			Include:    m.GetInclude(),
		}
	}
	return r
}

func cleanPaths(paths []string) []string {
	paths = slices.Clone(paths)
	for i, p := range paths {
		paths[i] = path.Clean(p)
	}
	return paths
}

func resolveStorageClasses(dc *v1.DeviceClass) []*v1.StorageClass {
	given := dc.GetStorageClasses()
	if len(given) == 0 {
		given = []*v1.StorageClass{{Name: "lvmplane-" + dc.GetName()}}
	}
	var classes []*v1.StorageClass
	for _, original := range given {
		sc := &v1.StorageClass{
			ReclaimPolicy:     "Delete",
			VolumeBindingMode: "WaitForFirstConsumer",
			Parameters:        map[string]string{api.ParamDeviceClass: dc.GetName()},
		}
		proto.Merge(sc, original)
		classes = append(classes, sc)
	}
	return classes
}

// share is a count, or a percentage of the nodes.
type share struct {
	number  int
	percent bool
}

func parseShare(text string) (s share, ok bool) {
	digits, percent := strings.CutSuffix(cmp.Or(text, "10%"), "%")
	number, err := strconv.Atoi(digits)
	return share{number, percent}, err == nil && number >= 1 && (!percent || number <= 100)
}

// MatchPath reports whether a path is the pattern, or matches it as a shell glob.
func MatchPath(pattern, name string) bool {
	if pattern == name {
		return true
	}
	// udev writes odd bytes in a link's name as \x20, so a backslash is no escape.
	matched, _ := path.Match(asGlob(pattern), name)
	return matched
}

// MatchText is MatchPath for a model or a vendor, in which "/" is a plain character.
func MatchText(pattern, text string) bool {
	return MatchPath(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(strings.TrimSpace(text), "/", "\x00"))
}

// IsGlob reports whether a pattern can match more than one name.
func IsGlob(pattern string) bool { return strings.ContainsAny(pattern, "*?[") }

// asGlob turns a shell's glob into package path's.
func asGlob(pattern string) string {
	return strings.ReplaceAll(strings.ReplaceAll(pattern, `\`, `\\`), "[!", "[^")
}
