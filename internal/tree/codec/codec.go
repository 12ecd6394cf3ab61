// Package codec reads and writes the encodings of a blob. [Compressor] writes zstd, [Decompress] reads it, and
// [OpenArchive] reads a tar that may be plain, gzip or zstd. The readers take untrusted input, and bound their memory.
package codec

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
)

// maxZstdWindow bounds the memory that one stream can demand. It is twice what
// zstd -19 needs.
const maxZstdWindow = 16 << 20

// Decompress undoes the compression that shape declares.
func Decompress(blob io.Reader, shape copywork.Shape) (io.ReadCloser, error) {
	if !shape.Zstd {
		return io.NopCloser(blob), nil
	}
	return decode(blob, "zstd", openZstd)
}

type opener func(io.Reader) (io.ReadCloser, error)

func openZstd(r io.Reader) (io.ReadCloser, error) {
	// If r is buffered already, no byte past the stream's end is taken from it.
	meter := &windowMeter{r: bufio.NewReader(r), memory: windowBudget.NewLoan()}
	d, err := zstd.NewReader(
		meter,
		zstd.WithDecoderConcurrency(1),
		zstd.WithDecoderMaxWindow(maxZstdWindow),
		zstd.WithDecoderLowmem(false),
	)
	if err != nil {
		return nil, err
	}
	return meteredZstd{d.IOReadCloser(), meter}, nil
}

func openGzip(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }

// paddedStream reads a compressed stream that may be followed by zeros, which bsdtar adds when it writes to a pipe. The
// decoders cannot tell a few zeros from a truncated header, so paddedStream always appends a full header of zeros. A
// complete stream then ends with an invalid header. A truncated stream cannot, because it has consumed some zeros.
type paddedStream struct {
	io.ReadCloser
	rest io.Reader
}

func allowPadding(open opener, headerSize int) opener {
	return func(r io.Reader) (io.ReadCloser, error) {
		rest := bufio.NewReader(io.MultiReader(r, bytes.NewReader(zeros[:headerSize])))
		content, err := open(rest)
		return paddedStream{content, rest}, err
	}
}

func (p paddedStream) Read(buf []byte) (int, error) {
	n, err := p.ReadCloser.Read(buf)
	switch {
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF
	case errors.Is(err, gzip.ErrHeader), errors.Is(err, zstd.ErrMagicMismatch):
		_, err = skipZeros(p.rest)
	}
	return n, err
}

var zeros [4 << 10]byte

var errTrailing = errors.New("there is more data after its end")

// skipZeros reads r up to its error, or up to anything that is not zero.
func skipZeros(r io.Reader) (total int64, err error) {
	buf := make([]byte, len(zeros))
	for err == nil {
		var n int
		n, err = r.Read(buf)
		total += int64(n)
		if !bytes.Equal(buf[:n], zeros[:n]) {
			err = errTrailing
		}
	}
	return total, err
}

// decoder tells a failure of the transfer apart from a malformed stream.
type decoder struct {
	io.ReadCloser
	input *trackedReader
	name  string
}

func decode(r io.Reader, name string, open opener) (io.ReadCloser, error) {
	d := &decoder{input: &trackedReader{r: r}, name: name}
	var err error
	if d.ReadCloser, err = open(d.input); err != nil {
		return nil, d.explain(err)
	}
	return d, nil
}

func (d *decoder) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && (!errors.Is(err, io.EOF) || d.input.err != nil) {
		err = d.explain(err)
	}
	return n, err
}

func (d *decoder) explain(err error) error {
	switch {
	case d.input.err != nil:
		return d.input.err
	case transient.IsShortage(err):
		return err
	case errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return copywork.Errorf(copywork.LimitExceeded, "the zstd stream needs a window beyond the limit of %d bytes",
			maxZstdWindow).
			WithRemedy("Compress it without --long or --ultra.")
	}
	return BadArchive("the %s stream is cut short or damaged: %v", d.name, err)
}

// trackedReader remembers how its reader ended, because the decoders above it replace its errors with their own.
type trackedReader struct {
	r     io.Reader
	err   error // a failure
	ended bool  // a read found no bytes left
}

func (t *trackedReader) Read(p []byte) (int, error) {
	n, err := t.r.Read(p)
	switch {
	case !errors.Is(err, io.EOF):
		if err != nil {
			t.err = err
		}
	case n > 0:
		err = nil
	default:
		t.ended = true
	}
	return n, err
}

// BadArchive returns the error for a tar or a compressed stream that is malformed.
func BadArchive(format string, args ...any) *copywork.Error {
	return copywork.Errorf(copywork.BadArchive, format, args...).
		WithRemedy("Nothing was changed. Send a whole tar: plain, gzip or zstd.")
}
