package blob

import (
	"context"
	"errors"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
)

// Policy says how long a client or an agent waits for the hub.
type Policy struct {
	// Stall is how long a connection may show no progress before it is replaced.
	Stall time.Duration
	// Outage is how long the hub may stay unreachable.
	Outage time.Duration
}

// SteadyConnection is how long a stream without bytes must have stayed open to show that the hub was reachable.
const SteadyConnection = time.Second

// Retry repeats try while the hub is unreachable, for as long as the policy allows.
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
		case time.Since(since) > p.Outage:
			return err
		}
		if err := delays.Wait(ctx); err != nil {
			return err
		}
	}
}

// connWatchdog holds the context of one connection, and cancels it when a step takes too long.
type connWatchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

var errStalled = copywork.Errorf(copywork.HubUnreachable, "the connection to the hub stopped making progress").
	WithRemedy("Check the network between here and the hub.")

func newConnWatchdog(ctx context.Context) *connWatchdog {
	w := &connWatchdog{}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(time.Hour, func() { w.cancel(errStalled) })
	w.timer.Stop()
	return w
}

func (w *connWatchdog) within(limit time.Duration, step func() error) error {
	w.timer.Reset(limit)
	err := step()
	w.timer.Stop()
	if err != nil && w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	return err
}

func (w *connWatchdog) close() { w.cancel(nil) }

// WithHeartbeat runs wait, which must be safe to interrupt and call again. It calls beat each time that the wait has
// lasted for the interval every, so that a peer and any proxies can tell a long wait from a dead connection.
func WithHeartbeat[T any](
	ctx context.Context,
	every time.Duration,
	beat func() error,
	wait func(context.Context) (T, error),
) (T, error) {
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
