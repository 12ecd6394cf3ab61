// Package engine is a client of the Docker Engine API, as Docker and Podman serve
// it on a Unix socket. It asks about containers and runs commands in them. It never
// uses the archive endpoints.
package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
)

const (
	// timeout bounds every call except the stream of a command's output.
	timeout = 10 * time.Second
	// maxReply bounds the JSON of one reply. A container in a listing takes about 1 KiB.
	maxReply = 64 << 20
)

// Client talks to one engine. It is safe for concurrent use.
type Client struct {
	socket string
	http   http.Client

	facts     atomic.Pointer[Facts]
	slowCalls container.SlowCalls
	// hung is set when a call times out, and cleared when a ping is answered. While it is set, one call at a time
	// takes the lock probing and pings, and all other calls fail at once.
	hung    atomic.Bool
	probing sync.Mutex
}

// New returns a client. It does not contact the engine.
func New(socket string) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	return &Client{socket: socket, http: http.Client{
		// Podman, when started by its socket, ends after five idle seconds.
		Transport: &http.Transport{
			DialContext:         dial,
			MaxIdleConnsPerHost: 8,
			IdleConnTimeout:     2 * time.Second,
			DisableCompression:  true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Stalled reports whether the engine is known to be slow to answer.
func (c *Client) Stalled() bool { return c.hung.Load() || c.slowCalls.Any() }

var errTimeout = errors.New("timeout")

// do sends a request and hands its reply to read, within a time limit.
func (c *Client) do(
	ctx context.Context,
	limit time.Duration,
	method, path string,
	body any,
	read func(*http.Response) error,
) error {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errTimeout)
	defer cancel()
	endCall := c.slowCalls.Begin()
	defer endCall()
	resp, err := c.send(ctx, method, path, http.Header{}, body)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return read(resp)
}

// hijack posts a request after which the connection carries a command's streams. ctx bounds only the request.
func (c *Client) hijack(ctx context.Context, path string, body any) (duplex, error) {
	facts, err := c.Facts(ctx)
	if err != nil {
		return nil, err
	}
	upgrade := http.Header{"Connection": {"Upgrade"}, "Upgrade": {"tcp"}}
	resp, err := c.send(ctx, http.MethodPost, facts.route(path), upgrade, body)
	if err != nil {
		return nil, err
	}
	conn, upgraded := resp.Body.(duplex)
	if !upgraded {
		_ = resp.Body.Close()
		return nil, fmt.Errorf("the container engine at %s answered %q to a request to upgrade", c.socket, resp.Status)
	}
	return conn, nil
}

// send returns the reply to a request, if it is a success.
func (c *Client) send(ctx context.Context, method, path string, header http.Header, body any) (*http.Response, error) {
	var payload []byte
	if body != nil {
		payload, _ = json.Marshal(body) // this package's own types
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://engine"+path, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	req.Header = header
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.failed(ctx, err)
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp, nil
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 4<<10)) // the status says enough
	reply := struct{ Message string }{strings.TrimSpace(resp.Status + " " + string(text))}
	_ = json.Unmarshal(text, &reply)
	return nil, container.Refusal{Status: resp.StatusCode, Message: reply.Message}
}

// failed explains why a request could not be completed.
func (c *Client) failed(ctx context.Context, err error) error {
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errTimeout):
		c.hung.Store(true)
		return c.errHung()
	case cause != nil:
		return cause
	}
	if transient.Is(err) {
		// This is the agent's own trouble, and says nothing about the engine.
		return copywork.AsError(err).Within("cannot reach the container engine at " + c.socket)
	}
	c.facts.Store(nil) // The engine may come back as another version.
	if outer, ok := errors.AsType[*url.Error](err); ok {
		err = outer.Err
	}
	if outer, ok := errors.AsType[*net.OpError](err); ok {
		err = outer.Err
	}
	if errors.Is(err, fs.ErrPermission) {
		return container.Down{
			Why: copywork.Errorf(copywork.PermissionDenied, "the agent may not use the container engine at %s: %v", c.socket,
				err).
				WithRemedy("Give the agent CAP_DAC_OVERRIDE, as its unit does, or add its user to the socket's group."),
		}
	}
	return container.Down{Why: copywork.Errorf(copywork.Busy, "the container engine at %s is down: %v", c.socket, err).
		WithRemedy("Start it (for Podman, podman.socket), or correct the source's socket in the agent's config. " +
			"Then try again.")}
}

func (c *Client) errHung() error {
	return container.Down{
		Why: copywork.Errorf(copywork.Timeout, "the container engine at %s does not answer", c.socket).
			WithRemedy("See its log, or restart it. Then try again."),
	}
}

// call exchanges JSON. path is below the API's version; reply may be nil.
func (c *Client) call(ctx context.Context, method, path string, body, reply any) error {
	facts, err := c.Facts(ctx)
	if err != nil {
		return err
	}
	return c.exchange(ctx, method, facts.route(path), body, reply)
}

func (c *Client) exchange(ctx context.Context, method, path string, body, reply any) error {
	return c.do(ctx, timeout, method, path, body, func(resp *http.Response) error {
		data, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
		if err != nil {
			return c.failed(resp.Request.Context(), err)
		}
		if text, ok := reply.(*string); ok {
			*text = strings.TrimSpace(string(data))
		} else if reply != nil {
			err = json.Unmarshal(data, reply)
		}
		if err != nil {
			return fmt.Errorf("the container engine at %s sent a reply that the agent cannot read: %w", c.socket, err)
		}
		return nil
	})
}
