package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
)

// listing prints items as they come: as a table, or with --json as one array.
type listing[T any] struct {
	json    bool
	out     *bufio.Writer
	table   *tabwriter.Writer
	heading string
	row     func(T) []string
	count   int
}

// newListing takes the column names, separated by spaces, or "" for no heading.
func newListing[T any](cmd *cobra.Command, heading string, row func(T) []string) *listing[T] {
	out := bufio.NewWriter(os.Stdout)
	return &listing[T]{json: cli.JSON(cmd), out: out, table: newTable(out), heading: heading, row: row}
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

func writeRow(w io.Writer, cells ...string) error {
	for i, cell := range cells {
		cells[i] = copywork.Printable(cell)
	}
	_, err := fmt.Fprintln(w, strings.Join(cells, "\t"))
	return err
}

func (l *listing[T]) add(item T) error {
	const alignedRows = 5000 // a table holds its rows in memory until it is flushed
	l.count++
	if l.json {
		data, err := cli.MarshalJSON(item)
		before := ",\n"
		if l.count == 1 {
			before = "[\n"
		}
		_, writeErr := l.out.WriteString(before + data)
		return errors.Join(err, writeErr)
	}
	l.head()
	if l.count%alignedRows == 0 {
		_ = l.table.Flush() // l.out keeps any failure
	}
	return writeRow(l.table, l.row(item)...)
}

func (l *listing[T]) head() {
	if l.heading != "" {
		_ = writeRow(l.table, strings.Fields(l.heading)...)
		l.heading = ""
	}
}

// end closes the output, and returns err or its own failure.
func (l *listing[T]) end(err error) error {
	switch {
	case l.json && l.count > 0:
		_, _ = l.out.WriteString("\n]\n")
	case err != nil:
	case l.json:
		_, _ = l.out.WriteString("[]\n")
	default:
		l.head()
	}
	return errors.Join(err, l.table.Flush(), l.out.Flush())
}

func printAll[T any](cmd *cobra.Command, items iter.Seq2[T, error], heading string, row func(T) []string) error {
	l := newListing(cmd, heading, row)
	for item, err := range items {
		if errors.Is(err, copywork.Partial) {
			warn("%v", err)
			break
		}
		if err == nil {
			err = l.add(item)
		}
		if err != nil {
			return l.end(err)
		}
	}
	return l.end(nil)
}

// printOne prints a record as JSON, or else as the given lines of name and value.
// Those without a value are left out.
func printOne[T any](cmd *cobra.Command, record T, fields ...[2]string) error {
	if cli.JSON(cmd) {
		return cli.PrintJSON(os.Stdout, record)
	}
	table := newTable(os.Stdout)
	for _, field := range fields {
		if field[1] != "" {
			_ = writeRow(table, field[:]...) // Flush reports it
		}
	}
	return table.Flush()
}

// printLine prints a record as JSON, or else one line.
func printLine[T any](cmd *cobra.Command, record T, line string) error {
	if cli.JSON(cmd) {
		return cli.PrintJSON(os.Stdout, record)
	}
	return writeRow(os.Stdout, line)
}

func when(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Local().Format(time.DateTime)
}

func yesNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}

func printJSONLines[T any](items iter.Seq2[T, error]) error {
	out := bufio.NewWriter(os.Stdout)
	for item, err := range items {
		if err == nil {
			err = cli.PrintJSON(out, item)
		}
		if err != nil {
			return errors.Join(err, out.Flush())
		}
	}
	return out.Flush()
}
