package api

// Reasons of a thin pool's warnings.
const (
	PoolNotMeasured = "NotMeasured"
	PoolTrimFailed  = "TrimFailed"
)
