package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/op"
)

// Unlinked starts the timeouts for the open work of a provider that has gone offline.
func (b *Broker) Unlinked(ctx context.Context, provider string) {
	if err := b.Store.MakeDue(ctx, provider); err != nil {
		b.Log.Warn("cannot mark the work of an offline provider", zap.String("provider", provider), zap.Error(err))
	}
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
