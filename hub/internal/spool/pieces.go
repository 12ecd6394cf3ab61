package spool

import (
	"hash/crc32"
	"io"
)

// smallRead is the most that a reader hands out at once while it has no part of the budget of memory.
const smallRead = 32 << 10

// pieceSums lets a reader with a small buffer hand out a large frame or segment, and still only verified bytes.
// The reader passes over the whole once to check its checksum, and keeps the running checksum after each piece.
// It then reads each piece again, and checks it against those.
type pieceSums []uint32

// sumPieces reads length bytes in pieces as large as buf. It returns errDamaged unless, at that position, their
// checksum is want.
func sumPieces(r io.Reader, buf []byte, position, length int64, want uint32) (pieceSums, error) {
	sum := checksum(position, nil)
	sums := pieceSums{sum}
	for length > 0 {
		piece := buf[:min(int64(len(buf)), length)]
		if _, err := io.ReadFull(r, piece); err != nil {
			return nil, err
		}
		sum = crc32.Update(sum, castagnoli, piece)
		sums = append(sums, sum)
		length -= int64(len(piece))
	}
	if sum != want {
		return nil, errDamaged
	}
	return sums, nil
}

// check returns errDamaged unless piece is the one with that index.
func (s pieceSums) check(index int64, piece []byte) error {
	if crc32.Update(s[index], castagnoli, piece) != s[index+1] {
		return errDamaged
	}
	return nil
}
