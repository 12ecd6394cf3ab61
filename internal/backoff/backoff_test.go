package backoff

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestDelaysDoubleUpToTheMaximum(t *testing.T) {
	b := Backoff{Min: 3 * time.Second, Max: 18 * time.Second}
	for range 100 {
		for _, seconds := range []time.Duration{3, 6, 12, 18, 18} {
			limit := seconds * time.Second
			if delay := b.Next(); delay < limit/3 || delay > limit {
				t.Fatalf("got a delay of %s, want %s to %s", delay, limit/3, limit)
			}
		}
		b.Reset()
	}
}

func TestWaitReturnsTheCauseOfTheContextsEnd(t *testing.T) {
	cause := errors.New("stopped")
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(cause)
	b := Backoff{Min: time.Hour, Max: time.Hour}
	if err := b.Wait(ctx); !errors.Is(err, cause) {
		t.Errorf("got %v", err)
	}
}
