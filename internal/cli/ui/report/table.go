package report

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lvmplane/lvmplane/internal/cli/ui/mirror"
)

// pageRows is how many rows the browser is given at once, however many there are.
const pageRows = 50

// Query chooses a page of a table. What is empty or unknown means volumes, by name, from the start.
type Query struct {
	// Kind is "volume", "snapshot" or "backup".
	Kind string
	// Search is words that must all match. node:NAME, class:NAME and namespace:NAME match exactly, and others any part.
	Search string
	// Sort is a column, with "-" in front for the greatest first.
	Sort string
	// Page counts from 1.
	Page int
}

// Table is one page of the volumes, snapshots or backups that match a search.
type Table struct {
	Kind string `json:"kind"`
	// Matches counts the rows of each kind that match, and Total those of this kind that exist.
	Matches map[string]int `json:"matches"`
	Total   int            `json:"total"`
	// Size sums the matches of this kind.
	Size  int64 `json:"size"`
	Page  int   `json:"page"`
	Pages int   `json:"pages"`
	Rows  []Row `json:"rows"`
}

// NewTable searches, sorts and pages.
func NewTable(s *mirror.State, q Query) Table {
	t := Table{Kind: kindVolume, Matches: map[string]int{kindVolume: 0, kindSnapshot: 0, kindBackup: 0}}
	if _, known := t.Matches[q.Kind]; known {
		t.Kind = q.Kind
	}
	words := strings.Fields(strings.ToLower(q.Search))
	var found []*Row
	add := func(r Row) {
		matches := r.matches(words)
		if matches {
			t.Matches[r.Kind]++
		}
		if r.Kind != t.Kind {
			return
		}
		if t.Total++; matches {
			found = append(found, new(r))
			t.Size += r.Size
		}
	}
	snapshots, backups := map[string]int{}, map[string]int{}
	for _, snapshot := range s.Snapshots.Items {
		snapshots[snapshot.GetSourceVolumeId()]++
		add(snapshotRow(s, snapshot))
	}
	for _, backup := range s.Backups.Items {
		backups[backup.GetVolumeId()]++
		add(backupRow(s, backup))
	}
	for id, v := range s.Volumes.Items {
		r := volumeRow(v)
		r.Snapshots, r.Backups = snapshots[id], backups[id]
		add(r)
	}
	slices.SortFunc(found, order(q.Sort))
	t.Pages = max((len(found)+pageRows-1)/pageRows, 1)
	t.Page = min(max(q.Page, 1), t.Pages)
	t.Rows = each(first(found[(t.Page-1)*pageRows:], pageRows), func(r *Row) Row { return *r })
	return t
}

func (r *Row) matches(words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !r.has(word) })
}

func (r *Row) has(word string) bool {
	if field, value, exact := strings.Cut(word, ":"); exact {
		switch field {
		case "node":
			return strings.EqualFold(r.Node, value)
		case "class":
			return strings.EqualFold(r.Class, value)
		case "namespace":
			return strings.EqualFold(r.Namespace, value)
		}
	}
	contains := func(text string) bool { return strings.Contains(strings.ToLower(text), word) }
	for key, value := range r.labels {
		if contains(key + "=" + value) {
			return true
		}
	}
	// An id is random letters, in which a short word would be found by chance.
	return r.ID == word || slices.ContainsFunc([]string{r.Name, r.Claim, r.Node, r.Class, r.Store, r.Source, r.State.Text}, contains)
}

// order returns the comparison for a Query's Sort. Rows that tie go by name, so that they keep their places.
func order(sort string) func(a, b *Row) int {
	column, descending := strings.CutPrefix(sort, "-")
	compare := comparison(column)
	return func(a, b *Row) int {
		switch result := compare(a, b); {
		case result == 0:
			return byName(a, b)
		case descending:
			return -result
		default:
			return result
		}
	}
}

func comparison(column string) func(a, b *Row) int {
	names := func(of func(*Row) string) func(a, b *Row) int {
		return func(a, b *Row) int { return compareNames(of(a), of(b)) }
	}
	numbers := func(of func(*Row) int64) func(a, b *Row) int {
		return func(a, b *Row) int { return cmp.Compare(of(a), of(b)) }
	}
	switch column {
	case "state":
		return numbers(func(r *Row) int64 { return int64(slices.Index([]Tone{Good, Idle, Busy, Warn, Bad}, r.State.Tone)) })
	case "node":
		return names(func(r *Row) string { return r.Node })
	case "class":
		return names(func(r *Row) string { return r.Class })
	case "store":
		return names(func(r *Row) string { return r.Store })
	case "source":
		return names(func(r *Row) string { return r.Source })
	case "size":
		return numbers(func(r *Row) int64 { return r.Size })
	case "used":
		return numbers(func(r *Row) int64 { return figure(r.Used) })
	case "exclusive":
		return numbers(func(r *Row) int64 { return figure(r.Exclusive) })
	case "files":
		return func(a, b *Row) int { return cmp.Compare(a.Files.fraction(), b.Files.fraction()) }
	case "snapshots":
		return numbers(func(r *Row) int64 { return int64(r.Snapshots) })
	case "backups":
		return numbers(func(r *Row) int64 { return int64(r.Backups) })
	case "age":
		return numbers(func(r *Row) int64 { return -r.Created })
	}
	return byName
}

// figure puts what is not known below zero.
func figure(bytes *int64) int64 {
	if bytes == nil {
		return -1
	}
	return *bytes
}
