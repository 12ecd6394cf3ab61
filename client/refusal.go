package client

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/wire"
)

// This file turns a failed request into an error. The retry loops repeat a request whose error is hub_unreachable.
// That is safe for every request: a POST has an idempotency key or sets a state, and an upload resumes at the hub's
// offset.

// errNeedsNoBytes says that a work needs no more of its caller's bytes. Its receipt says why.
var errNeedsNoBytes = errors.New("the work needs no more bytes")

// rateLimited is the error for a request that the key's rate limit has refused. The hub has done nothing for it.
type rateLimited struct{ error }

func (e rateLimited) Unwrap() error { return e.error }

func (c *Client) unreachable(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return copywork.Errorf(copywork.Unauthenticated, "the certificate of %s is not trusted: %v", c.url, err).
			WithRemedy("Check url and ca in client.toml, or SLUICE_CA_FILE. The key was not sent.")
	}
	return copywork.Errorf(copywork.HubUnreachable, "cannot reach the hub at %s: %v", c.url, err).
		WithRemedy("Check that sluice-hub is running, and check url in client.toml or SLUICE_URL.")
}

func (c *Client) notAHub(resp *http.Response) error {
	return copywork.Errorf(copywork.InvalidRequest,
		"%s answered with status %d, but not as a Sluice hub does", c.url, resp.StatusCode).
		WithRemedy("Check url in client.toml, and any proxy in front of the hub.")
}

// refusal returns the error for a response that is no success.
func (c *Client) refusal(ctx context.Context, r request, resp *http.Response) error {
	var problem wire.Problem
	data, _ := io.ReadAll(io.LimitReader(resp.Body, maxReply)) // a body that was cut fails to parse below
	hasCode := json.Unmarshal(data, &problem) == nil && problem.Code != ""
	// The content type matters, because gateways have JSON errors with a "code" of their own.
	isProblem := strings.HasPrefix(resp.Header.Get("Content-Type"), "application/problem+json")
	wrongOffset := resp.StatusCode == http.StatusConflict && problem.Receipt == nil &&
		resp.Header.Get(wire.HeaderOffset) != ""

	switch {
	case r.transfer && resp.StatusCode == http.StatusPreconditionFailed:
		return blob.ErrStale
	case resp.StatusCode == http.StatusRequestTimeout, wrongOffset:
		return c.unreachable(errors.New("the request was interrupted, and has to be sent again"))
	case isProblem && hasCode && problem.RetryAfter > 0:
		if !r.optional {
			backoff.NoteRateLimit(ctx)
			c.waitAsAsked(ctx, resp.Header.Get("Retry-After"))
		}
		return rateLimited{errFromHub(problem.Code, problem.Detail, problem.Remedy)}
	case isProblem && hasCode:
		return c.hubRefusal(r, resp.StatusCode, problem)
	case isProblem && r.method == http.MethodHead && !isTransientStatus(resp.StatusCode):
		return errNeedsNoBytes
	case isProblem, isTransientStatus(resp.StatusCode):
		if !r.optional {
			c.waitAsAsked(ctx, resp.Header.Get("Retry-After"))
		}
		return c.unreachable(fmt.Errorf("the answer was status %d", resp.StatusCode))
	}
	return c.proxyRefusal(resp)
}

// hubRefusal returns the error in one of the hub's own problem documents.
func (c *Client) hubRefusal(r request, status int, problem wire.Problem) error {
	if r.failed != nil && problem.Receipt != nil {
		*r.failed = *problem.Receipt
	}
	switch {
	case r.transfer && status == http.StatusLocked:
		return blob.ErrHeld
	case r.midway && r.method == http.MethodGet && problem.Code == copywork.Busy && problem.Receipt == nil:
		// The hub is short of something for the moment. The work has not failed, so the client must not cancel it yet.
		return c.unreachable(errors.New(problem.Detail))
	case unknownToHub.MatchString(problem.Detail) && problem.Receipt == nil:
		return errHubTooOld(problem.Detail)
	}
	return errFromHub(problem.Code, problem.Detail, problem.Remedy)
}

// errFromHub returns an error that the hub has described, with its texts made safe to print.
func errFromHub(code copywork.Code, message, remedy string) error {
	return copywork.Errorf(code, "%s", message).WithRemedy(copywork.Printable(remedy))
}

// unknownToHub matches the words with which a hub refuses a route, a parameter or a field that it does not know.
var unknownToHub = regexp.MustCompile(`^(the API has no such route|"\w+" is not a parameter of this route|` +
	`the body is not the JSON that this route takes: unknown field)`)

func errHubTooOld(detail string) error {
	return copywork.Errorf(copywork.Unsupported, "the hub does not support this request: %s", detail).
		WithRemedy("Nothing was changed. Upgrade the hub, or check url in client.toml.")
}

// proxyRefusal returns the error for a response that has no problem document, and that a repeat would get again.
func (c *Client) proxyRefusal(resp *http.Response) error {
	switch resp.StatusCode {
	case http.StatusRequestEntityTooLarge:
		return copywork.Errorf(copywork.LimitExceeded, "a proxy in front of the hub refused the size of the request").
			WithRemedy("For nginx, set client_max_body_size 0.")
	case http.StatusRequestURITooLong, http.StatusRequestHeaderFieldsTooLarge:
		return copywork.Errorf(copywork.LimitExceeded,
			"%s refused the length of the request's URL or headers, with status %d", c.url, resp.StatusCode).
			WithRemedy("Use a shorter id, or raise the limit of the proxy in front of the hub.")
	}
	return c.notAHub(resp)
}

// isTransientStatus reports whether a status describes the state of a server, and not a fault of the request.
// Proxies have many such statuses of their own, such as Cloudflare's 520 to 527.
func isTransientStatus(status int) bool {
	switch status {
	case http.StatusLocked, http.StatusTooEarly, http.StatusTooManyRequests:
		return true
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return false
	}
	return status >= http.StatusInternalServerError
}

// waitAsAsked waits for as long as a Retry-After header says, in seconds or as a date. The wait is capped, so that the
// request is still repeated before the client gives the hub up, or the hub the client.
func (c *Client) waitAsAsked(ctx context.Context, retryAfter string) {
	const longest = 15 * time.Second
	var wait time.Duration
	if seconds, err := strconv.ParseUint(retryAfter, 10, 32); err == nil {
		wait = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(retryAfter); err == nil {
		wait = time.Until(date)
	}
	select {
	case <-time.After(min(wait, longest, c.policy.Stall/2)):
	case <-ctx.Done():
	}
}
