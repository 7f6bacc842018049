package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

// alone matches the tests that get the cluster to themselves. Those that restart containers have probes that allow one second.
var alone = regexp.MustCompile(`\[Serial\]|restarting containers`)

// part is one sitting with the suite.
type part struct {
	results  *results
	focus    *regexp.Regexp
	length   time.Duration
	parallel int
}

// plan returns every test of each driver definition, as skipped or as not run.
func plan(ctx context.Context, definitions []string) ([]result, error) {
	var tests []result
	for _, definition := range definitions {
		var log bytes.Buffer
		some, err := callWorker(ctx, definition, "", &log)
		if err != nil {
			return nil, fmt.Errorf("list the tests of %s: %w\n%s", definition, err, log.Bytes()[max(0, log.Len()-2000):])
		}
		tests = append(tests, some...)
	}
	return tests, nil
}

// queue returns what is left to run. Most cases are run for several classes and file
// systems, so a short part covers most if each case has its turn before any has another.
func (p part) queue(tests []result) []result {
	tests = slices.Clone(tests)
	slices.SortFunc(tests, func(a, b result) int { return cmp.Compare(a.id(), b.id()) })
	turns, turnOf := map[string]int{}, map[string]int{}
	for _, test := range tests {
		if p.results.latest(test).State == passed {
			turns[test.Case]++
		}
	}
	tests = slices.DeleteFunc(tests, func(test result) bool {
		return test.State == skipped || p.results.latest(test).State == passed || !p.focus.MatchString(test.title())
	})
	for _, test := range tests {
		turnOf[test.id()] = turns[test.Case]
		turns[test.Case]++
	}
	stage := func(test result) (n int) {
		if p.results.latest(test).State != notRun {
			n++
		}
		if alone.MatchString(test.Name) {
			n += 2
		}
		return n
	}
	slices.SortStableFunc(tests, func(a, b result) int { return cmp.Or(stage(a)-stage(b), turnOf[a.id()]-turnOf[b.id()]) })
	return tests
}

func (p part) run(ctx context.Context, tests []result) error {
	began := time.Now()
	queue := p.queue(tests)
	fmt.Printf("%d tests are left to run.\n", len(queue))
	running, ctx := errgroup.WithContext(ctx)
	seats := semaphore.NewWeighted(int64(p.parallel))
	for _, test := range queue {
		need := int64(1)
		if alone.MatchString(test.Name) {
			need = int64(p.parallel)
		}
		if seats.Acquire(ctx, need) != nil || p.length > 0 && time.Since(began) > p.length {
			break
		}
		running.Go(func() error {
			defer seats.Release(need)
			return p.runOne(ctx, test)
		})
	}
	return running.Wait()
}

// runOne records a test's result, unless it is interrupted.
func (p part) runOne(ctx context.Context, test result) error {
	log, err := os.OpenFile(p.results.logOf(test), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	got, err := callWorker(ctx, test.definition, test.Name, log)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		test.State, test.Reason = failed, err.Error()
	case len(got) != 1:
		return fmt.Errorf("%d tests have the name %q, want 1", len(got), test.Name)
	default:
		test = got[0]
	}
	fmt.Printf("%-7s %4ds %s\n", test.State, test.Seconds, test.title())
	return p.results.add(test)
}

func classOf(definition string) string {
	return strings.TrimSuffix(filepath.Base(definition), filepath.Ext(definition))
}

func callWorker(ctx context.Context, definition, name string, log io.Writer) ([]result, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	cmd := exec.CommandContext(ctx, self, workerCommand, definition, name)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, []*os.File{w}
	if err := errors.Join(cmd.Start(), w.Close()); err != nil {
		return nil, err
	}
	var results []result
	if err := errors.Join(json.NewDecoder(r).Decode(&results), cmd.Wait()); err != nil {
		return nil, err
	}
	for i := range results {
		results[i].definition, results[i].Class = definition, classOf(definition)
	}
	return results, nil
}
