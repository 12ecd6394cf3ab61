package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

// request is a call that sends and receives JSON, and can be repeated.
type request struct {
	method, path string
	query        url.Values
	body         []byte
	// idempotency is the Idempotency-Key. A POST that has none is given a random one.
	idempotency string
	// header holds further headers. They carry what an older hub must be able to ignore.
	header http.Header
	// midway says that work is under way, so that a hub which is down is waited for.
	midway bool
	// transfer says that the request moves or seals a blob, so that 412 and 423 are about that blob.
	transfer bool
	// optional says that the request is made only once, and that its failure is ignored.
	optional bool
	// failed, if set, is given the receipt in a problem document.
	failed *copywork.Receipt
}

func post[T any](path string, value T) request {
	body, _ := json.Marshal(value) // the types of wire always marshal
	return request{method: http.MethodPost, path: path, body: body}
}

const maxReply = 16 << 20

// call repeats a request until the hub answers it.
func call[T any](ctx context.Context, c *Client, r request) (reply T, err error) {
	if r.method == http.MethodPost {
		r.idempotency = cmp.Or(r.idempotency, rand.Text())
	}
	err = c.repeat(ctx, r, func(ctx context.Context) (err error) {
		reply, err = callOnce[T](ctx, c, r)
		return err
	})
	return reply, err
}

// repeat calls try, which makes the request r, for as long as the hub is unreachable and the policy allows. If no
// connection was ever made, it gives up quickly, because nothing can have happened yet and a person may be waiting.
func (c *Client) repeat(ctx context.Context, r request, try func(context.Context) error) error {
	const quickly = 500 * time.Millisecond
	var connected atomic.Bool
	traced := httptrace.WithClientTrace(
		ctx,
		&httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }},
	)
	began := time.Now()
	var gaveUp error
	err := c.policy.Retry(ctx, func() error {
		err := try(traced)
		if err != nil && ctx.Err() == nil && !r.midway && !connected.Load() && time.Since(began) > quickly {
			gaveUp = err
			return nil
		}
		return err
	})
	return typed(ctx, cmp.Or(gaveUp, err))
}

func callOnce[T any](ctx context.Context, c *Client, r request) (reply T, err error) {
	// The hub may wait for a provider, or hold a long poll, before it answers.
	ctx, cancel := context.WithTimeout(ctx, time.Duration(c.wait)+c.policy.Stall)
	defer cancel()
	header := http.Header{}
	if r.body != nil {
		header.Set("Content-Type", "application/json")
	}
	if r.idempotency != "" {
		header.Set(wire.HeaderIdempotency, r.idempotency)
	}
	resp, err := c.do(ctx, r, header, bytes.NewReader(r.body))
	if err != nil {
		return reply, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil {
		return reply, c.unreachable(err)
	}
	if resp.StatusCode != http.StatusNoContent && json.Unmarshal(data, &reply) != nil {
		return reply, c.notAHub(resp)
	}
	return reply, nil
}

// do makes one request. Any answer but a success is an error. If the key's rate limit refuses the request, do waits as
// the hub asks and makes it again, unless its body was a stream.
func (c *Client) do(ctx context.Context, r request, header http.Header, body io.Reader) (*http.Response, error) {
	target := c.url + r.path
	if len(r.query) > 0 {
		target += "?" + r.query.Encode()
	}
	req, err := http.NewRequestWithContext(ctx, r.method, target, body)
	if err != nil {
		return nil, c.unreachable(err)
	}
	req.Header = header
	maps.Copy(req.Header, r.header)
	c.identify(ctx, req.Header)
	isRepeatable := !r.optional && (body == nil || req.GetBody != nil)
	for began := time.Now(); ; {
		resp, err := c.send(r, req)
		limited, isLimited := errors.AsType[rateLimited](err)
		if !isLimited {
			return resp, err
		}
		if !isRepeatable || ctx.Err() != nil || time.Since(began) > c.policy.Stall/2 {
			return nil, limited.error
		}
		req = req.Clone(ctx)
		if body != nil {
			req.Body, _ = req.GetBody() // It cannot fail for bytes in memory.
		}
	}
}

// identify adds the client's key, and the request id of ctx.
func (c *Client) identify(ctx context.Context, header http.Header) {
	if c.key != "" {
		header.Set("Authorization", "Bearer "+c.key.Reveal())
	}
	if id, _ := ctx.Value(requestIDKey{}).(string); id != "" {
		header.Set(wire.HeaderRequestID, id)
	}
}

func (c *Client) send(r request, req *http.Request) (*http.Response, error) {
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.unreachable(err)
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp, nil
	}
	defer resp.Body.Close()
	return nil, c.refusal(req.Context(), r, resp)
}

type requestIDKey struct{}

// WithRequestID returns a context whose calls carry id to the hub. The id appears in the logs of the hub and of the
// agent, in receipts and in audit records. The hub keeps its first 128 bytes.
func WithRequestID(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, requestIDKey{}, copywork.Printable(id))
}
