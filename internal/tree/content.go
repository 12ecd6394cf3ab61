package tree

import (
	"context"
	"errors"
	"io"

	"example.com/sluice/internal/tree/internal/buffer"
)

// ErrShrank says that a file became shorter while it was read. The caller adds the file's path.
var ErrShrank = errors.New("shrank while it was being read")

// ReadUpTo reads from offset into buf, and returns the part of buf that the file could fill. The end of the file is
// not an error.
func ReadUpTo(file io.ReaderAt, buf []byte, offset int64) ([]byte, error) {
	n, err := file.ReadAt(buf, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buf[:n], err
}

// CopyContent writes exactly size bytes of file, however the file has grown.
func CopyContent(ctx context.Context, job Job, w io.Writer, file io.ReaderAt, size int64) error {
	buf := buffer.Get()
	defer buffer.Put(buf)
	for offset := int64(0); offset < size; {
		part := bufferFor(w, buf[:min(buffer.Size, size-offset)])
		if n, err := file.ReadAt(part, offset); n < len(part) {
			if errors.Is(err, io.EOF) {
				return ErrShrank
			}
			return err
		}
		if _, err := w.Write(part); err != nil {
			return err
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
		offset += int64(len(part))
		job.Advance(int64(len(part)))
	}
	return nil
}

// bufferFor returns a buffer for the next write to w that is no longer than own. It prefers the buffer that w would
// copy the bytes into.
func bufferFor(w io.Writer, own []byte) []byte {
	buffered, ok := w.(interface{ AvailableBuffer() []byte })
	if !ok {
		return own
	}
	available := buffered.AvailableBuffer()
	if cap(available) == 0 {
		return own
	}
	return available[:min(cap(available), len(own))]
}
