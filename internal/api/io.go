package api

import "time"

// FeatureSampleIO is listed in the Hello of an agent that answers an IoQuery.
const FeatureSampleIO = "sample-io"

// The intervals over which I/O is sampled.
const (
	MinIOInterval     = 100 * time.Millisecond
	DefaultIOInterval = 2 * time.Second
	MaxIOInterval     = 30 * time.Second
)

// MaxIOVolumes is the most volumes that one sample lists.
const MaxIOVolumes = 5000

// The orders of a sample's volumes.
const (
	ByIOPS       = "iops"
	ByThroughput = "throughput"
	ByLatency    = "latency"
	ByQueue      = "queue"
	ByName       = "name"
)

// IOOrders lists them, with the default first.
func IOOrders() []string { return []string{ByIOPS, ByThroughput, ByLatency, ByQueue, ByName} }

// The reasons for which a node is missing from a sample.
const (
	UnsampledNotConnected  = "NotConnected"
	UnsampledUpgradeNeeded = "UpgradeNeeded"
	UnsampledNoAnswer      = "NoAnswer"
	UnsampledFailed        = "Failed"
)
