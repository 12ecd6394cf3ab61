package client

import (
	"cmp"
	"context"
	"io"
	"runtime"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/change"
	"example.com/sluice/internal/tree/dirsync"
	"example.com/sluice/internal/tree/pack"
	"example.com/sluice/internal/wire"
)

// SyncIn makes the contents of the guest's directory dst match those of the local
// directory src, by the rules of sluice sync. The receipt counts what was sent and deleted.
func (c *Client) SyncIn(ctx context.Context, src string, dst Remote, opts Options) (copywork.Receipt, error) {
	if err := opts.check("SyncIn"); err != nil {
		return copywork.Receipt{}, err
	}
	to, pathErr := dst.parse()
	rules, rulesErr := opts.rules()
	if err := cmp.Or(pathErr, rulesErr); err != nil {
		return copywork.Receipt{}, err
	}
	sources, err := c.openSources([]string{src})
	if err != nil {
		return copywork.Receipt{}, err
	}
	defer sources.close()
	item := pack.Item{Volume: sources.items[0].Volume, Path: sources.items[0].Path}
	sides, err := c.index(
		ctx,
		item.Volume,
		indexRequest(item.Path, rules, true),
		dst.Sandbox,
		indexRequest(to.Path, rules, false),
		opts.FollowLinks,
	)
	if err != nil {
		return sides.conclude(copywork.KindSyncIn, nil, err)
	}
	diff, err := dirsync.Compare(sides.local, sides.guest, rules)
	// With an ID or Detach, the caller needs a work to refer to, even if there is nothing to send.
	if err != nil || opts.DryRun || diff.Empty() && opts.ID == "" && !opts.Detach {
		return sides.conclude(copywork.KindSyncIn, diff, err)
	}
	u := &upload{
		Client: c,
		submission: wire.Submission{
			Sandbox: sides.sandbox(),
			Request: diff.RequestIn(to.Path, opts.placement(true)),
			Source:  opts.sourceDigest(src),
		},
		opts: opts,
	}
	u.produce = func(ctx context.Context, w *blob.Writer, tally *copywork.Receipt) error {
		transfer := diff.Transfer()
		changes, err := transfer.Open(ctx, item)
		if err != nil {
			return err
		}
		defer changes.Close()
		w.Describe(changes.Shape)
		if err := changes.Send(ctx, tree.Job{Receipt: tally, Progress: opts.counter(changes.Shape.Size)}, w); err != nil {
			return err
		}
		return transfer.AddSkips(tally)
	}
	return u.run(ctx)
}

// SyncOut is SyncIn from a guest's directory to a local one. It takes neither an ID nor Detach,
// since what it asks for depends on what the local directory holds at the time.
func (c *Client) SyncOut(ctx context.Context, src Remote, dst string, opts Options) (copywork.Receipt, error) {
	if err := opts.check("SyncOut"); err != nil {
		return copywork.Receipt{}, err
	}
	from, pathErr := src.parse()
	rules, rulesErr := opts.rules()
	if err := cmp.Or(pathErr, rulesErr); err != nil {
		return copywork.Receipt{}, err
	}
	rules.GuardLinks = !opts.UnsafeLinks
	rules.Windows = runtime.GOOS == "windows"
	target, err := c.openTarget(dst, opts)
	if err != nil {
		return copywork.Receipt{}, err
	}
	defer target.Root.Close()
	sides, err := c.index(
		ctx,
		target.Volume,
		indexRequest(target.path, rules, false),
		src.Sandbox,
		indexRequest(from.Path, rules, true),
		opts.FollowLinks,
	)
	if err != nil {
		return sides.conclude(copywork.KindSyncOut, nil, err)
	}
	diff, err := dirsync.Compare(sides.guest, sides.local, rules)
	if err != nil || opts.DryRun || diff.Empty() {
		return sides.conclude(copywork.KindSyncOut, diff, err)
	}
	var transfer *dirsync.Transfer
	stage := func(job tree.Job, shape copywork.Shape, in io.Reader) (*change.Staged, error) {
		transfer = diff.Transfer()
		job.Progress = opts.counter(diff.Receipt.Bytes)
		return transfer.Stage(ctx, target.Volume, job, target.path, opts.placement(true), shape, in)
	}
	return target.receive(ctx, stage, func(to consumer) (copywork.Receipt, error) {
		r, err := c.submitAndRead(
			ctx,
			wire.Submission{Sandbox: sides.sandbox(), Request: diff.RequestOut(from.Path)},
			Options{FollowLinks: opts.FollowLinks},
			to,
		)
		if err != nil {
			return r, err
		}
		return r, transfer.AddSkips(&r)
	})
}

func (o Options) rules() (dirsync.Rules, error) {
	sel, err := o.selection()
	return dirsync.Rules{
		Selection: sel,
		Sync:      copywork.Sync{Checksum: o.Checksum, Delete: o.Delete},
		Update:    o.Update,
		DryRun:    o.DryRun,
	}, err
}

// indexRequest returns the request to list one side of a sync. A destination may be missing, but a source may not.
func indexRequest(path copywork.Path, rules dirsync.Rules, isSource bool) copywork.Request {
	sel := copywork.Selection{
		Include:   rules.Selection.Include,
		Exclude:   rules.Selection.Exclude,
		GitIgnore: rules.Selection.GitIgnore,
		Directory: isSource,
	}
	return copywork.Request{
		Kind:      copywork.KindIndex,
		Path:      path,
		Selection: sel,
		Sync:      copywork.Sync{Checksum: rules.Sync.Checksum},
	}
}

// indexes are the two sides of a sync, and the receipt of the work that made the guest's.
type indexes struct {
	local, guest *dirsync.Index
	receipt      copywork.Receipt
}

// sandbox returns the NAME@PROVIDER that was indexed. The transfer must go there, even if a pool would find the name on
// another provider by then.
func (x indexes) sandbox() string { return x.receipt.Sandbox }

// index lists both sides at once. The first to fail stops the other.
func (c *Client) index(
	ctx context.Context,
	v tree.Volume,
	local copywork.Request,
	sandbox string,
	guest copywork.Request,
	followLinks bool,
) (x indexes, err error) {
	both, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	scanned := make(chan struct{})
	go func() {
		defer close(scanned)
		var err error
		if x.local, err = dirsync.Scan(both, v, local); err != nil {
			stop(err)
		}
	}()
	x.receipt, err = c.submitAndRead(
		both,
		wire.Submission{Sandbox: sandbox, Request: guest},
		Options{FollowLinks: followLinks},
		consumer{consume: func(shape copywork.Shape, in io.Reader) (err error) {
			if x.guest, err = dirsync.ReadIndex(in, shape, c.limits); err != nil {
				return copywork.AsError(err).Within("cannot read " + sandbox + ":" + guest.Path.String())
			}
			return nil
		}},
	)
	if err != nil {
		stop(err)
	} else {
		x.guest.Skipped = x.receipt.Skipped
	}
	<-scanned
	return x, typed(ctx, context.Cause(both))
}

// conclude returns the receipt of a sync that ends after its index, without a transfer.
func (x indexes) conclude(kind copywork.Kind, diff *dirsync.Diff, err error) (copywork.Receipt, error) {
	var r copywork.Receipt
	if x.receipt.ID == "" {
		return r, err
	}
	if err == nil {
		r = diff.Receipt
	}
	r.ID = x.receipt.ID
	r.Kind = kind
	r.Sandbox = x.receipt.Sandbox
	r.Path = x.receipt.Path
	r.CreatedAt = x.receipt.CreatedAt
	r.End(err)
	return r, r.Err()
}
