package source

import (
	"context"
	"errors"
	"sync"
	"time"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/permit"
	"example.com/sluice/copywork"
)

const (
	// callTimeout limits each call of a source. It is less than the time that the hub waits for a listing.
	callTimeout = 15 * time.Second
	// maxCalls limits the calls under way for one sandbox, and so the threads that a hung sandbox can tie up here.
	maxCalls = 4
)

// callKey says whom a call is for.
type callKey struct {
	from source
	// sandbox is the name of a sandbox, or empty for a call about the whole source.
	sandbox string
}

// callLimiter lets maxCalls calls run at once for each key.
type callLimiter = permit.Keyed[callKey]

var errCallTimeout = errors.New("no answer in time")

// callWithTimeout runs call in a goroutine, which it abandons after callTimeout or when ctx ends. A context alone
// would not do, because no context interrupts a system call on a filesystem that hangs. If an abandoned call
// succeeds later, its result is passed to discard, which may be nil.
func callWithTimeout[T any](
	ctx context.Context, limiter *callLimiter, key callKey, call func(context.Context) (T, error), discard func(T),
) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errCallTimeout)
	defer cancel()
	var zero T
	release, err := limiter.Acquire(ctx, key)
	if err != nil {
		return zero, explainTimeout(key, err)
	}
	type result struct {
		value T
		err   error
	}
	done := make(chan result)
	go func() {
		defer release()
		value, err := call(ctx)
		select {
		case done <- result{value: value, err: err}:
		case <-ctx.Done():
			if err == nil && discard != nil {
				discard(value)
			}
		}
	}()
	select {
	case r := <-done:
		return r.value, explainTimeout(key, r.err)
	case <-ctx.Done():
		return zero, explainTimeout(key, context.Cause(ctx))
	}
}

// explainTimeout turns errCallTimeout into an error for the user. It returns any other err unchanged.
func explainTimeout(key callKey, err error) error {
	if !errors.Is(err, errCallTimeout) {
		return err
	}
	why := copywork.Errorf(copywork.Timeout, "the source %s did not answer within %s", key.from, callTimeout).
		WithRemedy("Try again. If it keeps happening, look for a FUSE or network filesystem that hangs, " +
			"and run `sluice-agent doctor` on the host.")
	if key.sandbox != "" {
		why = why.Within("the agent cannot open the sandbox " + key.sandbox)
	}
	if key.from.stalled() {
		return container.Down{Why: why}
	}
	return why
}

// askAll calls ask for all sources at once, and returns their answers and errors in the order of the sources.
func askAll[T any](ctx context.Context, s *Set, ask func(context.Context, source) (T, error)) ([]T, []error) {
	answers := make([]T, len(s.sources))
	errs := make([]error, len(s.sources))
	var wg sync.WaitGroup
	for i, from := range s.sources {
		wg.Go(func() {
			call := func(ctx context.Context) (T, error) { return ask(ctx, from) }
			answers[i], errs[i] = callWithTimeout(ctx, s.limiter, callKey{from: from}, call, nil)
		})
	}
	wg.Wait()
	return answers, errs
}
