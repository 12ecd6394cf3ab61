package client

import (
	"cmp"
	"context"
	"io"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/pack"
	"example.com/sluice/internal/wire"
)

// CopyIn copies local files and directories into a sandbox, as one work, by the
// rules of sluice cp. With several sources, dst is a directory.
func (c *Client) CopyIn(ctx context.Context, sources []string, dst Remote, opts Options) (copywork.Receipt, error) {
	if err := opts.check("CopyIn"); err != nil {
		return copywork.Receipt{}, err
	}
	return c.copyIn(ctx, sources, dst, opts, false)
}

// Stage puts local files into the directory dst, or /inputs if its Path is empty,
// under their base names. If the directory has to be made, it gets mode 0700.
func (c *Client) Stage(ctx context.Context, sources []string, dst Remote, opts Options) (copywork.Receipt, error) {
	if err := opts.check("Stage"); err != nil {
		return copywork.Receipt{}, err
	}
	dst.Path = cmp.Or(dst.Path, "/inputs")
	return c.copyIn(ctx, sources, dst, opts, true)
}

func (c *Client) copyIn(
	ctx context.Context,
	paths []string,
	dst Remote,
	opts Options,
	stage bool,
) (copywork.Receipt, error) {
	to, pathErr := dst.parse()
	sel, selErr := opts.selection()
	if err := cmp.Or(pathErr, selErr); err != nil {
		return copywork.Receipt{}, err
	}
	if len(paths) == 0 || len(paths) > 1 && opts.Replace && !stage {
		return copywork.Receipt{}, copywork.Errorf(copywork.InvalidRequest,
			"a copy needs a source, and only one if it replaces a directory")
	}
	sources, err := c.openSources(paths)
	if err != nil {
		return copywork.Receipt{}, err
	}
	defer sources.close()
	req := copywork.Request{
		Kind:      copywork.KindIn,
		Path:      to.Path,
		Placement: opts.placement(to.directory || stage || len(paths) > 1),
	}
	req.Placement.Private = stage
	// A single source is sent without its name, so that the receiver can give it another name. Stage does that only
	// for a file, and not with Replace, which must swap the whole destination folder.
	first := &sources.items[0]
	stagesOneFile := !first.Path.IsRoot() && !opts.Replace
	if len(paths) == 1 && (!stage || stagesOneFile) {
		req.Placement.Name = first.Name
		first.Name = copywork.Name{}
	} else {
		sel.Format = copywork.FormatTar
	}
	submission := wire.Submission{Sandbox: dst.Sandbox, Request: req, Source: opts.sourceDigest(paths...)}
	return c.uploadSources(submission, sel, sources, opts).run(ctx)
}

// uploadSources returns the upload of local files and directories.
func (c *Client) uploadSources(s wire.Submission, sel copywork.Selection, sources *localSources, opts Options) *upload {
	u := &upload{Client: c, submission: s, opts: opts}
	u.produce = func(ctx context.Context, w *blob.Writer, tally *copywork.Receipt) error {
		src, err := pack.Open(ctx, sel, sources.items...)
		if err != nil {
			return err
		}
		defer src.Close()
		w.Describe(src.Shape)
		return src.Send(ctx, tree.Job{Receipt: tally, Progress: opts.counter(src.Shape.Size)}, w)
	}
	return u
}

// WriteFile copies r to the file dst. If r cannot seek, the upload can resume after a broken connection only if less
// than 32 MiB was lost. In that case a Read that is under way when the copy fails may return after WriteFile has.
func (c *Client) WriteFile(ctx context.Context, dst Remote, r io.Reader, opts Options) (copywork.Receipt, error) {
	if err := opts.check("WriteFile"); err != nil {
		return copywork.Receipt{}, err
	}
	return c.write(ctx, dst, r, copywork.Shape{Format: copywork.FormatFile, Mode: opts.Mode}, opts)
}

// WriteArchive unpacks the tar in r, which may be gzip or zstd, inside the
// directory dst. It treats r as WriteFile does.
func (c *Client) WriteArchive(ctx context.Context, dst Remote, r io.Reader, opts Options) (copywork.Receipt, error) {
	if err := opts.check("WriteArchive"); err != nil {
		return copywork.Receipt{}, err
	}
	return c.write(ctx, dst, r, copywork.Shape{Format: copywork.FormatTar}, opts)
}

func (c *Client) write(
	ctx context.Context,
	dst Remote,
	r io.Reader,
	shape copywork.Shape,
	opts Options,
) (copywork.Receipt, error) {
	to, err := dst.parse()
	if err != nil {
		return copywork.Receipt{}, err
	}
	req := copywork.Request{Kind: copywork.KindIn, Path: to.Path, Placement: opts.placement(to.directory)}
	return c.uploadStream(wire.Submission{Sandbox: dst.Sandbox, Request: req}, r, shape, opts).run(ctx)
}

// uploadStream returns the upload of the bytes in r.
func (c *Client) uploadStream(s wire.Submission, r io.Reader, shape copywork.Shape, opts Options) *upload {
	rewind := rewinder(r)
	u := &upload{Client: c, submission: s, opts: opts, once: rewind == nil}
	u.produce = func(ctx context.Context, w *blob.Writer, _ *copywork.Receipt) error {
		w.Describe(shape)
		if rewind == nil {
			return copyUntil(ctx, countingWriter{w, opts.counter(0)}, r)
		}
		if err := rewind(); err != nil {
			return err
		}
		_, err := io.Copy(countingWriter{w, opts.counter(0)}, r)
		return err
	}
	return u
}

// rewinder returns a function that seeks r back to its current position, or nil if r cannot seek.
func rewinder(r io.Reader) func() error {
	seeker, ok := r.(io.Seeker)
	if !ok {
		return nil
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return func() error {
		_, err := seeker.Seek(start, io.SeekStart)
		return err
	}
}

// copyUntil is like io.Copy, but returns when ctx ends, even while a read of r is blocked.
func copyUntil(ctx context.Context, w io.Writer, r io.Reader) error {
	from, to := io.Pipe()
	defer from.Close()
	defer context.AfterFunc(ctx, func() { _ = to.CloseWithError(context.Cause(ctx)) })()
	go func() {
		_, err := io.Copy(to, r)
		_ = to.CloseWithError(err)
	}()
	_, err := io.Copy(w, from)
	// A Ctrl-C also ends the program that feeds a pipe, which looks like a clean end.
	return cmp.Or(context.Cause(ctx), err)
}

// countingWriter calls add, if it is set, with the size of each write.
type countingWriter struct {
	w   io.Writer
	add func(int64)
}

func (c countingWriter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	if c.add != nil {
		c.add(int64(n))
	}
	return n, err
}
