package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"example.com/sluice/copywork"
)

// toStdout writes a guest's bytes to stdout, and escapes them if stdout is a terminal. Once stdout has such bytes, any
// JSON output goes to stderr instead.
func toStdout(cmd *cobra.Command, write func(io.Writer) error) error {
	out, flush := guestOutput(cmd.Context(), os.Stdout)
	err := errors.Join(write(dataOut{cmd, out}), flush())
	if err == nil {
		cmd.SetOut(os.Stderr)
	}
	return err
}

// fetchToStdout is toStdout for a call that returns a receipt.
func fetchToStdout(cmd *cobra.Command, fetch func(io.Writer) (copywork.Receipt, error)) (copywork.Receipt, error) {
	var r copywork.Receipt
	err := toStdout(cmd, func(w io.Writer) (err error) {
		r, err = fetch(w)
		return err
	})
	return r, err
}

type dataOut struct {
	cmd *cobra.Command
	out io.Writer
}

func (d dataOut) Write(p []byte) (int, error) {
	d.cmd.SetOut(os.Stderr)
	return d.out.Write(p)
}

// guestOutput returns a writer to f. If f is a terminal, the writer escapes control characters.
func guestOutput(ctx context.Context, f *os.File) (_ io.Writer, flush func() error) {
	if !isTerminal(f) {
		return &cancelableWriter{ctx: ctx, out: f}, func() error { return nil }
	}
	from, to := io.Pipe()
	shown := make(chan error, 1)
	go func() { shown <- errors.Join(escape(f, from), from.Close()) }()
	return to, func() error { return errors.Join(to.Close(), <-shown) }
}

// cancelableWriter returns from a blocked write when ctx ends, so that a signal can stop a command whose output nobody
// is reading.
type cancelableWriter struct {
	ctx context.Context
	out io.Writer
	// held is a copy of the bytes, because an abandoned write may still read them after Write has returned.
	held []byte
}

func (w *cancelableWriter) Write(p []byte) (int, error) {
	if w.ctx.Err() != nil {
		return 0, context.Cause(w.ctx)
	}
	w.held = append(w.held[:0], p...)
	written := make(chan error, 1)
	go func() {
		_, err := w.out.Write(w.held)
		written <- err
	}()
	select {
	case err := <-written:
		if err != nil {
			return 0, err
		}
		return len(p), nil
	case <-w.ctx.Done():
		return 0, context.Cause(w.ctx)
	}
}

// escape copies text, and escapes all control characters except tabs and newlines. It flushes its output before it
// waits for more input.
func escape(w io.Writer, r io.Reader) error {
	out := bufio.NewWriter(w)
	runes := bufio.NewScanner(flushing{r, out})
	runes.Split(bufio.ScanRunes)
	for runes.Scan() {
		text := runes.Text()
		if !strings.Contains("\t\n", text) {
			text = copywork.Printable(text)
		}
		if _, err := out.WriteString(text); err != nil {
			return err
		}
	}
	return out.Flush()
}

type flushing struct {
	r   io.Reader
	out *bufio.Writer
}

func (f flushing) Read(p []byte) (int, error) {
	_ = f.out.Flush() // out keeps any failure
	return f.r.Read(p)
}
