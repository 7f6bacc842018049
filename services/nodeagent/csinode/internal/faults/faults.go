// Package faults knows what is wrong with a volume above lvm2: that it failed to stage, or that its file system has failed.
package faults

import (
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	v1 "github.com/lvmplane/lvmplane/gen/lvmplane/v1"
	"github.com/lvmplane/lvmplane/services/nodeagent/csinode/blockdev"
)

// File is in the state folder. Losing it loses only what it says.
const File = "faults.json"

// Reporter is told of each change in a volume's finding. It must not block.
type Reporter interface {
	SetHealth(id string, health *v1.Health)
}

// Table holds the latest finding for each volume that has one. What the kernel
// cannot tell again after a restart is also kept in a file.
type Table struct {
	// reporter may be nil, and file empty.
	reporter Reporter
	file     string
	log      *slog.Logger

	mu     sync.Mutex
	loaded bool
	health map[string]*v1.Health
	// recovering holds the staging mounts that a recovery removes, until they are put back.
	recovering map[string]StagingMount
}

// StagingMount is what it takes to mount a file system again as it was staged.
type StagingMount struct {
	Path     string          `json:"path"`
	Device   blockdev.Device `json:"device"`
	FSType   string          `json:"fsType"`
	ReadOnly bool            `json:"readOnly"`
}

// content is the content of File, by volume id.
type content struct {
	StageFailed map[string]string       `json:"stageFailed"`
	Recovering  map[string]StagingMount `json:"recovering"`
}

// New returns a Table that keeps its file in stateDir, unless that is empty. The reporter may be nil. It does no I/O.
func New(reporter Reporter, stateDir string, log *slog.Logger) *Table {
	t := &Table{reporter: reporter, log: log, health: map[string]*v1.Health{}, recovering: map[string]StagingMount{}}
	if stateDir != "" {
		t.file = filepath.Join(stateDir, File)
	}
	return t
}

// lock takes mu, and reads the file the first time.
func (t *Table) lock() {
	t.mu.Lock()
	if t.loaded || t.file == "" {
		return
	}
	t.loaded = true
	var saved content
	data, err := os.ReadFile(t.file)
	if err == nil {
		err = json.Unmarshal(data, &saved)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.log.Warn("cannot read which volumes have failed to stage", "file", t.file, "error", err)
	}
	maps.Copy(t.recovering, saved.Recovering)
	for id, message := range saved.StageFailed {
		t.health[id] = stageFailed(message)
		t.report(id)
	}
}

func (t *Table) save() {
	if t.file == "" {
		return
	}
	saved := content{StageFailed: map[string]string{}, Recovering: t.recovering}
	for id, health := range t.health {
		if health.GetReason() == ReasonStageFailed {
			saved.StageFailed[id] = health.GetMessage()
		}
	}
	data, err := json.Marshal(saved)
	if err == nil {
		err = os.WriteFile(t.file+".new", data, 0o600)
	}
	if err == nil {
		err = os.Rename(t.file+".new", t.file)
	}
	if err != nil {
		t.log.Warn("cannot save which volumes have failed to stage", "file", t.file, "error", err)
	}
}

func (t *Table) report(id string) {
	if t.reporter != nil {
		t.reporter.SetHealth(id, t.health[id])
	}
}

// Get returns a volume's finding, or nil.
func (t *Table) Get(id string) *v1.Health {
	t.lock()
	defer t.mu.Unlock()
	return t.health[id]
}

// Set replaces a volume's finding. Nil drops it.
func (t *Table) Set(id string, health *v1.Health) {
	t.lock()
	defer t.mu.Unlock()
	old := t.health[id]
	if proto.Equal(old, health) {
		return
	}
	if health == nil {
		delete(t.health, id)
	} else {
		t.health[id] = health
	}
	t.report(id)
	if old.GetReason() == ReasonStageFailed || health.GetReason() == ReasonStageFailed {
		t.save()
	}
}

// IDs returns the volumes that have a finding.
func (t *Table) IDs() []string {
	t.lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.health))
}

// Recovery returns the mount that an unfinished recovery has to put back, if there is one.
func (t *Table) Recovery(id string) (StagingMount, bool) {
	t.lock()
	defer t.mu.Unlock()
	m, ok := t.recovering[id]
	return m, ok
}

// BeginRecovery notes a staging mount that is about to be removed, and must be put back.
func (t *Table) BeginRecovery(id string, m StagingMount) {
	t.lock()
	defer t.mu.Unlock()
	t.recovering[id] = m
	t.save()
}

// EndRecovery forgets that mount.
func (t *Table) EndRecovery(id string) {
	t.lock()
	defer t.mu.Unlock()
	if _, ok := t.recovering[id]; ok {
		delete(t.recovering, id)
		t.save()
	}
}
