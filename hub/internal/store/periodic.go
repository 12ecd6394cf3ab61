package store

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"
)

// periodicTask is a function that runs at an interval, and earlier on request.
type periodicTask struct {
	// what completes "cannot ..." in the error for a failed call.
	what     string
	interval time.Duration
	do       func(context.Context) error
	// wake has room for one request. It is nil if the task runs only at its interval.
	wake chan struct{}
}

// runSoon asks for a call before the interval is over. It never blocks.
func (t periodicTask) runSoon() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// run calls the task until ctx ends. It passes failures to onError, at most once a minute.
func (t periodicTask) run(ctx context.Context, onError func(error)) {
	ticker := time.NewTicker(t.interval)
	defer ticker.Stop()
	report := rate.Sometimes{Interval: time.Minute}
	for ctx.Err() == nil {
		if err := t.do(ctx); err != nil && ctx.Err() == nil {
			report.Do(func() { onError(fmt.Errorf("cannot %s: %w", t.what, err)) })
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-t.wake:
		}
	}
}
