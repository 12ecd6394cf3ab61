package client

import (
	"context"
	"io"
	"net/http/httptrace"
	"sync/atomic"

	"example.com/sluice/internal/tlsbatch"
)

// writeBuffer is how much of a write the transport may keep in its buffer.
const writeBuffer = 8 << 10

// body is a request's body that is still being written. Unlike a pipe, it lets the
// transport send each piece whole, from the writer's own buffer.
type body struct {
	ctx    context.Context
	stop   context.CancelCauseFunc
	pieces chan []byte
	taken  chan error
	conn   atomic.Pointer[tlsbatch.Conn]
	rest   []byte // the part of a piece that Read has not returned yet
}

// newBody returns a body, and the context to use for its request.
func newBody(ctx context.Context) (*body, context.Context) {
	b := &body{pieces: make(chan []byte), taken: make(chan error, 1)}
	b.ctx, b.stop = context.WithCancelCause(ctx)
	return b, httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		b.conn.Store(tlsbatch.Under(got.Conn))
	}})
}

// send returns once the transport has no more use for p.
func (b *body) send(p []byte) error {
	select {
	case b.pieces <- p:
		return <-b.taken
	case <-b.ctx.Done():
		return context.Cause(b.ctx)
	}
}

// end says that there are no more pieces.
func (b *body) end() { close(b.pieces) }

// next passes one piece to take. The transport does not cancel a request while it waits for the body, so this wait
// must end with the context.
func (b *body) next(take func([]byte) error) error {
	select {
	case p, more := <-b.pieces:
		if !more {
			return io.EOF
		}
		err := take(p)
		b.taken <- err
		return err
	case <-b.ctx.Done():
		return context.Cause(b.ctx)
	}
}

func (b *body) WriteTo(w io.Writer) (total int64, err error) {
	for err == nil {
		err = b.next(func(p []byte) error {
			b.conn.Load().Expect(len(p) - writeBuffer)
			n, err := w.Write(p)
			total += int64(n)
			return err
		})
	}
	if err == io.EOF { //nolint:errorlint // Only next's own io.EOF means the end of the body.
		err = nil
	}
	return total, err
}

// Read is for a transport that does not know WriteTo.
func (b *body) Read(p []byte) (n int, err error) {
	if len(b.rest) == 0 {
		err = b.next(func(piece []byte) error {
			b.rest = append(b.rest, piece...)
			return nil
		})
	}
	n = copy(p, b.rest)
	b.rest = b.rest[n:]
	return n, err
}

func (b *body) Close() error {
	b.stop(io.ErrClosedPipe)
	return nil
}
