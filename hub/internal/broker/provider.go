package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/op"
)

// Agent is the agent's end of a provider's control stream.
type Agent interface {
	Offer(link.Offer) error
	Synced() error
	Ask(fleet.Query) error
	WatchNames(enabled bool) error
	Call(live.Call) error
	Control(live.Control) error
}

// Feed offers an agent its open work in order, and then each new work and each change to a work, until the link ends.
func (b *Broker) Feed(l *fleet.Link, agent Agent) error {
	f := b.newFeeder(l, agent)
	err := f.offerNew()
	if err == nil {
		err = agent.Synced()
	}
	for err == nil {
		select {
		case <-l.Wake:
			if err = f.offerNew(); err == nil {
				err = f.offerChanges()
			}
		case <-f.offers.ReviewDue():
			l.MarkChanged(f.offers.Review()...)
		case q := <-l.Queries:
			err = agent.Ask(q)
		case <-l.Names.Wake:
			err = agent.WatchNames(l.Names.Wanted())
		case <-l.Live.Wake:
			err = f.sendLive()
		case <-l.Context().Done():
			err = context.Cause(l.Context())
		}
	}
	return err
}

// Unlinked starts the timeouts for the open work of a provider that has gone offline.
func (b *Broker) Unlinked(ctx context.Context, provider string) {
	if err := b.Store.MakeDue(ctx, provider); err != nil {
		b.Log.Warn("cannot mark the work of an offline provider", zap.String("provider", provider), zap.Error(err))
	}
}

type feeder struct {
	*Broker
	link   *fleet.Link
	agent  Agent
	sent   int64 // the last place in the order that was offered
	offers cluster.OfferTracker
}

func (b *Broker) newFeeder(l *fleet.Link, agent Agent) *feeder {
	return &feeder{Broker: b, link: l, agent: agent, offers: b.Cluster.NewOfferTracker()}
}

func (f *feeder) offerNew() error {
	for {
		page, err := f.Store.WorkToOffer(f.link.Context(), f.link.Provider, f.sent, pageSize)
		for _, w := range page {
			if err := f.offer(w); err != nil {
				return err
			}
			f.sent = w.Seq
		}
		if err != nil || len(page) < pageSize {
			return err
		}
	}
}

// sendLive sends the live calls that are waiting, after the offers of all work that the store had when they were made.
// So the agent knows every staged work that a call must wait for, even if another replica's notification is late.
func (f *feeder) sendLive() error {
	calls, controls := f.link.Live.Take()
	if len(calls) > 0 {
		if err := f.offerNew(); err != nil {
			return err
		}
	}
	for _, control := range controls {
		if err := f.agent.Control(control); err != nil {
			return err
		}
	}
	for _, call := range calls {
		if err := f.agent.Call(call); err != nil {
			return err
		}
	}
	return nil
}

func (f *feeder) offerChanges() error {
	for _, id := range f.link.TakeChanges() {
		w, err := f.Store.Work(f.link.Context(), id)
		// An open work that comes later in the order is left for offerNew, so that first offers stay in order.
		if err == nil && (w.Seq <= f.sent || !w.Open()) {
			err = f.offer(w)
		}
		if errors.Is(err, store.ErrNotFound) {
			f.offers.Forget(id)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (f *feeder) giveUp(w work.Work, why *copywork.Error) error {
	_, err := f.change(f.link.Context(), w.ID, func(w *work.Work, now time.Time) error {
		return work.GiveUp(w, why, now)
	})
	return err
}

func (f *feeder) offer(w work.Work) error {
	if w.Queue != f.link.Queue {
		// This link may be the outdated one, if the provider has since connected to another replica.
		if err := f.Fleet.Refresh(f.link.Context(), w.Provider); err != nil {
			return err
		}
		if err := context.Cause(f.link.Context()); err != nil {
			return err
		}
		why := copywork.Errorf(copywork.ProviderOffline, "the provider %s came back with a new queue", w.Provider).
			WithRemedy("Nothing was changed. Try again.")
		return f.giveUp(w, why)
	}
	// A host that has gone back to an earlier agent would ignore the limit on the work's paths.
	if w.Open() && len(w.Request.Within) > 0 {
		if err := f.link.Supports.Check(w.Provider, w.Request); err != nil {
			return f.giveUp(w, copywork.AsError(err))
		}
	}
	if !w.Open() && w.Cancel == nil {
		f.offers.Forget(w.ID)
		return nil
	}
	o := link.Offer{
		Work:       w.Work,
		Seq:        w.Seq,
		Staged:     w.HoldsLaterWork(),
		Cancel:     w.Cancel != nil,
		Background: w.InBackground(),
		SkipGrace:  w.SkipGrace,
	}
	if w.Open() && w.Blob.IsInline() {
		o.Inline = w.Blob
	}
	if w.Open() && w.Input != nil && !w.Blob.IsInline() && !w.Input.CacheUntil.IsZero() {
		o.Bundle = link.Bundle{ID: w.Input.Bundle, SHA256: w.Blob.SHA256, Expires: w.Input.CacheUntil}
	}
	if w.AwaitsInput() {
		o.Input = link.InputWaiting
		if f.Spool.Flowing(f.link.Context(), w.ID) {
			o.Input = link.InputFlowing
		}
	}
	if send := f.offers.Record(o, w.Open()); !send {
		return nil
	}
	return f.agent.Offer(o)
}

// owned returns a work only if it has been enqueued for this provider. Every call from the link must use it, so that
// one provider cannot reach another's work.
func (b *Broker) owned(ctx context.Context, provider, id string) (work.Work, error) {
	return b.load(ctx, id, func(w work.Work) bool { return w.Provider == provider && w.Seq > 0 })
}

// Accepted notes that a work is in its agent's queue.
func (b *Broker) Accepted(ctx context.Context, provider, id, incarnation string) error {
	w, err := b.owned(ctx, provider, id)
	if err != nil || w.Accepted || !w.Open() {
		return err
	}
	crash.At("hub.accepted")
	_, err = b.change(ctx, id, func(w *work.Work, _ time.Time) error { return work.Accept(w, incarnation) })
	return err
}

// ReadInput opens the blob of a copy in for its provider.
func (b *Broker) ReadInput(ctx context.Context, provider, id, generation string, offset int64) (*spool.Reader, error) {
	w, err := b.owned(ctx, provider, id)
	if err != nil {
		return nil, RetryAfterHubFailure(err)
	}
	if !w.Op().HasInput() || offset < 0 {
		return nil, copywork.Errorf(copywork.InvalidRequest, "the work has no input at that offset")
	}
	if !w.Open() {
		// A bundle outlives the works that place it, but a provider may fetch it only for one that is open.
		return nil, b.WhyGone(ctx, id)
	}
	return b.read(ctx, w, generation, offset)
}

// BeginWrite takes the hold on a work's output for its provider.
func (b *Broker) BeginWrite(
	ctx context.Context,
	provider, id string,
	hold blob.Hold,
	shape copywork.Shape,
) (spool.Writer, error) {
	w, err := b.owned(ctx, provider, id)
	if err != nil {
		return nil, RetryAfterHubFailure(err)
	}
	if err := checkOutput(w, shape); err != nil {
		return nil, err
	}
	if !w.Open() {
		return nil, spool.ErrGone
	}
	head := spool.Head{Hold: hold, Shape: shape, Length: rawLength(shape)}
	limits := b.Limits()
	begin := spool.Begin{Head: head, Limit: limits.BlobBytes, TooLarge: limits.tooLarge(), Output: true}
	return b.Spool.Begin(ctx, id, begin)
}

// checkOutput refuses an output that is not what the caller asked for.
func checkOutput(w work.Work, shape copywork.Shape) error {
	operation := w.Op()
	selection := w.Request.Selection
	formatFits := slices.Contains(operation.Output, op.Format(shape.Format))
	if selection.Format != "" && slices.Contains(operation.Options, op.SelectFormat) {
		formatFits = formatFits && shape.Format == selection.Format
	}
	asked := selection.Compress == copywork.CompressAuto || selection.Compress == copywork.CompressAlways
	mayCompress := operation.OutputCompression == op.CompressedAtWill ||
		(operation.OutputCompression == op.CompressedIfAsked && asked)
	if !formatFits || (shape.Zstd && !mayCompress) {
		return errWrongOutput(w.Provider)
	}
	return nil
}

func errWrongOutput(provider string) error {
	return copywork.Errorf(copywork.Internal, "the provider %s sent an output that the work did not ask for", provider)
}

// Report ends a work with its provider's receipt. If the output is to be fetched later, Report first makes it durable.
func (b *Broker) Report(ctx context.Context, provider string, report link.Report) error {
	w, err := b.owned(ctx, provider, report.Receipt.ID)
	if err != nil || !w.Open() {
		return err
	}
	if report.Output != nil && w.KeepsOutput(report.Receipt) {
		switch again, err := b.takeOutput(ctx, w, report.Output); {
		case again:
			return err // the agent reports again
		case err != nil:
			report.Output = nil
			report.Receipt.End(cmp.Or(report.Receipt.Err(), withoutOutput(report.Receipt, err)))
		}
	}
	crash.At("hub.reported")
	_, err = b.change(ctx, w.ID, func(w *work.Work, now time.Time) error { return work.Finish(w, report, now) })
	crash.At("hub.ended")
	return err
}

// takeOutput freezes a work's output. If that fails, again says whether the agent should repeat its report.
func (b *Broker) takeOutput(ctx context.Context, w work.Work, output *blob.Sealed) (again bool, err error) {
	if err := checkOutput(w, output.Shape); err != nil || output.IsInline() {
		return false, err
	}
	_, err = b.Spool.Freeze(ctx, w.ID, output.Seal, w.BlobIsDurable())
	if errors.Is(err, blob.ErrStale) || errors.Is(err, spool.ErrGone) {
		return false, copywork.Errorf(copywork.HubUnreachable,
			"the hub does not have all the bytes that the provider says it sent").
			WithRemedy("Copy again.")
	}
	if failed, ok := errors.AsType[*spool.DiskError](err); ok {
		err = b.afterDiskError(w, failed)
	}
	return errors.Is(err, copywork.HubUnreachable) || err != nil && ctx.Err() != nil, err
}

// withoutOutput returns the error for a work whose output the hub could not take. For a command that ran, the error
// is never retryable, because a retry would run the command again.
func withoutOutput(r copywork.Receipt, why error) error {
	if r.Exit == nil {
		return why
	}
	return copywork.Errorf(copywork.Partial, "the command ran, and exited %d, but its output is lost: %s", r.Exit.Code,
		copywork.AsError(why).Message).
		WithRemedy("It may have changed the sandbox, and will not be run again.")
}
