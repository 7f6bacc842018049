package tags

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

const (
	keyRole           = "role"
	keyID             = "id"
	keyName           = "name"
	keyStage          = "stage"
	keyErased         = "erased"
	keyUnsynced       = "unsynced"
	keySourceVolume   = "source-volume"
	keySourceSnapshot = "source-snapshot"
	keyClaimNamespace = "namespace"
	keyClaimName      = "claim"
	keyFSType         = "fs"
	keyEncrypted      = "encrypted"
	keyCreated        = "created"
	keyReadIOPS       = "riops"
	keyWriteIOPS      = "wiops"
	keyReadBytes      = "rbps"
	keyWriteBytes     = "wbps"
	// A label's value is "KEY=VALUE", with any = or # in KEY escaped once more.
	keyLabel = "label"
	// An option's value is "POSITION=TEXT", since lvm2 sorts tags.
	keyMkfs = "mkfs"
)

// Role is what a logical volume is for.
type Role string

// The roles. A logical volume with a role from a later release is left alone.
const (
	RoleVolume       Role = "volume"
	RoleSnapshot     Role = "snapshot"
	RolePool         Role = "pool"
	RolePoolMetadata Role = "pool-metadata"
)

var stageWords = []string{
	agentv1.Stage_STAGE_FRESH:      "fresh",
	agentv1.Stage_STAGE_FORMATTING: "formatting",
	agentv1.Stage_STAGE_USED:       "used",
	agentv1.Stage_STAGE_DELETING:   "deleting",
}

// LV is what a logical volume's tags say. Cluster is empty unless it is lvmplane's.
type LV struct {
	Cluster string
	// Node is set only in a group that the user made, which has no tags of ours.
	Node  string
	Class string
	Role  Role
	// Identity is nil unless this is a volume or a snapshot with a well-formed id.
	Identity *agentv1.Identity
	Stage    agentv1.Stage
	// Erased is how many bytes, from the start, of a deleting volume are known to be zero.
	Erased int64
	// Unsynced marks an array that is not known to have its redundancy.
	Unsynced bool
	// Lost marks a thin volume that a repair of its pool did not find.
	Lost bool
	// Repair is the id of the repair that made this copy of a pool's metadata, and RebuiltAt a place on a disk that the copy occupies.
	Repair, RebuiltAt string
	// Copy is set, in place of Identity, for a volume or a snapshot that is not live.
	Copy *Copy
	// Transfer is the id of the transfer that has it, or that has made it live here. Order is the one that a scratch snapshot serves.
	Transfer, Order string
	// Generation rises each time that a transfer makes it live.
	Generation uint64
	Rollback   Rollback
}

// ForVolume describes a new volume or snapshot.
func ForVolume(cluster, node string, identity *agentv1.Identity, stage agentv1.Stage) LV {
	role := RoleVolume
	if identity.GetSnapshot() {
		role = RoleSnapshot
	}
	return LV{Cluster: cluster, Node: node, Class: identity.GetDeviceClass(), Role: role, Identity: identity, Stage: stage}
}

// ValidID reports whether id can be a volume's id, and so a logical volume's name.
func ValidID(id string) bool { return api.ValidID(id) }

// ID returns the tag that only the volume with this id has.
func ID(id string) string { return tag(keyID, id) }

// Encode returns the tags of a new logical volume.
func (lv LV) Encode() []string {
	out := []string{tag(keyVersion, Version)}
	add := func(key, value string) {
		if value != "" {
			out = append(out, tag(key, value))
		}
	}
	add(keyCluster, lv.Cluster)
	add(keyNode, lv.Node)
	add(keyClass, lv.Class)
	add(keyRole, string(lv.Role))
	add(keyRepair, lv.Repair)
	id := lv.Identity
	if id == nil {
		return out
	}
	add(keyID, id.GetId())
	add(keyName, id.GetName())
	add(keyStage, StageWord(lv.Stage))
	if id.GetSourceIsSnapshot() {
		add(keySourceSnapshot, id.GetSourceId())
	} else {
		add(keySourceVolume, id.GetSourceId())
	}
	add(keyClaimNamespace, id.GetClaim().GetNamespace())
	add(keyClaimName, id.GetClaim().GetName())
	add(keyFSType, id.GetFsType())
	if id.GetEncrypted() {
		add(keyEncrypted, "luks2")
	}
	if id.GetCreateTime() != nil {
		add(keyCreated, strconv.FormatInt(id.GetCreateTime().GetSeconds(), 10))
	}
	for _, key := range slices.Sorted(maps.Keys(id.GetLabels())) {
		add(keyLabel, strings.NewReplacer("#", "#23", "=", "#3d").Replace(key)+"="+id.GetLabels()[key])
	}
	for i, option := range id.GetMkfsOptions() {
		add(keyMkfs, strconv.Itoa(i)+"="+option)
	}
	return append(out, limitTags(id.GetIoLimits())...)
}

// StageWord returns a stage as it is written. An unknown one is written as used, which is how it is treated.
func StageWord(stage agentv1.Stage) string {
	if stage <= 0 || int(stage) >= len(stageWords) {
		stage = agentv1.Stage_STAGE_USED
	}
	return stageWords[stage]
}

func limitTags(limits *v1.IoLimits) []string {
	var out []string
	add := func(key string, value int64) {
		if value > 0 {
			out = append(out, tag(key, strconv.FormatInt(value, 10)))
		}
	}
	add(keyReadIOPS, limits.GetReadIops())
	add(keyWriteIOPS, limits.GetWriteIops())
	add(keyReadBytes, limits.GetReadBytesPerSecond())
	add(keyWriteBytes, limits.GetWriteBytesPerSecond())
	return out
}

// DecodeLV reads a logical volume's tags. Of several stages it takes the latest.
func DecodeLV(tags []string) LV {
	lv, _ := decodeLV(tags)
	return lv
}

// decodeLV also returns the role that the logical volume has when it is live.
func decodeLV(tags []string) (lv LV, live Role) {
	var (
		role, copyOf string
		unusable     Copy
		id           = &agentv1.Identity{}
		claim        v1.Claim
		limits       v1.IoLimits
		options      map[int64]string
		unknownStage bool
	)
	for _, t := range tags {
		switch key, value, _ := split(t); key {
		case keyCluster:
			setOnce(&lv.Cluster, value)
		case keyNode:
			setOnce(&lv.Node, value)
		case keyClass:
			setOnce(&lv.Class, value)
		case keyRole:
			setOnce(&role, value)
		case keyID:
			setOnce(&id.Id, value)
		case keyName:
			id.Name = value
		case keyStage:
			stage := agentv1.Stage(slices.Index(stageWords, value))
			lv.Stage, unknownStage = max(lv.Stage, stage), unknownStage || stage <= 0
		case keyUnsynced:
			lv.Unsynced = true
		case keyLost:
			lv.Lost = true
		case keyRepair:
			setOnce(&lv.Repair, value)
		case keyRebuiltAt:
			setOnce(&lv.RebuiltAt, value)
		case keyErased:
			lv.Erased = max(lv.Erased, number(value))
		case keySourceVolume, keySourceSnapshot:
			id.SourceId, id.SourceIsSnapshot = value, key == keySourceSnapshot
		case keyClaimNamespace:
			claim.Namespace = value
		case keyClaimName:
			claim.Name = value
		case keyFSType:
			id.FsType = value
		case keyEncrypted:
			id.Encrypted = true
		case keyCreated:
			if created := (&timestamppb.Timestamp{Seconds: number(value)}); created.IsValid() {
				id.CreateTime = created
			}
		case keyReadIOPS:
			limits.ReadIops = number(value)
		case keyWriteIOPS:
			limits.WriteIops = number(value)
		case keyReadBytes:
			limits.ReadBytesPerSecond = number(value)
		case keyWriteBytes:
			limits.WriteBytesPerSecond = number(value)
		case keyLabel:
			if id.Labels == nil {
				id.Labels = map[string]string{}
			}
			name, text, _ := strings.Cut(value, "=")
			id.Labels[unescape(name)] = text
		case keyMkfs:
			if options == nil {
				options = map[int64]string{}
			}
			position, text, _ := strings.Cut(value, "=")
			options[number(position)] = text
		default:
			lv.Rollback.decode(key, value)
			lv.decodeTransfer(key, value, &unusable, &copyOf)
		}
	}
	lv.Role = Role(role)
	if unknownStage && lv.Stage != agentv1.Stage_STAGE_DELETING {
		lv.Stage = agentv1.Stage_STAGE_UNSPECIFIED
	}
	live = lv.Role
	if live.CopyRole() != agentv1.CopyRole_COPY_ROLE_UNSPECIFIED {
		live = Role(copyOf)
	}
	if live != RoleVolume && live != RoleSnapshot || !ValidID(id.Id) {
		return lv, live
	}
	id.DeviceClass, id.Snapshot = lv.Class, live == RoleSnapshot
	if claim.Namespace != "" || claim.Name != "" {
		id.Claim = &v1.Claim{Namespace: claim.Namespace, Name: claim.Name}
	}
	if limits.ReadIops|limits.WriteIops|limits.ReadBytesPerSecond|limits.WriteBytesPerSecond != 0 {
		id.IoLimits = &v1.IoLimits{
			ReadIops: limits.ReadIops, WriteIops: limits.WriteIops,
			ReadBytesPerSecond: limits.ReadBytesPerSecond, WriteBytesPerSecond: limits.WriteBytesPerSecond,
		}
	}
	for _, position := range slices.Sorted(maps.Keys(options)) {
		id.MkfsOptions = append(id.MkfsOptions, options[position])
	}
	if live != lv.Role {
		unusable.Identity = id
		lv.Copy = new(unusable)
		return lv, live
	}
	lv.Identity = id
	return lv, live
}

// number reads a count, and takes anything else as zero.
func number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0
	}
	return max(n, 0)
}

// Advance returns the edit that moves a volume to a stage. It is empty if the
// volume is there or further already, and an unknown stage counts as used.
func Advance(current []string, stage agentv1.Stage) Edit {
	now := DecodeLV(current).Stage
	if now == agentv1.Stage_STAGE_UNSPECIFIED {
		now = agentv1.Stage_STAGE_USED
	}
	if stage <= now {
		return Edit{}
	}
	edit := Edit{Add: []string{tag(keyStage, StageWord(stage))}}
	if old := tag(keyStage, StageWord(now)); slices.Contains(current, old) {
		edit.Delete = []string{old}
	}
	return edit
}

// SetLimits returns the edit that replaces a volume's I/O limits.
func SetLimits(current []string, limits *v1.IoLimits) Edit {
	return replace(current, limitTags(limits), keyReadIOPS, keyWriteIOPS, keyReadBytes, keyWriteBytes)
}

// SetClaim returns the edit that replaces a volume's claim. It is empty for no claim.
func SetClaim(current []string, claim *v1.Claim) Edit {
	if claim.GetNamespace() == "" || claim.GetName() == "" {
		return Edit{}
	}
	return replace(current, []string{tag(keyClaimNamespace, claim.GetNamespace()), tag(keyClaimName, claim.GetName())}, keyClaimNamespace, keyClaimName)
}

// SetUnsynced returns the edit that marks an array as unsynced, or as not.
func SetUnsynced(current []string, unsynced bool) Edit {
	if unsynced {
		return replace(current, []string{tag(keyUnsynced, "1")}, keyUnsynced)
	}
	return replace(current, nil, keyUnsynced)
}

// SetErased returns the edit that records how far an erasure has come.
func SetErased(current []string, bytes int64) Edit {
	return replace(current, []string{tag(keyErased, strconv.FormatInt(bytes, 10))}, keyErased)
}
