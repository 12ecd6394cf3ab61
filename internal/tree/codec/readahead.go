package codec

import (
	"io"
	"sync"
)

// interruptible is a blob whose Read can be ended from another goroutine. Every later Read fails too.
type interruptible interface{ Interrupt() }

const (
	// pieceSize is the size of the blocks in Sluice's own zstd streams, of which one Read returns at most one.
	pieceSize = 64 << 10
	// piecesAhead is enough to keep the decoder busy while a run of small files is created.
	piecesAhead = 16
)

var pieces = sync.Pool{New: func() any { return new([pieceSize]byte) }}

// readAhead decodes a stream in a goroutine of its own, so that one core can create files while another decodes.
type readAhead struct {
	content io.ReadCloser
	blob    interruptible
	// decoded is closed once the goroutine has set err and reads no more.
	decoded chan []byte
	err     error
	// piece is the latest that was taken from decoded, and unread is the part of it that Read has yet to return.
	piece, unread []byte
}

// newReadAhead takes over content, which reads from blob.
func newReadAhead(content io.ReadCloser, blob interruptible) *readAhead {
	r := &readAhead{content: content, blob: blob, decoded: make(chan []byte, piecesAhead)}
	go r.decode()
	return r
}

func (r *readAhead) decode() {
	defer close(r.decoded)
	for r.err == nil {
		piece := pieces.Get().(*[pieceSize]byte)
		var n int
		n, r.err = r.content.Read(piece[:])
		r.decoded <- piece[:n]
	}
}

func (r *readAhead) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if !r.nextPiece() {
			return 0, r.err
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// nextPiece waits for the next piece, and returns false if there are no more.
func (r *readAhead) nextPiece() (more bool) {
	if r.piece != nil {
		pieces.Put((*[pieceSize]byte)(r.piece[:pieceSize]))
	}
	r.piece, more = <-r.decoded
	r.unread = r.piece
	return more
}

// Close returns once nothing reads the blob any more. The goroutine may be waiting for a sender that has paused, so
// Close interrupts it.
func (r *readAhead) Close() error {
	r.blob.Interrupt()
	for more := true; more; {
		more = r.nextPiece()
	}
	return r.content.Close()
}
