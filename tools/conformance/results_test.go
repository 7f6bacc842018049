package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestPartsAddUp(t *testing.T) {
	test := func(class, name string, s state) result {
		return result{Class: class, Name: name, Case: name, State: s}
	}
	tests := []result{
		test("thin", "stores", notRun), test("thick", "stores", notRun),
		test("thin", "grows", notRun), test("thick", "grows", notRun),
		test("thin", "clones", notRun), test("thin", "[Serial] waits", notRun),
		{Class: "thick", Name: "snapshots", State: skipped, Reason: "no snapshots"},
	}
	dir := t.TempDir()
	// sit starts a part, and records these runs in it.
	sit := func(runs ...result) part {
		results, err := openResults(dir)
		if err != nil {
			t.Fatal(err)
		}
		for _, run := range runs {
			if err := results.add(run); err != nil {
				t.Fatal(err)
			}
		}
		return part{results: results, focus: regexp.MustCompile("")}
	}

	sit(test("thin", "stores", passed), test("thin", "clones", failed), test("thin", "grows", failed), test("thin", "grows", passed))
	p := sit()
	var order []string
	for _, test := range p.queue(tests) {
		order = append(order, test.title())
	}
	if len(order) != 4 || !slices.Equal(order[2:], []string{"thin clones", "thin [Serial] waits"}) {
		t.Errorf("the queue is %q, want the two thick tests, the failed one and the serial one", order)
	}
	var report strings.Builder
	if err := p.results.report(&report, tests); err == nil {
		t.Error("a report with a failure gave no error")
	}
	for _, want := range []string{"| thin | 2 | 1 | 0 | 1 |", "| thick | 0 | 0 | 1 | 2 |", "| 1 | no snapshots |", "FAILED thin clones", "after a failure: thin grows"} {
		if !strings.Contains(report.String(), want) {
			t.Errorf("the report lacks %q:\n%s", want, &report)
		}
	}

	sit(test("thin", "clones", passed))
	if err := sit().results.report(&report, tests); err != nil {
		t.Errorf("after the failed test has passed: %v", err)
	}
}
