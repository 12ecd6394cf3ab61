package spool

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/internal/blob"
)

// fileReader is the source of a [Reader] of a file. It reads a whole frame at a time if the budget of memory has a
// chunk for it, and otherwise a small piece. It has the file open only during a read.
type fileReader struct {
	blob   *file
	gen    *generation
	owner  string
	offset int64 // the next byte that the caller wants

	frame  frame     // the last frame that was reached
	passed int64     // the blob's bytes up to the end of that frame
	next   int64     // the position after that frame
	sums   pieceSums // of that frame, if it is being read in pieces

	chunk *[blob.ChunkSize]byte
	small []byte
}

func (b *file) read(ctx context.Context, generation string, offset int64) (*Reader, error) {
	r := &fileReader{blob: b, owner: budget.Owner(ctx), offset: offset}
	var reader *Reader
	err := b.await(ctx, func() (done bool, err error) {
		switch {
		case b.gen != nil && b.gen.start == 0 && b.sealed != nil:
			return true, errDamaged
		case (b.gen == nil || b.gen.start == 0) && generation == "":
			return false, nil
		case b.gen == nil || b.gen.start == 0 || generation != "" && generation != b.gen.name:
			return true, blob.ErrStale
		}
		r.gen, r.next = b.gen, b.gen.start
		reader = &Reader{b.gen.name, b.gen.Shape, r}
		return true, nil
	})
	if err != nil {
		return nil, b.failures.explain(err)
	}
	return reader, nil
}

// await calls check under the lock, again after each change, until it is done.
func (b *file) await(ctx context.Context, check func() (done bool, err error)) error {
	for {
		b.mu.Lock()
		done := true
		err := b.ready()
		if err == nil {
			done, err = check()
		}
		changed := b.changed
		b.mu.Unlock()
		if done {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (r *fileReader) Next(ctx context.Context) ([]byte, error) {
	r.putChunk()
	b := r.blob
	if err := b.await(ctx, r.hasBytes); err != nil {
		return nil, err
	}
	var data []byte
	err := b.spool.files.with(b.path, os.O_RDONLY, func(f *os.File) (err error) {
		if err := r.seek(f); err != nil {
			return err
		}
		data, err = r.read(f)
		return err
	})
	// If the generation was replaced meanwhile, the file that was opened may be the next one's.
	if stale := r.checkCurrent(); stale != nil {
		return nil, stale
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errDamaged
	}
	if err != nil {
		return nil, b.failures.explain(err)
	}
	b.failures.progress()
	r.offset += int64(len(data))
	return data, nil
}

func (r *fileReader) hasBytes() (bool, error) {
	switch b := r.blob; {
	case b.gen != r.gen:
		return true, blob.ErrStale
	case r.passed > r.gen.size:
		return true, errDamaged
	case r.offset < r.gen.size:
		return true, nil
	case b.sealed == nil:
		return false, nil
	case r.offset > r.gen.size:
		return true, blob.ErrStale
	}
	return true, io.EOF
}

// checkCurrent returns an error if the reader's generation is no longer the blob's.
func (r *fileReader) checkCurrent() error {
	b := r.blob
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.gone:
		return ErrGone
	case b.gen != r.gen:
		return blob.ErrStale
	}
	return nil
}

// seek goes on to the frame that holds the next byte.
func (r *fileReader) seek(f *os.File) error {
	for r.passed <= r.offset {
		fr, err := frameAt(f, r.next)
		if err != nil {
			return err
		}
		r.frame = fr
		r.next = fr.end()
		r.passed += fr.length
		r.sums = nil
	}
	return nil
}

// read returns verified bytes of the current frame, from the next byte on.
func (r *fileReader) read(f *os.File) ([]byte, error) {
	fr := r.frame
	skip := fr.length - (r.passed - r.offset)
	var buf []byte
	switch {
	case fr.length <= smallRead:
		buf = r.smallBuffer()
	case budget.Outgoing.TryTake(r.owner, blob.ChunkSize):
		r.chunk = blob.GetChunk()
		buf = r.chunk[:]
	default:
		return r.readPiece(f, skip)
	}
	data, err := fr.read(f, buf)
	if err != nil {
		return nil, err
	}
	return data[skip:], nil
}

// readPiece returns the current frame's bytes from skip to the end of their piece.
func (r *fileReader) readPiece(f *os.File, skip int64) ([]byte, error) {
	fr := r.frame
	buf := r.smallBuffer()
	content := io.NewSectionReader(f, fr.position+frameHeader, fr.length)
	if r.sums == nil {
		sums, err := sumPieces(content, buf, fr.position, fr.length, fr.sum)
		if err != nil {
			return nil, shortIsDamage(err)
		}
		r.sums = sums
	}
	index := skip / smallRead
	from := index * smallRead
	piece := buf[:min(smallRead, fr.length-from)]
	if _, err := content.ReadAt(piece, from); err != nil {
		return nil, shortIsDamage(err)
	}
	if err := r.sums.check(index, piece); err != nil {
		return nil, err
	}
	return piece[skip-from:], nil
}

func (r *fileReader) smallBuffer() []byte {
	if r.small == nil {
		r.small = make([]byte, smallRead)
	}
	return r.small
}

func (r *fileReader) Seal() blob.Seal {
	r.blob.mu.Lock()
	defer r.blob.mu.Unlock()
	return *r.blob.sealed
}

func (r *fileReader) putChunk() {
	if r.chunk != nil {
		blob.PutChunk(r.chunk)
		budget.Outgoing.Release(r.owner, blob.ChunkSize)
		r.chunk = nil
	}
}

func (r *fileReader) Close() { r.putChunk() }
