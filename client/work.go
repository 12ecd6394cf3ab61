package client

import (
	"context"
	"encoding/hex"
	"errors"
	"iter"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/wire"
)

func workPath(id string) string { return "/v1/work/" + url.PathEscape(id) }

func (c *Client) receipt(ctx context.Context, id string, r request) (copywork.Receipt, error) {
	if err := copywork.CheckLabel("work id", id); err != nil {
		return copywork.Receipt{}, err
	}
	r.path = workPath(id)
	return call[copywork.Receipt](ctx, c, r)
}

// Work returns a work's current receipt. A work that has failed is not an error of this call.
func (c *Client) Work(ctx context.Context, id string) (copywork.Receipt, error) {
	return c.receipt(ctx, id, request{method: http.MethodGet})
}

// Works yields the receipts that the key may see, newest first, without their
// lists of skips.
func (c *Client) Works(ctx context.Context) iter.Seq2[copywork.Receipt, error] {
	return pages[copywork.Receipt](ctx, c, "/v1/work")
}

// Wait returns a work's receipt once it has ended, and its failure as the error.
// Canceling ctx ends the wait, not the work.
func (c *Client) Wait(ctx context.Context, id string) (copywork.Receipt, error) {
	r, err := c.Work(ctx, id)
	if err == nil {
		r, err = c.poll(ctx, r)
	}
	if err != nil {
		return r, err
	}
	return r, r.Err()
}

// poll waits until a work has ended. Even with an error, it returns the latest receipt that it saw.
func (c *Client) poll(ctx context.Context, r copywork.Receipt) (copywork.Receipt, error) {
	delays := backoff.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for !r.State.Ended() {
		asked := time.Now()
		next, err := c.pollOnce(ctx, r.ID)
		if err != nil {
			return r, err
		}
		r = next
		// A cache, or a hub that is stopping, can answer at once. The client must not spin then.
		if !r.State.Ended() && time.Since(asked) < delays.Max {
			if err := delays.Wait(ctx); err != nil {
				return r, typed(ctx, err)
			}
		}
	}
	return r, nil
}

// pollOnce returns a work's receipt once the work has ended, or the hub has held the request for as long as it may.
func (c *Client) pollOnce(ctx context.Context, id string) (receipt copywork.Receipt, err error) {
	r := request{method: http.MethodGet, path: workPath(id), midway: true}
	var failure error
	err = c.repeat(ctx, r, func(ctx context.Context) error {
		r.query = url.Values{"wait": {c.pollWait(failure).String()}}
		receipt, failure = callOnce[copywork.Receipt](ctx, c, r)
		return failure
	})
	return receipt, err
}

// shortPoll is how long the hub may hold a poll whose answer is needed soon.
const shortPoll = 250 * time.Millisecond

// pollWait returns how long the hub may hold a poll, given the error of the previous poll. A long poll ends before a
// proxy's usual timeout, and before the client's own. The poll after a lost connection is short, because only an answer
// shows that the hub is not down.
func (c *Client) pollWait(previous error) time.Duration {
	longPoll := min(20*time.Second, c.policy.Stall/2)
	if errors.Is(previous, copywork.HubUnreachable) {
		return min(shortPoll, longPoll)
	}
	return longPoll
}

// Cancel asks for a work to be canceled. The work's agent decides whether that is still possible. The receipt may
// therefore say that the work is done or, if the provider is offline, that it has not ended yet.
func (c *Client) Cancel(ctx context.Context, id string) (copywork.Receipt, error) {
	return c.receipt(ctx, id, request{method: http.MethodDelete})
}

// submit sends a work to the hub. It keeps waiting for a moment after ctx ends, because only the hub's answer gives the
// id of the work that must be canceled.
func (c *Client) submit(
	ctx context.Context,
	s wire.Submission,
	opts Options,
) (copywork.Receipt, *wire.SmallOutput, error) {
	const grace = 1500 * time.Millisecond
	if ctx.Err() != nil {
		return copywork.Receipt{}, nil, contextError(ctx)
	}
	s.Request.FollowLinks = opts.FollowLinks
	s.Request.Condition = opts.Condition
	s.Detach = opts.Detach
	s.Keep = config.Duration(opts.Keep)
	s.Wait = &c.wait
	r := post("/v1/work", s)
	if s.Source != "" {
		r.header = http.Header{wire.HeaderSource: {s.Source}}
	}
	r.idempotency = opts.ID
	if url.PathEscape(opts.ID) != opts.ID {
		r.idempotency = "hex:" + hex.EncodeToString([]byte(opts.ID)) // not all text survives in a header
	}
	extended, stop := backoff.Outlive(ctx, grace)
	defer stop()
	var sent atomic.Bool
	extended = httptrace.WithClientTrace(extended, &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }})
	answer, err := call[wire.Submitted](extended, c, r)
	if err == nil {
		return answer.Receipt, answer.Output, nil
	}
	abandoned := extended.Err() != nil
	if abandoned {
		err = copywork.AsError(contextError(ctx)).Within("the hub had not answered")
	}
	// A change whose request has all its bytes runs even without its client. Retrying it is safe only with an ID.
	whole := s.Request.Kind.Writes() && (!s.Request.Kind.Uploads() || s.Inline != nil || s.FromBundle != "")
	unanswered := abandoned || errors.Is(err, copywork.HubUnreachable) && opts.ID == ""
	if unanswered && whole && sent.Load() {
		err = causedBy(err, copywork.Errorf(copywork.OutcomeUnknown, "the work was sent, but no answer came: %v", err).
			WithRemedy("`sluice work ls` shows whether the hub accepted the work. With --id, it is safe to repeat."),
		)
	}
	return copywork.Receipt{}, nil, err
}

// submitAndWait runs a work whose bytes, if it has any, do not pass through the client.
func (c *Client) submitAndWait(ctx context.Context, s wire.Submission, opts Options) (copywork.Receipt, error) {
	r, _, err := c.submit(ctx, s, opts)
	if err != nil {
		return r, err
	}
	return c.awaitReceipt(ctx, r)
}

// awaitReceipt waits for the receipt that a call promises. That is the staged receipt for a detached change, and
// otherwise the final one.
func (c *Client) awaitReceipt(ctx context.Context, r copywork.Receipt) (copywork.Receipt, error) {
	if r.State == copywork.StateStaged {
		return r, nil
	}
	r, err := c.poll(ctx, r)
	if err != nil {
		return c.abort(ctx, r, err)
	}
	return r, r.Err()
}

// abort cancels a work that the client cannot complete because of cause, and returns what became of the work.
func (c *Client) abort(ctx context.Context, r copywork.Receipt, cause error) (copywork.Receipt, error) {
	why := copywork.AsError(typed(ctx, cause))
	if r.ID == "" {
		return r, why
	}
	var grace time.Duration
	if r.Command != nil {
		grace = r.Command.Grace
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second+grace)
	defer cancel()
	end := request{method: http.MethodDelete}
	if why.Code.Retryable() {
		end.header = http.Header{wire.HeaderRetry: {"?1"}}
	}
	latest, cancelErr := c.receipt(ctx, r.ID, end)
	if cancelErr == nil {
		r = latest
	}
	if cancelErr == nil && grace > 0 {
		r, _ = c.poll(ctx, r) // If the command has still not ended, the error below says so.
	}
	switch {
	case r.State == copywork.StateCanceled && r.Exit != nil && why.Code != copywork.Canceled && why.Code != copywork.Timeout:
		ended := copywork.Errorf(
			copywork.Partial,
			"the command was ended, because its input or output could not be passed on: %v",
			why,
		)
		return r, causedBy(why, ended.WithRemedy(r.Error.Remedy))
	case r.State == copywork.StateCanceled && r.Exit != nil:
		return r, causedBy(why, r.Error)
	case r.State == copywork.StateFailed:
		return r, r.Err()
	case r.State == copywork.StateDone && r.Exit != nil:
		lost := copywork.Errorf(copywork.Partial,
			"the command ran, and exited %d, but not all of its output arrived: %v", r.Exit.Code, why)
		return r, causedBy(why, lost)
	case r.State == copywork.StateDone && r.Kind.Writes():
		return r, nil // the cancel came too late
	case !r.State.Ended() && r.Kind.Writes() && !errors.Is(cancelErr, copywork.NotFound):
		return r, why.WithRemedy(
			"The work may still take effect. `sluice work wait " + r.ID + "` shows its outcome.",
		)
	}
	if !r.State.Ended() && r.Kind.Writes() { // The hub has forgotten the work, for example after a restore.
		why = causedBy(why, copywork.Errorf(copywork.OutcomeUnknown, "the hub no longer knows work %s", r.ID).
			WithRemedy("Look at the path to see whether it took effect."))
	}
	r.End(why)
	r.Files = 0
	r.Bytes = 0
	r.SHA256 = "" // The agent's counts may include bytes that never arrived here.
	return r, r.Err()
}

// WorkFilter chooses works. A field that is zero chooses all.
type WorkFilter = wire.WorkFilter

// FindWork is [Client.Works] for the works that a filter chooses.
func (c *Client) FindWork(ctx context.Context, filter WorkFilter) iter.Seq2[copywork.Receipt, error] {
	query := filterQuery(map[string]string{
		"state":      string(filter.State),
		"kind":       string(filter.Kind),
		"sandbox":    filter.Sandbox,
		"provider":   filter.Provider,
		"key":        filter.Key,
		"request_id": filter.RequestID,
	})
	setFlag(query, "open", filter.Open)
	return filteredPages[copywork.Receipt](ctx, c, "/v1/work", query)
}
