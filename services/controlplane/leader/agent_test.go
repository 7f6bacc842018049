package leader_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	agentv1 "github.com/lvmplane/lvmplane/gen/lvmplane/agent/v1"
	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/internal/api"
)

// agent plays a node with one 10Gi disk, at the level of the stream's messages,
// so that a test can have it do what a sound agent seldom does.
type agent struct {
	name     string
	hangUp   func()
	features []string
	peer     *agentv1.PeerEndpoint
	ended    chan error

	mu       sync.Mutex
	position *agentv1.Position
	status   *agentv1.NodeStatus
	config   *agentv1.Config
	volumes  map[string]*agentv1.LogicalVolume
	orders   map[string]*agentv1.Order
	open     map[string]bool
	// While paused it sends heartbeats but does no work; while slowErase it starts deletes but does not finish them.
	paused, slowErase bool
	// While mute it sends nothing but heartbeats.
	mute bool
	up   chan *agentv1.SyncRequest
	gone []string
	// query, if set, gives the answer to each query, or nil for none.
	query func(*agentv1.Query) *agentv1.Answer
	// refusal, if set, is why it refuses every create.
	refusal *agentv1.Problem
	// answer is the latest to a StoreRequest.
	answer *agentv1.StoreResponse
}

type pipe struct {
	ctx  context.Context
	up   chan *agentv1.SyncRequest
	down func(*agentv1.SyncResponse)
}

func (p pipe) Recv() (*agentv1.SyncRequest, error) {
	select {
	case m := <-p.up:
		return m, nil
	case <-p.ctx.Done():
		return nil, p.ctx.Err()
	}
}

func (p pipe) Send(m *agentv1.SyncResponse) error {
	if p.ctx.Err() == nil {
		p.down(proto.CloneOf(m))
	}
	return p.ctx.Err()
}

// join connects a new node.
func (r *rig) join(name string) *agent {
	a := &agent{name: name, volumes: map[string]*agentv1.LogicalVolume{}, open: map[string]bool{}}
	a.status = &agentv1.NodeStatus{CsiServing: true, Disks: []*v1.Disk{{Id: "d-" + name, Wwn: "w-" + name, Path: "/dev/sdb", Type: "disk", SizeBytes: 10 * gi}}}
	r.agents = append(r.agents, a)
	r.connect(a)
	return a
}

func (r *rig) connect(agents ...*agent) {
	for _, a := range agents {
		synctest.Wait()
		ctx, cancel := context.WithCancel(context.Background())
		a.mu.Lock()
		up, ended, l := make(chan *agentv1.SyncRequest, 10000), make(chan error, 1), r.Leader
		a.up, a.ended, a.orders, a.config = up, ended, map[string]*agentv1.Order{}, nil
		a.hangUp = func() { cancel(); synctest.Wait() }
		hello := &agentv1.Hello{Protocol: api.AgentProtocol, Node: a.name, ClusterId: api.DefaultClusterID, Features: a.features, Peer: a.peer, Position: a.position}
		a.mu.Unlock()
		go func() {
			defer cancel()
			ended <- l.ServeAgent(ctx, hello, pipe{ctx, up, a.receive})
		}()
		go func() {
			for {
				select {
				case <-ctx.Done():
					return
				case <-time.After(5 * time.Second):
					up <- &agentv1.SyncRequest{Message: &agentv1.SyncRequest_Heartbeat{Heartbeat: &agentv1.Heartbeat{}}}
				}
			}
		}()
	}
	synctest.Wait()
}

// do changes the node, and then has it work and report.
func (a *agent) do(f func()) {
	synctest.Wait()
	a.mu.Lock()
	f()
	a.work()
	a.mu.Unlock()
	synctest.Wait()
}

func (a *agent) count() (volumes int) {
	a.do(func() { volumes = len(a.volumes) })
	return volumes
}

func (a *agent) built() (built bool) {
	a.do(func() { built = len(a.status.GetGroups()) > 0 })
	return built
}

func (a *agent) receive(m *agentv1.SyncResponse) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch desired := m.GetDesired(); {
	case m.GetWelcome() != nil:
		a.position = m.GetWelcome().GetPosition()
	case desired != nil:
		a.position.Sequence = desired.GetSequence()
		if desired.GetConfig() != nil {
			a.config = desired.GetConfig()
		}
		for _, order := range desired.GetOrders() {
			a.orders[order.GetId()] = order
		}
		for _, id := range desired.GetSettled() {
			if a.orders[id].GetBackUp() != nil {
				delete(a.orders, id)
			}
		}
	case m.GetStore() != nil:
		a.answer = m.GetStore()
		return
	case m.GetQuery() != nil && a.query != nil:
		if answer := proto.CloneOf(a.query(m.GetQuery())); answer != nil {
			answer.Id = m.GetQuery().GetId()
			a.up <- &agentv1.SyncRequest{Message: &agentv1.SyncRequest_Answer{Answer: answer}}
		}
		return
	case m.GetQuery() != nil:
		a.up <- &agentv1.SyncRequest{Message: &agentv1.SyncRequest_Answer{Answer: &agentv1.Answer{Id: m.GetQuery().GetId()}}}
		return
	case m.GetConfirmation().GetGranted():
		disk := a.status.GetDisks()[0]
		a.status.Groups, disk.VgUuid, disk.PvUuid, disk.Obstacles = nil, "", "", nil
	default:
		return
	}
	a.work()
}

func (a *agent) work() {
	if a.mute {
		return
	}
	report := &agentv1.Report{}
	if !a.paused {
		a.build()
		for _, order := range a.orders {
			if result := a.carryOut(order); result != nil {
				result.Id, result.Serial = order.GetId(), order.GetSerial()
				report.Results = append(report.Results, result)
				delete(a.orders, order.GetId())
			}
		}
	}
	report.Status, report.Volumes, report.Gone, a.gone = a.status, slices.Collect(maps.Values(a.volumes)), a.gone, nil
	a.up <- &agentv1.SyncRequest{Message: &agentv1.SyncRequest_Report{Report: proto.CloneOf(report)}}
	if remove := a.config.GetRemoveGroups(); !a.paused && len(remove) > 0 && len(a.status.GetGroups()) > 0 {
		a.config.RemoveGroups = nil
		a.up <- &agentv1.SyncRequest{Message: &agentv1.SyncRequest_Confirm{Confirm: &agentv1.ConfirmRequest{Step: &agentv1.ConfirmRequest_RemoveGroup{RemoveGroup: remove[0]}}}}
	}
}

func (a *agent) build() {
	if a.config.GetMode() != agentv1.Mode_MODE_MANAGE {
		return
	}
	a.status.AppliedGeneration = a.config.GetGeneration()
	for _, want := range a.config.GetGroups() {
		if len(want.GetTakeDisks()) == 0 || len(a.status.GetGroups()) > 0 {
			continue
		}
		disk := a.status.GetDisks()[0]
		disk.VgUuid, disk.PvUuid, disk.Obstacles = "vg-"+strings.TrimPrefix(disk.GetId(), "d-"), "pv-"+disk.GetId(), []string{"it is a physical volume"}
		group := &agentv1.Group{
			DeviceClass: want.GetDeviceClass(), Name: want.GetDeviceClass(), Uuid: disk.GetVgUuid(), State: agentv1.GroupState_GROUP_STATE_READY,
			UsableBytes: 10 * gi, AllocationUnitBytes: 4 * mi, Members: []*agentv1.Member{{PvUuid: disk.GetPvUuid(), DiskId: disk.GetId()}},
		}
		if want.GetThinPool() != nil {
			group.ThinPool = &v1.PoolStatus{SizeBytes: 10 * gi}
		}
		a.status.Groups = []*agentv1.Group{group}
	}
}

func (a *agent) carryOut(order *agentv1.Order) *agentv1.Result {
	switch id, create := order.GetId(), order.GetCreate(); {
	case order.GetBackUp() != nil || order.GetRestore() != nil:
		return nil // the test does those by hand
	case create != nil && a.refusal != nil:
		return &agentv1.Result{Outcome: agentv1.Outcome_OUTCOME_REFUSED, Problem: a.refusal}
	case create != nil && a.volumes[id] == nil:
		a.volumes[id] = &agentv1.LogicalVolume{
			Identity: create.GetIdentity(), VgUuid: order.GetVgUuid(), LvName: id, SizeBytes: create.GetSizeBytes(),
			Stage: agentv1.Stage_STAGE_FRESH, Thin: a.status.GetGroups()[0].GetThinPool() != nil,
		}
	case order.GetUpdate() != nil:
		a.volumes[id].SizeBytes, a.volumes[id].Identity.IoLimits = order.GetUpdate().GetSizeBytes(), order.GetUpdate().GetIoLimits()
		if slices.Contains(a.features, api.FeatureSetClaim) {
			a.volumes[id].Identity.Claim = order.GetUpdate().GetClaim()
		}
	case order.GetDelete() != nil && a.open[id]:
		return &agentv1.Result{Outcome: agentv1.Outcome_OUTCOME_REFUSED, Problem: &agentv1.Problem{Reason: "InUse", Message: "it is open"}}
	case order.GetDelete() != nil && a.slowErase:
		a.volumes[id].Stage = agentv1.Stage_STAGE_DELETING
		return nil
	case order.GetDelete() != nil:
		a.lose(id)
	}
	return &agentv1.Result{Outcome: agentv1.Outcome_OUTCOME_DONE}
}

func (a *agent) lose(id string) {
	delete(a.volumes, id)
	a.gone = append(a.gone, id)
}
