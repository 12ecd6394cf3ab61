package grpcx

import "encoding/binary"

// The parts of HTTP/2 that a [MeteredConn] has to know, from RFC 9113, sections 3.4, 4.1 and 6.
const (
	prefaceSize     = 24
	frameHeaderSize = 9

	dataFrame    = 0
	headersFrame = 1
	resetFrame   = 3
	goAwayFrame  = 7

	endStreamFlag = 1
	reservedBit   = 1 << 31 // of a stream id
)

// frameHeader is the header of an HTTP/2 frame.
type frameHeader struct {
	size   int // of the payload
	kind   byte
	flags  byte
	stream uint32
}

func parseFrameHeader(b *[frameHeaderSize]byte) frameHeader {
	return frameHeader{
		size:   int(binary.BigEndian.Uint32(b[:]) >> 8),
		kind:   b[3],
		flags:  b[4],
		stream: binary.BigEndian.Uint32(b[5:]) &^ reservedBit,
	}
}

// frameScanner finds the frame headers in one direction of a connection, however the bytes are split into reads or
// writes.
type frameScanner struct {
	skip   int // bytes before the next header
	header [frameHeaderSize]byte
	filled int // bytes of header that have been seen
}

// scan takes the connection's next bytes, and calls found for each header that they complete.
func (s *frameScanner) scan(p []byte, found func(frameHeader)) {
	for len(p) > s.skip {
		p = p[s.skip:]
		s.skip = 0

		n := copy(s.header[s.filled:], p)
		p = p[n:]
		s.filled += n
		if s.filled < frameHeaderSize {
			return
		}

		header := parseFrameHeader(&s.header)
		s.filled = 0
		s.skip = header.size
		found(header)
	}
	s.skip -= len(p)
}
