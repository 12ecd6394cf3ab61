package change

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/codec"
	"example.com/sluice/internal/tree/delta"
	"example.com/sluice/internal/tree/internal/buffer"
)

// A file that arrives as a delta is rebuilt from the delta and from the old file at its destination. The old file is
// only read, since it may be a hard link to a file of the host.

// createFromDelta stages the file that the tar's current entry is a delta of.
func (u *unpacker) createFromDelta(
	ctx context.Context,
	dir tree.Dir,
	path copywork.Path,
	hdr *tar.Header,
	attr tree.Attr,
) error {
	pieces, err := u.sync.OpenDelta(tree.Relative(path), u.archive)
	if err == nil {
		err = u.meter.AddBytes(max(pieces.Size-hdr.Size, 0)) // The header's size has been counted.
	}
	if err != nil {
		return copywork.AsError(err).Within("at " + tree.Relative(path))
	}
	// The guest chooses what is at the old file's name, and that may be a file which the guest's user cannot read.
	// So the new file is a draft, which only the receiver can open, until it is known to hold the sender's bytes.
	name := path.Base().String()
	w, err := dir.Draft(name)
	if err == nil {
		if err = u.fillDraft(ctx, w, path, pieces, attr); err != nil {
			_ = w.Close()
		}
	}
	switch {
	case errors.Is(err, fs.ErrExist) && u.v.Local:
		return errCollides
	case errors.Is(err, fs.ErrExist):
		return codec.BadArchive("the tar has a delta for %q after another entry of that name", tree.Relative(path))
	case err != nil:
		return err
	}
	u.job.Receipt.Files++
	u.job.Receipt.Bytes += pieces.Size
	return u.cursor.finishFile(w, name, attr)
}

// fillDraft builds and verifies the new file, and then gives it its name.
func (u *unpacker) fillDraft(
	ctx context.Context,
	w tree.Writer,
	path copywork.Path,
	pieces *delta.Reader,
	attr tree.Attr,
) error {
	old, _, err := u.v.OpenFile(u.inTarget(path))
	if transient.Is(err) {
		return err
	}
	if err != nil {
		return deltaMisfitError(path, "the old file could not be opened: "+copywork.AsError(err).Message)
	}
	defer old.Close()
	crash.At("tree.rebuilding")
	file := &contentWriter{w: w, floor: &u.floor, durable: !u.plan.NoSync}
	b := &rebuilder{job: u.job, path: path, file: file, old: old, pieces: pieces, canClone: true}
	if err := b.rebuild(ctx); err != nil {
		return err
	}
	if u.cursor.protection != nil {
		attr = protectedAttr(attr, 0)
	}
	if err := w.SetAttr(attr); err != nil {
		return err
	}
	return w.Link()
}

// deltaMisfitError is retryable, so that the sender may use the same idempotency key when it sends the file whole.
func deltaMisfitError(path copywork.Path, why string) error {
	return copywork.Errorf(copywork.SourceChanged, "the delta for %s does not fit: %s", tree.Relative(path), why).
		WithRemedy("Nothing was changed. Send the file whole.")
}

// rebuilder writes one new file from start to end.
type rebuilder struct {
	job    tree.Job
	path   copywork.Path
	file   *contentWriter
	old    io.ReaderAt
	pieces *delta.Reader
	// canClone holds until the filesystem has refused a clone.
	canClone bool
	// finished gets the file's size each time that it has grown.
	finished chan int64
}

const (
	// cloneUnit is the block size of XFS and btrfs, unless they were made with another.
	cloneUnit = 4 << 10
	// hashBacklog is how many writes the hashing may lag behind, which keeps their bytes in the page cache.
	hashBacklog = 32
)

// rebuild hashes the new file on a second core as it grows. It reads the bytes back from the new file, because those
// of a clone never pass through this process, and the old file may change right after it was cloned.
func (b *rebuilder) rebuild(ctx context.Context) error {
	// With its final size, the file can be read back even where it has holes.
	if err := b.file.w.Truncate(b.pieces.Size); err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	b.finished = make(chan int64, hashBacklog)
	digest := sha256.New()
	hashed := make(chan struct{})
	go func() {
		defer close(hashed)
		var start int64
		for end := range b.finished {
			part := io.NewSectionReader(b.file.w, start, end-start)
			if err := tree.CopyContent(ctx, tree.Job{}, digest, part, part.Size()); err != nil {
				stop(err)
			}
			start = end
		}
	}()
	if err := b.addPieces(ctx); err != nil {
		stop(err)
	}
	close(b.finished)
	<-hashed
	syncErr := b.file.wait()
	if err := cmp.Or(context.Cause(ctx), syncErr); err != nil {
		return err
	}
	crash.At("tree.rebuilt")
	if !bytes.Equal(digest.Sum(nil), b.pieces.SHA256[:]) {
		return deltaMisfitError(b.path, "the file that was built from it has another SHA-256 than the sender's")
	}
	return nil
}

func (b *rebuilder) addPieces(ctx context.Context) error {
	for {
		piece, err := b.pieces.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case piece.IsLiteral():
			err = b.write(ctx, piece.Size, b.pieces.ReadLiteral)
		default:
			err = b.reuse(ctx, piece.From, piece.Size)
		}
		if err != nil {
			return err
		}
		crash.At("tree.piece")
	}
}

// reuse adds bytes of the old file. It clones the whole blocks among them, if they are whole blocks in both files.
func (b *rebuilder) reuse(ctx context.Context, from, size int64) error {
	head := (cloneUnit - b.file.size%cloneUnit) % cloneUnit
	body := (size - head) / cloneUnit * cloneUnit
	if !b.canClone || body <= 0 || (from+head)%cloneUnit != 0 {
		return b.copyOld(ctx, from, size)
	}
	if err := b.copyOld(ctx, from, head); err != nil {
		return err
	}
	err := b.file.w.Clone(b.file.size, b.old, from+head, body)
	if errors.Is(err, errors.ErrUnsupported) {
		b.canClone = false
		return b.copyOld(ctx, from+head, size-head)
	}
	if err != nil {
		return err
	}
	b.file.size += body
	b.finish(body)
	return b.copyOld(ctx, from+head+body, size-head-body)
}

func (b *rebuilder) copyOld(ctx context.Context, from, size int64) error {
	return b.write(ctx, size, func(p []byte) error {
		got, err := tree.ReadUpTo(b.old, p, from)
		from += int64(len(got))
		if err == nil && len(got) < len(p) {
			return deltaMisfitError(b.path, "it refers to bytes past the end of the old file")
		}
		return err
	})
}

// write adds the next size bytes that fill gives. Runs of zeros stay holes, as in a file that is sent whole.
func (b *rebuilder) write(ctx context.Context, size int64, fill func([]byte) error) error {
	buf := buffer.Get()
	defer buffer.Put(buf)
	for end := b.file.size + size; b.file.size < end; {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		// Parts end where those of a whole file do, since the writer looks for holes and starts syncs at such offsets.
		room := buffer.Size - b.file.size%buffer.Size
		if past := b.file.size % holeSize; past != 0 {
			room = holeSize - past
		}
		part := buf[:min(room, end-b.file.size)]
		if err := fill(part); err != nil {
			return err
		}
		if err := b.file.append(part); err != nil {
			return err
		}
		b.finish(int64(len(part)))
	}
	return nil
}

// finish passes on the n bytes that the file has just gained.
func (b *rebuilder) finish(n int64) {
	b.job.Advance(n)
	b.finished <- b.file.size
}
