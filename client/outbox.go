package client

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/wire"
)

// outbox holds what an attachment has to send. It keeps input until the command has it, so that a new connection can
// send it again. It is safe for concurrent use.
type outbox struct {
	attachment Attachment
	// toSend has a value when next may return something, and toFill when input has been acknowledged.
	toSend, toFill chan struct{}

	mu sync.Mutex
	// ring has the input from status.Offset up to filled. The byte at an offset is at that offset modulo its size.
	ring   []byte
	filled int64
	status copywork.InputStatus
	ended  bool
	// sent is the offset of the next byte for the current connection, and sentEOF says that it has had the end.
	sent    int64
	sentEOF bool
	// received is the offset in the output that has been reached, and acked the last that the hub was told.
	received, acked int64
	// size is the terminal's latest size, and sentSize says that the current connection has had it.
	size     *copywork.TerminalSize
	sentSize bool
}

func newOutbox(a Attachment) *outbox {
	o := &outbox{attachment: a, toSend: make(chan struct{}, 1), toFill: make(chan struct{}, 1)}
	if a.Stdin != nil {
		o.ring = make([]byte, live.MaxInputWindow+2*live.MaxData)
	}
	return o
}

// span returns the part of the ring that begins at offset, and has at most size bytes.
func (o *outbox) span(offset, size int64) []byte {
	if size <= 0 {
		return nil
	}
	rest := o.ring[offset%int64(len(o.ring)):]
	return rest[:min(int64(len(rest)), size, live.MaxData)]
}

func wake(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

func (o *outbox) change(edit func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	edit()
	wake(o.toSend)
}

// fill reads Stdin until it ends or fails.
func (o *outbox) fill(ctx context.Context) error {
	for {
		if err := o.awaitBacklog(ctx, len(o.ring)-live.MaxData); err != nil {
			return err
		}
		n, err := o.attachment.Stdin.Read(o.span(o.filled, live.MaxData)) // Only this goroutine changes filled.
		o.change(func() {
			o.filled += int64(n)
			o.ended = errors.Is(err, io.EOF) && !o.attachment.KeepInputOpen
		})
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, ErrDetach):
			// What was typed just before still gets a moment to arrive.
			flushing, cancel := context.WithTimeout(ctx, time.Second)
			_ = o.awaitBacklog(flushing, 0)
			cancel()
			return err
		case err != nil:
			return err
		}
	}
}

// awaitBacklog waits until at most this much input is unacknowledged.
func (o *outbox) awaitBacklog(ctx context.Context, size int) error {
	for {
		o.mu.Lock()
		backlog := int(o.filled - o.status.Offset)
		o.mu.Unlock()
		if backlog <= size {
			return context.Cause(ctx)
		}
		select {
		case <-o.toFill:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// rewind prepares for a new connection, which reads the output from offset. It returns the offset of its first input.
func (o *outbox) rewind(offset int64) (inputOffset int64) {
	o.change(func() {
		o.status.Limit = 0
		o.sent = o.status.Offset
		o.sentEOF = false
		o.sentSize = false
		o.received = offset
		o.acked = offset
		inputOffset = o.sent
	})
	return inputOffset
}

func (o *outbox) acknowledge(offset int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.received = offset
	if o.received-o.acked >= live.AckEvery {
		wake(o.toSend)
	}
}

// update applies the hub's word on how far the input has come.
func (o *outbox) update(status copywork.InputStatus) {
	var closedEarly bool
	o.change(func() {
		status.Offset = min(max(status.Offset, o.status.Offset), o.sent)
		closedEarly = status.Closed && !o.status.Closed && (!o.ended || status.Offset < o.filled)
		o.status = status
	})
	wake(o.toFill)
	if closedEarly && o.attachment.OnInputClosed != nil {
		o.attachment.OnInputClosed()
	}
}

// next waits for something to send. The input goes before the control message. Either may be empty.
func (o *outbox) next(ctx context.Context) (input []byte, control wire.AttachControl, err error) {
	for resizes := o.attachment.Resizes; ; {
		if input, control = o.take(); len(input) > 0 || control != (wire.AttachControl{}) {
			return input, control, nil
		}
		select {
		case <-o.toSend:
		case size, open := <-resizes:
			if !open {
				resizes = nil
			} else if size.Check() == nil {
				o.change(func() {
					o.size = &size
					o.sentSize = false
				})
			}
		case <-ctx.Done():
			return nil, control, context.Cause(ctx)
		}
	}
}

func (o *outbox) take() (input []byte, control wire.AttachControl) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.status.Closed && o.status.Limit > 0 {
		input = o.span(o.sent, min(o.filled, o.status.Limit)-o.sent)
		o.sent += int64(len(input))
		control.EOF = o.ended && o.sent == o.filled && !o.sentEOF
		o.sentEOF = o.sentEOF || control.EOF
	}
	if o.received-o.acked >= live.AckEvery {
		o.acked = o.received
		control.Ack = o.received
	}
	if !o.sentSize {
		o.sentSize = true
		control.Resize = o.size
	}
	return input, control
}
