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
	file := &contentWriter{w: w, floor: &s.floor, durable: !s.plan.NoSync}
	defer func() { err = cmp.Or(err, file.wait()) }()
	for {
		n, readErr := buffer.Fill(r, buf[:])
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return 0, readErr
		}
		if err := errors.Join(context.Cause(ctx), checkSize(int64(n))); err != nil {
			return 0, err
		}
		size += int64(n)
		s.job.Advance(int64(n))
		if readErr != nil {
			return size, file.appendLast(buf[:n])
		}
		if err := file.append(buf[:n]); err != nil {
			return 0, err
		}
	}
}

// contentWriter appends to a new file, and syncs a large one in the background.
type contentWriter struct {
	w       tree.Writer
	floor   *spaceFloor
	durable bool
	// size counts the bytes so far, and written is where the last of them that are not a hole end.
	size, written int64
	// unsynced counts the bytes that were written since the disk was last told to start.
	unsynced int64
	syncing  fsync.Background
}

func (c *contentWriter) append(p []byte) error {
	if c.durable && c.unsynced >= writebackSize {
		c.unsynced = 0
		c.w.StartSync()
		if err := c.syncing.Start(c.w); err != nil {
			return err
		}
	}
	for start, end := nextData(p, 0); start < len(p); start, end = nextData(p, end) {
		if err := c.floor.reserve(int64(end - start)); err != nil {
			return err
		}
		if _, err := c.w.WriteAt(p[start:end], c.size+int64(start)); err != nil {
			return err
		}
		c.written = c.size + int64(end)
		c.unsynced += int64(end - start)
	}
	c.size += int64(len(p))
	return nil
}

func (c *contentWriter) appendLast(p []byte) error {
	if err := c.append(p); err != nil || c.written == c.size {
		return err
	}
	return c.w.Truncate(c.size)
}

// wait returns once nothing uses the file any more, with the failure of any sync in the background.
func (c *contentWriter) wait() error { return c.syncing.Wait() }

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
