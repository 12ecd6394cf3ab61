package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
)

// Blob is the record of a blob in the replicas' bucket. It exists for as long as its work is Spooled. Only the work's
// record says whether the blob is sealed, so one commit changes the work and seals the blob.
type Blob struct {
	Head BlobHead `json:"head"`
	// Folder holds the objects of the current generation. It is "" until a writer has
	// begun, and no folder is used twice.
	Folder string `json:"folder"`
	Size   int64  `json:"size"`
	// Charged is how many bytes the blob counts for in its owner's quota.
	Charged int64 `json:"charged"`
	// Holder is the writer that has the hold, until HeldUntil. If Holder is "", the hold was released at HeldUntil.
	Holder    string    `json:"holder,omitempty"`
	HeldUntil time.Time `json:"held_until"`
	Flowed    bool      `json:"flowed,omitempty"`
	Frozen    bool      `json:"frozen,omitempty"`

	// Sealed is copied from the work's record.
	Sealed *blob.Sealed `json:"-"`
	// Appended is set by an edit that adds a segment.
	Appended *Segment `json:"-"`
}

// BlobHead is what a writer declares about a generation.
type BlobHead struct {
	Hold  blob.Hold      `json:"hold"`
	Shape copywork.Shape `json:"shape"`
	// Length is the blob's whole size, or 0 if that is not known.
	Length int64 `json:"length,omitempty"`
	// SHA256 is the digest that the first request announced, if any.
	SHA256 string `json:"sha256,omitempty"`
}

// Segment is one object of a blob.
type Segment struct {
	Name   string `json:"name"`
	Offset int64  `json:"offset"`
	Length int64  `json:"length"`
	CRC32C uint32 `json:"crc32c"`
}

// End returns the offset after the segment.
func (s Segment) End() int64 { return s.Offset + s.Length }

// Blob returns a work's blob, or ErrNotFound if it has none any more.
func (s *Store) Blob(ctx context.Context, id string) (Blob, error) {
	b, _, err := s.blob(ctx, s, id)
	return b, err
}

// blob reads the work before the blob's record. If the work says that the blob is sealed, the record therefore has
// all of its bytes.
func (s *Store) blob(ctx context.Context, q querier, id string) (b Blob, w work.Work, err error) {
	w, err = first(s.works(ctx, q, `SELECT record FROM work WHERE id = ? AND spooled = 1`+q.forUpdate(), id))
	if err != nil {
		return b, w, err
	}
	b, err = one[Blob](ctx, q, `SELECT record FROM blobs WHERE id = ?`+q.forUpdate(), id)
	if errors.Is(err, ErrNotFound) {
		// Either no writer has begun, or the blob was dropped between the two queries.
		_, err = first(column[string](ctx, q, `SELECT id FROM work WHERE id = ? AND spooled = 1`, id))
	}
	b.Sealed = w.Blob
	return b, w, err
}

// OverQuota says that a change would take an owner over its quota.
type OverQuota struct {
	Owner string
	// OwnQuota is the owner's own quota, or 0 if it has the hub's.
	OwnQuota int64
}

func (e OverQuota) Error() string { return e.Owner + " is over its quota" }

// ChangeBlob edits a work's blob atomically, and keeps its owner within its own quota, or else the given one.
// If the edit sets a new Folder, the segments of the old folder are dropped.
func (s *Store) ChangeBlob(ctx context.Context, id string, quota int64, edit func(*Blob) error) (b Blob, err error) {
	err = s.transact(ctx, func(ctx context.Context, tx transaction) error {
		before, w, err := s.blob(ctx, tx, id)
		if err != nil {
			return err
		}
		owner, ownQuota := w.BlobOwner()
		b = before
		if err := edit(&b); err != nil {
			return err
		}
		if b.Charged > before.Charged {
			others, err := chargedToOwner(ctx, tx, owner, id)
			if err != nil {
				return err
			}
			if others > cmp.Or(ownQuota, quota)-b.Charged {
				return OverQuota{owner, ownQuota}
			}
		}
		if b.Folder != before.Folder {
			if err := tx.exec(ctx, `DELETE FROM blobs WHERE id = ?`, id); err != nil {
				return err
			}
		}
		err = put(ctx, tx, b, `INSERT INTO blobs (record, id, owner, charged, folder) VALUES (?, ?, ?, ?, ?)
			ON CONFLICT (id) DO UPDATE SET record = excluded.record, charged = excluded.charged`,
			id, owner, b.Charged, b.Folder)
		if err != nil || b.Appended == nil {
			return err
		}
		return put(
			ctx,
			tx,
			b.Appended,
			`INSERT INTO segments (record, folder, finish) VALUES (?, ?, ?)`,
			b.Folder,
			b.Appended.End(),
		)
	})
	return b, err
}

// chargedToOwner returns what an owner's blobs take, apart from one. It keeps the others from growing until the
// transaction ends.
func chargedToOwner(ctx context.Context, tx transaction, owner, exceptID string) (used int64, err error) {
	if err := tx.lock(ctx, "quota "+owner); err != nil {
		return 0, err
	}
	err = tx.query(ctx, into(&used), `SELECT coalesce(sum(charged), 0)::bigint FROM blobs JOIN work USING (id)
		WHERE owner = ? AND id <> ? AND spooled = 1`, owner, exceptID)
	return used, err
}

// Segments returns, in order, up to limit of a folder's segments from an offset on.
func (s *Store) Segments(ctx context.Context, folder string, offset int64, limit int) ([]Segment, error) {
	return all[Segment](ctx, s, `SELECT record FROM segments WHERE folder = ? AND finish > ? ORDER BY finish`+limitClause,
		folder, offset, limit)
}

// DropBlobs forgets up to limit blobs that their works no longer have, and returns their folders.
func (s *Store) DropBlobs(ctx context.Context, limit int) ([]string, error) {
	return column[string](ctx, s, `DELETE FROM blobs WHERE id IN (SELECT id FROM blobs
		WHERE NOT EXISTS (SELECT FROM work WHERE work.id = blobs.id AND spooled = 1)`+limitClause+`
		FOR UPDATE SKIP LOCKED) RETURNING folder`, limit)
}

// UnusedFolders returns those of the given folders that belong to no blob.
func (s *Store) UnusedFolders(ctx context.Context, folders []string) ([]string, error) {
	return column[string](ctx, s, `SELECT name FROM unnest(?::text[]) name
		WHERE NOT EXISTS (SELECT FROM blobs WHERE folder = name)`, folders)
}
