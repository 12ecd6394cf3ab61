package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"net/http"
	"net/url"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

// StartOptions adjusts Start. Its fields are those of [Options].
type StartOptions struct {
	ID string
	// Keep is how long the last output stays on the hub after the command has ended.
	Keep        time.Duration
	FollowLinks bool
}

// Start runs a command in the background, at most once, and returns once it has started. The command needs no caller,
// holds no later work up, and outlives a restart of the hub or the agent. Use Logs or Attach for its output and input,
// Signal to stop it, and Wait for its exit.
func (c *Client) Start(ctx context.Context, dir Remote, cmd Command, opts StartOptions) (copywork.Receipt, error) {
	if cmd.Stdin != nil || cmd.Stdout != nil || cmd.Stderr != nil || cmd.Resizes != nil {
		return copywork.Receipt{}, copywork.Errorf(copywork.InvalidRequest, "Start does not take a command's streams").
			WithRemedy("Set Interactive to keep its input open, and use Attach or Logs once it has started.")
	}
	r, err := c.startProcess(
		ctx,
		dir,
		cmd,
		Options{Detach: true, ID: opts.ID, Keep: opts.Keep, FollowLinks: opts.FollowLinks},
	)
	if err == nil {
		err = r.Err()
	}
	return r, err
}

// startProcess submits a process, and waits until it has started or ended.
func (c *Client) startProcess(ctx context.Context, dir Remote, cmd Command, opts Options) (copywork.Receipt, error) {
	s, err := cmd.submission(copywork.KindProcess, dir)
	if err != nil {
		return copywork.Receipt{}, err
	}
	r, _, err := c.submit(ctx, s, opts)
	if err != nil {
		return r, err
	}
	// The hub answers a wait only when the work has ended, so each wait is short.
	poll := request{method: http.MethodGet, query: url.Values{"wait": {shortPoll.String()}}, midway: true}
	for r.State == copywork.StatePending && err == nil {
		var next copywork.Receipt
		if next, err = c.receipt(ctx, r.ID, poll); err == nil {
			r = next
		}
	}
	if err != nil || ctx.Err() != nil {
		return c.abort(ctx, r, cmp.Or(err, contextError(ctx)))
	}
	if cmd.Started != nil && !r.State.Ended() {
		cmd.Started(r.ID)
	}
	return r, nil
}

func (c *Client) execProcess(ctx context.Context, dir Remote, cmd Command, opts Options) (copywork.Receipt, error) {
	if opts.Detach {
		return copywork.Receipt{}, copywork.Errorf(copywork.InvalidRequest, "a detached command has no input or terminal").
			WithRemedy("Run it in the background instead, and attach to it.")
	}
	r, err := c.startProcess(ctx, dir, cmd, opts)
	if err != nil || r.Error != nil && r.Exit == nil {
		return r, cmp.Or(err, r.Err())
	}
	// A repeat under the same ID sends the same input again, of which the command gets only what it lacks. What is typed
	// at a terminal is always new.
	name := "submitter"
	if cmd.Terminal != nil {
		name = rand.Text()
	}
	attachment := Attachment{
		Stdin:   cmd.Stdin,
		Stdout:  cmd.Stdout,
		Stderr:  cmd.Stderr,
		Resizes: cmd.Resizes,
	}
	var lost int64
	attachment.OnGap = func(gap copywork.Gap) {
		lost += gap.Bytes
		if cmd.OnGap != nil {
			cmd.OnGap(gap)
		}
	}
	ended, err := c.attach(ctx, r.ID, name, attachment)
	switch {
	case errors.Is(err, ErrDetach):
		return c.detach(ctx, r)
	case err != nil:
		return c.abort(ctx, r, err)
	case lost > 0 && cmd.Terminal == nil && ended.Error == nil && ended.Exit != nil:
		const message = "the command ran, and exited %d, but %d bytes of its output were no longer kept"
		return ended, copywork.Errorf(copywork.Partial, message, ended.Exit.Code, lost).
			WithRemedy("Another client has read that output, or has moved the command to the background.")
	}
	return ended, ended.Err()
}

func (c *Client) detach(ctx context.Context, r copywork.Receipt) (copywork.Receipt, error) {
	detached, err := call[copywork.Receipt](
		ctx,
		c,
		request{method: http.MethodPost, path: workPath(r.ID) + "/detach", midway: true},
	)
	if err != nil {
		return r, copywork.AsError(err).Within("cannot move work " + r.ID + " to the background")
	}
	return detached, ErrDetach
}

// Signal sends a signal to a running command, once. The signal is a name such as "TERM" or "SIGHUP", or a number.
func (c *Client) Signal(ctx context.Context, id, signal string) error {
	if err := copywork.CheckLabel("work id", id); err != nil {
		return err
	}
	r := post(workPath(id)+"/signal", wire.SignalRequest{Signal: signal})
	r.query = url.Values{"wait": {time.Duration(c.wait).String()}}
	_, err := call[struct{}](ctx, c, r)
	return err
}

// Commands yields the receipts of a sandbox's commands that the key can see, oldest first. Those are the open commands,
// and the background commands whose last output is still kept.
func (c *Client) Commands(ctx context.Context, sandbox string) iter.Seq2[copywork.Receipt, error] {
	if err := checkSandboxName(sandbox); err != nil {
		return failedList[copywork.Receipt](err)
	}
	query := url.Values{"wait": {time.Duration(c.wait).String()}}
	return pagesWith[copywork.Receipt](ctx, c, "/v1/sandboxes/"+sandbox+"/commands", query)
}
