package dirsync

import (
	"crypto/sha256"
	"encoding/binary"
	"iter"
)

// bloomFilter is a set of paths with a bounded size. Its first byte is the number of probes, and the rest are its bits.
// It never misses a member, but has false positives. In a sync those only cause files to be sent needlessly, at a rate
// of about one in a hundred with 200,000 members.
type bloomFilter []byte

const maxProbes = 24

func newBloomFilter(members, maxBytes int) bloomFilter {
	const bytesEach = 8
	b := make(bloomFilter, min(1+bytesEach*(members+8), maxBytes))
	// The best count is ln 2 times the bits for each member.
	b[0] = byte(min(max(8*len(b)*7/10/max(members, 1), 1), maxProbes))
	return b
}

func (b bloomFilter) probes(rel string) iter.Seq2[uint64, byte] {
	return func(yield func(uint64, byte) bool) {
		sum := sha256.Sum256([]byte(rel))
		bits := 8 * uint64(len(b)-1)
		at := binary.BigEndian.Uint64(sum[:])
		step := binary.BigEndian.Uint64(sum[8:])
		for range min(b[0], maxProbes) {
			if bit := at % bits; !yield(1+bit/8, 1<<(bit%8)) {
				return
			}
			at += step
			step += at>>32 | 1 // With a fixed step, two paths that collide twice would collide in every probe.
		}
	}
}

func (b bloomFilter) add(rel string) {
	for i, mask := range b.probes(rel) {
		b[i] |= mask
	}
}

func (b bloomFilter) has(rel string) bool {
	if len(b) < 2 {
		return false
	}
	for i, mask := range b.probes(rel) {
		if b[i]&mask == 0 {
			return false
		}
	}
	return true
}
