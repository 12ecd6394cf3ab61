package agent

import (
	"context"
	"sync"
	"time"

	"example.com/sluice/agent/internal/runner"
)

const (
	maxLookups        = 16
	maxSandboxLookups = 4
	// slowLookup is how long a lookup counts against the limits, so that sandboxes that hang do not delay others.
	// Package source limits such calls for each sandbox, and ends them.
	slowLookup = 500 * time.Millisecond
)

// lookups limits how many sandboxes are opened at once outside a slot, which happens when an offer is bound, a query is
// answered, or a work is cleaned up. The zero value is ready to use.
type lookups struct {
	mu        sync.Mutex
	all       chan struct{}
	bySandbox map[string]*sandboxPermits
}

type sandboxPermits struct {
	permits chan struct{}
	users   int
}

// lookUp calls find, which opens the sandbox or lists all, for a caller who waits.
func (a *agent) lookUp(ctx context.Context, sandbox string, find func() error) error {
	return runner.Retry(ctx, false, func() error { return a.lookups.do(ctx, sandbox, find) })
}

// do waits for a permit and calls lookup.
func (l *lookups) do(ctx context.Context, sandbox string, lookup func() error) error {
	line := l.join(sandbox)
	defer l.leave(sandbox, line)
	for _, permits := range []chan struct{}{line.permits, l.all} {
		select {
		case permits <- struct{}{}:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		release := sync.OnceFunc(func() { <-permits })
		defer release()
		defer time.AfterFunc(slowLookup, release).Stop()
	}
	return lookup()
}

func (l *lookups) join(sandbox string) *sandboxPermits {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.all == nil {
		l.all = make(chan struct{}, maxLookups)
		l.bySandbox = map[string]*sandboxPermits{}
	}
	line := l.bySandbox[sandbox]
	if line == nil {
		line = &sandboxPermits{permits: make(chan struct{}, maxSandboxLookups)}
		l.bySandbox[sandbox] = line
	}
	line.users++
	return line
}

func (l *lookups) leave(sandbox string, line *sandboxPermits) {
	l.mu.Lock()
	defer l.mu.Unlock()
	line.users--
	if line.users == 0 {
		delete(l.bySandbox, sandbox)
	}
}
