package broker

import (
	"context"
	"errors"
	"io"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/wire"
)

type (
	// UploadPart is what one request declares about the bytes that it adds to an upload.
	UploadPart = spool.Begin
	// UploadStatus says how far an upload has come.
	UploadStatus = spool.Status
	// OffsetError says that a part does not start where the upload ends.
	OffsetError = spool.OffsetError
)

// tooLarge returns the error for a blob that is larger than BlobBytes.
func (l Limits) tooLarge() error {
	const message = "the copy is larger than the hub's limit of %d bytes (max_blob_bytes)"
	return copywork.Errorf(copywork.LimitExceeded, message, l.BlobBytes).
		WithRemedy("Copy less at once, or raise max_blob_bytes under [limits] in hub.toml.")
}

// UploadLimit returns how large a work's upload may be, and the error for one that is larger.
func (b *Broker) UploadLimit(w work.Work) (limit int64, beyond error) {
	limits := b.Limits()
	if asked := w.Request.MaxBytes; asked > 0 && asked < limits.BlobBytes {
		const message = "the upload is larger than its limit of %d bytes (max_bytes)"
		return asked, copywork.Errorf(copywork.LimitExceeded, message, asked).
			WithRemedy("Send less, or get a ticket with a higher max_bytes.")
	}
	return limits.BlobBytes, limits.tooLarge()
}

// CheckUploader keeps a key from uploading to another key's work, or to a work that takes its bytes by ticket or
// from a bundle.
func CheckUploader(key auth.Key, w work.Work) error {
	if !w.Op().HasInput() || w.Ticket.Issued || w.Input != nil || w.Key != key.ID {
		return copywork.Errorf(copywork.Conflict, "this work takes no bytes from this key").
			WithRemedy("Submit a copy in with POST /v1/work first.")
	}
	return nil
}

// rawLength returns a blob's size if its shape tells it, and otherwise 0.
func rawLength(shape copywork.Shape) int64 {
	if shape.Format == copywork.FormatFile && !shape.Zstd {
		return shape.Size
	}
	return 0
}

// OpenBody opens the bytes of an upload's part. Reading must fail once ctx ends, because the hold has then been lost.
type OpenBody func(ctx context.Context) (body io.Reader, done func())

// Upload takes the hold on a work's input, appends one part, and gives the hold up.
func (b *Broker) Upload(ctx context.Context, w work.Work, part UploadPart, open OpenBody) (UploadStatus, error) {
	writer, err := b.beginUpload(ctx, w, part)
	if err != nil {
		return UploadStatus{}, err
	}
	defer writer.End()
	body, done := open(writer.Context())
	defer done()
	err = spool.AppendFrom(writer, body)
	return writer.Status(), err
}

func (b *Broker) beginUpload(ctx context.Context, w work.Work, part UploadPart) (spool.Writer, error) {
	if w.Cancel != nil {
		return nil, w.Cancel
	}
	if part.Length == 0 {
		part.Length = rawLength(part.Shape)
	}
	part.Limit, part.TooLarge = b.UploadLimit(w)
	if w.Seq != work.NoAgent {
		part.OnFlow = func() { b.Fleet.Notify(w.Provider, w.ID) }
	}
	return b.Spool.Begin(ctx, w.ID, part)
}

// UploadStatus says how far a work's upload has come.
func (b *Broker) UploadStatus(ctx context.Context, w work.Work) (UploadStatus, error) {
	status, err := b.Spool.Status(ctx, w.ID)
	if errors.Is(err, spool.ErrGone) {
		return UploadStatus{Size: w.Receipt.Bytes}, nil
	}
	return status, err
}

var errNoDigest = copywork.Errorf(copywork.InvalidRequest, "a bundle that is sent in several requests needs its SHA-256").
	WithRemedy("Send it again, with a Repr-Digest or with sha256 in the seal.")

// Seal declares an upload whole. A detached upload, or a bundle, is on disk when Seal returns.
func (b *Broker) Seal(ctx context.Context, w work.Work, seal blob.Seal, skips wire.Skips) (work.Work, error) {
	if !w.Open() {
		return w, nil
	}
	if w.Bundle != nil && seal.SHA256 == "" {
		return w, errNoDigest
	}
	crash.At("hub.uploaded")
	head, err := b.Spool.Freeze(ctx, w.ID, seal, w.BlobIsDurable())
	if err != nil {
		return w, err
	}
	crash.At("hub.frozen")
	w, err = b.change(ctx, w.ID, func(w *work.Work, now time.Time) error {
		return work.Seal(w, &blob.Sealed{Seal: seal, Shape: head.Shape}, skips, now)
	})
	crash.At("hub.sealed")
	return w, err
}

// SealOrAwait is Seal for a request that carries only the seal. If the work has ended just now,
// SealOrAwait returns the work as it ended.
func (b *Broker) SealOrAwait(ctx context.Context, w work.Work, seal blob.Seal, skips wire.Skips) (work.Work, error) {
	sealed, err := b.Seal(ctx, w, seal, skips)
	if errors.Is(err, spool.ErrGone) {
		return b.AwaitFor(ctx, w, time.Second)
	}
	return sealed, err
}

// UploadFailure describes a request that could not add its part to an upload, or could not seal it.
type UploadFailure struct {
	Err error
	// Reason is Err as the work's receipt would give it.
	Reason *copywork.Error
	// ConnectionBroke says that the request's body could not be read.
	ConnectionBroke bool
	// Resumable says that the sender can come back and continue.
	Resumable bool
}

// UploadFailed cancels a work if its upload cannot go on, and returns the error for the sender.
// If the upload failed because the work itself has failed, UploadFailed returns that work and no error.
func (b *Broker) UploadFailed(ctx context.Context, id string, failure UploadFailure) (failed work.Work, err error) {
	if errors.Is(failure.Err, spool.ErrGone) {
		ended, err := b.Await(context.WithoutCancel(ctx), id, nil)
		if err == nil && ended.Receipt.Error == nil {
			err = blob.ErrStale
		}
		return ended, err
	}
	if !failure.canGoOn() {
		b.cancelAndWait(ctx, id, failure.Reason)
	}
	return work.Work{}, failure.Err
}

// canGoOn reports whether a later request may still complete the upload.
func (f UploadFailure) canGoOn() bool {
	_, wrongOffset := errors.AsType[OffsetError](f.Err)
	if wrongOffset || errors.Is(f.Err, blob.ErrHeld) || errors.Is(f.Err, blob.ErrStale) {
		return true
	}
	// A fault of the connection or of the hub says nothing about the upload itself.
	connectionFailed := f.ConnectionBroke || errors.Is(f.Err, context.Canceled)
	hubFailed := f.Reason.Code.Retryable() || f.Reason.Code == copywork.Internal
	return f.Resumable && (connectionFailed || hubFailed)
}
