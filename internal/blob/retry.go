package blob

import (
	"context"
	"errors"
	"time"

	"example.com/sluice/internal/backoff"

	"example.com/sluice/copywork"
)

// Policy says how long a hop waits for the hub.
type Policy struct {
	// Stall is how long a connection may show no progress before it is replaced.
	Stall time.Duration
	// Patience is how long the hub may stay unreachable.
	Patience time.Duration
}

// Retry repeats try while the hub is unreachable, within the policy's patience.
func (p Policy) Retry(ctx context.Context, try func() error) error {
	delays := backoff.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	var since time.Time
	for {
		err := try()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, ErrHeld), errors.Is(err, ErrNotYet):
			since = time.Time{} // the hub answers, and bounds these waits itself
		case !errors.Is(err, copywork.HubUnreachable):
			return err
		case since.IsZero():
			since = time.Now()
		case time.Since(since) > p.Patience:
			return err
		}
		if err := delays.Wait(ctx); err != nil {
			return err
		}
	}
}

// line is the life of one connection: it ends when a step takes too long.
type line struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

var errStalled = copywork.Errorf(copywork.HubUnreachable, "the connection to the hub stopped making progress").
	WithRemedy("Check the network between here and the hub.")

func newLine(ctx context.Context) *line {
	l := &line{}
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	l.timer = time.AfterFunc(time.Hour, func() { l.cancel(errStalled) })
	l.timer.Stop()
	return l
}

func (l *line) within(limit time.Duration, step func() error) error {
	l.timer.Reset(limit)
	err := step()
	l.timer.Stop()
	if err != nil && l.ctx.Err() != nil {
		return context.Cause(l.ctx)
	}
	return err
}

func (l *line) close() { l.cancel(nil) }

// Beating runs a wait that can be begun again, and calls beat each time that it has
// lasted for every. So a peer, and the proxies on the way, can tell a wait from a death.
func Beating[T any](ctx context.Context, every time.Duration, beat func() error, wait func(context.Context) (T, error)) (T, error) {
	for {
		timed, cancel := context.WithTimeoutCause(ctx, every, ErrNotYet)
		value, err := wait(timed)
		cancel()
		if !errors.Is(err, ErrNotYet) {
			return value, err
		}
		if err := beat(); err != nil {
			return value, err
		}
	}
}
