package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
)

// transfer runs a copy with a progress bar, and prints how it went.
func (f *workFlags) transfer(cmd *cobra.Command, run func(client.Options) (copywork.Receipt, error)) error {
	began := time.Now()
	r, err := f.withProgress(run)
	if err := conclude(cmd, r, err); err != nil || cli.JSON(cmd) {
		return err
	}
	if f.Detach {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), r.ID)
		return err
	}
	err = printChanges(cmd.OutOrStdout(), r.Changes)
	if !f.quiet {
		fmt.Fprintln(os.Stderr, f.summary(r, time.Since(began)))
	}
	return err
}

// withProgress calls run with the options that the flags give. At a terminal, it shows a progress bar meanwhile.
func (f *workFlags) withProgress(run func(client.Options) (copywork.Receipt, error)) (copywork.Receipt, error) {
	opts, err := f.options()
	if err != nil {
		return copywork.Receipt{}, err
	}
	if opts.Progress != nil {
		bar.start()
	}
	defer bar.clear()
	return run(opts)
}

// options returns the client's options for a copy that draws its progress at a terminal.
func (f *workFlags) options() (client.Options, error) {
	err := f.readPatterns()
	opts := f.Options
	if !f.quiet && isTerminal(os.Stderr) {
		opts.Progress = bar.update
	}
	return opts, err
}

func (f *workFlags) summary(r copywork.Receipt, took time.Duration) string {
	if f.DryRun {
		return f.outcome(r) + "."
	}
	return fmt.Sprintf("%s in %s.", f.outcome(r), took.Round(time.Millisecond))
}

// outcome says what a copy or a sync has done.
func (f *workFlags) outcome(r copywork.Receipt) string {
	copied := "Copied"
	deleted := "deleted"
	direction := "from"
	if f.DryRun {
		copied, deleted = "Would copy", "delete"
	}
	if r.Kind.Writes() {
		direction = "to"
	}
	text := fmt.Sprintf("%s %s %s %s", copied, amount(r), direction, subject(r))
	if f.Delete {
		text += fmt.Sprintf(" and %s %s", deleted, entries(r.Deleted))
	}
	return text
}

func entries(n int64) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), "entry", "entries")
}

// conclude warns of a work's skips and, with --json, prints its receipt. It returns err.
func conclude(cmd *cobra.Command, r copywork.Receipt, err error) error {
	warnOfReceipt(r)
	if !cli.JSON(cmd) || r.ID == "" {
		return err
	}
	if err != nil && r.Error == nil {
		r.Error = copywork.AsError(err) // The client has failed, although the work has not.
	}
	return errors.Join(cli.Shown(err), cli.PrintJSON(cmd.OutOrStdout(), r))
}

func warnOfReceipt(r copywork.Receipt) {
	warnOfSkips(r)
	if r.Warning != "" {
		warn("%s", r.Warning)
	}
}

func warnOfSkips(r copywork.Receipt) {
	for _, s := range r.Skipped {
		fmt.Fprintln(os.Stderr, copywork.Printable(fmt.Sprintf("sluice: skipped: %s [%s]", s.Detail, s.Reason)))
	}
	if more := r.SkippedTotal - int64(len(r.Skipped)); more > 0 {
		fmt.Fprintf(os.Stderr, "sluice: skipped %d more\n", more)
	}
}

func subject(r copywork.Receipt) string {
	if r.Kind == copywork.KindBundle {
		return copywork.Printable("the bundle " + r.ID)
	}
	return copywork.Printable(r.Sandbox + ":" + r.Path)
}

func amount(r copywork.Receipt) string {
	return fmt.Sprintf("%s %s (%s)", humanize.Comma(r.Files), english.PluralWord(int(r.Files), "file", ""), size(r.Bytes))
}

func size(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
