package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/cmd/internal/cli"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

// outputMode says what a terminal gets of a guest's control characters.
type outputMode int

const (
	escaped outputMode = iota
	// verbatim is only for a command that has a terminal of its own, which the user has asked for.
	verbatim
)

// commandOutput is where a command's output is shown.
type commandOutput struct {
	stdout, stderr io.Writer
	onGap          func(copywork.Gap)
}

// showOutput calls run, and shows the output that it produces. If the reader of that output leaves, as head does, the
// error is the status of a program that SIGPIPE has ended.
func showOutput(
	cmd *cobra.Command, mode outputMode, run func(commandOutput) (copywork.Receipt, error),
) (copywork.Receipt, error) {
	stdout, flushOut := guestOutput(cmd.Context(), os.Stdout)
	stderr, flushErr := guestOutput(cmd.Context(), os.Stderr)
	if mode == verbatim && isTerminal(os.Stdout) {
		stdout = os.Stdout
	}
	flushJSON := func() error { return nil }
	onGap := warnOfGap
	if cli.JSON(cmd) {
		emit := func(out wire.Output) error { return cli.PrintJSON(os.Stdout, out) }
		stdout, stderr, flushJSON = wire.OutputStreams(emit)
		onGap = func(gap copywork.Gap) { _ = emit(wire.Output{Gap: &gap}) } // If this fails, so does the next line.
	}
	// The command in the sandbox must end with the reader too, and not only this process.
	signal.Ignore(syscall.SIGPIPE)
	var unread atomic.Bool
	r, err := run(commandOutput{pipeWatch{stdout, &unread}, pipeWatch{stderr, &unread}, onGap})
	if unread.Load() {
		return r, errNoReader
	}
	return r, errors.Join(err, flushJSON(), flushOut(), flushErr())
}

// signalExitBase plus the number of a signal is the exit code of a program that the signal has ended.
const signalExitBase = 128

const errNoReader = cli.Status(signalExitBase + int(syscall.SIGPIPE))

// relay shows a command's output and how it ended, and passes its exit code on.
func relay(cmd *cobra.Command, mode outputMode, run func(commandOutput) (copywork.Receipt, error)) error {
	r, err := showOutput(cmd, mode, run)
	switch {
	case errors.Is(err, errNoReader):
		return err
	case errors.Is(err, client.ErrDetach):
		note("detached; the command goes on. `sluice attach %s` returns to it.", r.ID)
		return conclude(cmd, r, nil)
	}
	if err := conclude(cmd, r, err); err != nil {
		return err
	}
	return exitAs(r)
}

func warnOfGap(gap copywork.Gap) {
	if gap.Bytes == 0 {
		note("the output from here on is lost, because the agent was restarted while the command ran")
	} else {
		note("%s of output are no longer kept (buffer_bytes)", size(gap.Bytes))
	}
}

// pipeWatch notes that a pipe has lost its reader.
type pipeWatch struct {
	io.Writer
	broken *atomic.Bool
}

func (w pipeWatch) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		w.broken.Store(true)
	}
	return n, err
}

// exitAs prints any notes on how a command ended, and passes its exit code on.
func exitAs(r copywork.Receipt) error {
	if r.Exit == nil {
		return nil
	}
	for _, text := range exitNotes(*r.Exit) {
		note("%s", text)
	}
	return cli.Status(r.Exit.Code)
}

func exitNotes(e copywork.Exit) (notes []string) {
	if e.Message != "" {
		notes = append(notes, e.Message)
	} else if e.Cause != "" {
		notes = append(notes, fmt.Sprintf("what ended the command: %s %s", e.Cause, e.Signal))
	}
	const cut = " was cut at the agent's limit (max_output_bytes); write large results to a file, and collect it"
	if e.StdoutCut {
		notes = append(notes, "stdout"+cut)
	}
	if e.StderrCut {
		notes = append(notes, "stderr"+cut)
	}
	return notes
}
