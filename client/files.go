package client

import (
	"cmp"
	"context"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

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
	return c.submitAndWait(ctx, wire.Submission{Sandbox: subject.Sandbox, Request: copywork.Request{
		Kind: kind, Path: path.Path, To: to.Path, Recursive: opts.Recursive,
		Selection: copywork.Selection{Directory: path.directory}, Placement: opts.placement(to.directory),
	}}, opts)
}
