package store

import "context"

// OpenSpooled returns the ids of the open works that have a blob in the spool, or are waiting for one.
func (s *Store) OpenSpooled(ctx context.Context) ([]string, error) {
	return column[string](ctx, s, `SELECT id FROM work WHERE spooled = 1 AND open = 1`)
}

// sumOfBlobs adds up the saved bytes of the replicas' blobs. A blob's charge alone would include the bytes that an
// upload has only announced, and the end of its last segment alone would include an output's holes.
const sumOfBlobs = `SELECT coalesce(sum(least(charged,
	(SELECT coalesce(max(finish), 0) FROM segments WHERE segments.folder = blobs.folder))), 0)::bigint FROM blobs`

// BlobBytes returns the size of all blobs in the replicas' bucket.
func (s *Store) BlobBytes(ctx context.Context) (bytes int64, err error) {
	err = s.query(ctx, into(&bytes), sumOfBlobs)
	return bytes, err
}

// OpenBlobBytes is like BlobBytes, for the blobs of open works.
func (s *Store) OpenBlobBytes(ctx context.Context) (bytes int64, err error) {
	err = s.query(ctx, into(&bytes), sumOfBlobs+` JOIN work USING (id) WHERE spooled = 1 AND open = 1`)
	return bytes, err
}
