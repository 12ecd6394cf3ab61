package main

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
)

// This file asks the hub about a command's open work while the command runs. It tells the user what that work is waiting
// for, and tells the progress bar how far the host has come.

const (
	// noticeAfter is how long a command waits in silence.
	noticeAfter = 2 * time.Second
	// The hub is asked at the short interval while the bar is showing, and to confirm a wait. Otherwise the interval
	// doubles up to the long one.
	shortInterval = 500 * time.Millisecond
	longInterval  = 15 * time.Second
	statusTimeout = 5 * time.Second
)

// observedWork is the annotation of a command whose work is not found by its request id.
const (
	observedWork = "observed work"
	// noWork is for a command that serves other programs, and firstArgument for one that is given a work's id.
	noWork        = "none"
	firstArgument = "first argument"
)

type workObserver struct {
	// openWork returns the command's newest open work, or the zero value if it has none.
	openWork func(context.Context) (copywork.Receipt, error)
	// seen is what the latest answer said that the command waits for, and told is what the user was last told.
	seen, told string
	// limited says that the key's rate limit has refused a request.
	limited atomic.Bool
}

// observeWork observes a command's work until stop is called.
func observeWork(cmd *cobra.Command, c *client.Client, requestID string, args []string) (stop func()) {
	o := &workObserver{openWork: func(ctx context.Context) (copywork.Receipt, error) {
		for r, err := range c.FindWork(ctx, client.WorkFilter{Open: true, RequestID: requestID}) {
			return r, err
		}
		return copywork.Receipt{}, nil
	}}
	quiet := cmd.Flag("quiet")
	switch {
	case cmd.Annotations[observedWork] == noWork, quiet != nil && quiet.Value.String() == "true":
		return func() {}
	case cmd.Annotations[observedWork] == firstArgument:
		o.openWork = func(ctx context.Context) (copywork.Receipt, error) { return c.Work(ctx, args[0]) }
	}
	cmd.SetContext(backoff.WithRateLimitNotice(cmd.Context(), func() { o.limited.Store(true) }))
	ctx, cancel := context.WithCancel(cmd.Context())
	var running sync.WaitGroup
	running.Go(func() { o.run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

func (o *workObserver) run(ctx context.Context) {
	began := time.Now()
	due := began.Add(noticeAfter - shortInterval)
	for backoff.Sleep(ctx, shortInterval) == nil {
		if o.limited.Load() && time.Since(began) >= noticeAfter {
			note("waiting for this key's rate limit")
			return // Each further question would take a request away from the command itself.
		}
		if o.limited.Load() || !bar.isShowing() && time.Now().Before(due) && o.seen == o.told {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, statusTimeout)
		r, err := o.openWork(asking)
		hubIsAway := errors.Is(err, copywork.HubUnreachable) || err != nil && asking.Err() != nil
		cancel()
		if ctx.Err() != nil || err != nil && !hubIsAway && !copywork.AsError(err).Code.Retryable() {
			return // An older hub cannot tell, and any other failure is for the command itself to report.
		}
		if o.limited.Load() {
			continue
		}
		if r.Progress != nil {
			bar.updateHost(r)
		}
		// Only a wait that two answers in a row have shown is worth a line.
		awaited := describeWait(r, hubIsAway)
		if awaited == o.seen && awaited != o.told && time.Since(began) >= noticeAfter {
			o.told = awaited
			if awaited != "" {
				note("waiting for %s", awaited)
			}
		}
		o.seen = awaited
		due = time.Now().Add(min(time.Since(began), longInterval))
	}
}

// describeWait returns "" if the user need not be told anything.
func describeWait(r copywork.Receipt, hubIsAway bool) string {
	atTerminal := isTerminal(os.Stderr)
	switch {
	case hubIsAway && atTerminal:
		return "the hub"
	case r.WaitingFor == nil, r.WaitingFor.Reason == copywork.WaitCaller:
		return ""
	case r.WaitingFor.Reason != copywork.WaitLink:
		return r.WaitingFor.String()
	case r.Command != nil && r.State == copywork.StateRunning && !atTerminal:
		return "" // The line would end up in the middle of the command's own output.
	}
	_, provider, _ := strings.Cut(r.Sandbox, "@")
	return "the link to the host " + provider
}
