// Package batch collects records that need not be durable at once, so that many of them can share one commit.
package batch

import (
	"context"
	"slices"
	"sync"
	"time"

	"example.com/sluice/internal/backoff"
)

const (
	// Delay is how long a record waits for others to share its commit.
	Delay = 100 * time.Millisecond
	// maxBatch bounds a commit, and so how long durable work waits behind it.
	maxBatch = 250
)

// Queue has the records that are waiting to be stored.
type Queue[T any] struct {
	sizeOf func(T) int
	store  func(context.Context, []T) error

	// due has a value when records are waiting.
	due chan struct{}
	// storing is held while records are on their way into the store.
	storing sync.Mutex

	mu      sync.Mutex
	pending []T
	bytes   int
}

// NewQueue returns a queue that passes its records to store, oldest first. If store returns an error, those records stay
// in the queue. sizeOf estimates the memory that a record takes.
func NewQueue[T any](sizeOf func(T) int, store func(context.Context, []T) error) *Queue[T] {
	return &Queue[T]{sizeOf: sizeOf, store: store, due: make(chan struct{}, 1)}
}

// Add queues a record, unless the waiting records already take maxBytes of memory.
func (q *Queue[T]) Add(record T, maxBytes int) (queued bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes >= maxBytes {
		return false
	}
	q.pending = append(q.pending, record)
	q.bytes += q.sizeOf(record)
	select {
	case q.due <- struct{}{}:
	default:
	}
	return true
}

// Flush stores the records that have been added so far.
func (q *Queue[T]) Flush(ctx context.Context) error {
	q.storing.Lock()
	defer q.storing.Unlock()
	for records := range slices.Chunk(q.waiting(), maxBatch) {
		if err := q.store(ctx, records); err != nil {
			return err
		}
		q.drop(len(records))
	}
	return nil
}

// KeepFlushing stores records shortly after they are added, and tries again after a failure, until ctx ends.
func (q *Queue[T]) KeepFlushing(ctx context.Context) {
	for {
		select {
		case <-q.due:
		case <-ctx.Done():
			return
		}
		delays := backoff.Backoff{Min: Delay, Max: time.Second}
		for delays.Wait(ctx) == nil && q.Flush(ctx) != nil {
			continue
		}
	}
}

func (q *Queue[T]) waiting() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clip(q.pending)
}

// drop removes the oldest records.
func (q *Queue[T]) drop(count int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, record := range q.pending[:count] {
		q.bytes -= q.sizeOf(record)
	}
	q.pending = q.pending[count:]
	if len(q.pending) == 0 {
		q.pending = nil
	}
}
