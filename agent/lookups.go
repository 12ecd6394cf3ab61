package agent

import (
	"context"
	"time"

	"example.com/sluice/agent/internal/permit"
	"example.com/sluice/agent/internal/progress"
	"example.com/sluice/agent/internal/runner"
)

const (
	maxLookups        = 16
	maxSandboxLookups = 4
	// slowLookup is how long a lookup counts against the limits, so that sandboxes that hang do not delay others.
	// Package source limits such calls for each sandbox, and ends them.
	slowLookup = 500 * time.Millisecond
)

// lookups limits how many sandboxes are opened at once outside a slot, which happens when an offer or a live call is
// bound, a query is answered, or a work is cleaned up.
type lookups struct{ permits *permit.Pool }

func newLookups() lookups { return lookups{permit.NewPool(maxLookups, maxSandboxLookups)} }

// lookUp calls find, which opens the sandbox or lists all, for a caller who waits.
func (a *agent) lookUp(ctx context.Context, sandbox string, find func() error) error {
	return runner.Retry(ctx, false, func() error { return a.lookups.do(ctx, sandbox, find) })
}

// bind returns the incarnation that a new work or live call is for. If want is set, bind checks that it still exists.
func (a *agent) bind(ctx context.Context, sandbox, want string, tracker *progress.Tracker) (string, error) {
	tracker.BeginWait(progress.Engine)
	defer tracker.EndWait(progress.Engine)
	var incarnation string
	err := a.lookUp(ctx, sandbox, func() (err error) {
		incarnation, err = a.sources().Bind(ctx, sandbox, want)
		return err
	})
	return incarnation, err
}

// do waits for a permit and calls lookup.
func (l lookups) do(ctx context.Context, sandbox string, lookup func() error) error {
	release, err := l.permits.Acquire(ctx, sandbox)
	if err != nil {
		return err
	}
	defer release()
	defer time.AfterFunc(slowLookup, release).Stop()
	return lookup()
}
