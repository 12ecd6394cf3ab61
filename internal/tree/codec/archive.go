package codec

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"io"
	"math"

	"example.com/sluice/copywork"
)

const (
	blockSize = 512
	// maxBetweenEntries bounds the headers before one entry, and the padding
	// after the last.
	maxBetweenEntries = 16 << 20
)

// formats lists what an archive may start with. Those without open are refused.
var formats = []struct {
	name, magic string
	open        opener
}{
	{"gzip", "\x1f\x8b", allowPadding(openGzip, 10)},
	{"zstd", "\x28\xb5\x2f\xfd", allowPadding(openZstd, 4)},
	{"zstd", "\x50\x2a\x4d\x18", allowPadding(openZstd, 4)}, // pzstd starts with a skippable frame
	{"zip", "PK\x03\x04", nil},
	{"zip", "PK\x05\x06", nil},
	{"bzip2", "BZh", nil},
	{"xz", "\xfd7zXZ\x00", nil},
	{"lzma", "\x5d\x00\x00", nil},
	{"lzip", "LZIP", nil},
	{"lz4", "\x04\x22\x4d\x18", nil},
	{"compress (.Z)", "\x1f\x9d", nil},
	{"7z", "7z\xbc\xaf\x27\x1c", nil},
	{"rar", "Rar!\x1a\x07", nil},
}

// Archive reads a tar strictly. It ends only at the tar's two zero blocks, and only if the blob that holds the tar has
// also ended without an error.
type Archive struct {
	io.Closer
	input   *trackedReader
	limited *io.LimitedReader
	headers *solarisHeaders
	tar     *tar.Reader
	// headerBytes is what the headers of the current entry took.
	headerBytes int64
}

// OpenArchive starts to read a tar, which may be plain, gzip or zstd. If blob can be interrupted, a compressed tar is
// decoded ahead of its reader, until Close.
func OpenArchive(blob io.Reader) (*Archive, error) {
	content, err := detectFormat(blob)
	if err != nil {
		return nil, err
	}
	a := &Archive{Closer: content, input: &trackedReader{r: content}}
	a.limited = &io.LimitedReader{R: a.input}
	a.headers = &solarisHeaders{r: a.limited}
	a.tar = tar.NewReader(a.headers)
	return a, nil
}

func detectFormat(blob io.Reader) (io.ReadCloser, error) {
	r := bufio.NewReaderSize(blob, 4<<10)
	head, err := r.Peek(blockSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	// A plain tar starts with a file's name, which may look like any magic.
	if isTarHeader(head) {
		return io.NopCloser(r), nil
	}
	for _, f := range formats {
		if !bytes.HasPrefix(head, []byte(f.magic)) {
			continue
		}
		if f.open == nil {
			return nil, BadArchive("the archive is in %s format, which Sluice does not unpack", f.name)
		}
		content, err := decode(r, f.name, f.open)
		if source, ok := blob.(interruptible); ok && err == nil {
			content = newReadAhead(content, source)
		}
		return content, err
	}
	return io.NopCloser(r), nil
}

// Next returns the next entry, or io.EOF at a proper end.
func (a *Archive) Next() (*tar.Header, error) {
	if _, err := io.Copy(io.Discard, a); err != nil {
		return nil, err
	}
	a.limited.N = maxBetweenEntries
	a.headers.expected = true
	hdr, err := a.tar.Next()
	a.headers.expected = false
	switch {
	case a.limited.N == 0:
		return nil, tooManyHeaderBytes()
	case err == nil || errors.Is(err, tar.ErrInsecurePath): // names are checked later, and more strictly
		a.headerBytes = maxBetweenEntries - a.limited.N
		a.limited.N = math.MaxInt64
		return hdr, nil
	case errors.Is(err, io.EOF) && !a.input.ended && a.input.err == nil:
		return nil, a.drain()
	}
	return nil, a.explain(err)
}

// ExcessHeaderBytes returns how much more the current entry's headers took than two long paths need. That much must
// count as content, or a tar with huge headers would escape every limit.
func (a *Archive) ExcessHeaderBytes() int64 {
	const freeHeaderBytes = 16 << 10
	return max(a.headerBytes-freeHeaderBytes, 0)
}

// Read reads the current entry.
func (a *Archive) Read(p []byte) (int, error) {
	n, err := a.tar.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = a.explain(err)
	}
	return n, err
}

// drain reads the padding after the tar, so that the compressed stream's checksum and the blob's digest are verified.
func (a *Archive) drain() error {
	n, err := skipZeros(a.limited)
	switch {
	case errors.Is(err, errTrailing):
		return BadArchive("there is more data after the end of the tar")
	case a.limited.N == 0:
		return tooManyHeaderBytes()
	case errors.Is(err, io.EOF) && n%blockSize != 0:
		return a.explain(err)
	}
	return err
}

func (a *Archive) explain(err error) error {
	switch {
	case a.input.err != nil:
		return a.input.err
	case a.input.ended:
		return BadArchive("the tar is cut short, or is not a tar")
	case errors.Is(err, tar.ErrFieldTooLong):
		return copywork.Errorf(copywork.LimitExceeded, "a tar header is longer than the limit of 1 MiB")
	}
	return BadArchive("this is not a tar, or it is damaged: %v", err)
}

func tooManyHeaderBytes() error {
	return copywork.Errorf(copywork.LimitExceeded,
		"the tar has more than the limit of %d bytes of headers or padding in a row", maxBetweenEntries)
}
