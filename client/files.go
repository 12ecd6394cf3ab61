package client

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

// Stat describes one path. For a symlink, it describes the link.
func (c *Client) Stat(ctx context.Context, path Remote) (entry copywork.Entry, err error) {
	_, err = c.entries(ctx, copywork.KindStat, path, Options{}, func(e copywork.Entry) error {
		entry = e
		return nil
	})
	if err == nil && entry.Path == "" {
		err = errBadListing
	}
	return entry, err
}

// List calls visit for each entry of a directory, in order of name, and with
// Recursive for all below. An error from visit ends the listing, and is returned as
// it is. The receipt lists the directories that could not be read; with Strict, the first of them is the error.
func (c *Client) List(
	ctx context.Context,
	dir Remote,
	opts Options,
	visit func(copywork.Entry) error,
) (copywork.Receipt, error) {
	if err := opts.check("List"); err != nil {
		return copywork.Receipt{}, err
	}
	var stopped error
	r, err := c.entries(ctx, copywork.KindList, dir, Options{Recursive: opts.Recursive}, func(e copywork.Entry) error {
		stopped = visit(e)
		return stopped
	})
	if skip := firstSkip(r); skip != nil && err == nil && opts.Strict {
		r.End(skip.WithRemedy("The listing is incomplete. List without Strict to accept that."))
		err = r.Err()
	}
	return r, cmp.Or(stopped, err)
}

func (c *Client) entries(
	ctx context.Context,
	kind copywork.Kind,
	remote Remote,
	opts Options,
	visit func(copywork.Entry) error,
) (copywork.Receipt, error) {
	path, err := remote.parse()
	if err != nil {
		return copywork.Receipt{}, err
	}
	req := copywork.Request{
		Kind:      kind,
		Path:      path.Path,
		Recursive: opts.Recursive,
		Selection: copywork.Selection{Directory: path.directory},
	}
	return c.submitAndRead(
		ctx,
		wire.Submission{Sandbox: remote.Sandbox, Request: req},
		opts,
		consumer{once: true, consume: func(_ copywork.Shape, in io.Reader) error {
			lines := bufio.NewScanner(in)
			lines.Buffer(nil, 128<<10)
			for lines.Scan() {
				var entry copywork.Entry
				if json.Unmarshal(lines.Bytes(), &entry) != nil {
					return errBadListing
				}
				if err := visit(entry); err != nil {
					return err
				}
			}
			if errors.Is(lines.Err(), bufio.ErrTooLong) {
				return errBadListing
			}
			return lines.Err()
		}},
	)
}

var errBadListing = copywork.Errorf(copywork.Internal, "the provider sent a malformed listing")

// Remove removes a file or a symlink, and with Recursive a directory, in one step.
func (c *Client) Remove(ctx context.Context, path Remote, opts Options) (copywork.Receipt, error) {
	if err := opts.check("Remove"); err != nil {
		return copywork.Receipt{}, err
	}
	return c.edit(ctx, copywork.KindRemove, path, "", opts)
}

// Mkdir makes a directory and its missing parents. It is fine if it exists.
func (c *Client) Mkdir(ctx context.Context, path Remote, opts Options) (copywork.Receipt, error) {
	if err := opts.check("Mkdir"); err != nil {
		return copywork.Receipt{}, err
	}
	return c.edit(ctx, copywork.KindMkdir, path, "", opts)
}

// Move gives src the path to in the same sandbox, or moves it inside to if that is
// a directory. Missing parents are made.
func (c *Client) Move(ctx context.Context, src Remote, to string, opts Options) (copywork.Receipt, error) {
	if err := opts.check("Move"); err != nil {
		return copywork.Receipt{}, err
	}
	return c.edit(ctx, copywork.KindMove, src, to, opts)
}

func (c *Client) edit(
	ctx context.Context,
	kind copywork.Kind,
	subject Remote,
	newPath string,
	opts Options,
) (copywork.Receipt, error) {
	path, pathErr := subject.parse()
	to, toErr := Remote{Path: newPath}.parse()
	if err := cmp.Or(pathErr, toErr); err != nil {
		return copywork.Receipt{}, err
	}
	if kind != copywork.KindMkdir && path.contents && !path.IsRoot() {
		return copywork.Receipt{}, wire.ErrContents
	}
	r, _, err := c.submit(ctx, wire.Submission{Sandbox: subject.Sandbox, Request: copywork.Request{
		Kind: kind, Path: path.Path, To: to.Path, Recursive: opts.Recursive,
		Selection: copywork.Selection{Directory: path.directory}, Placement: opts.placement(to.directory),
	}}, opts)
	if err != nil {
		return r, err
	}
	return c.awaitReceipt(ctx, r)
}
