package volumes

import (
	"strconv"
	"unique"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/cluster"
	"github.com/lvmplane/lvmplane/services/controlplane/internal/commit"
)

// Kind tells volumes from snapshots. Each kind has names of its own.
type Kind int

// The kinds.
const (
	KindVolume Kind = iota
	KindSnapshot
)

func (k Kind) String() string { return [...]string{"volume", "snapshot"}[k] }

// NewID returns an id that has never been used.
func (k Kind) NewID() string { return [...]string{"vol-", "snap-"}[k] + cluster.RandomID() }

// Volume is a volume or a snapshot. Other packages can only read it.
type Volume struct {
	// rec is replaced, never changed. It stays as it last was once the volume is dropped.
	rec *storev1.Volume
	// key orders volumes by name, then id.
	key      string
	observed Observation
	// result is the agent's latest answer to an order, unless that was "done".
	result    *agentv1.Result
	unclaimed bool
	dropped   bool
	changed   commit.Signal

	// status is as counted in the sums, and announced as last told to watchers. Most volumes of a node share one.
	status, announced unique.Handle[status]
	// queued is set while the volume waits to be announced, and edited if its record has changed since it last was.
	queued, edited bool
	// told is the serial of the order that the agent has been given, or zero.
	told uint64
}

// Observation is what a node has reported of a volume in this term.
type Observation struct {
	Present    bool
	LVName     string
	SizeBytes  int64
	UsedBytes  int64
	Limits     *v1.IoLimits
	Claim      *v1.Claim
	Health     *v1.Health
	Generation uint64
	// space is nil until something has been measured.
	space *space
}

func newVolume(rec *storev1.Volume) *Volume {
	return &Volume{rec: rec, key: rec.GetIdentity().GetName() + "\x00" + rec.GetIdentity().GetId(), status: unlisted, announced: unlisted}
}

// shareKey keeps one copy of the name and the id, in the key. Nothing outside the lock may have the record yet.
func (v *Volume) shareKey() {
	if id := v.rec.GetIdentity(); id != nil {
		id.Name, id.Id = v.key[:len(id.GetName())], v.key[len(id.GetName())+1:]
	}
}

// Record returns the stored record, which must not be changed.
func (v *Volume) Record() *storev1.Volume { return v.rec }

// ID returns the volume's id.
func (v *Volume) ID() string { return v.rec.GetIdentity().GetId() }

// Name returns the volume's name.
func (v *Volume) Name() string { return v.rec.GetIdentity().GetName() }

// Class returns the name of the volume's device class.
func (v *Volume) Class() string { return v.rec.GetIdentity().GetDeviceClass() }

// Node returns the name of the node that the volume is recorded on.
func (v *Volume) Node() string { return v.rec.GetNode() }

// Phase returns the work that is outstanding.
func (v *Volume) Phase() storev1.Phase { return v.rec.GetPhase() }

// Version returns the record's version as the API gives it.
func (v *Volume) Version() string { return strconv.FormatUint(v.rec.GetVersion(), 10) }

// Kind says whether it is a volume or a snapshot.
func (v *Volume) Kind() Kind {
	if v.rec.GetIdentity().GetSnapshot() {
		return KindSnapshot
	}
	return KindVolume
}

// State returns the state that the API shows, or "" for a volume that is not listed.
func (v *Volume) State() string { return v.status.Value().state }

// Present reports whether its node has reported the volume in this term.
func (v *Volume) Present() bool { return v.observed.Present }

// UsedBytes returns what a thin volume has allocated, as its node last saw it.
func (v *Volume) UsedBytes() int64 {
	if s := v.observed.space; s != nil && v.observed.UsedBytes == 0 {
		return max(s.mapped, 0)
	}
	return v.observed.UsedBytes
}

// Dropped reports whether the record has been deleted.
func (v *Volume) Dropped() bool { return v.dropped }

// Problem returns why the node has not carried out the latest order, or nil.
func (v *Volume) Problem() *agentv1.Problem {
	if v.result.GetSerial() != v.rec.GetSerial() {
		return nil
	}
	return v.result.GetProblem()
}

// Refusal returns the node's result if it has refused the order with a serial, or else nil.
func (v *Volume) Refusal(serial uint64) *agentv1.Result {
	if v.result.GetSerial() != serial || v.result.GetOutcome() != agentv1.Outcome_OUTCOME_REFUSED {
		return nil
	}
	return v.result
}

// Changed returns a channel that closes at the next change to the volume or to its node's state.
func (v *Volume) Changed() <-chan struct{} { return v.changed.Next() }
