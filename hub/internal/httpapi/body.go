package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/budget"
)

// body is a request's body. A read fails if no bytes arrive for a while.
type body struct {
	deadline
	r      io.Reader
	length int64 // the Content-Length, or -1 if it is unknown
	got    int64
	ended  bool
	// broken is how the connection failed, if it did.
	broken error
}

// reader returns the body for reading until ctx ends. Call stop afterwards.
func (b *body) reader(ctx context.Context) (r io.Reader, stop func()) {
	return readerFunc(func(p []byte) (int, error) { return b.read(ctx, p) }), b.interruptOn(ctx)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (b *body) read(ctx context.Context, p []byte) (int, error) {
	if b.ended {
		return 0, io.EOF
	}
	if err := b.extend(ctx); err != nil {
		return 0, err
	}
	n, err := b.r.Read(p)
	b.got += int64(n)
	b.ended = errors.Is(err, io.EOF)
	if err == nil || b.ended {
		return n, err
	}
	// A failed read also cancels the request's context, so a plain cancellation is not the cause.
	if cause := context.Cause(ctx); cause != nil && !errors.Is(cause, context.Canceled) {
		return n, cause
	}
	b.broken = b.explain(err)
	return n, b.broken
}

func (b *body) explain(err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		cause := copywork.Errorf(copywork.Timeout, "no bytes of the body came for %s (no_progress)", b.stall)
		return withStatus(http.StatusRequestTimeout, cause.WithRemedy("Send it again."))
	case b.length >= 0:
		return invalid("the body ended after %d of the %d bytes in its Content-Length", b.got, b.length)
	}
	return invalid("the body broke off after %d bytes, or its chunks are malformed", b.got)
}

// linger flushes an answer that is ready before the end of the request's body, and then discards the rest of the body
// for a while. Many clients, including Python's, read no answer until they have sent everything, and would otherwise
// see only a connection reset.
func (c *call) linger() {
	const atMost = 5 * time.Second
	if c.body.ended {
		return
	}
	if c.body.set(time.Now().Add(atMost)) == nil && http.NewResponseController(c.w).Flush() == nil {
		_, _ = io.Copy(io.Discard, c.body.r)
	}
}

// readAll reads a body that must be small, and must arrive quickly.
func (c *call) readAll(limit int64) ([]byte, error) {
	const within = 20 * time.Second
	tooLarge := copywork.Errorf(copywork.LimitExceeded, "the body is larger than the limit of %d bytes", limit)
	if c.r.ContentLength > limit {
		return nil, tooLarge
	}
	release, err := c.reserveBody(limit)
	if err != nil {
		return nil, err
	}
	defer release()
	ctx, cancel := context.WithTimeoutCause(c.ctx, within,
		withStatus(http.StatusRequestTimeout, copywork.Errorf(copywork.Timeout, "the body did not arrive within %s", within)))
	defer cancel()
	r, stop := c.body.reader(ctx)
	defer stop()
	// With room to spare, the buffer need not grow to find the end of the body.
	data := bytes.NewBuffer(make([]byte, 0, max(c.r.ContentLength, 0)+bytes.MinRead))
	size, err := data.ReadFrom(io.LimitReader(r, limit+1))
	if err == nil && size > limit {
		err = tooLarge
	}
	return data.Bytes(), err
}

var errBodyMemory = copywork.Errorf(copywork.Busy,
	"this key's requests already use its whole share of the hub's memory for request bodies").
	WithRemedy("Try again when some of its requests have ended, or give the hub more memory with GOMEMLIMIT.")

// reserveBody waits a while for the memory to read a body of at most limit bytes.
func (c *call) reserveBody(limit int64) (release func(), err error) {
	// The budget of each request covers a small body.
	const small, timeout = 16 << 10, 5 * time.Second
	size := c.r.ContentLength
	if size < 0 {
		size = limit
	}
	if size <= small {
		return func() {}, nil
	}
	ctx, cancel := context.WithTimeoutCause(c.ctx, timeout, errBodyMemory)
	defer cancel()
	owner := budget.Owner(c.ctx)
	if err := budget.Incoming.Take(ctx, owner, size); err != nil {
		return nil, c.overBudget(err)
	}
	return func() { budget.Incoming.Release(owner, size) }, nil
}

// defaultJSONLimit is the size limit of a JSON body that has no x-sluice-max-bytes in openapi.json.
const defaultJSONLimit = 64 << 10

// decode reads a JSON body, and refuses unknown fields. An empty body counts as an empty object.
func decode[T any](c *call) (value T, err error) {
	data, err := c.readAll(c.jsonLimit)
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF")))
	if err != nil || len(data) == 0 {
		return value, err
	}
	if !utf8.Valid(data) { // encoding/json would change such bytes, and so the name they are in
		return value, invalid("the body is not UTF-8; give such a path in base64")
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	err = dec.Decode(&value)
	if err == nil && dec.InputOffset() < int64(len(data)) {
		err = errors.New("there is more after the first value")
	}
	if err == nil {
		return value, nil
	}
	if known, ok := errors.AsType[*copywork.Error](err); ok {
		return value, known
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return value, invalid("the body must be a JSON object, not %s", wrong.Value)
		}
		return value, invalid("the JSON field %q cannot be %s", wrong.Field, wrong.Value)
	}
	return value, invalid("the body is not the JSON that this route takes: %.200s",
		strings.TrimPrefix(err.Error(), "json: "))
}
