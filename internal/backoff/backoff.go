// Package backoff spaces out the attempts of every loop in Sluice that retries or polls.
package backoff

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Backoff yields delays that double from Min up to Max. Each delay is shortened at random, by up to two thirds,
// so that processes which failed at the same moment do not try again at the same moment.
type Backoff struct {
	Min, Max time.Duration

	schedule *backoff.ExponentialBackOff
}

// Next returns the next delay.
func (b *Backoff) Next() time.Duration {
	if b.schedule == nil {
		// The library varies each interval by half in both directions, and Min and Max are upper bounds.
		b.schedule = &backoff.ExponentialBackOff{
			InitialInterval:     b.Min * 2 / 3,
			MaxInterval:         b.Max * 2 / 3,
			Multiplier:          2,
			RandomizationFactor: 0.5,
		}
	}
	return b.schedule.NextBackOff()
}

// Reset makes the next delay the shortest again.
func (b *Backoff) Reset() { b.schedule = nil }

// Wait sleeps for the next delay. If ctx ends first, Wait returns the cause.
func (b *Backoff) Wait(ctx context.Context) error { return Sleep(ctx, b.Next()) }

// Sleep waits for delay. If ctx ends first, Sleep returns the cause.
func Sleep(ctx context.Context, delay time.Duration) error {
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Outlive returns a context that ends, with the same cause, a while after ctx has ended.
func Outlive(ctx context.Context, by time.Duration) (_ context.Context, stop func()) {
	later, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() { time.AfterFunc(by, func() { cancel(context.Cause(ctx)) }) })
	return later, func() {
		forget()
		cancel(nil)
	}
}
