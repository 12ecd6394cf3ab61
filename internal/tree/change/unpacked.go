package change

import (
	"archive/tar"
	"context"
	"errors"
	"io"

	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/codec"
)

// Entries reads the entries of a tree in the order of its tar. Read reads the content of the current entry.
type Entries interface {
	io.Reader
	// Next returns the next entry, or io.EOF at a verified end.
	Next() (*tar.Header, error)
	// ExcessHeaderBytes returns how much of the current entry's headers counts against the limit on a copy's size.
	ExcessHeaderBytes() int64
}

// Unpacked is a blob that has been decompressed and parsed before, and is now on a local disk. [Stage] treats its
// entries exactly as it treats those of a tar, except that it clones their content where the filesystem allows.
// If the blob is one file, that file is the current entry from the start.
type Unpacked interface {
	Entries
	// CloneTo gives the empty file w the whole content of the current entry, and returns its size. The error is
	// [errors.ErrUnsupported] if the content must be read instead.
	CloneTo(w tree.Writer) (size int64, err error)
}

// openEntries starts to read a blob that holds a tree. The caller must call done.
func (s *Staged) openEntries(blob io.Reader) (entries Entries, done func(), err error) {
	if s.unpacked != nil {
		return s.unpacked, func() {}, nil
	}
	archive, err := codec.OpenArchive(blob)
	if err != nil {
		return nil, nil, err
	}
	return archive, func() { _ = archive.Close() }, nil
}

// cloneOrWrite is writeContent for a file whose content may come from an [Unpacked] blob. A clone takes no space, so
// the free-space floor does not apply to it.
func (s *Staged) cloneOrWrite(
	ctx context.Context,
	w tree.Writer,
	r io.Reader,
	checkSize func(int64) error,
) (int64, error) {
	if s.unpacked != nil {
		size, err := s.unpacked.CloneTo(w)
		if err == nil {
			s.job.Advance(size)
			return size, checkSize(size)
		}
		if !errors.Is(err, errors.ErrUnsupported) {
			return 0, err
		}
	}
	return s.writeContent(ctx, w, r, checkSize)
}
