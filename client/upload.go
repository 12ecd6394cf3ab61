package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/wire"
)

// replayChunks is how many chunks are kept for sending again. It exceeds what socket buffers and a proxy can lose.
const replayChunks = 32

// upload is one copy in.
type upload struct {
	*Client
	submission wire.Submission
	opts       Options
	once       bool
	// produce writes the blob, and notes in tally what it left out.
	produce func(ctx context.Context, w *blob.Writer, tally *copywork.Receipt) error

	claim   string
	tally   copywork.Receipt
	receipt copywork.Receipt // the latest that a step of the upload returned
	watcher sync.WaitGroup
	ended   copywork.Receipt // set by the watcher
}

func (u *upload) run(ctx context.Context) (copywork.Receipt, error) {
	u.claim = rand.Text()
	sending, stop := context.WithCancelCause(ctx)
	defer u.watcher.Wait()
	defer stop(nil)
	sender := blob.Sender{
		Sink: u.connect, Policy: u.policy, Writer: wire.Writer(u.claim), Window: replayChunks, Once: u.once,
		Spill: func(shape copywork.Shape) error { return u.open(ctx, sending, stop, shape) },
	}
	sealed, err := sender.Send(sending, func(w *blob.Writer) error {
		u.tally = copywork.Receipt{}
		return u.produce(sending, w, &u.tally)
	})
	if sealed.IsInline() {
		u.submission.Request.Shape = sealed.Shape
		u.submission.Inline = &wire.Inline{Content: sealed.Content, SHA256: sealed.SHA256, Skips: u.skips()}
		u.receipt, _, err = u.submit(ctx, u.submission, u.opts)
	}
	if errors.Is(err, errNeedsNoBytes) || errors.Is(context.Cause(sending), errNeedsNoBytes) {
		stop(nil)
		u.watcher.Wait()
		err = u.refresh(ctx)
	}
	if err != nil {
		return u.abort(ctx, u.receipt, err)
	}
	return u.awaitReceipt(ctx, u.receipt)
}

func (u *upload) skips() wire.Skips {
	return wire.Skips{Skipped: u.tally.Skipped, SkippedTotal: u.tally.SkippedTotal}
}

// open submits the work, and starts to watch it. If the work fails, the watcher stops the upload at once, even while
// a read of the source is blocked.
func (u *upload) open(ctx, sending context.Context, stop context.CancelCauseFunc, shape copywork.Shape) (err error) {
	u.submission.Request.Shape = shape
	if u.receipt, _, err = u.submit(ctx, u.submission, u.opts); err != nil {
		return err
	}
	opened := u.receipt
	if opened.State != copywork.StatePending {
		return errNeedsNoBytes
	}
	u.watcher.Go(func() {
		if r, err := u.poll(sending, opened); err == nil {
			u.ended = r
			stop(errNeedsNoBytes)
		}
	})
	return nil
}

// refresh gets the receipt of a work that needs no more bytes.
func (u *upload) refresh(ctx context.Context) error {
	if u.ended.ID != "" {
		u.receipt = u.ended
		return nil
	}
	r, err := u.Client.receipt(ctx, u.receipt.ID, request{method: http.MethodGet, midway: true})
	if err != nil {
		return err
	}
	u.receipt = r
	// The work is still pending only if the hub refused the HEAD in connect without saying why. Waiting for such a work
	// would never end.
	if r.State == copywork.StatePending {
		return u.unreachable(errors.New("the hub did not report how much of the upload it has received"))
	}
	return nil
}

// connect is the upload's blob.Sink.
func (u *upload) connect(ctx context.Context, hold blob.Hold, shape copywork.Shape) (blob.Conn, int64, error) {
	r := request{method: http.MethodPut, path: workPath(u.receipt.ID) + "/content", transfer: true}
	var offset int64
	if hold.Try > 1 {
		resp, err := u.do(ctx, request{method: http.MethodHead, path: r.path}, http.Header{}, nil)
		if err != nil {
			return nil, 0, err
		}
		_ = resp.Body.Close()
		if resp.Header.Get(wire.HeaderComplete) == "?1" {
			return nil, 0, errNeedsNoBytes
		}
		if resp.Header.Get(wire.HeaderGeneration) == hold.Generation() {
			r.method = http.MethodPatch
			offset, _ = strconv.ParseInt(resp.Header.Get(wire.HeaderOffset), 10, 64) // the hub refuses a wrong one
		}
	}
	described, err := json.Marshal(shape)
	if err != nil {
		return nil, 0, err
	}
	header := http.Header{}
	header.Set(wire.HeaderClaim, u.claim)
	header.Set(wire.HeaderAttempt, fmt.Sprintf("%d.%d", hold.Attempt, hold.Try))
	header.Set(wire.HeaderOffset, strconv.FormatInt(offset, 10))
	header.Set(wire.HeaderComplete, "?0")
	header.Set(wire.HeaderShape, string(described))
	return u.stream(ctx, r, header), offset, nil
}

// uploadConn is one request whose body is still being written.
type uploadConn struct {
	upload   *upload
	ctx      context.Context
	body     *body
	answered chan struct{}
	err      error
}

func (u *upload) stream(ctx context.Context, r request, header http.Header) *uploadConn {
	body, traced := newBody(ctx)
	conn := &uploadConn{upload: u, ctx: ctx, body: body, answered: make(chan struct{})}
	go func() {
		defer close(conn.answered)
		defer body.Close()
		resp, err := u.do(traced, r, header, body)
		conn.err = err
		if err == nil {
			_ = resp.Body.Close()
		}
	}()
	return conn
}

func (c *uploadConn) Send(p []byte) error {
	err := c.body.send(p)
	if err == nil {
		return nil
	}
	<-c.answered
	if c.err != nil {
		return c.err
	}
	return c.upload.unreachable(err)
}

func (c *uploadConn) End(seal blob.Seal) error {
	c.body.end()
	<-c.answered
	if c.err != nil {
		return c.err
	}
	u := c.upload
	declared := wire.Seal{Generation: seal.Generation, Size: seal.Size, SHA256: seal.SHA256, Skips: u.skips()}
	r := post(workPath(u.receipt.ID)+"/seal", declared)
	r.transfer = true
	sealed, err := callOnce[copywork.Receipt](c.ctx, u.Client, r)
	if err == nil {
		u.receipt = sealed
	}
	return err
}
