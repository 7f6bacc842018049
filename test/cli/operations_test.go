package cli_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"connectrpc.com/connect"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	rpc "github.com/lvmplane/lvmplane/gen/lvmplane/v1/lvmplanev1connect"
	"github.com/lvmplane/lvmplane/internal/api"
	"github.com/lvmplane/lvmplane/internal/quantity"
)

// scripted is a control plane whose one operation goes through the states that a test gives it.
// It can hold an operation at any point, which a real node cannot.
type scripted struct {
	rpc.UnimplementedOperationServiceHandler
	rpc.UnimplementedNodeServiceHandler
	rpc.UnimplementedPoolServiceHandler
	states []*v1.Operation

	mu      sync.Mutex
	repairs []string
}

func script(t *testing.T, states ...*v1.Operation) (*scripted, shell) {
	s, mux := &scripted{states: states}, http.NewServeMux()
	mux.Handle(rpc.NewOperationServiceHandler(s))
	mux.Handle(rpc.NewPoolServiceHandler(s))
	mux.Handle(rpc.NewNodeServiceHandler(s))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return s, at(t, server.URL)
}

func inState(state, message string) *v1.Operation {
	return &v1.Operation{Id: "op-1", Kind: api.KindRepairPool, Node: "a", Subject: "fast", State: state, Step: api.StepRepairing, Message: message}
}

func inStep(step string, gibibytes int64) *v1.Operation {
	o := inState(api.OperationRunning, "")
	o.Step = step
	o.Steps = []string{api.StepMoving, api.StepErasing}
	o.Cancellable = true
	o.Progress = &v1.Progress{DoneBytes: gibibytes * quantity.Gi, TotalBytes: 4 * quantity.Gi}
	return o
}

func (s *scripted) GetOperation(context.Context, *v1.GetOperationRequest) (*v1.GetOperationResponse, error) {
	return &v1.GetOperationResponse{Operation: s.states[0]}, nil
}

func (s *scripted) ListOperations(context.Context, *v1.ListOperationsRequest) (*v1.ListOperationsResponse, error) {
	return &v1.ListOperationsResponse{Operations: s.states[:1]}, nil
}

// WatchOperations takes a nil state for the operation's removal.
func (s *scripted) WatchOperations(ctx context.Context, _ *v1.WatchOperationsRequest, stream *connect.ServerStream[v1.WatchOperationsResponse]) error {
	for i, state := range s.states {
		response := &v1.WatchOperationsResponse{Operations: s.states[i : i+1], WatchToken: "t"}
		if state == nil {
			response = &v1.WatchOperationsResponse{Removed: s.states[i-1 : i], WatchToken: "t"}
		}
		if err := stream.Send(response); err != nil {
			return err
		}
	}
	<-ctx.Done()
	return nil
}

func (s *scripted) CancelOperation(context.Context, *v1.CancelOperationRequest) (*v1.CancelOperationResponse, error) {
	return &v1.CancelOperationResponse{Operation: s.states[0]}, nil
}

func (s *scripted) RepairPool(_ context.Context, r *v1.RepairPoolRequest) (*v1.RepairPoolResponse, error) {
	response := &v1.RepairPoolResponse{DeviceClass: "fast", Message: "thin_check failed"}
	if !r.GetDryRun() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.repairs = append(s.repairs, r.GetNode()+"/"+r.GetDeviceClass())
		response.Operation = s.states[0]
	}
	return response, nil
}

func (s *scripted) repaired() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.repairs)
}

func diskInUse() *v1.Device {
	return &v1.Device{Node: "a", State: api.DeviceInUse, Disk: &v1.Disk{Id: "d", Path: "/dev/d"}}
}

func (s *scripted) EvacuateDevice(context.Context, *v1.EvacuateDeviceRequest) (*v1.EvacuateDeviceResponse, error) {
	return &v1.EvacuateDeviceResponse{Device: diskInUse(), OperationId: "op-1"}, nil
}

func (s *scripted) ReplaceDevice(context.Context, *v1.ReplaceDeviceRequest) (*v1.ReplaceDeviceResponse, error) {
	return &v1.ReplaceDeviceResponse{OperationId: "op-1"}, nil
}

func (s *scripted) ListDevices(context.Context, *v1.ListDevicesRequest) (*v1.ListDevicesResponse, error) {
	return &v1.ListDevicesResponse{}, nil
}

func (s *scripted) WatchDevices(ctx context.Context, _ *v1.WatchDevicesRequest, stream *connect.ServerStream[v1.WatchDevicesResponse]) error {
	if err := stream.Send(&v1.WatchDevicesResponse{Devices: []*v1.Device{diskInUse()}, WatchToken: "t"}); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func TestCommandsSayHowTheirOperationEnded(t *testing.T) {
	type states = []*v1.Operation
	const repair, cancel, evacuate = "pool repair --node a --yes", "operation cancel operation/op-1", "device evacuate a d"
	running, cancelling, cancelled := inState(api.OperationRunning, ""), inState(api.OperationCancelling, ""), inState(api.OperationCancelled, "")
	succeeded, failed := inState(api.OperationSucceeded, "kept as meta0"), inState(api.OperationFailed, "no room")
	for _, c := range []struct {
		name, line string
		states     states
		code       int
		want       []string
	}{
		{"repaired", repair, states{inStep(api.StepRepairing, 1), inState(api.OperationPaused, "recovering"), succeeded}, 0,
			[]string{"operation/op-1", "Repairing\n", "25% 1Gi of 4Gi", "Paused: recovering\n", "class fast on a is repaired: kept as meta0\n"}},
		{"repair fails", repair, states{running, failed}, 1, []string{"error: operation/op-1 failed: no room"}},
		{"repair is forgotten", repair, states{running, nil}, 1, []string{"its result is unknown"}},
		{"repair without waiting", repair + " --wait=false", states{running}, 0, []string{"lvmplane get operations op-1 --watch"}},
		{"cancelled", cancel, states{cancelling, cancelled}, 0, []string{"operation/op-1 cancelled\n"}},
		{"cancelled too late", cancel, states{cancelling, succeeded}, 1, []string{"too late to cancel: operation/op-1 succeeded"}},
		{"cancel without waiting", cancel + " --wait=false", states{cancelling}, 0, []string{"is being cancelled"}},
		{"evacuation is cancelled", evacuate, states{running, cancelled}, 1, []string{"on a: operation/op-1 was cancelled"}},
		{"evacuation fails in its second step", evacuate, states{inStep(api.StepErasing, 2), failed}, 1, []string{"Erasing\n", "50% 2Gi of 4Gi", "failed: no room"}},
		{"replacement", "device replace a d e", states{running}, 0, []string{"operation/op-1", "is being replaced"}},
		{"table", "get operations", states{inStep(api.StepMoving, 3)}, 0, []string{"op-1   RepairPool   a      fast      Running   Moving   75%"}},
		{"description", "describe operation op-1", states{inStep(api.StepErasing, 1)}, 0,
			[]string{"Erasing (2 of 2: Moving, Erasing)", "25% 1Gi of 4Gi", "lvmplane operation cancel op-1"}},
		{"completion", "__complete operation cancel o", states{running}, 0, []string{"op-1\n"}},
		{"an unknown kind", "get operations --kind Erase", states{running}, 2, []string{"use one of EraseVolume", "MoveVolume", "BackUpVolume"}},
		{"no node", "pool repair", states{running}, 2, []string{"name the pool's node with --node"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, s := script(t, c.states...)
			text, code := s.try("", strings.Fields(c.line)...)
			if code != c.code || slices.ContainsFunc(c.want, func(want string) bool { return !strings.Contains(text, want) }) {
				t.Errorf("exit %d, want %d and %q:\n%s", code, c.code, c.want, text)
			}
		})
	}
}

func TestPoolRepairAsksFirst(t *testing.T) {
	server, s := script(t, inState(api.OperationSucceeded, ""))
	repair := strings.Fields("pool repair --node node/a")
	for _, answer := range []string{"", "n\n"} {
		if text, code := s.try(answer, repair...); code != 1 || !strings.Contains(text, "thin_check failed") || !strings.Contains(text, "[y/N]") {
			t.Errorf("the answer %q gave exit %d:\n%s", answer, code, text)
		}
	}
	s.run("pool repair --node a --dry-run --yes")
	if got := server.repaired(); len(got) > 0 {
		t.Fatalf("%v was repaired without a yes", got)
	}
	if text, code := s.try("y\n", repair...); code != 0 || !slices.Equal(server.repaired(), []string{"a/fast"}) {
		t.Errorf("exit %d, and repaired %v:\n%s", code, server.repaired(), text)
	}
}

func TestAnInterruptLeavesTheWorkRunning(t *testing.T) {
	for line, work := range map[string]string{"pool repair --node a -y": "repair", "device evacuate a d": "evacuation", "operation cancel op-1": "cancellation"} {
		_, s := script(t, inStep(api.StepErasing, 1))
		j := s.start("", strings.Fields(line)...)
		j.await(t, "25%")
		if code := j.stop(); code != 130 || !strings.HasSuffix(j.String(), "the "+work+" goes on: follow it with lvmplane get operations op-1 --watch\n") {
			t.Errorf("%s: exit %d:\n%s", line, code, j)
		}
	}
}
