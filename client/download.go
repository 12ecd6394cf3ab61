package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/wire"
)

// consumer takes the output of a work.
type consumer struct {
	// once says that what it has taken cannot be taken back.
	once    bool
	consume func(copywork.Shape, io.Reader) error
}

// submitAndRead submits a work that has an output, and passes that output to the consumer.
func (c *Client) submitAndRead(
	ctx context.Context,
	s wire.Submission,
	opts Options,
	to consumer,
) (copywork.Receipt, error) {
	r, small, err := c.submit(ctx, s, opts)
	if err = cmp.Or(err, lacksOutput(r)); err != nil {
		return r, err
	}
	if opts.Detach {
		return c.awaitReceipt(ctx, r)
	}
	var size int64
	if small != nil {
		inline := blob.Sealed{
			Seal:    blob.Seal{Size: int64(len(small.Content)), SHA256: small.SHA256},
			Shape:   small.Shape,
			Content: small.Content,
		}
		_, err = blob.Receiver{Source: inline.Source, Policy: c.policy}.Receive(ctx, to.consume)
	} else {
		r, size, err = c.fetch(ctx, r, to)
	}
	if err != nil {
		return c.abort(ctx, r, err)
	}
	// With an ID, a repeated call may still ask for the bytes.
	if opts.ID == "" && opts.Keep == 0 && size >= blob.InlineSize {
		c.release(ctx, r.ID)
	}
	return r, r.Err()
}

// lacksOutput returns the error of a work that failed, unless it is a command that wrote some output first.
func lacksOutput(r copywork.Receipt) error {
	if r.Kind == copywork.KindExec && r.Bytes > 0 {
		return nil
	}
	return r.Err()
}

// fetch receives a work's output, and returns its final receipt and its size.
func (c *Client) fetch(ctx context.Context, r copywork.Receipt, to consumer) (copywork.Receipt, int64, error) {
	// The receiver's reads fail with its context's cause. It must not see the caller's own cause, since io.EOF
	// would pass for the end of the output.
	receiving, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stop(nil)
	defer context.AfterFunc(ctx, func() { stop(contextError(ctx)) })()

	d := &download{
		Client: c,
		path:   workPath(r.ID) + "/content",
		stop:   stop,
		delays: backoff.Backoff{Min: 20 * time.Millisecond, Max: 200 * time.Millisecond},
	}
	leave := c.keepAlive(ctx, r.ID)
	_, err := blob.Receiver{Source: d.connect, Policy: c.policy, Once: to.once}.Receive(receiving, to.consume)
	leave()
	if err != nil {
		return r, 0, typed(ctx, err)
	}
	r, err = c.poll(ctx, r)
	return r, d.size, cmp.Or(err, r.Err())
}

// keepAlive sends heartbeats for a work until leave is called. The hub disconnects a consumer that pauses. Without
// heartbeats, it would then conclude that the client has gone, and drop the output.
func (c *Client) keepAlive(ctx context.Context, id string) (leave func()) {
	ctx, cancel := context.WithCancel(ctx)
	var beats sync.WaitGroup
	beats.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(min(c.policy.Stall/4, 5*time.Second)):
				_, _ = callOnce[struct{}](ctx, c, request{method: http.MethodGet, path: workPath(id), optional: true})
			}
		}
	})
	return func() {
		cancel()
		beats.Wait()
	}
}

type download struct {
	*Client
	path string
	size int64 // so far

	// stop ends the download, where an error from connect would be retried.
	stop context.CancelCauseFunc
	// begun says that the next connection from the start of the output is a restart.
	begun    bool
	restarts int
	delays   backoff.Backoff
	// failure is the error of the latest request for the output, if it had one.
	failure error
}

// maxRestarts bounds how often a download starts over. A sender starts over only a few times for each run of its agent.
const maxRestarts = 20

// restart waits before the download starts over, or ends a download that has done so too often.
func (d *download) restart(ctx context.Context) error {
	d.begun = false
	d.restarts++
	if d.restarts <= maxRestarts {
		return d.delays.Wait(ctx)
	}
	err := copywork.Errorf(copywork.HubUnreachable, "the download from %s had to start over %d times", d.url, maxRestarts).
		WithRemedy("Try again. If a proxy is in front of the hub, check that it does not answer 412 or cache responses.")
	d.stop(err)
	return err
}

// connect is the download's blob.Source.
func (d *download) connect(ctx context.Context, generation string, offset int64) (*blob.Stream, error) {
	if generation == "" && d.begun {
		if err := d.restart(ctx); err != nil {
			return nil, err
		}
	}
	query := url.Values{
		"offset":     {strconv.FormatInt(offset, 10)},
		"generation": {generation},
		"wait":       {d.pollWait(d.failure).String()},
	}
	r := request{method: http.MethodGet, path: d.path, query: query, midway: true, transfer: true}
	resp, err := d.do(ctx, r, http.Header{}, nil) //nolint:bodyclose // the Stream's reader closes it
	d.failure = err
	if errors.Is(err, blob.ErrStale) {
		d.begun = true
	}
	if err != nil {
		return nil, err
	}
	d.size = offset
	stream := &blob.Stream{Generation: resp.Header.Get(wire.HeaderGeneration), Body: downloadBody{resp.Body, d}}
	stream.Seal = func() (blob.Seal, error) { return d.seal(ctx, resp, offset) }
	// Only the hub's own 204 means "wait", because only the hub guarantees that the wait will end.
	if resp.StatusCode == http.StatusNoContent && resp.Header.Get(wire.HeaderWork) != "" {
		err = blob.ErrNotYet
	} else if json.Unmarshal([]byte(resp.Header.Get(wire.HeaderShape)), &stream.Shape) != nil {
		err = d.notAHub(resp)
	}
	if err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	d.begun = true
	return stream, nil
}

// seal returns the blob's size and digest. They are in the headers if the blob was already whole, and otherwise in
// the trailer. If a proxy has dropped the trailer, seal asks the hub with a HEAD.
func (d *download) seal(ctx context.Context, resp *http.Response, offset int64) (blob.Seal, error) {
	digest := resp.Header.Get(wire.HeaderDigest)
	size := offset + resp.ContentLength
	if trailed := resp.Trailer.Get(wire.HeaderDigest); trailed != "" {
		digest, size = trailed, d.size
	} else if digest == "" || resp.ContentLength < 0 {
		var err error
		if resp, err = d.do(ctx, request{method: http.MethodHead, path: d.path}, http.Header{}, nil); err != nil {
			return blob.Seal{}, d.unreachable(err) // the next GET can say why
		}
		_ = resp.Body.Close()
		digest = resp.Header.Get(wire.HeaderDigest)
		size = resp.ContentLength
	}
	sum, err := wire.ParseDigest(digest)
	if sum == "" && err == nil {
		err = d.unreachable(errors.New("the download ended before the copy did"))
	}
	return blob.Seal{Generation: resp.Header.Get(wire.HeaderGeneration), Size: size, SHA256: sum}, err
}

type downloadBody struct {
	io.ReadCloser
	d *download
}

func (b downloadBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.d.size += int64(n)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.d.unreachable(err)
	}
	return n, err
}

// release drops a work's output from the hub. A failure does not matter, because the hub does so itself after a while.
func (c *Client) release(ctx context.Context, id string) {
	_, _ = callOnce[struct{}](ctx, c, request{method: http.MethodDelete, path: workPath(id) + "/content", optional: true})
}
