package client

import (
	"cmp"
	"context"
	"io"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/change"
	"example.com/sluice/internal/tree/codec"
	"example.com/sluice/internal/wire"
)

// CopyOut copies a file or directory from a sandbox to the local disk, by the rules
// of sluice cp. Nothing appears at dst until all of it has arrived and is verified.
func (c *Client) CopyOut(ctx context.Context, src Remote, dst string, opts Options) (copywork.Receipt, error) {
	if err := opts.check("CopyOut"); err != nil {
		return copywork.Receipt{}, err
	}
	req, name, err := requestOut(src, opts)
	if err != nil {
		return copywork.Receipt{}, err
	}
	return c.copyOut(ctx, src.Sandbox, req, name, dst, opts)
}

// Collect fetches the regular files below src, or /outputs if its Path is empty, into
// the local directory dst. What the guest has made unreadable, src itself
// included, is a skip and not a failure.
func (c *Client) Collect(ctx context.Context, src Remote, dst string, opts Options) (copywork.Receipt, error) {
	if err := opts.check("Collect"); err != nil {
		return copywork.Receipt{}, err
	}
	src.Path = cmp.Or(src.Path, "/outputs") + "/."
	req, name, err := requestOut(src, opts)
	if err != nil {
		return copywork.Receipt{}, err
	}
	req.Selection.Format = copywork.FormatTar
	req.Selection.RegularOnly = true
	req.Selection.BestEffort = true
	return c.copyOut(ctx, src.Sandbox, req, name, dst, opts)
}

// requestOut returns the request for a copy out, and the name that the source will have at its destination.
func requestOut(src Remote, opts Options) (req copywork.Request, name copywork.Name, err error) {
	from, pathErr := src.parse()
	sel, selErr := opts.selection()
	sel.Directory = from.directory
	req = copywork.Request{
		Kind:      copywork.KindOut,
		Path:      from.Path,
		Selection: sel,
		Contents:  from.contents && !from.IsRoot(),
	}
	return req, from.name(), cmp.Or(pathErr, selErr)
}

func (c *Client) copyOut(
	ctx context.Context,
	sandbox string,
	req copywork.Request,
	name copywork.Name,
	dst string,
	opts Options,
) (copywork.Receipt, error) {
	if opts.Detach {
		// The hub serves the output as it was sent, and whoever fetches it may have only curl and tar.
		// So it is compressed only on demand.
		if opts.Compress != copywork.CompressAlways {
			req.Selection.Compress = copywork.CompressNever
		}
		return c.submitAndRead(ctx, wire.Submission{Sandbox: sandbox, Request: req}, opts, consumer{})
	}
	if opts.ID != "" {
		opts.Keep = cmp.Or(opts.Keep, time.Hour)
	}
	return c.copyToDisk(ctx, dst, name, opts, func(to consumer) (copywork.Receipt, error) {
		return c.submitAndRead(ctx, wire.Submission{Sandbox: sandbox, Request: req}, opts, to)
	})
}

// copyToDisk stages the output that get delivers, and publishes it at dst.
func (c *Client) copyToDisk(
	ctx context.Context,
	dst string,
	name copywork.Name,
	opts Options,
	get func(consumer) (copywork.Receipt, error),
) (copywork.Receipt, error) {
	target, err := c.openTarget(dst, opts)
	if err != nil {
		return copywork.Receipt{}, err
	}
	defer target.Root.Close()
	placement := opts.placement(target.directory)
	placement.Name = name
	return target.receive(ctx, func(job tree.Job, shape copywork.Shape, in io.Reader) (*change.Staged, error) {
		job.Progress = opts.counter(shape.Size)
		return change.Stage(ctx, target.Volume, job, target.path, placement, shape, in)
	}, get)
}

type stager func(tree.Job, copywork.Shape, io.Reader) (*change.Staged, error)

// receive stages the output that get delivers, and publishes it in the target once all of it has been verified.
func (target localTarget) receive(
	ctx context.Context,
	stage stager,
	get func(consumer) (copywork.Receipt, error),
) (copywork.Receipt, error) {
	var local copywork.Receipt
	var staged *change.Staged
	r, err := get(consumer{consume: func(shape copywork.Shape, in io.Reader) (err error) {
		local = copywork.Receipt{}
		staged, err = stage(tree.Job{ID: secret.NewID(), Receipt: &local}, shape, in)
		return err
	}})
	if staged == nil {
		r.Files = 0
		r.Bytes = 0
		r.Deleted = 0 // Nothing has reached the local disk.
		return r, err
	}
	var plan change.Plan
	if err == nil {
		plan, err = staged.Plan(ctx)
	}
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		staged.Discard()
		local = copywork.Receipt{}
	} else {
		staged.Close()
		err = change.Publish(target.Volume, plan, &local, false)
		finishErr := change.Finish(target.Volume, plan, err == nil)
		err = cmp.Or(err, finishErr)
	}
	// The receipt that the caller gets describes the caller's own disk.
	r.Files = local.Files
	r.Bytes = local.Bytes
	r.Deleted = local.Deleted
	r.AddSkips(local.SkippedTotal, local.Skipped...)
	r.End(typed(ctx, err))
	return r, r.Err()
}

// ReadFile copies the file src to w. After an error, w may have part of it. It is the same as Read, unless it is given
// an option that needs a durable copy: ID, Detach, Keep, a pattern, or CompressAlways.
func (c *Client) ReadFile(ctx context.Context, src Remote, w io.Writer, opts Options) (copywork.Receipt, error) {
	if err := opts.checkRead("ReadFile", w); err != nil {
		return copywork.Receipt{}, err
	}
	hasPatterns := len(opts.Include)+len(opts.Exclude) > 0
	isKept := opts.ID != "" || opts.Detach || opts.Keep != 0
	if hasPatterns || isKept || opts.Compress == copywork.CompressAlways {
		return c.readCopy(ctx, src, copywork.FormatFile, w, opts)
	}
	if _, err := opts.selection(); err != nil {
		return copywork.Receipt{}, err
	}
	read, err := c.Read(ctx, src, w, ReadOptions{FollowLinks: opts.FollowLinks, Progress: opts.Progress})
	return read.Receipt, err
}

// ReadArchive writes a plain tar of src to w, with the source's own name on top
// unless its path ends in "/.". After an error, w may have part of it.
func (c *Client) ReadArchive(ctx context.Context, src Remote, w io.Writer, opts Options) (copywork.Receipt, error) {
	if err := opts.checkRead("ReadArchive", w); err != nil {
		return copywork.Receipt{}, err
	}
	return c.readCopy(ctx, src, copywork.FormatTar, w, opts)
}

func (c *Client) readCopy(
	ctx context.Context,
	src Remote,
	format copywork.Format,
	w io.Writer,
	opts Options,
) (copywork.Receipt, error) {
	req, name, err := requestOut(src, opts)
	if err != nil {
		return copywork.Receipt{}, err
	}
	req.Selection.Format = format
	req.Selection.Named = format == copywork.FormatTar && !name.IsZero()
	if format == copywork.FormatTar && opts.Compress != copywork.CompressAlways {
		req.Selection.Compress = copywork.CompressNever // so that the receipt's digest is that of w's bytes
	}
	return c.submitAndRead(ctx, wire.Submission{Sandbox: src.Sandbox, Request: req}, opts, writeTo(w, opts))
}

func writeTo(w io.Writer, opts Options) consumer {
	return consumer{once: true, consume: func(shape copywork.Shape, in io.Reader) error {
		plain, err := codec.Decompress(in, shape)
		if err != nil {
			return err
		}
		defer plain.Close()
		_, err = io.CopyBuffer(countingWriter{w, opts.counter(shape.Size)}, plain, make([]byte, 128<<10))
		return err
	}}
}

// Fetch gets the output of a detached copy out, waiting for it if need be, and
// places it at dst as CopyOut would have.
func (c *Client) Fetch(ctx context.Context, id, dst string, opts Options) (copywork.Receipt, error) {
	r, err := c.fetchable(ctx, id, copywork.KindOut)
	if err != nil {
		return r, err
	}
	if err := opts.checkFetch("Fetch", r); err != nil {
		return copywork.Receipt{}, err
	}
	from, err := Remote{Path: r.Path}.parse()
	if err != nil {
		return r, err
	}
	return c.copyToDisk(ctx, dst, from.name(), opts, func(to consumer) (copywork.Receipt, error) {
		return c.fetchKept(ctx, r, to, opts)
	})
}

// fetchKept applies Strict to what the sender skipped, which may not have been strict itself.
func (c *Client) fetchKept(
	ctx context.Context,
	r copywork.Receipt,
	to consumer,
	opts Options,
) (_ copywork.Receipt, err error) {
	if opts.Strict {
		if r, err = c.Wait(ctx, r.ID); err != nil {
			return r, err
		}
		if skip := firstSkip(r); skip != nil {
			return r, skip.WithRemedy("The copy was made without that entry. To accept that, fetch the copy without --strict.")
		}
	}
	r, _, err = c.fetch(ctx, r, to)
	return r, err
}

// firstSkip returns the error with which a strict work would have failed, or nil if nothing was skipped.
func firstSkip(r copywork.Receipt) *copywork.Error {
	if len(r.Skipped) == 0 {
		return nil
	}
	return copywork.Errorf(r.Skipped[0].Reason, "%s", r.Skipped[0].Detail)
}

// FetchTo writes the output of a detached copy out to w: a file's bytes, or a tar
// of a directory's contents.
func (c *Client) FetchTo(ctx context.Context, id string, w io.Writer, opts Options) (copywork.Receipt, error) {
	r, err := c.fetchable(ctx, id, copywork.KindOut)
	if err != nil {
		return r, err
	}
	if err := opts.checkFetch("FetchTo", r); err != nil {
		return copywork.Receipt{}, err
	}
	return c.fetchKept(ctx, r, writeTo(w, opts), opts)
}

func (c *Client) fetchable(ctx context.Context, id string, kind copywork.Kind) (copywork.Receipt, error) {
	r, err := c.Work(ctx, id)
	if err == nil && r.Kind != kind {
		return copywork.Receipt{}, copywork.Errorf(copywork.InvalidRequest,
			"work %s is not a %s, so its output cannot be fetched in this way", id,
			map[copywork.Kind]string{copywork.KindOut: "copy out", copywork.KindExec: "command"}[kind])
	}
	return r, cmp.Or(err, lacksOutput(r))
}
