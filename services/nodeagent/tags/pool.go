package tags

const (
	keyLost      = "lost"
	keyRepair    = "repair"
	keyRebuiltAt = "rebuilt-at"
)

// The roles of thin volumes that are nobody's.
const (
	// RoleAbandoned marks a copy that its pool never made, or that a rollback has not put to use. It holds nothing of its own, and is removed.
	RoleAbandoned Role = "abandoned"
	// RoleForgotten marks a volume that names a device which the pool had and lvm2 did not know.
	RoleForgotten Role = "forgotten"
)

// OfPool reports whether a logical volume in this role is a thin pool, or goes with one.
func (r Role) OfPool() bool {
	return r == RolePool || r == RolePoolMetadata || r == RoleAbandoned || r == RoleForgotten || r == RoleScratch
}

// Abandon returns the edit after which a logical volume is no longer a volume or a snapshot.
func Abandon(current []string) Edit {
	return replace(current, []string{tag(keyRole, string(RoleAbandoned))}, keyRole, keyID)
}

// SetLost returns the edit that marks a thin volume as lost, or as not.
func SetLost(current []string, lost bool) Edit {
	if lost {
		return replace(current, []string{tag(keyLost, "1")}, keyLost)
	}
	return replace(current, nil, keyLost)
}

// SetRebuiltAt returns the edit that records where a repair has built a pool's new metadata.
func SetRebuiltAt(current []string, place string) Edit {
	return replace(current, []string{tag(keyRebuiltAt, place)}, keyRebuiltAt)
}

// EndRepair returns the edit that takes away the marks of a repair.
func EndRepair(current []string) Edit { return replace(current, nil, keyRepair, keyRebuiltAt) }
