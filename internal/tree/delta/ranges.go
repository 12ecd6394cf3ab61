package delta

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

// Range is a run of a file's bytes.
type Range struct{ Offset, Size int64 }

// Ranges are the parts of a new file that its receiver lacks, in order.
type Ranges []Range

// Ranges returns the places of the patch's literal pieces in the new file.
func (p *Patch) Ranges() Ranges {
	var ranges Ranges
	var offset int64
	for _, piece := range p.Pieces {
		if piece.IsLiteral() {
			ranges = append(ranges, Range{offset, piece.Size})
		}
		offset += piece.Size
	}
	return ranges
}

// EncodedSize returns how many bytes Send writes.
func (r Ranges) EncodedSize() (size int64) {
	for _, part := range r {
		size += part.Size
	}
	return size
}

// FitIn reports whether a file of this size has all the ranges.
func (r Ranges) FitIn(size int64) bool {
	return len(r) == 0 || r[len(r)-1].Offset+r[len(r)-1].Size <= size
}

// Send writes the bytes that file has in the ranges, and nothing else.
func (r Ranges) Send(ctx context.Context, job tree.Job, w io.Writer, file io.ReaderAt) error {
	for _, part := range r {
		if err := sendRange(ctx, job, w, file, part); err != nil {
			return err
		}
	}
	return nil
}

func sendRange(ctx context.Context, job tree.Job, w io.Writer, file io.ReaderAt, part Range) error {
	return tree.CopyContent(ctx, job, w, io.NewSectionReader(file, part.Offset, part.Size), part.Size)
}

// Key identifies a new file as it was when its blocks were listed. A file that has changed since has another key, and
// is sent whole. Otherwise its old content could arrive with its new time, and no later sync would notice.
type Key [8]byte

// KeyOf returns the key of the file at rel.
func KeyOf(rel string, size int64, modTime time.Time) Key {
	modTime = tree.ClampTime(modTime)
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d %s", size, modTime.Unix(), modTime.Nanosecond(), rel))
	return Key(sum[:])
}

// A request for ranges is a version, and then for each file its key, the number of its ranges, and for each range its
// distance from the end of the one before and its size. Numbers are unsigned varints.
const requestVersion = 1

// AppendRequest adds the ranges of one file to a request, which is empty at first.
func AppendRequest(request []byte, key Key, ranges Ranges) []byte {
	if len(request) == 0 {
		request = append(request, requestVersion)
	}
	request = binary.AppendUvarint(append(request, key[:]...), uint64(len(ranges)))
	var end int64
	for _, part := range ranges {
		request = binary.AppendUvarint(request, uint64(part.Offset-end))
		request = binary.AppendUvarint(request, uint64(part.Size))
		end = part.Offset + part.Size
	}
	return request
}

var errBadRequest = copywork.Errorf(copywork.InvalidRequest, "the ranges that the sync asks for are malformed")

// ParseRequest reads what AppendRequest wrote, from untrusted input. The ranges of a file never overlap.
func ParseRequest(request []byte) (map[Key]Ranges, error) {
	if len(request) == 0 {
		return nil, nil
	}
	if request[0] != requestVersion {
		const message = "the ranges that the sync asks for have version %d, and this program knows only %d"
		return nil, copywork.Errorf(copywork.Unsupported, message, request[0], requestVersion).
			WithRemedy("Use the same release of Sluice on both sides.")
	}
	files := map[Key]Ranges{}
	for rest := request[1:]; len(rest) > 0; {
		if len(rest) < len(Key{}) {
			return nil, errBadRequest
		}
		key := Key(rest)
		var err error
		if files[key], rest, err = parseRanges(rest[len(key):]); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func parseRanges(data []byte) (ranges Ranges, rest []byte, err error) {
	number := func(most int64) int64 {
		n, size := binary.Uvarint(data)
		if size <= 0 || n > uint64(most) {
			err = errBadRequest
			return 0
		}
		data = data[size:]
		return int64(n)
	}
	var end int64
	for count := number(int64(len(data))); count > 0 && err == nil; count-- {
		offset := end + number(math.MaxInt64-end)
		size := number(math.MaxInt64 - offset)
		ranges = append(ranges, Range{offset, size})
		end = offset + size
	}
	return ranges, data, err
}
