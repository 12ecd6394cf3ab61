// Package spool stores blobs: in a directory for a single hub, or in an S3 bucket for several replicas.
//
// A blob has one writer at a time, which has the blob's hold. A blob can be read while it is written, and a CRC32C
// guards every byte. The store, not the spool, says which blobs exist.
package spool

import (
	"context"
	"errors"
	"io"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/config"
)

// Spool is a [Directory] or a [Bucket]. A blob has the same id as its work.
type Spool interface {
	// Recover reads back the blobs that the store lists. Call it once, when the hub starts.
	Recover(ctx context.Context, db *store.Store) error
	// Ping reports whether the spool answers.
	Ping(ctx context.Context) error
	// Used returns the size of all blobs, and InFlight that of the blobs whose works have not ended.
	Used(ctx context.Context) (bytes int64, err error)
	InFlight(ctx context.Context, db *store.Store) (bytes int64, err error)

	// Add makes room for the blob of a work that is about to be stored.
	Add(w work.Work)
	// Reconcile makes a blob agree with its work's record, which has just been stored. If the record has a seal, the
	// blob's readers can now reach its end. If the record no longer has a blob, Reconcile ends the blob's writer and
	// readers, and frees its space.
	Reconcile(w work.Work) error

	// Begin takes the hold, and the caller must call End on the result. A writer's later hold evicts its earlier hold,
	// and a new attempt starts a new generation. The error is [blob.ErrHeld] if the same hold or another writer's
	// hold is active, and [blob.ErrStale] if the hold is older than the current one.
	Begin(ctx context.Context, id string, begin Begin) (Writer, error)
	// Freeze ends all writing, if the blob is the one that seal describes. With sync, it also makes the blob durable.
	// Readers do not reach the end until the work's record has the seal. Freeze may be repeated after a [DiskError].
	Freeze(ctx context.Context, id string, seal blob.Seal, sync bool) (Head, error)
	// Read waits for a writer to begin, and returns a reader from offset on. If
	// generation is set and a later generation has replaced it, the error is [blob.ErrStale].
	Read(ctx context.Context, id, generation string, offset int64) (*Reader, error)
	// Status returns a blob's current generation and size.
	Status(ctx context.Context, id string) (Status, error)
	// Flowing reports whether a blob is known to have had any bytes. It never waits for a writer.
	Flowing(ctx context.Context, id string) bool
}

// ErrGone says that a blob has been removed, or never existed.
var ErrGone = errors.New("the blob is gone")

// Limits bounds the spool.
type Limits struct {
	// Quota is how much one key's uploads, or one provider's outputs, may take.
	Quota int64
	// FreeFloor is how much of a directory's filesystem stays free; see [config.Floor].
	FreeFloor *config.Size
}

// overQuota takes the owner's own quota, or 0 if it has the hub's.
func (l Limits) overQuota(owner string, ownQuota int64) error {
	const message = "%s would have more than its limit of %d bytes in the hub's spool (%s)"
	if ownQuota != 0 {
		return copywork.Errorf(copywork.LimitExceeded, message, owner, ownQuota, "the key's own quota").
			WithRemedy("Wait for its copies to end, remove some of its bundles, or use a key with a larger --quota.")
	}
	return copywork.Errorf(copywork.LimitExceeded, message, owner, l.Quota, "quota_bytes").
		WithRemedy("Wait for its other copies to finish, or raise quota_bytes under [limits] in hub.toml.")
}

// Head is what a writer declares about a generation.
type Head = store.BlobHead

// Status describes a blob's current generation.
type Status struct {
	Head
	// Generation is "" until a writer has begun.
	Generation string
	Size       int64
}

// Writer has the hold on a blob.
type Writer interface {
	// Context ends when the writer loses its hold; its cause says why.
	Context() context.Context
	// Status returns the writer's own generation, with all that it has appended.
	Status() Status
	// Append adds p to the blob, unless the hold has been lost. It does not keep p.
	Append(p []byte) error
	// Flush returns once all that was appended is part of the blob. Without Flush, that happens after a short delay.
	Flush() error
	// End gives up the hold, after trying to save all that was appended.
	End()
	// fail cancels the writer's Context.
	fail(cause error)
}

// Reader follows one generation of a blob.
type Reader struct {
	Generation string
	Shape      copywork.Shape
	source
}

type source interface {
	// Next waits for more bytes, verifies them, and returns up to one chunk, which is valid until the next call. It
	// returns io.EOF only at the end of a sealed blob. ctx bounds only the wait for the writer, so the reader can be
	// used again after ctx has ended.
	Next(ctx context.Context) ([]byte, error)
	// Seal returns the seal, once Next has returned io.EOF.
	Seal() blob.Seal
	// Close releases the reader.
	Close()
}

// ReadInline returns a reader of a small blob that is stored in its work's record.
func ReadInline(sealed *blob.Sealed, generation string, offset int64) (*Reader, error) {
	if generation != "" && generation != sealed.Generation || offset > sealed.Size {
		return nil, blob.ErrStale
	}
	if blob.Inline(sealed.Shape, sealed.Content).Seal != sealed.Seal {
		return nil, errDamaged
	}
	return &Reader{sealed.Generation, sealed.Shape, &inline{sealed.Seal, sealed.Content[offset:]}}, nil
}

type inline struct {
	seal blob.Seal
	rest []byte
}

func (r *inline) Next(context.Context) (data []byte, err error) {
	data = r.rest
	r.rest = nil
	if len(data) == 0 {
		return nil, io.EOF
	}
	return data, nil
}

func (r *inline) Seal() blob.Seal { return r.seal }
func (r *inline) Close()          {}

// Copy copies a work's blob, as far as it has come, to a spool that nobody uses yet.
func Copy(ctx context.Context, to, from Spool, w work.Work) (bytes int64, err error) {
	status, err := from.Status(ctx, w.ID)
	if err != nil || status.Generation == "" {
		return 0, err
	}
	r, err := from.Read(ctx, w.ID, "", 0)
	if err != nil {
		return 0, err
	}
	defer r.Close()
	out, err := to.Begin(
		ctx,
		w.ID,
		Begin{Head: status.Head, Limit: max(status.Size, status.Length), Output: !w.Request.Kind.Uploads()},
	)
	if err != nil {
		return 0, err
	}
	defer out.End()
	for out.Status().Size < status.Size {
		data, err := r.Next(ctx)
		if err != nil {
			return 0, err
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		if err := out.Append(data); err != nil {
			return 0, err
		}
	}
	err = out.Flush()
	if err == nil && w.Blob != nil {
		_, err = to.Freeze(ctx, w.ID, w.Blob.Seal, true)
	}
	return status.Size, err
}
