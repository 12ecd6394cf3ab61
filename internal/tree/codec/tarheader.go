package codec

import (
	"archive/tar"
	"fmt"
	"io"
	"strconv"
	"strings"

	"example.com/sluice/internal/tree/internal/buffer"
)

// The places of two fields in a tar header.
const (
	checksumStart, checksumEnd = 148, 156
	typeflagAt                 = 156
)

// headerChecksum adds up the bytes of a header block, taking those of the checksum itself for spaces.
func headerChecksum(block []byte) (sum int64) {
	for i, b := range block[:blockSize] {
		if i >= checksumStart && i < checksumEnd {
			b = ' '
		}
		sum += int64(b)
	}
	return sum
}

// isTarHeader tests the checksum of a header block.
func isTarHeader(block []byte) bool {
	if len(block) < blockSize {
		return false
	}
	stated, err := strconv.ParseInt(strings.Trim(string(block[checksumStart:checksumEnd]), " \x00"), 8, 64)
	return err == nil && stated == headerChecksum(block)
}

// solarisHeaders relabels the extended headers of Solaris tar as PAX headers. They hold the same records, but have
// the type 'X' where PAX has 'x', and package tar would take them for files.
type solarisHeaders struct {
	r io.Reader
	// expected is set while package tar reads headers, which it does one whole block at a time.
	expected bool
}

func (h *solarisHeaders) Read(p []byte) (int, error) {
	if !h.expected || len(p) != blockSize {
		return h.r.Read(p)
	}
	n, err := buffer.Fill(h.r, p)
	if n == blockSize && p[typeflagAt] == 'X' && isTarHeader(p) {
		p[typeflagAt] = tar.TypeXHeader
		copy(p[checksumStart:checksumEnd], fmt.Sprintf("%06o\x00 ", headerChecksum(p)))
	}
	return n, err
}
