package httpapi

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/internal/wire"
)

// call is one request and its answer.
type call struct {
	w   http.ResponseWriter
	r   *http.Request
	ctx context.Context
	key auth.Key
	// actor is who the call's audit records name.
	actor audit.Actor
	body  *body
	// digests checks the body. An upload's handler writes the body to it, and calls verify.
	digests *bodyDigests
	// json is the body as it was written, on a route that takes JSON.
	json []byte
	// jsonLimit is the size limit of a body that is not an upload.
	jsonLimit int64
	// query is the parsed query, and invalid is the first error found in its values.
	query   url.Values
	invalid error
	// sandbox, guestPath and guestTo are what a JSON body asked for, for the audit log.
	sandbox, guestPath, guestTo string

	status  int // 0 until the answer has begun
	sending deadline
}

func newCall(w http.ResponseWriter, r *http.Request, stall time.Duration) *call {
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	control := http.NewResponseController(w)
	c := &call{w: w, r: r, ctx: r.Context(), sending: deadline{set: control.SetWriteDeadline, stall: stall}}
	c.body = &body{
		r:        r.Body,
		length:   r.ContentLength,
		ended:    r.ContentLength == 0,
		deadline: deadline{set: control.SetReadDeadline, stall: stall},
	}
	return c
}

func (c *call) idempotency() string { return c.r.Header.Get(wire.HeaderIdempotency) }

// start sends the status and headers.
func (c *call) start(status int) {
	// The connection cannot be reused in two cases. If the body has not ended, the server would wait for the rest of
	// it. If a read was interrupted, the interruption may hit net/http's background read, which cancels the context
	// of every later request on the connection.
	if !c.body.ended || c.body.interrupted.Load() {
		c.w.Header().Set("Connection", "close")
	}
	c.status = status
	_ = c.sending.extend(context.Background())
	c.w.WriteHeader(status)
}

// startStream begins a successful answer that is sent piece by piece, and asks nginx not to buffer it.
func (c *call) startStream(contentType string) {
	c.w.Header().Set("Content-Type", contentType)
	c.w.Header().Set("X-Accel-Buffering", "no")
	c.start(http.StatusOK)
}

// write sends p in pieces, and gives each piece the whole deadline, so that a slow but steady reader finishes.
func (c *call) write(p []byte) error {
	const (
		piece    = 128 << 10
		heldBack = 8 << 10 // the most that net/http buffers
	)
	for len(p) > 0 {
		if err := c.sending.extend(c.ctx); err != nil {
			return err
		}
		c.conn().Expect(min(len(p), piece) - heldBack)
		n, err := c.w.Write(p[:min(len(p), piece)])
		if err != nil {
			return err
		}
		p = p[n:]
	}
	return nil
}

// writeAndFlush sends p at once, for an answer that is streamed.
func (c *call) writeAndFlush(p []byte) error {
	if err := c.write(p); err != nil {
		return err
	}
	return http.NewResponseController(c.w).Flush()
}

func reply[T any](c *call, status int, value T) error {
	return replyAs(c, status, "application/json", value)
}

func replyAs[T any](c *call, status int, contentType string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	data = append(data, '\n')
	c.w.Header().Set("Content-Type", contentType)
	c.w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	c.start(status)
	_, err = c.w.Write(data)
	return err
}

// deadline limits how long one direction of a connection may make no progress.
type deadline struct {
	set   func(time.Time) error
	stall time.Duration
	mu    sync.Mutex

	interrupted atomic.Bool
}

// extend sets the deadline for the next read or write. It fails if ctx has ended.
func (d *deadline) extend(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return d.set(time.Now().Add(d.stall))
}

// interruptOn makes a read or write that is under way fail when ctx ends.
func (d *deadline) interruptOn(ctx context.Context) (stop func()) {
	stopped := false
	forget := context.AfterFunc(ctx, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if !stopped {
			d.interrupted.Store(true)
			_ = d.set(time.Unix(1, 0))
		}
	})
	return func() {
		forget()
		d.mu.Lock()
		defer d.mu.Unlock()
		stopped = true
	}
}
