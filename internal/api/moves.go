package api

// Kinds of operation that copy a volume into another volume group.
const (
	KindMoveVolume = "MoveVolume"
	KindCopyVolume = "CopyVolume"
)

// Steps of a move. A copy has only the first.
const (
	MoveCopying   = "Copying"
	MoveSwitching = "Switching"
	MoveSealed    = "Sealed"
	MoveCommitted = "Committed"
	MoveCleaning  = "Cleaning"
	// MoveUndoing takes the place of the others once a move or a copy has been cancelled, or has failed.
	MoveUndoing = "Undoing"
)

// MoveInDoubt is the reason of a move that cannot tell whether its sealed copy is still the volume, and waits for an operator.
const MoveInDoubt = "OldCopyInDoubt"
