package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

// placementsAtOnce bounds the connections that one PlaceBundle has to the hub.
const placementsAtOnce = 16

// PlaceOptions adjusts PlaceBundle. Its fields mean what they do in [Options]. Each destination gets an idempotency key
// of its own, which is made from ID and the destination.
type PlaceOptions struct {
	Replace, Strict      bool
	NoFsync, FollowLinks bool
	Owner                *copywork.Owner
	ID                   string
	Detach               bool
}

// PlaceBundle copies a bundle into each destination, with all the promises of CopyIn. A tree's contents go into the
// directory that a destination names. A file takes that name, or goes inside it if it is a directory.
//
// Each destination is a work of its own, so one failure does not stop the others. The receipts are in the order of the
// destinations, and that of a failed one has its error. If there are several destinations and any failed, the error
// returned counts them. Its code is [copywork.Partial], unless all failed with the same code.
func (c *Client) PlaceBundle(
	ctx context.Context,
	bundle string,
	destinations []Remote,
	place PlaceOptions,
) ([]copywork.Receipt, error) {
	opts := Options{
		Replace:     place.Replace,
		Strict:      place.Strict,
		NoFsync:     place.NoFsync,
		FollowLinks: place.FollowLinks,
		Owner:       place.Owner,
		ID:          place.ID,
		Detach:      place.Detach,
	}
	if len(destinations) == 0 {
		return nil, copywork.Errorf(copywork.InvalidRequest, "placing a bundle needs a destination")
	}
	// A name is looked up once, so that all destinations get the same bundle.
	found, err := c.Bundle(ctx, bundle)
	gone := errors.Is(err, copywork.NotFound) || errors.Is(err, copywork.Expired)
	if mayBeRepeat := gone && opts.ID != ""; err != nil && !mayBeRepeat {
		return nil, err
	}
	receipts := make([]copywork.Receipt, len(destinations))
	var placing errgroup.Group
	placing.SetLimit(placementsAtOnce)
	for i, dst := range destinations {
		placing.Go(func() error {
			r, err := c.place(ctx, cmp.Or(found.ID, bundle), copywork.Name{}, dst, opts.forPart(dst.String()))
			receipts[i] = receiptOf(dst, r, err)
			return err
		})
	}
	if err := placing.Wait(); err == nil || len(destinations) == 1 {
		return receipts, err
	}
	return receipts, summarize(receipts)
}

// forPart returns the options for one of the several works of a call. Each work needs an idempotency key of its own.
func (o Options) forPart(part string) Options {
	if o.ID != "" {
		o.ID += "#" + part
	}
	return o
}

// receiptOf returns the receipt of a placement, which the client must write itself if the hub made no work.
func receiptOf(dst Remote, r copywork.Receipt, err error) copywork.Receipt {
	if r.ID == "" {
		r = copywork.Receipt{Kind: copywork.KindIn, Sandbox: dst.Sandbox, Path: dst.Path}
		r.End(err)
	} else if err != nil {
		r.Error = copywork.AsError(err)
	}
	return r
}

// summarize returns the error for a list of placements of which some have failed.
func summarize(receipts []copywork.Receipt) error {
	var codes []copywork.Code
	for _, r := range receipts {
		if r.Error != nil {
			codes = append(codes, r.Error.Code)
		}
	}
	failed := len(codes)
	code := copywork.Partial
	if failed == len(receipts) && len(slices.Compact(codes)) == 1 {
		code = codes[0]
	}
	return copywork.Errorf(code, "the bundle could not be placed in %d of %d destinations", failed, len(receipts)).
		WithRemedy("See the error of each destination, and place the bundle again where it failed.")
}

// place copies a bundle to one destination. name, if set, is the name that the bundle gets inside a directory.
func (c *Client) place(
	ctx context.Context,
	bundle string,
	name copywork.Name,
	dst Remote,
	opts Options,
) (copywork.Receipt, error) {
	to, err := dst.parse()
	if err != nil {
		return copywork.Receipt{}, err
	}
	req := copywork.Request{Kind: copywork.KindIn, Path: to.Path, Placement: opts.placement(to.directory)}
	req.Placement.Name = name
	opts.Keep = 0
	return c.submitAndWait(ctx, wire.Submission{Sandbox: dst.Sandbox, Request: req, FromBundle: bundle}, opts)
}

// CopyBetween copies a file or directory from one sandbox to another, by the rules of sluice cp. The sandboxes may be
// on different hosts. The bytes go through the hub as a temporary bundle, and never pass through the client.
//
// The receipt is that of the destination's work, together with what the source skipped. With Detach, the call returns
// once the source has been read and the copy is staged.
func (c *Client) CopyBetween(ctx context.Context, src, dst Remote, opts Options) (copywork.Receipt, error) {
	req, name, srcErr := requestOut(src, opts)
	_, dstErr := dst.parse()
	if err := cmp.Or(opts.check("CopyBetween"), srcErr, dstErr); err != nil {
		return copywork.Receipt{}, err
	}
	req.Selection.Measure = false
	reading := wire.Submission{Sandbox: src.Sandbox, Request: req, Bundle: &wire.BundleRequest{Temporary: true}}
	source, err := c.submitAndWait(ctx, reading, Options{ID: opts.forPart("source").ID, FollowLinks: opts.FollowLinks})
	if err != nil {
		c.discardBundle(ctx, source, opts)
		return source, err
	}
	r, err := c.place(ctx, source.ID, name, dst, opts)
	if err != nil {
		c.discardBundle(ctx, source, opts)
	}
	r.AddSkips(source.SkippedTotal, source.Skipped...)
	return r, err
}

// discardBundle removes the temporary bundle of a copy that has failed, unless a repeat with the same ID may need it.
// A failure to remove it does not matter, because the bundle soon expires.
func (c *Client) discardBundle(ctx context.Context, source copywork.Receipt, opts Options) {
	if source.ID == "" || opts.ID != "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	c.release(ctx, source.ID)
}
