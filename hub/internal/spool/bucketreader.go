package spool

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/blob"
)

const (
	// memoryTimeout is how long a reader waits for the memory for a whole segment. Stalled readers can hold all of
	// their key's share, so after that it fetches the segment in pieces of bucketPiece bytes.
	memoryTimeout = time.Second
	bucketPiece   = 2 * smallRead
)

// bucketReader is the source of a [Reader] of a bucket.
type bucketReader struct {
	bucket     *Bucket
	id, folder string
	owner      string
	// life is the context of the fetches, which continue between two calls of Next.
	life  context.Context
	close context.CancelFunc

	offset  int64   // the next byte that the caller wants
	rest    []byte  // the unread bytes of the current segment or piece
	held    int64   // how much of the memory budget rest holds
	fetches []fetch // the segments after the current one
	// ahead is how many further segments are fetched while one is read. It grows while the caller reads quickly.
	ahead int
	taken time.Time // when the current segment was taken
	seal  blob.Seal

	// sums and piece are set while the first of the fetches is read in pieces.
	sums  pieceSums
	piece []byte
}

type fetch struct {
	store.Segment
	// held is how much of the memory budget the fetch holds.
	held int64
	// result is nil if the segment is to be read in pieces.
	result chan fetched
}

type fetched struct {
	data []byte
	err  error
}

// Read implements [Spool].
func (b *Bucket) Read(ctx context.Context, id, generation string, offset int64) (*Reader, error) {
	var record store.Blob
	err := b.changes.Until(ctx, id, func() (done bool, err error) {
		record, err = b.load(ctx, id)
		switch {
		case err != nil:
			return true, err
		case record.Sealed != nil && statusOf(record).matches(record.Sealed.Seal) != nil:
			return true, errDamaged
		case generation != "" && generation != statusOf(record).Generation:
			return true, blob.ErrStale
		}
		return record.Folder != "", nil
	})
	if err != nil {
		return nil, err
	}
	r := &bucketReader{bucket: b, id: id, folder: record.Folder, owner: budget.Owner(ctx), offset: offset}
	r.life, r.close = context.WithCancel(context.WithoutCancel(ctx))
	return &Reader{statusOf(record).Generation, record.Head.Shape, r}, nil
}

func (r *bucketReader) Next(ctx context.Context) ([]byte, error) {
	if len(r.rest) == 0 {
		if err := r.refill(ctx); err != nil {
			return nil, err
		}
	}
	n := min(len(r.rest), blob.ChunkSize)
	if r.held == 0 {
		n = min(n, smallRead)
	}
	data := r.rest[:n]
	r.rest = r.rest[n:]
	r.offset += int64(n)
	return data, nil
}

// refill waits for the next segment or piece.
func (r *bucketReader) refill(ctx context.Context) (err error) {
	r.dropRest()
	if time.Since(r.taken) > time.Second {
		r.ahead = 0
	}
	if r.sums == nil {
		if err := r.bucket.changes.Until(ctx, r.id, r.prefetch); err != nil {
			return err
		}
	}
	switch next := r.fetches[0]; {
	case next.Offset > r.offset:
		err = errNoObject
	case next.result == nil:
		err = r.takePiece(next.Segment)
	default:
		err = r.take(next)
	}
	if err != nil {
		r.dropFetches()
	}
	if errors.Is(err, errNoObject) {
		return r.whyMissing()
	}
	return err
}

// current returns the blob's record, or blob.ErrStale if another generation has replaced the reader's.
func (r *bucketReader) current() (store.Blob, error) {
	record, err := r.bucket.load(r.life, r.id)
	if err == nil && record.Folder != r.folder {
		err = blob.ErrStale
	}
	return record, err
}

// prefetch starts to fetch the segments that have been written, and reports whether refill can stop waiting.
func (r *bucketReader) prefetch() (bool, error) {
	record, err := r.current()
	next := r.offset
	if len(r.fetches) > 0 {
		next = r.fetches[len(r.fetches)-1].End()
	}
	if err == nil && next < record.Size {
		err = r.fetchFrom(next)
	}
	switch {
	case err != nil || len(r.fetches) > 0:
		return true, err
	case record.Sealed == nil:
		return false, nil
	case r.offset > record.Size:
		return true, blob.ErrStale
	}
	r.seal = record.Sealed.Seal
	return true, io.EOF
}

func (r *bucketReader) fetchFrom(offset int64) error {
	wanted := 1 + r.ahead - len(r.fetches)
	if wanted <= 0 {
		return nil
	}
	segments, err := r.bucket.db.Segments(r.life, r.folder, offset, wanted)
	if err == nil && len(segments) == 0 {
		return r.whyMissing()
	}
	for _, segment := range segments {
		switch first := len(r.fetches) == 0; {
		case first && segment.Length <= bucketPiece:
			r.start(segment, 0)
		case first && r.awaitMemory(segment.Length), !first && budget.Outgoing.TryTake(r.owner, segment.Length):
			r.start(segment, segment.Length)
		case first:
			r.fetches = append(r.fetches, fetch{Segment: segment})
			return nil
		default:
			return nil
		}
	}
	return err
}

func (r *bucketReader) awaitMemory(size int64) bool {
	ctx, cancel := context.WithTimeout(r.life, memoryTimeout)
	defer cancel()
	return budget.Outgoing.Take(ctx, r.owner, size) == nil
}

// start begins to fetch a whole segment.
func (r *bucketReader) start(segment store.Segment, held int64) {
	f := fetch{segment, held, make(chan fetched, 1)}
	r.fetches = append(r.fetches, f)
	go func() {
		data := make([]byte, f.Length)
		err := r.get(segment, nil, fill(data))
		if err == nil && checksum(f.Offset, data) != f.CRC32C {
			err = errDamaged
		}
		f.result <- fetched{data, err}
	}()
}

func (r *bucketReader) get(segment store.Segment, part *span, read func(io.Reader) error) error {
	return r.bucket.objects.get(r.life, r.folder+"/"+segment.Name, segment.Length, part, read)
}

func fill(buf []byte) func(io.Reader) error {
	return func(body io.Reader) error {
		_, err := io.ReadFull(body, buf)
		return err
	}
}

// take waits for a whole segment, and makes it the current one.
func (r *bucketReader) take(next fetch) error {
	got := <-next.result
	if got.err != nil {
		return got.err
	}
	r.rest = got.data[r.offset-next.Offset:]
	r.held = next.held
	r.fetches = r.fetches[1:]
	r.ahead = min(r.ahead+1, maxUnsaved-1)
	r.taken = time.Now()
	return nil
}

// takePiece fetches the piece of a segment that holds the next byte.
func (r *bucketReader) takePiece(segment store.Segment) error {
	if r.piece == nil {
		r.piece = make([]byte, bucketPiece)
	}
	if r.sums == nil {
		err := r.get(segment, nil, func(body io.Reader) (err error) {
			r.sums, err = sumPieces(body, r.piece, segment.Offset, segment.Length, segment.CRC32C)
			return err
		})
		if err != nil {
			return err
		}
	}
	skip := r.offset - segment.Offset
	index := skip / bucketPiece
	from := index * bucketPiece
	to := min(from+bucketPiece, segment.Length)
	piece := r.piece[:to-from]
	if err := r.get(segment, &span{int(from), int(to)}, fill(piece)); err != nil {
		return err
	}
	if err := r.sums.check(index, piece); err != nil {
		return err
	}
	r.rest = piece[skip-from:]
	if to == segment.Length {
		r.dropFetches()
	}
	return nil
}

func (r *bucketReader) dropRest() {
	budget.Outgoing.Release(r.owner, r.held)
	r.rest = nil
	r.held = 0
}

func (r *bucketReader) dropFetches() {
	for _, f := range r.fetches {
		budget.Outgoing.Release(r.owner, f.held)
	}
	r.fetches = nil
	r.sums = nil
}

// whyMissing returns the reason why a segment is absent: the blob was replaced or dropped, or else it is damaged.
func (r *bucketReader) whyMissing() error {
	_, err := r.current()
	return cmp.Or[error](err, errDamaged)
}

func (r *bucketReader) Seal() blob.Seal { return r.seal }

func (r *bucketReader) Close() {
	r.close()
	r.dropRest()
	r.dropFetches()
}
