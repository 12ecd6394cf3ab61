package change

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"

	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/internal/buffer"
	"example.com/sluice/internal/tree/internal/fsync"
)

const (
	// holeSize is the shortest aligned run of zeros that becomes a hole.
	holeSize = 32 << 10
	// writebackSize is how much is written before the disk is told to start.
	writebackSize = 8 << 20
)

var zeroRun [holeSize]byte

// writeContent copies r into the new file w and returns its size. checkSize may refuse each
// run of bytes before it is written.
func (s *Staged) writeContent(
	ctx context.Context,
	w tree.Writer,
	r io.Reader,
	checkSize func(int64) error,
) (size int64, err error) {
	buf := buffer.Get()
	defer buffer.Put(buf)
	var syncing fsync.Background
	defer func() { err = cmp.Or(err, syncing.Wait()) }()
	var written int64 // where the last data ended
	for {
		n, readErr := buffer.Fill(r, buf[:])
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return 0, readErr
		}
		if err := errors.Join(context.Cause(ctx), checkSize(int64(n))); err != nil {
			return 0, err
		}
		for start, end := nextData(buf[:n], 0); start < n; start, end = nextData(buf[:n], end) {
			if err := s.floor.reserve(int64(end - start)); err != nil {
				return 0, err
			}
			if _, err := w.WriteAt(buf[start:end], size+int64(start)); err != nil {
				return 0, err
			}
			written = size + int64(end)
		}
		size += int64(n)
		s.job.Advance(int64(n))
		if readErr != nil {
			break
		}
		if size%writebackSize == 0 && !s.plan.NoSync {
			w.StartSync()
			if err := syncing.Start(w); err != nil {
				return 0, err
			}
		}
	}
	if written < size {
		return size, w.Truncate(size)
	}
	return size, nil
}

// nextData returns the first run of p, from offset on, that is not a hole.
func nextData(p []byte, offset int) (start, end int) {
	isHole := func(at int) bool { return at+holeSize <= len(p) && bytes.Equal(p[at:at+holeSize], zeroRun[:]) }
	start = offset
	for isHole(start) {
		start += holeSize
	}
	end = start
	for end < len(p) && !isHole(end) {
		end += holeSize
	}
	return start, min(end, len(p))
}
