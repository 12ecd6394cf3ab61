package readfile

import (
	"fmt"
	"hash/crc64"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

// fingerprintBytes is how many bytes before a cursor's offset its fingerprint covers.
const fingerprintBytes = 1 << 10

// cursorFormat starts with the format's version.
const cursorFormat = "1.%x.%x.%x.%x"

var crcTable = crc64.MakeTable(crc64.ECMA)

// cursor is a position in one file. Its fingerprint reveals a file that was truncated and has grown past the offset
// again, which the file's size cannot.
type cursor struct {
	file        tree.FileID
	offset      int64
	fingerprint uint64
}

// fingerprint returns the fingerprint of the position at the end of data. It is zero at the start of a file.
func fingerprint(data []byte) uint64 {
	return crc64.Checksum(data[max(len(data)-fingerprintBytes, 0):], crcTable)
}

// covered returns how many bytes the cursor's fingerprint covers.
func (c cursor) covered() int { return int(min(c.offset, fingerprintBytes)) }

func (c cursor) String() string {
	return fmt.Sprintf(cursorFormat, c.file.Inode, c.file.Birth, c.offset, c.fingerprint)
}

func parseCursor(text string) (cursor, error) {
	// The system refuses a read whose end would overflow an offset.
	const maxOffset = 1 << 62
	var c cursor
	_, err := fmt.Sscanf(text, cursorFormat, &c.file.Inode, &c.file.Birth, &c.offset, &c.fingerprint)
	if err != nil || c.offset < 0 || c.offset > maxOffset || c.String() != text {
		return c, copywork.Errorf(copywork.InvalidRequest, "%.60q is not the cursor of a follow", text).
			WithRemedy("Give the cursor of an earlier chunk exactly as it came, or leave it out.")
	}
	return c, nil
}
