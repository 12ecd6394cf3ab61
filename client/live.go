package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/wire"
)

// This file has what the calls of the live path share. Each is one GET, which changes nothing and can be repeated.

// liveCall is a GET of one of a sandbox's routes, together with what is known of its work.
type liveCall struct {
	*Client
	request request
	// receipt is what is known of the latest attempt.
	receipt copywork.Receipt
	// timeout is how long an attempt waits for its answer to begin.
	timeout time.Duration
}

// newLiveCall prepares a call for req. It puts the parameters that all routes share into the query.
func (c *Client) newLiveCall(sandbox, route string, req copywork.Request) (*liveCall, error) {
	err := cmp.Or(checkSandboxName(sandbox), req.Check())
	query := url.Values{"wait": {time.Duration(c.wait).String()}}
	if route != "" {
		query.Set("path", req.Path.String())
	}
	if req.Selection.Directory && !req.Path.IsRoot() {
		query.Set("path", req.Path.String()+"/")
	}
	query["include"] = req.Selection.Include
	query["exclude"] = req.Selection.Exclude
	setCount(query, "max_depth", req.Selection.MaxDepth)
	setFlag(query, "gitignore", req.Selection.GitIgnore)
	setFlag(query, "follow_links", req.FollowLinks)
	l := &liveCall{
		Client:  c,
		receipt: copywork.Receipt{Kind: req.Kind, Sandbox: sandbox, Path: req.Path.String()},
		timeout: time.Duration(c.wait) + c.policy.Stall,
	}
	l.request = request{
		method: http.MethodGet,
		path:   "/v1/sandboxes/" + sandbox + route,
		query:  query,
		failed: &l.receipt,
	}
	return l, err
}

// checkSandboxName checks NAME or NAME@PROVIDER, which is then safe in a URL's path.
func checkSandboxName(sandbox string) error {
	name, provider, qualified := strings.Cut(sandbox, "@")
	err := copywork.CheckLabel("sandbox name", name)
	if err == nil && qualified {
		err = copywork.CheckLabel("provider name", provider)
	}
	return err
}

// liveCallAt is newLiveCall for a route that takes a path.
func (c *Client) liveCallAt(remote Remote, route string, req copywork.Request) (*liveCall, error) {
	path, err := remote.parse()
	if err != nil {
		return nil, err
	}
	req.Path = path.Path
	req.Selection.Directory = path.directory
	return c.newLiveCall(remote.Sandbox, route, req)
}

// setFlag and setCount leave a zero out, so that an older hub is not sent a parameter which it would refuse.
func setFlag(query url.Values, name string, set bool) {
	if set {
		query.Set(name, "true")
	}
}

func setCount(query url.Values, name string, n int) {
	if n != 0 {
		query.Set(name, strconv.Itoa(n))
	}
}

var errStalled = errors.New("the connection stopped making progress")

// attempt makes the request once, and passes a successful answer to use. A read of the body fails with
// hub_unreachable if the connection is cut, or is silent for longer than stall.
func (l *liveCall) attempt(
	ctx context.Context, header http.Header, stall time.Duration, use func(*http.Response) error,
) error {
	connection, disconnect := context.WithCancelCause(ctx)
	defer disconnect(nil)
	watchdog := time.AfterFunc(l.timeout, func() { disconnect(errStalled) })
	resp, err := l.do(connection, l.request, header, nil)
	timedOut := !watchdog.Stop()
	if err != nil && timedOut && l.hubAnswers(ctx) {
		// The read may be waiting for staged work, or hashing a large file. It gets longer each time.
		l.timeout *= 2
		return blob.ErrNotYet
	}
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	l.receipt = copywork.Receipt{
		ID:      resp.Header.Get(wire.HeaderWork),
		Kind:    l.receipt.Kind,
		Sandbox: l.receipt.Sandbox,
		Path:    l.receipt.Path,
	}
	resp.Body = &watchedBody{ReadCloser: resp.Body, client: l.Client, watchdog: watchdog, stall: stall}
	return use(resp)
}

func (l *liveCall) hubAnswers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, min(l.policy.Stall, connectTimeout))
	defer cancel()
	_, err := callOnce[struct{}](ctx, l.Client, request{method: http.MethodGet, path: "/healthz", optional: true})
	return err == nil
}

// watchedBody runs its watchdog only during a read, so a consumer that pauses is not taken for a stalled connection.
type watchedBody struct {
	io.ReadCloser
	client   *Client
	watchdog *time.Timer
	stall    time.Duration
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.watchdog.Reset(b.stall)
	n, err := b.ReadCloser.Read(p)
	b.watchdog.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.client.unreachable(err)
	}
	return n, err
}

// maxAnswer bounds an answer that is one JSON value. It allows for a page of long names that are all escaped.
const maxAnswer = 32 << 20

// getJSON makes a call whose answer is one JSON value.
func getJSON[T any](ctx context.Context, l *liveCall) (value T, err error) {
	err = l.repeat(ctx, l.request, func(ctx context.Context) error {
		return l.attempt(ctx, http.Header{}, l.policy.Stall, func(resp *http.Response) error {
			data, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
			if err == nil && json.Unmarshal(data, &value) != nil {
				return l.notAHub(resp)
			}
			return err
		})
	})
	return value, err
}

// end returns the receipt and the error of a call that has failed. The receipt is empty if no work came of the call.
func (l *liveCall) end(ctx context.Context, err error) (copywork.Receipt, error) {
	err = typed(ctx, err)
	if l.receipt.ID == "" {
		return copywork.Receipt{}, err
	}
	l.receipt.End(err)
	return l.receipt, err
}

// endlessly passes each line of a watch or a follow to visit, until that fails or ctx ends. It connects again
// whenever the connection, the hub or the agent has gone away. An error from visit is returned as it is.
func endlessly[T any](ctx context.Context, l *liveCall, visit func(T) error) error {
	return l.reconnecting(ctx, l.request, func(ctx context.Context) (progressed bool, stopped, err error) {
		header := http.Header{"Accept": {wire.JSONLines}}
		err = l.attempt(ctx, header, l.idleLimit(), func(resp *http.Response) error {
			opened := time.Now()
			err := eachLine(l, resp, func(value T) error {
				progressed = true
				stopped = visit(value)
				return stopped
			})
			if errors.Is(err, copywork.HubUnreachable) && time.Since(opened) >= blob.SteadyConnection {
				progressed = true
			}
			return err
		})
		return progressed, stopped, err
	})
}

// idleLimit is how long a stream, which has heartbeats, may be silent.
func (c *Client) idleLimit() time.Duration { return max(c.policy.Stall, 3*live.Heartbeat) }

// reconnecting calls connect for the stream r until it returns stopped, which is then returned as it is, or fails for
// good. A connection that has made progress starts the wait for an outage anew.
func (c *Client) reconnecting(
	ctx context.Context, r request, connect func(context.Context) (progressed bool, stopped, err error),
) error {
	for {
		var stopped error
		err := c.repeat(ctx, r, func(ctx context.Context) (err error) {
			var progressed bool
			progressed, stopped, err = connect(ctx)
			if stopped != nil || progressed && mayResume(err) {
				return nil //nolint:nilerr // The loop returns what stopped the stream, or else connects again.
			}
			return err
		})
		if err != nil || stopped != nil {
			return cmp.Or(stopped, err)
		}
		r.midway = true
		if err := backoff.Sleep(ctx, reconnectDelay); err != nil {
			return typed(ctx, err)
		}
	}
}

// reconnectDelay keeps a stream that is cut again and again from spinning.
const reconnectDelay = 50 * time.Millisecond

// mayResume reports whether a stream that had begun can go on after err. A container that has restarted gives
// source_changed.
func mayResume(err error) bool {
	return errors.Is(err, copywork.HubUnreachable) || errors.Is(err, copywork.ProviderOffline) ||
		errors.Is(err, copywork.SourceChanged)
}

// eachLine decodes a stream of JSON lines that has no end, so it always returns an error.
func eachLine[T any](l *liveCall, resp *http.Response, visit func(T) error) error {
	const maxLine = 1 << 20
	if resp.Header.Get("Content-Type") != wire.JSONLines {
		return l.notAHub(resp)
	}
	lines := bufio.NewScanner(resp.Body)
	lines.Buffer(nil, maxLine)
	lines.Split(scanWholeLines)
	for lines.Scan() {
		var value T
		var failure wire.StreamFailure
		if json.Unmarshal(lines.Bytes(), &value) != nil || json.Unmarshal(lines.Bytes(), &failure) != nil {
			return l.notAHub(resp)
		}
		if e := failure.Error; e != nil && failure.Event == wire.EventError {
			return errFromHub(e.Code, e.Message, e.Remedy)
		}
		if err := visit(value); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return l.notAHub(resp)
	}
	return cmp.Or(lines.Err(), l.unreachable(io.ErrUnexpectedEOF))
}

// scanWholeLines drops heartbeats, and a last line that was cut short.
func scanWholeLines(data []byte, _ bool) (advance int, line []byte, err error) {
	heartbeats := len(data) - len(bytes.TrimLeft(data, " "))
	advance, line, err = bufio.ScanLines(data[heartbeats:], false)
	return heartbeats + advance, line, err
}
