package readfile

import (
	"bytes"
	"context"
	"errors"
	"io"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/internal/buffer"
)

// locate returns the bytes that a span selects in a file of the given size. A span beyond the end selects none.
// It searches at most maxScan bytes for line ends.
func locate(
	ctx context.Context, file io.ReaderAt, size int64, span copywork.Span, maxScan int64,
) (offset, length int64, err error) {
	if span.Unit == copywork.UnitBytes {
		offset = min(span.Skip, size)
		if span.FromEnd {
			offset = max(size-span.Count, 0)
		}
		return offset, min(span.Count, size-offset), nil
	}
	s := &lineScanner{ctx: ctx, file: file, size: size, maxScan: maxScan, buf: buffer.Get()}
	defer buffer.Put(s.buf)
	if span.FromEnd {
		offset, err = s.startOfLast(span.Count)
		return offset, size - offset, err
	}
	offset, err = s.skip(0, span.Skip)
	if err != nil || span.Count == copywork.ToEnd {
		return offset, size - offset, err
	}
	end, err := s.skip(offset, span.Count)
	return offset, end - offset, err
}

// lineScanner finds line ends. A line ends with "\n", or with the file.
type lineScanner struct {
	ctx              context.Context
	file             io.ReaderAt
	size             int64
	scanned, maxScan int64
	buf              *[buffer.Size]byte
}

// step returns how many bytes to read next. It starts small, because most spans are near an end of their file.
func (s *lineScanner) step() int64 { return min(max(s.scanned, 16<<10), buffer.Size) }

func (s *lineScanner) read(offset, length int64) ([]byte, error) {
	if s.scanned >= s.maxScan {
		return nil, copywork.Errorf(copywork.LimitExceeded,
			"the lines were not found within the limit of %d bytes (max_scan_bytes)", s.maxScan).
			WithRemedy("Read a range of bytes instead, or raise max_scan_bytes under [live] in agent.toml.")
	}
	s.scanned += length
	n, err := s.file.ReadAt(s.buf[:length], offset)
	switch {
	case int64(n) == length:
		return s.buf[:n], context.Cause(s.ctx)
	case errors.Is(err, io.EOF):
		return nil, tree.ErrShrank
	}
	return nil, err
}

// skip returns the offset that lies count lines after offset.
func (s *lineScanner) skip(offset, count int64) (int64, error) {
	for count > 0 && offset < s.size {
		data, err := s.read(offset, min(s.step(), s.size-offset))
		if err != nil {
			return 0, err
		}
		offset += int64(len(data))
		if found := int64(bytes.Count(data, []byte("\n"))); found < count {
			count -= found
			continue
		}
		for range count {
			_, data, _ = bytes.Cut(data, []byte("\n"))
		}
		return offset - int64(len(data)), nil
	}
	return offset, nil
}

// startOfLast returns the offset at which the last count lines begin.
func (s *lineScanner) startOfLast(count int64) (int64, error) {
	if count == 0 {
		return s.size, nil
	}
	// The final byte belongs to the last line, whether or not it is a line end.
	for end := s.size - 1; end > 0; {
		start := max(end-s.step(), 0)
		data, err := s.read(start, end-start)
		if err != nil {
			return 0, err
		}
		for at := bytes.LastIndexByte(data, '\n'); at >= 0; at = bytes.LastIndexByte(data[:at], '\n') {
			count--
			if count == 0 {
				return start + int64(at) + 1, nil
			}
		}
		end = start
	}
	return 0, nil
}
