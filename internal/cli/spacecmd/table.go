// Package spacecmd has the commands that show who holds the space and how fast it goes, and that give it back.
package spacecmd

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lvmplane/lvmplane/internal/cli/command"
	"github.com/lvmplane/lvmplane/internal/cli/render"
	"github.com/lvmplane/lvmplane/internal/cli/view"
)

// cell is one value of a table.
type cell struct {
	// text is what a person reads.
	text string
	// number is nil for a name, and for a figure that is unknown or does not apply.
	number *int64
	// partial marks a sum of which some parts are unknown.
	partial bool
}

func count(n int64) cell { return cell{text: strconv.FormatInt(n, 10), number: &n} }

func size(bytes *int64) cell { return cell{text: view.Bytes(bytes), number: bytes} }

// order is how a column sorts.
type order int

const (
	byName order = iota
	largestFirst
	smallestFirst
)

// column is one column of a table of T. Its title, in any case, is its name for --sort-by, and key its name in a document.
type column[T any] struct {
	title, key string
	order      order
	cell       func(T) cell
}

func nameColumn[T any](title string, name func(T) string) column[T] {
	return column[T]{title, strings.ToLower(title), byName, func(item T) cell { return cell{text: name(item)} }}
}

// layout is how the user wants a table.
type layout struct {
	format             render.Format
	sortBy             string
	reverse, noHeaders bool
}

func (l *layout) addFlags(cmd *cobra.Command, sortBy string, titles []string) {
	command.OutputFlag(cmd, &l.format, "json", "yaml")
	cmd.Flags().StringVar(&l.sortBy, "sort-by", sortBy, "the `column` to sort by")
	command.CompleteFlag(cmd, "sort-by", command.OneOf(titles...))
	cmd.Flags().BoolVar(&l.reverse, "reverse", false, "sort the other way round")
	cmd.Flags().BoolVar(&l.noHeaders, "no-headers", false, "leave out the table's first line")
}

type table[T any] []column[T]

func (t table[T]) titles() (titles []string) {
	for _, c := range t {
		titles = append(titles, strings.ToLower(c.title))
	}
	return titles
}

// sortColumn returns the index of the column that a layout sorts by.
func (t table[T]) sortColumn(l layout) (int, error) {
	i := slices.Index(t.titles(), strings.ToLower(l.sortBy))
	if i < 0 {
		return 0, command.Usagef("--sort-by %q: use one of %s", l.sortBy, strings.Join(t.titles(), ", "))
	}
	return i, nil
}

// rows returns the sorted cells. Items that tie keep their order, and those with no figure come last either way.
func (t table[T]) rows(items []T, by int, reverse bool) [][]cell {
	rows := make([][]cell, len(items))
	for i, item := range items {
		for _, c := range t {
			rows[i] = append(rows[i], c.cell(item))
		}
	}
	direction := 1
	if reverse != (t[by].order == largestFirst) {
		direction = -1
	}
	slices.SortStableFunc(rows, func(x, y []cell) int {
		switch a, b := x[by], y[by]; {
		case t[by].order == byName:
			return direction * cmp.Compare(a.text, b.text)
		case a.number != nil && b.number != nil:
			return direction * cmp.Compare(*a.number, *b.number)
		case a.number != nil:
			return -1
		case b.number != nil:
			return 1
		}
		return 0
	})
	return rows
}

// print writes the table, or a note that there is none of what it lists.
func (t table[T]) print(a *command.App, l layout, what string, items []T) error {
	by, err := t.sortColumn(l)
	if err != nil {
		return err
	}
	rows := t.rows(items, by, l.reverse)
	if l.format.IsDocument() {
		return render.Document(a.Out, l.format, t.document(rows))
	}
	if len(rows) == 0 {
		a.Note("No %s found.", what)
		return nil
	}
	var out render.Table
	if !l.noHeaders {
		out.Add(strings.Fields(strings.ToUpper(strings.Join(t.titles(), " ")))...)
	}
	for _, row := range rows {
		texts := make([]string, len(row))
		for i, c := range row {
			texts[i] = c.text
		}
		out.Add(texts...)
	}
	return out.Flush(a.Out)
}

// document gives null for a figure that is unknown or does not apply, and lists a row's partial sums under "partial".
func (t table[T]) document(rows [][]cell) json.RawMessage {
	items := make([]map[string]json.RawMessage, len(rows))
	for i, row := range rows {
		items[i] = map[string]json.RawMessage{}
		var partial []string
		for j, c := range row {
			if items[i][t[j].key] = encode(c.number); t[j].order == byName {
				items[i][t[j].key] = encode(c.text)
			}
			if c.partial {
				partial = append(partial, t[j].key)
			}
		}
		if partial != nil {
			items[i]["partial"] = encode(partial)
		}
	}
	return encode(map[string]json.RawMessage{"items": encode(items)})
}

func encode[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value) // text, numbers and their lists always have a JSON form
	return data
}
