// Package spool keeps blobs: in a directory for one hub, or in a bucket for several.
// A blob has one writer at a time (the hold), can be read while it is written, and
// guards every byte with a CRC32C. The store, not the spool, says which blobs exist.
package spool

import (
	"cmp"
	"context"
	"errors"
	"io"

	"example.com/sluice/hub/internal/work"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/config"
)

// Spool is a [Directory] or a [Bucket]. A blob goes by the id of its work.
type Spool interface {
	// Recover takes up the blobs that a store knows of, after a start.
	Recover(ctx context.Context, db *store.Store) error
	// Ping reports whether the spool answers.
	Ping(ctx context.Context) error

	// Add makes room for the blob of a work that is about to be stored.
	Add(w work.Work)
	// Settle makes a blob agree with its work as it has just been stored. A seal lets
	// its readers reach its end. If the work has it no more, its writer and readers are
	// ended, and its space is freed.
	Settle(w work.Work) error

	// Begin takes the hold. A writer's later hold evicts its earlier one; the same
	// hold twice, or another writer's, is [blob.ErrHeld]; an earlier one is
	// [blob.ErrStale]. A new attempt starts a new generation. The caller must End.
	Begin(ctx context.Context, id string, begin Begin) (Writer, error)
	// Freeze ends all writing, if the blob is the one that seal describes. With sync,
	// it is then durable. Readers see no end until its work has the seal. After a [DiskError] it can be called again.
	Freeze(ctx context.Context, id string, seal blob.Seal, sync bool) (Head, error)
	// Read waits for a writer to begin, and returns a reader from offset on. If
	// generation is set and the blob has moved on from it, the error is [blob.ErrStale].
	Read(ctx context.Context, id, generation string, offset int64) (*Reader, error)
	// Status returns how a blob stands.
	Status(ctx context.Context, id string) (Status, error)
	// Flowing reports whether a blob is known to have had any bytes. It never waits for a writer.
	Flowing(ctx context.Context, id string) bool
}

// ErrGone says that a blob has been removed, or never was.
var ErrGone = errors.New("the blob is gone")

// Limits bounds the spool.
type Limits struct {
	// Quota is how much one key's uploads, or one provider's outputs, may take.
	Quota int64
	// FreeFloor is how much of a directory's filesystem stays free; see [config.Floor].
	FreeFloor *config.Size
}

func (l Limits) overQuota(owner string) error {
	return copywork.Errorf(copywork.LimitExceeded, "%s would have more than its limit of %d bytes in the hub's spool (quota_bytes)", owner, l.Quota).
		WithRemedy("Wait for its other copies to finish, or raise quota_bytes under [limits] in hub.toml.")
}

// Head is what a writer declares about a generation.
type Head = store.BlobHead

// Status is how a blob stands.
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
	// Flush returns once all that was appended is part of the blob. That happens soon anyway.
	Flush() error
	// End gives up the hold. What was appended stays, if it can.
	End()
	// fail ends Context.
	fail(cause error)
}

// Reader follows one generation of a blob.
type Reader struct {
	Generation string
	Shape      copywork.Shape
	source
}

type source interface {
	// Next waits for more bytes and returns up to a chunk of them, verified; they are
	// valid until the next call. It returns io.EOF only at the end of a sealed blob.
	// ctx bounds only the wait for the writer, and then the reader can be used again.
	Next(ctx context.Context) ([]byte, error)
	// Seal returns the seal, once Next has returned io.EOF.
	Seal() blob.Seal
	// Close releases the reader.
	Close()
}

// ReadInline returns a reader of a blob that never was in the spool.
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
	if data, r.rest = r.rest, nil; len(data) == 0 {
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
	out, err := to.Begin(ctx, w.ID, Begin{Head: status.Head, Limit: max(status.Size, status.Length), Output: !w.Request.Kind.Uploads()})
	if err != nil {
		return 0, err
	}
	defer out.End()
	for out.Status().Size < status.Size {
		data, err := r.Next(ctx)
		if err = cmp.Or(err, ctx.Err(), out.Append(data)); err != nil {
			return 0, err
		}
	}
	if err = out.Flush(); err == nil && w.Blob != nil {
		_, err = to.Freeze(ctx, w.ID, w.Blob.Seal, true)
	}
	return status.Size, err
}
