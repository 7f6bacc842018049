package tags

import (
	"slices"
	"strconv"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
)

const (
	keyTransfer   = "transfer"
	keyGeneration = "generation"
	keyOrder      = "order"
	// keyCopyOf holds the role that a copy has once it is live.
	keyCopyOf    = "copy-of"
	keyPeerNode  = "peer-node"
	keyPeerGroup = "peer-group"
	keyClone     = "clone"
	keyBase      = "base"
	keyNext      = "next"
	keyCopied    = "copied"
)

// The roles that a transfer gives. An agent that does not know them leaves such a logical volume alone.
const (
	RoleIncoming       Role = "incoming"
	RoleComplete       Role = "complete"
	RoleSealed         Role = "sealed"
	RoleDroppingTarget Role = "dropping-target"
	RoleDroppingSource Role = "dropping-source"
	// RoleScratch marks the thin snapshot from which one round of a transfer is read.
	RoleScratch Role = "scratch"
)

// CopyRole returns a role as the leader is told it. It is unspecified for what is not a copy.
func (r Role) CopyRole() agentv1.CopyRole {
	return map[Role]agentv1.CopyRole{
		RoleIncoming: agentv1.CopyRole_COPY_ROLE_INCOMING, RoleComplete: agentv1.CopyRole_COPY_ROLE_COMPLETE,
		RoleSealed:         agentv1.CopyRole_COPY_ROLE_SEALED,
		RoleDroppingTarget: agentv1.CopyRole_COPY_ROLE_DROPPING_TARGET, RoleDroppingSource: agentv1.CopyRole_COPY_ROLE_DROPPING_SOURCE,
	}[r]
}

// OnSource reports whether a copy in this role is the one that a transfer has read.
func (r Role) OnSource() bool { return r == RoleSealed || r == RoleDroppingSource }

// Dropping reports whether a copy in this role is certain to go.
func (r Role) Dropping() bool { return r == RoleDroppingTarget || r == RoleDroppingSource }

// Remade reports whether a transfer makes a logical volume in this role again if its pool never made it.
func (r Role) Remade() bool { return r == RoleIncoming || r == RoleScratch }

// Copy is what the tags say of a volume or a snapshot that is not live.
type Copy struct {
	Identity *agentv1.Identity
	// PeerNode and PeerGroup are the transfer's other side. A restore from a backup has none.
	PeerNode, PeerGroup string
	// Clone is set if the copy will be a new volume.
	Clone bool
	Checkpoint
}

// Checkpoint says how far an incoming copy has been filled. The source names its images.
type Checkpoint struct {
	// Base is the image that the copy equalled when its last round ended. Empty: its bytes are unknown.
	Base string
	// Next is the image of a round that has not ended, and Copied the offset below which that round is on the disks.
	Next   string
	Copied int64
}

// Zeros is the Base of a copy that reads as zeros.
const Zeros = "zeros"

func copyKeys() []string {
	return []string{keyCopyOf, keyPeerNode, keyPeerGroup, keyClone, keyBase, keyNext, keyCopied}
}

// decodeTransfer reads a tag, if a transfer wrote it. copyOf is the role that a copy has when it is live.
func (lv *LV) decodeTransfer(key, value string, c *Copy, copyOf *string) {
	switch key {
	case keyTransfer:
		setOnce(&lv.Transfer, value)
	case keyGeneration:
		lv.Generation = max(lv.Generation, uint64(number(value)))
	case keyOrder:
		setOnce(&lv.Order, value)
	case keyCopyOf:
		setOnce(copyOf, value)
	case keyPeerNode:
		c.PeerNode = value
	case keyPeerGroup:
		c.PeerGroup = value
	case keyClone:
		c.Clone = true
	case keyBase:
		setOnce(&c.Base, value)
	case keyNext:
		setOnce(&c.Next, value)
	case keyCopied:
		c.Copied = number(value)
	}
}

// pairs returns a tag for each key whose value, which follows it, is not empty.
func pairs(keysAndValues ...string) []string {
	var out []string
	for pair := range slices.Chunk(keysAndValues, 2) {
		if pair[1] != "" {
			out = append(out, tag(pair[0], pair[1]))
		}
	}
	return out
}

func count[T int64 | uint64](n T) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatUint(uint64(n), 10)
}

func (c Checkpoint) encode() []string {
	return pairs(keyBase, c.Base, keyNext, c.Next, keyCopied, count(c.Copied))
}

// becomeCopy returns the edit that takes a live volume's role from it.
func becomeCopy(current []string, role Role, transfer string, c Copy) Edit {
	want := pairs(keyRole, string(role), keyCopyOf, string(DecodeLV(current).Role), keyTransfer, transfer, keyPeerNode, c.PeerNode, keyPeerGroup, c.PeerGroup)
	if c.Clone {
		want = append(want, tag(keyClone, "1"))
	}
	return replace(current, append(want, c.encode()...), append(copyKeys(), keyRole, keyTransfer)...)
}

// ForIncoming returns the tags of a new copy on a transfer's target.
func ForIncoming(cluster, node, transfer string, generation uint64, c Copy) []string {
	live := append(ForVolume(cluster, node, c.Identity, agentv1.Stage_STAGE_USED).Encode(), pairs(keyGeneration, count(generation))...)
	return becomeCopy(live, RoleIncoming, transfer, c).Apply(live)
}

// ForScratch returns the tags of a snapshot that serves an order, and was taken of a volume at this stage.
func ForScratch(cluster, node, class, transfer, order string, stage agentv1.Stage) []string {
	own := LV{Cluster: cluster, Node: node, Class: class, Role: RoleScratch}
	return append(own.Encode(), pairs(keyTransfer, transfer, keyOrder, order, keyStage, StageWord(stage))...)
}

// SetCheckpoint returns the edit that records how far a copy has been filled.
func SetCheckpoint(current []string, c Checkpoint) Edit {
	return replace(current, c.encode(), keyBase, keyNext, keyCopied)
}

// Complete returns the edit that marks a copy as equal to its source, and gives it that source's stage and fingerprint.
func Complete(current []string, stage agentv1.Stage, fingerprint string) Edit {
	want := pairs(keyRole, string(RoleComplete), keyStage, StageWord(stage), keyFingerprint, fingerprint)
	return replace(current, want, keyRole, keyStage, keyFingerprint, keyBase, keyNext, keyCopied)
}

// Promote returns the edit that makes a complete copy live. It goes on naming its transfer.
func Promote(current []string) Edit {
	return replace(current, pairs(keyRole, string(liveRole(current))), append(copyKeys(), keyRole)...)
}

// Seal returns the edit after which a live volume or snapshot is the source of a transfer, and nothing else.
func Seal(current []string, transfer, peerNode, peerGroup string) Edit {
	return becomeCopy(current, RoleSealed, transfer, Copy{PeerNode: peerNode, PeerGroup: peerGroup})
}

// Unseal returns the edit that makes a sealed copy live again, one generation past its transfer's target.
func Unseal(current []string) Edit {
	want := pairs(keyRole, string(liveRole(current)), keyGeneration, count(DecodeLV(current).Generation+2))
	return replace(current, want, append(copyKeys(), keyRole, keyGeneration, keyTransfer)...)
}

// Drop returns the edit after which a copy can only be destroyed.
func Drop(current []string) Edit {
	role := RoleDroppingTarget
	if DecodeLV(current).Role.OnSource() {
		role = RoleDroppingSource
	}
	return replace(current, pairs(keyRole, string(role), keyStage, StageWord(agentv1.Stage_STAGE_DELETING)), keyRole, keyStage)
}

func liveRole(current []string) Role {
	_, live := decodeLV(current)
	return live
}
