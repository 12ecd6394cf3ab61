package client

import (
	"cmp"
	"context"
	"io"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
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
	// Stdout and Stderr get the output as it comes, or discard it if nil.
	Stdout, Stderr io.Writer
}

// Exec runs a command at most once, with dir as its working directory. A command that fails is not an error of Exec:
// the receipt's Exit says how it ended. With Detach, Exec returns once the command is certain to run before any later
// work in its sandbox, and FetchOutput gets its output.
func (c *Client) Exec(ctx context.Context, dir Remote, cmd Command, opts Options) (copywork.Receipt, error) {
	if err := opts.check("Exec"); err != nil {
		return copywork.Receipt{}, err
	}
	path, err := dir.parse()
	req := copywork.Request{
		Kind:    copywork.KindExec,
		Path:    path.Path,
		Command: &copywork.Command{Args: cmd.Args, Env: cmd.Env, Timeout: cmd.Timeout},
	}
	if err == nil {
		err = req.Check() // Check before encoding, because JSON would change text that is not UTF-8.
	}
	if err != nil {
		return copywork.Receipt{}, err
	}
	if opts.ID != "" {
		opts.Keep = cmp.Or(opts.Keep, time.Hour)
	}
	return c.submitAndRead(
		ctx,
		wire.Submission{Sandbox: dir.Sandbox, Request: req, Env: cmd.Env},
		opts,
		unframeTo(cmd.Stdout, cmd.Stderr),
	)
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
	orDiscard := func(w io.Writer) io.Writer {
		if w == nil {
			return io.Discard
		}
		return w
	}
	return consumer{once: true, consume: func(_ copywork.Shape, in io.Reader) error {
		return blob.Unframe(in, orDiscard(stdout), orDiscard(stderr))
	}}
}
