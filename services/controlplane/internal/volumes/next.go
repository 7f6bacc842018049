package volumes

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	storev1 "github.com/lvmplane/lvmplane/gen/lvmplane/store/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
)

// Short names for a record's phases.
const (
	Creating    = storev1.Phase_PHASE_CREATING
	Ready       = storev1.Phase_PHASE_READY
	Updating    = storev1.Phase_PHASE_UPDATING
	DeleteAsked = storev1.Phase_PHASE_DELETE_ASKED
	Deleting    = storev1.Phase_PHASE_DELETING
)

// Event is something that happens to a volume.
type Event interface{ event() }

// Events that callers cause.
type (
	// Create orders a new volume. The draft has its identity, place and size.
	Create struct{ Draft *storev1.Volume }
	// Expand orders a volume to grow.
	Expand struct{ Bytes int64 }
	// SetLimits orders new I/O limits.
	SetLimits struct{ Limits *v1.IoLimits }
	// SetClaim orders another claim into a volume's tags.
	SetClaim struct{ Claim *v1.Claim }
	// Delete orders a volume destroyed. Its node may refuse, unless the delete is Certain.
	Delete struct{ Erase, Certain bool }
	// Abandon gives up a create whose node was removed.
	Abandon struct{ Erase bool }
	// CancelRollback calls off the rollback that is to make a snapshot. Its node may have carried that out already.
	CancelRollback struct{}
	// Reassign follows a volume's disks to another node.
	Reassign struct{ Node string }
)

// Events of a volume whose node or volume group is gone.
type (
	// Kept notes since when its delete has waited for them.
	Kept struct{ Since time.Time }
	// Forget drops its record, and any order with it.
	Forget struct{}
)

// Events that a node reports.
type (
	// Observed says that a node has the logical volume.
	Observed struct {
		Node string
		LV   *agentv1.LogicalVolume
	}
	// Arrived says that the volume is live in another volume group, at a higher generation.
	Arrived Observed
	// ObservedAbsent says that the node sees the volume group, without the volume.
	ObservedAbsent struct{}
	// Answered is the result of an order.
	Answered struct{ Result *agentv1.Result }
)

func (Create) event()         {}
func (Expand) event()         {}
func (SetLimits) event()      {}
func (SetClaim) event()       {}
func (Delete) event()         {}
func (Abandon) event()        {}
func (CancelRollback) event() {}
func (Reassign) event()       {}
func (Kept) event()           {}
func (Forget) event()         {}
func (Observed) event()       {}
func (Arrived) event()        {}
func (ObservedAbsent) event() {}
func (Answered) event()       {}

// Facts is all that Next needs to know beside the record and the event.
type Facts struct {
	// Incarnation is the store's. An order from another one is void.
	Incarnation string
	// Observed is what the node has reported of the volume, this event included.
	Observed Observation
}

// Next is a volume's state machine. It returns the record after an event: the
// same pointer if nothing changes, and nil if there is no record any more. It
// changes none of its arguments. Where no order explains a difference between the
// record and the disk, the disk wins.
func Next(rec *storev1.Volume, event Event, facts Facts) *storev1.Volume {
	phase, void := rec.GetPhase(), isVoid(rec, facts.Incarnation)
	switch e := event.(type) {
	case Create:
		return ordered(e.Draft, Creating, facts)

	case Expand:
		next := ordered(rec, Updating, facts)
		next.WantedBytes = e.Bytes
		return next

	case SetLimits:
		next := ordered(rec, Updating, facts)
		setLimits(next, e.Limits)
		return next

	case SetClaim:
		next := ordered(rec, Updating, facts)
		setClaim(next, e.Claim)
		return next

	case Delete:
		next := ordered(rec, DeleteAsked, facts)
		next.Erase = e.Erase
		// A restore that is called off may not come back as a volume.
		if e.Certain || restoring(rec) && !void {
			next.Phase = Deleting
		}
		return next

	case Abandon:
		// No caller was given the volume, so whatever the node made of it is deleted if
		// the node returns. That is not known of a restored record, or true of an adopted
		// volume: those are forgotten, and listed again if they turn up.
		if void || rec.GetAdoptLvUuid() != "" {
			return nil
		}
		return Next(rec, Delete{Erase: e.Erase, Certain: true}, facts)

	case CancelRollback:
		next := ordered(rec, Creating, facts)
		next.Rollback.Cancel = true
		return next

	case Reassign:
		next := clone(rec)
		next.Node = e.Node
		return next

	case Kept:
		next := clone(rec)
		next.KeptTime = timestamppb.New(e.Since)
		return next

	case Forget:
		return nil

	case Observed:
		switch {
		case rec == nil:
			return Next(recovered(e), e, facts)
		case rec.GetKeptTime() != nil:
			next := clone(rec)
			next.KeptTime = nil
			return Next(next, e, facts)
		case e.LV.GetStage() == agentv1.Stage_STAGE_DELETING:
			return markDeleting(rec, facts)
		case phase == Creating && rec.GetRollback() != nil:
			next := markReady(rec, facts.Observed)
			// The rollback may have waited for hours, and what it saves is of the moment when it ran.
			next.Identity = proto.CloneOf(rec.GetIdentity())
			next.Identity.CreateTime = e.LV.GetIdentity().GetCreateTime()
			return next
		case void, phase == Creating && rec.GetFilled(), phase == Ready && differsFromDisk(rec, facts.Observed):
			return markReady(rec, facts.Observed)
		}

	case Arrived:
		return Next(relocated(rec, e), Observed(e), facts)

	case ObservedAbsent:
		switch {
		case phase == Updating, phase == Ready && !rec.GetMissing():
			return markReady(rec, facts.Observed)
		case void:
			return nil
		}

	case Answered:
		done := e.Result.GetOutcome() == agentv1.Outcome_OUTCOME_DONE
		refused := e.Result.GetOutcome() == agentv1.Outcome_OUTCOME_REFUSED
		switch {
		case !answersOrder(rec, e.Result, facts.Incarnation):
		case done && (phase == DeleteAsked || phase == Deleting):
			return nil
		case refused && restoring(rec) && !facts.Observed.Present:
			return Next(rec, Delete{Erase: rec.GetErase()}, facts) // what it has written so far is still on the node
		case refused && phase == Creating && !facts.Observed.Present:
			return nil
		case done, refused && phase != Deleting:
			return markReady(rec, facts.Observed)
		}
	}
	return rec
}

// restoring reports whether a volume is being made from a backup.
func restoring(rec *storev1.Volume) bool {
	return rec.GetPhase() == Creating && rec.GetRestore() != nil
}

// isVoid reports whether a record's outstanding order is from before a recovery.
func isVoid(rec *storev1.Volume, incarnation string) bool {
	return rec.GetPhase() != Ready && rec.GetOrderIncarnation() != incarnation
}

// answersOrder reports whether a result is for the order that is outstanding.
func answersOrder(rec *storev1.Volume, result *agentv1.Result, incarnation string) bool {
	return rec.GetPhase() != Ready && result.GetSerial() == rec.GetSerial() && !isVoid(rec, incarnation)
}

// ordered returns a record in a phase, with a new order for its node.
func ordered(rec *storev1.Volume, phase storev1.Phase, facts Facts) *storev1.Volume {
	next := clone(rec)
	next.Phase = phase
	next.OrderIncarnation = facts.Incarnation
	next.KeptTime = nil
	next.Serial++
	return next
}

// recovered returns the record of a volume that has none, from its tags.
func recovered(e Observed) *storev1.Volume {
	return &storev1.Volume{
		Identity: e.LV.GetIdentity(), Node: e.Node, VgUuid: e.LV.GetVgUuid(), Phase: Ready,
		SizeBytes: e.LV.GetSizeBytes(), Thin: e.LV.GetThin(), Recovered: true, Generation: e.LV.GetGeneration(),
	}
}

// relocated returns a record in its volume's new place. An outstanding order follows it there.
func relocated(rec *storev1.Volume, e Arrived) *storev1.Volume {
	next := proto.CloneOf(rec)
	next.Node, next.VgUuid = e.Node, e.LV.GetVgUuid()
	next.Thin, next.Generation = e.LV.GetThin(), e.LV.GetGeneration()
	next.Identity.DeviceClass = e.LV.GetIdentity().GetDeviceClass()
	next.SizeBytes = e.LV.GetSizeBytes()
	return next
}

// markReady ends any outstanding work, and records the volume as its node last saw it.
func markReady(rec *storev1.Volume, observed Observation) *storev1.Volume {
	next := clone(rec)
	next.Phase = Ready
	next.WantedBytes = 0
	next.Erase = false
	next.AdoptLvUuid = ""
	next.Filled = false
	next.Rollback = nil
	next.OrderIncarnation = ""
	next.Missing = !observed.Present
	if observed.Present {
		next.SizeBytes = observed.SizeBytes
		next.Generation = max(rec.GetGeneration(), observed.Generation)
		setLimits(next, observed.Limits)
		setClaim(next, observed.Claim)
	}
	return next
}

// markDeleting records that the node has begun to destroy the volume.
func markDeleting(rec *storev1.Volume, facts Facts) *storev1.Volume {
	if rec.GetPhase() == Deleting && rec.GetWantedBytes() == 0 && rec.GetSizeBytes() == facts.Observed.SizeBytes {
		return rec
	}
	next := clone(rec)
	next.Phase = Deleting
	// An expansion that the delete overtook has happened by now, or never will.
	next.SizeBytes = facts.Observed.SizeBytes
	next.WantedBytes = 0
	if asked := rec.GetPhase() == DeleteAsked && !isVoid(rec, facts.Incarnation); !asked && rec.GetPhase() != Deleting {
		// It is past saving, but no order that stands says so. It waits to be deleted again.
		next.OrderIncarnation = ""
	}
	return next
}

func differsFromDisk(rec *storev1.Volume, observed Observation) bool {
	return rec.GetMissing() || rec.GetGeneration() < observed.Generation ||
		rec.GetSizeBytes() != observed.SizeBytes || !SameLimits(rec.GetIdentity().GetIoLimits(), observed.Limits) ||
		otherClaim(rec.GetIdentity(), observed.Claim)
}

// clone returns a copy that shares the identity, which is replaced and never changed.
func clone(rec *storev1.Volume) *storev1.Volume {
	next := proto.CloneOf(rec)
	next.Identity = rec.GetIdentity()
	return next
}

func setLimits(rec *storev1.Volume, limits *v1.IoLimits) {
	if !SameLimits(rec.GetIdentity().GetIoLimits(), limits) {
		rec.Identity = proto.CloneOf(rec.GetIdentity())
		rec.Identity.IoLimits = limits
	}
}

func setClaim(rec *storev1.Volume, claim *v1.Claim) {
	if otherClaim(rec.GetIdentity(), claim) {
		rec.Identity = proto.CloneOf(rec.GetIdentity())
		rec.Identity.Claim = claim
	}
}

// otherClaim reports whether there is a claim, and it is not the identity's. A claim is replaced, and never taken away.
func otherClaim(id *agentv1.Identity, claim *v1.Claim) bool {
	recorded := id.GetClaim()
	return claim != nil && (claim.GetNamespace() != recorded.GetNamespace() || claim.GetName() != recorded.GetName())
}

// SameLimits takes absent limits and zero limits as the same.
func SameLimits(a, b *v1.IoLimits) bool {
	return a.GetReadIops() == b.GetReadIops() && a.GetWriteIops() == b.GetWriteIops() &&
		a.GetReadBytesPerSecond() == b.GetReadBytesPerSecond() && a.GetWriteBytesPerSecond() == b.GetWriteBytesPerSecond()
}

// orderFor returns what a record's node is to do with it, or nil.
func orderFor(rec *storev1.Volume, incarnation string) *agentv1.Order {
	if rec.GetPhase() == Ready || rec.GetPhase() == Creating && rec.GetFilled() || isVoid(rec, incarnation) {
		return nil
	}
	order := &agentv1.Order{Id: rec.GetIdentity().GetId(), Serial: rec.GetSerial(), VgUuid: rec.GetVgUuid()}
	switch phase := rec.GetPhase(); {
	case phase == Creating && rec.GetAdoptLvUuid() != "":
		order.Action = &agentv1.Order_Adopt{Adopt: &agentv1.AdoptVolume{Identity: rec.GetIdentity(), LvUuid: rec.GetAdoptLvUuid()}}
	case phase == Creating && rec.GetRollback() != nil:
		order.Action = &agentv1.Order_RollBack{RollBack: rec.GetRollback()}
	case restoring(rec):
		create := &agentv1.CreateVolume{Identity: rec.GetIdentity(), SizeBytes: rec.GetSizeBytes()}
		order.Action = &agentv1.Order_Restore{Restore: &agentv1.RestoreVolume{Create: create, Source: rec.GetRestore()}}
	case phase == Creating:
		order.Action = &agentv1.Order_Create{Create: &agentv1.CreateVolume{Identity: rec.GetIdentity(), SizeBytes: rec.GetSizeBytes()}}
	case phase == Updating:
		size, id := max(rec.GetSizeBytes(), rec.GetWantedBytes()), rec.GetIdentity()
		order.Action = &agentv1.Order_Update{Update: &agentv1.UpdateVolume{SizeBytes: size, IoLimits: id.GetIoLimits(), Claim: id.GetClaim()}}
	case phase == DeleteAsked || phase == Deleting:
		order.Action = &agentv1.Order_Delete{Delete: &agentv1.DeleteVolume{Erase: rec.GetErase(), Acknowledged: phase == Deleting}}
	default:
		return nil
	}
	return order
}
