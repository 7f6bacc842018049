package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

type state string

const (
	passed  state = "passed"
	failed  state = "failed"
	skipped state = "skipped"
	notRun  state = "not run"
)

// result is what is known of one test of one driver definition.
type result struct {
	// Class is the definition's file name, without its extension.
	Class string `json:"class"`
	// Name is the suite's whole name for the test. Case is its last part, which does not name the file system or the mode.
	Name    string `json:"name"`
	Case    string `json:"case"`
	State   state  `json:"state"`
	Reason  string `json:"reason,omitempty"`
	Seconds int    `json:"seconds"`

	definition string
}

func (r result) id() string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(r.Class+" "+r.Name))) }

var boilerplate = regexp.MustCompile(`^External Storage \[Driver: [^]]*\] |Testpattern: `)

func (r result) title() string { return r.Class + " " + boilerplate.ReplaceAllString(r.Name, "") }

// results is a folder with a line in results.jsonl for each run of a test, and a log for each test.
type results struct {
	dir string

	mu   sync.Mutex
	runs map[string][]result
}

func openResults(dir string) (*results, error) {
	r := &results{dir: dir, runs: map[string][]result{}}
	data, err := os.ReadFile(r.file())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for line := range bytes.Lines(data) {
		var run result
		if err := json.Unmarshal(line, &run); err != nil {
			return nil, fmt.Errorf("read %s: %w", r.file(), err)
		}
		r.runs[run.id()] = append(r.runs[run.id()], run)
	}
	return r, os.MkdirAll(dir, 0o755)
}

func (r *results) file() string { return filepath.Join(r.dir, "results.jsonl") }

func (r *results) logOf(test result) string { return filepath.Join(r.dir, test.id()+".log") }

func (r *results) add(run result) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.runs[run.id()] = append(r.runs[run.id()], run)
	file, err := os.OpenFile(r.file(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(run), file.Close())
}

// latest returns a planned test's last run, or the test itself if it has had none or is now skipped.
func (r *results) latest(test result) result {
	r.mu.Lock()
	defer r.mu.Unlock()
	if runs := r.runs[test.id()]; len(runs) > 0 && test.State != skipped {
		return runs[len(runs)-1]
	}
	return test
}

// report prints the sums of all parts so far, and returns an error if a test's last run failed.
func (r *results) report(w io.Writer, tests []result) error {
	counts, reasons := map[string]map[state]int{}, map[string]int{}
	var text, troubles strings.Builder
	failures := 0
	for _, test := range tests {
		last := r.latest(test)
		if counts[test.Class] == nil {
			counts[test.Class] = map[state]int{}
		}
		counts[test.Class][last.State]++
		switch {
		case last.State == skipped:
			reasons[last.Reason]++
		case last.State == failed:
			failures++
			reason, _, _ := strings.Cut(last.Reason, "\n")
			fmt.Fprintf(&troubles, "\nFAILED %s\n  %s\n  %s\n", test.title(), reason, r.logOf(test))
		case slices.ContainsFunc(r.runs[test.id()], func(run result) bool { return run.State == failed }):
			fmt.Fprintf(&troubles, "\nPassed after a failure: %s\n  %s\n", test.title(), r.logOf(test))
		}
	}
	text.WriteString("\n| skipped | because |\n|---|---|\n")
	for _, reason := range slices.Sorted(maps.Keys(reasons)) {
		fmt.Fprintf(&text, "| %d | %s |\n", reasons[reason], reason)
	}
	text.WriteString("\n| class | passed | failed | skipped | not run |\n|---|---|---|---|---|\n")
	for _, class := range slices.Sorted(maps.Keys(counts)) {
		n := counts[class]
		fmt.Fprintf(&text, "| %s | %d | %d | %d | %d |\n", class, n[passed], n[failed], n[skipped], n[notRun])
	}
	if _, err := io.WriteString(w, text.String()+troubles.String()); err != nil || failures == 0 {
		return err
	}
	return fmt.Errorf("%d tests have failed", failures)
}
