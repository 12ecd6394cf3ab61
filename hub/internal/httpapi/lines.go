package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/wire"
)

// This file decodes the lines of JSON that a provider sends on the live path, and passes them on to the caller.

// maxLine is the longest line of JSON that a provider may send. A line of a search's result can have 1 MiB of text,
// which grows sixfold if it is all escaped, and comes in base64 as well.
const maxLine = 8 << 20

// lineReader decodes a live read's lines of JSON. The hub encodes each value anew, so a provider cannot put JSON of
// its own choosing into an answer.
type lineReader[T any] struct {
	read *broker.LiveRead
	// maxLine bounds pending, which has the start of a line. The bytes before searched have no line end.
	maxLine  int
	pending  []byte
	searched int
}

func newLineReader[T any](read *broker.LiveRead, maxLine int) *lineReader[T] {
	return &lineReader[T]{read: read, maxLine: maxLine}
}

// next returns the next value, and the length of its line. After the last, it returns io.EOF.
func (r *lineReader[T]) next(ctx context.Context) (value T, size int, err error) {
	for !r.hasLine() {
		more, err := r.read.Next(ctx)
		if len(r.pending) > r.maxLine || errors.Is(err, io.EOF) && len(r.pending) > 0 {
			return value, 0, malformedOutput(r.read)
		}
		if err != nil {
			return value, 0, err
		}
		r.pending = append(r.pending, more...)
	}
	line := r.pending[:r.searched]
	r.pending = r.pending[r.searched+1:]
	r.searched = 0
	if json.Unmarshal(line, &value) != nil {
		return value, 0, malformedOutput(r.read)
	}
	return value, len(line) + 1, nil
}

// hasLine reports whether next can return without waiting for the agent.
func (r *lineReader[T]) hasLine() bool {
	end := bytes.IndexByte(r.pending[r.searched:], '\n')
	if end < 0 {
		r.searched = len(r.pending)
		return false
	}
	r.searched += end
	return true
}

func malformedOutput(read *broker.LiveRead) error {
	return copywork.Errorf(copywork.Internal, "the provider %s sent a malformed output", read.Work.Provider)
}

// onlyLine returns the one value that a read's output must have.
func onlyLine[T any](c *call, read *broker.LiveRead) (T, error) {
	lines := newLineReader[T](read, maxEntryLine)
	value, _, err := lines.next(c.ctx)
	if errors.Is(err, io.EOF) {
		return value, malformedOutput(read)
	}
	if err != nil {
		return value, err
	}
	switch _, _, err := lines.next(c.ctx); {
	case err == nil:
		return value, malformedOutput(read)
	case !errors.Is(err, io.EOF):
		return value, err
	}
	return value, nil
}

// relayLines passes on the values of a watch or a follow as lines of JSON, for as long as they come. While there are
// none, it sends a space now and then, which a JSON parser skips. A failure is told in a last line.
func relayLines[T any](c *call, read *broker.LiveRead, isValid func(T) bool) error {
	c.startStream(wire.JSONLines)
	stopInterrupting := c.sending.interruptOn(c.ctx)
	defer stopInterrupting()
	lines := newLineReader[T](read, maxEntryLine)
	heartbeat := func() error { return c.writeAndFlush([]byte(" ")) }
	var batch bytes.Buffer
	for {
		value, err := blob.WithHeartbeat(c.ctx, live.Heartbeat, heartbeat, func(ctx context.Context) (T, error) {
			value, _, err := lines.next(ctx)
			return value, err
		})
		if err == nil && !isValid(value) {
			err = malformedOutput(read)
		}
		if err == nil {
			err = json.NewEncoder(&batch).Encode(value)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			stopInterrupting()
			return c.endLines(read, batch.Bytes(), err)
		}
		if lines.hasLine() {
			continue
		}
		if err := c.writeAndFlush(batch.Bytes()); err != nil {
			return err
		}
		batch.Reset()
	}
}

// endLines sends the unsent lines of a stream, and then a line that says why it ends. It does so even if the call's
// context has ended, as when its key was revoked.
func (c *call) endLines(stream interface{ Close(why error) }, unsent []byte, err error) error {
	err = c.whyStopped(err)
	stream.Close(err)
	c.ctx = context.WithoutCancel(c.ctx)
	if err := c.write(unsent); err != nil {
		return err
	}
	return writeLine(c, wire.StreamFailure{Event: wire.EventError, Error: hubError(err)})
}
