package lvm

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/lvmplane/lvmplane/services/nodeagent/internal/damage"
	"github.com/lvmplane/lvmplane/services/nodeagent/internal/lvmconf"
)

// Options say how to run lvm2.
type Options struct {
	// Dir is the private LVM_SYSTEM_DIR, an absolute path. It holds the backups too.
	Dir string
	// Lock is an empty, locked file. Each process gets it as its standard input, so
	// that the lock lasts as long as the last of them, even if the agent is killed.
	Lock *Lock
	// OnHost runs the host's lvm2 in the namespaces of process 1, not the one beside the agent.
	OnHost bool
	// NoActivation keeps lvm2 away from device-mapper.
	NoActivation bool
	// Node is the node's name. It marks the volume groups that the host's own lvm2 is to be shown.
	Node string
	// Program is "lvm" if empty.
	Program string
	Logger  *slog.Logger
}

// Runner runs the real lvm2, one process a command.
//
// When a context ends, the process is asked to stop. A command that changes something
// is never killed: once it has its lock it runs to its end, which Drain waits for.
type Runner struct {
	options   Options
	preparing chan struct{}
	prepared  atomic.Bool
	files     *lvmconf.Files
	host      *hostState
	ids       *systemIDs
	failures  *damage.Writes
	// smallRoom is how far the largest metadata can grow before it needs the large buffer.
	smallRoom atomic.Int64
	// changing counts the processes that must not be killed.
	changing sync.WaitGroup
}

// NewRunner returns a Runner. It runs nothing yet.
func NewRunner(options Options) *Runner {
	if options.Program == "" {
		options.Program = "lvm"
	}
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	return &Runner{
		options: options, preparing: make(chan struct{}, 1), files: &lvmconf.Files{}, host: &hostState{unlisted: map[string]bool{}},
		ids: &systemIDs{former: map[string]string{}}, failures: damage.NewWrites(),
	}
}

// Report reads the groups on these devices, in one process.
func (r *Runner) Report(ctx context.Context, devices []string) (*Report, error) {
	if err := r.Prepare(ctx); err != nil {
		return nil, err
	}
	report, err := r.fullReport(ctx, devices)
	if err != nil {
		return nil, err
	}
	more, err := r.admitFormerIDs(ctx, devices, report)
	if more {
		report, err = r.fullReport(ctx, devices)
	}
	if err != nil {
		return nil, err
	}
	report.markUnwritable(r.failures)
	report.Warnings = slices.Concat(r.checkHost(ctx, report), r.formerIDWarnings(report))
	var largest int64
	for _, vg := range report.VGs {
		largest = max(largest, vg.MetadataSize/2-vg.MetadataFree)
	}
	r.smallRoom.Store(smallMetadata - largest)
	return report, nil
}

func (r *Runner) fullReport(ctx context.Context, devices []string) (*Report, error) {
	if len(devices) == 0 {
		return &Report{}, nil
	}
	var stderr string
	out, err := r.run(ctx, call{args: reportArgs(), devices: devices, interruptible: true, stderr: &stderr})
	if err != nil {
		return nil, err
	}
	report, err := ParseReport(out)
	if err != nil {
		return nil, err
	}
	report.noteDamage(stderr)
	return report, nil
}

// Do runs a command that sees only these devices. After an error its effect is unknown.
func (r *Runner) Do(ctx context.Context, devices []string, command Command) error {
	if err := r.Prepare(ctx); err != nil {
		return err
	}
	if edit, activation, split := keepingSkip(command); split {
		if err := r.Do(ctx, devices, edit); err != nil {
			return err
		}
		command = activation
	}
	if backup, ok := command.(Backup); ok {
		backup.dir = filepath.Join(r.options.Dir, "backup")
		command = backup
	}
	args := command.Args()
	if len(devices) == 0 || len(args) == 0 {
		return errors.New("run lvm: a command needs a name and devices")
	}
	_, move := command.(MoveExtents)
	small := r.smallRoom.Add(-metadataStep) > 0 && !move // which runs while the metadata grows
	out, err := r.run(ctx, call{args: args, devices: devices, interruptible: move, small: small})
	if err != nil {
		if failure, ok := errors.AsType[*Error](err); ok {
			r.failures.Note(failure.Message)
		}
		return err
	}
	if b, ok := command.(Batch); ok {
		return b.confirm(string(out))
	}
	r.followInDevicesFile(ctx, args)
	return nil
}

// Describe returns lvm2's reports as a person would ask for them, by name. One
// that fails holds its error.
func (r *Runner) Describe(ctx context.Context, devices []string) map[string]string {
	if err := r.Prepare(ctx); err != nil {
		return map[string]string{"error": err.Error()}
	}
	calls := map[string]call{"version": {args: []string{"version"}}}
	if len(devices) > 0 {
		calls["pvs"] = call{devices: devices, args: strings.Fields("pvs -o +pv_uuid,dev_size,pv_mda_free")}
		calls["vgs"] = call{devices: devices, args: strings.Fields("vgs -o +vg_uuid,vg_mda_size,vg_mda_free,vg_tags")}
		calls["lvs"] = call{devices: devices, args: strings.Fields("lvs --all -o +segtype,devices,lv_health_status,lv_tags")}
	}
	texts := map[string]string{}
	for name, c := range calls {
		c.interruptible = true
		out, err := r.run(ctx, c)
		if texts[name] = string(out); err != nil {
			texts[name] += err.Error() + "\n"
		}
	}
	return texts
}
