package broker

import (
	"context"
	"errors"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
)

// OutputReader follows a work's output while its agent writes it.
type OutputReader = spool.Reader

// ReadOutput opens the output of a work, or its bundle.
func (b *Broker) ReadOutput(ctx context.Context, w work.Work, generation string, offset int64) (*OutputReader, error) {
	if w.MadeBundle() {
		if err := b.checkAvailable(w); err != nil {
			return nil, err
		}
	} else if !w.Op().HasOutput() {
		const message = "work of the kind %q has no output to fetch"
		return nil, copywork.Errorf(copywork.InvalidRequest, message, w.Request.Kind)
	}
	return b.read(ctx, w, generation, offset)
}

// read opens a work's blob, in its record or in the spool. It waits for the blob's writer to begin.
func (b *Broker) read(ctx context.Context, w work.Work, generation string, offset int64) (*spool.Reader, error) {
	if w.Blob.IsInline() {
		b.delivered.note(w, b.Now())
		return spool.ReadInline(w.Blob, generation, offset)
	}
	r, err := b.Spool.Read(ctx, w.BlobID(), generation, offset)
	if !errors.Is(err, spool.ErrGone) {
		return r, err
	}
	// The work may have ended meanwhile, with an output small enough for its record.
	if w, err = b.Reload(ctx, w.ID); err != nil {
		return nil, err
	}
	if w.Blob.IsInline() {
		return b.read(ctx, w, generation, offset)
	}
	return nil, b.WhyGone(ctx, w.ID)
}

// Explain replaces [spool.ErrGone] by the reason why the work's blob is gone. It returns any other error as it is.
func (b *Broker) Explain(ctx context.Context, id string, err error) error {
	if errors.Is(err, spool.ErrGone) {
		return b.WhyGone(ctx, id)
	}
	return err
}

// WhyGone returns the reason why a work's blob is no longer in the spool.
func (b *Broker) WhyGone(ctx context.Context, id string) error {
	w, err := b.Reload(ctx, id)
	switch {
	case err != nil:
		return err
	case w.Receipt.Error != nil:
		return w.Receipt.Error
	case w.MadeBundle() && !w.HasBundle():
		return b.checkAvailable(w)
	case w.Blob.IsInline():
		return blob.ErrStale
	}
	return copywork.Errorf(copywork.Expired, "the hub no longer has the bytes of work %s", id).
		WithRemedy("Copy again. --keep sets how long a detached copy stays.")
}

// Release drops the output of a work that has ended, or removes its bundle.
func (b *Broker) Release(ctx context.Context, id string) error {
	_, err := b.change(ctx, id, func(w *work.Work, _ time.Time) error { return work.Release(w) })
	return err
}

// Discard drops an output that nobody can ask for again, even if ctx has ended.
// If the work is still open, it is canceled for the given reason.
func (b *Broker) Discard(ctx context.Context, id string, why *copywork.Error) {
	ctx = context.WithoutCancel(ctx)
	w, err := b.Reload(ctx, id)
	if err != nil || w.Blob.IsInline() {
		// A small output is not worth a commit of its own. The sweeper drops it.
		return
	}
	if err := b.Release(ctx, id); errors.Is(err, copywork.Conflict) {
		_, _ = b.Cancel(ctx, id, why)
	}
}
