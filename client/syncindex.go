package client

import (
	"context"
	"io"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree/dirsync"
	"example.com/sluice/internal/wire"
)

// indexes are the two sides of a sync, and the receipt of the work that made the guest's.
type indexes struct {
	src, dst *dirsync.Index
	receipt  copywork.Receipt
}

// sandbox returns the NAME@PROVIDER that was indexed. The transfer must go there, even if a pool would find the name on
// another provider by then.
func (x indexes) sandbox() string { return x.receipt.Sandbox }

func (s *syncer) indexAll(ctx context.Context, local localTarget) (indexes, error) {
	return s.indexOnly(ctx, local, nil)
}

// indexOnly lists what the sync compares, within a [dirsync.Focus] unless that is empty.
func (s *syncer) indexOnly(ctx context.Context, local localTarget, focus []byte) (indexes, error) {
	sel := s.rules.Selection
	req := copywork.Request{
		Selection: copywork.Selection{Include: sel.Include, Exclude: sel.Exclude, GitIgnore: sel.GitIgnore},
		Sync:      copywork.Sync{Checksum: s.rules.Sync.Checksum, Only: focus},
	}
	return s.index(ctx, local, s.remote.Sandbox, req, req, s.observer)
}

// index lists both sides at once, with the options of the requests src and dst. The first to fail stops the other.
func (s *syncer) index(
	ctx context.Context,
	local localTarget,
	sandbox string,
	src, dst copywork.Request,
	observer dirsync.Observer,
) (indexes, error) {
	src.Selection.Directory = true // A destination may be missing, but a source may not.
	var x indexes
	localReq, localIndex := dst, &x.dst
	guestReq, guestIndex := src, &x.src
	if s.isIn() {
		localReq, localIndex = src, &x.src
		guestReq, guestIndex = dst, &x.dst
	}
	localReq.Path = local.path

	both, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	scanned := make(chan struct{})
	go func() {
		defer close(scanned)
		var err error
		if *localIndex, err = dirsync.Scan(both, local.Volume, localReq, observer); err != nil {
			stop(err)
		}
	}()
	var err error
	if *guestIndex, x.receipt, err = s.indexGuest(both, sandbox, guestReq); err != nil {
		stop(err)
	}
	<-scanned
	return x, typed(ctx, context.Cause(both))
}

func (s *syncer) indexGuest(
	ctx context.Context,
	sandbox string,
	req copywork.Request,
) (index *dirsync.Index, r copywork.Receipt, err error) {
	req.Kind = copywork.KindIndex
	req.Path = s.guestPath
	read := func(shape copywork.Shape, in io.Reader) (err error) {
		if index, err = dirsync.ReadIndex(in, shape, s.limits); err != nil {
			return copywork.AsError(err).Within("cannot read " + sandbox + ":" + req.Path.String())
		}
		return nil
	}
	submission := wire.Submission{Sandbox: sandbox, Request: req}
	r, err = s.submitAndRead(ctx, submission, Options{FollowLinks: s.opts.FollowLinks}, consumer{consume: read})
	if err != nil {
		return nil, r, err
	}
	index.Skipped = r.Skipped
	return index, r, nil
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
