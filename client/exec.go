package client

import (
	"cmp"
	"context"
	"io"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/streams"
	"example.com/sluice/internal/wire"
)

// Command is a program to run in a container.
type Command struct {
	// Args is the program and its arguments. No shell sees them.
	Args []string
	// Env holds NAME=VALUE, in addition to the container's own. It is in no log or
	// receipt, and is stored only encrypted to the provider's key.
	Env []string
	// Timeout, if set, ends the command and its children.
	Timeout time.Duration
	// Grace, if set, makes a cancel or a timeout send SIGTERM first, and SIGKILL only after this long.
	Grace time.Duration
	// User is USER[:GROUP], in place of the container's user. The source must have exec_any_user = true.
	User string
	// Stdout and Stderr get the output as it comes, or discard it if nil.
	Stdout, Stderr io.Writer

	// Stdin, if set, is streamed to the command, as [Attachment] describes. Its end is the end of the command's input.
	Stdin io.Reader
	// Interactive keeps the command's input open even without Stdin, for those who attach to it later.
	Interactive bool
	// Terminal, if set, gives the command a terminal of this size, and Resizes changes that size.
	Terminal *copywork.TerminalSize
	Resizes  <-chan copywork.TerminalSize
	// Started, if set, is called with the work's id once a command that has Stdin or a Terminal has started.
	Started func(id string)
	// OnGap is that of an [Attachment].
	OnGap func(copywork.Gap)
}

// isProcess reports whether the command's input and output need the live path.
func (c Command) isProcess() bool { return c.Stdin != nil || c.Interactive || c.Terminal != nil }

func (c Command) submission(kind copywork.Kind, dir Remote) (wire.Submission, error) {
	path, err := dir.parse()
	req := copywork.Request{Kind: kind, Path: path.Path, Command: &copywork.Command{
		Args:        c.Args,
		Env:         c.Env,
		Timeout:     c.Timeout,
		Grace:       c.Grace,
		User:        c.User,
		Interactive: c.Interactive || c.Stdin != nil,
		Terminal:    c.Terminal,
	}}
	if err == nil {
		err = req.Check() // Check before encoding, because JSON would change text that is not UTF-8.
	}
	return wire.Submission{Sandbox: dir.Sandbox, Request: req, Env: c.Env}, err
}

// Exec runs a command at most once, with dir as its working directory. A command that fails is not an error of Exec:
// the receipt's Exit says how it ended. With Detach, Exec returns once the command is certain to run before any later
// work in its sandbox, and FetchOutput gets its output.
//
// If Stdin fails with [ErrDetach], Exec moves the command to the background, and returns its receipt with that error.
func (c *Client) Exec(ctx context.Context, dir Remote, cmd Command, opts Options) (copywork.Receipt, error) {
	if err := opts.check("Exec"); err != nil {
		return copywork.Receipt{}, err
	}
	if opts.ID != "" {
		opts.Keep = cmp.Or(opts.Keep, time.Hour)
	}
	if cmd.isProcess() {
		return c.execProcess(ctx, dir, cmd, opts)
	}
	s, err := cmd.submission(copywork.KindExec, dir)
	if err != nil {
		return copywork.Receipt{}, err
	}
	return c.submitAndRead(ctx, s, opts, unframeTo(cmd.Stdout, cmd.Stderr))
}

// FetchOutput writes what a detached command has written, and follows it to its end.
func (c *Client) FetchOutput(ctx context.Context, id string, stdout, stderr io.Writer) (copywork.Receipt, error) {
	r, err := c.fetchable(ctx, id, copywork.KindExec)
	if err == nil {
		r, _, err = c.fetch(ctx, r, unframeTo(stdout, stderr))
	}
	return r, err
}

func unframeTo(stdout, stderr io.Writer) consumer {
	return consumer{once: true, consume: func(_ copywork.Shape, in io.Reader) error {
		return streams.Unframe(in, orDiscard(stdout), orDiscard(stderr))
	}}
}

func orDiscard(w io.Writer) io.Writer {
	if w == nil {
		return io.Discard
	}
	return w
}
