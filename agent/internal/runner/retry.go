package runner

import (
	"context"
	"time"

	"example.com/sluice/agent/internal/source"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/transient"
)

const (
	firstDelay = 100 * time.Millisecond
	maxDelay   = 3 * time.Second
	// shortageTimeout is how long a caller who waits is kept waiting for descriptors or memory.
	shortageTimeout = 10 * time.Second
	// diskTimeout is how long a disk may keep failing before it counts as full or broken.
	diskTimeout = 2 * time.Second
)

// Backoff is the agent's one retry policy: it decides whether a step that failed is tried again, and when.
// The zero Backoff is that of a step that has not failed yet.
type Backoff struct {
	delays backoff.Backoff
	// firstShortage and firstDiskError are when the step first failed in each of these ways.
	firstShortage, firstDiskError time.Time
}

// Next returns how long to wait after err, or false if err is final. Unattended work has no caller who could retry it,
// so it waits out a shortage, or a container engine that is down, until it expires.
func (b *Backoff) Next(err error, unattended bool) (time.Duration, bool) {
	var again bool
	switch {
	case transient.IsShortage(err):
		again = unattended || within(&b.firstShortage, shortageTimeout)
	case transient.Is(err):
		again = within(&b.firstDiskError, diskTimeout)
	case source.Unreachable(err):
		again = unattended
	}
	if !again {
		return 0, false
	}
	return b.longer(), true
}

// longer returns the next delay. Its jitter keeps works that ran short together from starting again together.
func (b *Backoff) longer() time.Duration {
	b.delays.Min = firstDelay
	b.delays.Max = maxDelay
	return b.delays.Next()
}

// within reports whether less than timeout has passed since *first, which it sets on the first call.
func within(first *time.Time, timeout time.Duration) bool {
	if first.IsZero() {
		*first = time.Now()
	}
	return time.Since(*first) < timeout
}

// Retry repeats step as [Backoff] allows or until ctx ends, and returns the step's last error.
func Retry(ctx context.Context, unattended bool, step func() error) error {
	return retry(unattended, func(delay time.Duration) error { return backoff.Sleep(ctx, delay) }, step)
}

func retry(unattended bool, pause func(time.Duration) error, step func() error) error {
	var policy Backoff
	for {
		err := step()
		delay, again := policy.Next(err, unattended)
		if !again || pause(delay) != nil {
			return err
		}
	}
}

// pause sleeps without the run's slot, if the scheduler allows that.
func (r *run) pause(ctx context.Context, delay time.Duration) error {
	return r.yield(ctx, func() error { return backoff.Sleep(ctx, delay) })
}

// yield calls wait without the run's slot, if the scheduler allows that, and otherwise with it.
func (r *run) yield(ctx context.Context, wait func() error) error {
	if r.Turn != nil {
		if yielded, err := r.Turn.Yield(ctx, wait); yielded {
			return err
		}
	}
	return wait()
}

// retryCommitted repeats a step of a committed plan, inside the fence but without a slot. To give up would leave
// the change half made, so a shortage is waited out until the work expires, whether or not a caller waits.
// It returns ErrStopped if the step is left for the agent's next start.
func (r *run) retryCommitted(step func() error) error {
	ctx, cancel := context.WithDeadline(r.Agent, r.Work.Expires)
	defer cancel()
	err := retry(true, func(delay time.Duration) error { return r.pause(ctx, delay) }, step)
	if transient.Is(err) && r.Agent.Err() != nil {
		return ErrStopped
	}
	return err
}
