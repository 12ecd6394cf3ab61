// Package batch collects records that need not be durable at once, so that many of them can share one commit.
package batch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"example.com/sluice/internal/backoff"
)

const (
	// Delay is how long a record waits for others to share its commit.
	Delay = 100 * time.Millisecond
	// maxBatch bounds a commit, and so how long durable work waits behind it.
	maxBatch = 250
)

// Options describes the records of a [Queue], and how they are stored.
type Options[T any] struct {
	// SizeOf estimates the memory that a record takes.
	SizeOf func(T) int
	// Store stores one batch. If its error matches RetryOn, the records stay in the queue. After any other error, they
	// are dropped.
	Store   func(context.Context, []T) error
	RetryOn error
	// LogLoss is told why records were dropped, at most once a minute.
	LogLoss func(why error)
	// CountLoss, if set, is told how many records were dropped, every time.
	CountLoss func(records int)
}

// Queue has the records that are waiting to be stored. It stores the oldest first.
type Queue[T any] struct {
	options  Options[T]
	lossLogs rate.Sometimes

	// due has a value when records are waiting.
	due chan struct{}
	// storing is held while records are on their way into the store.
	storing sync.Mutex

	mu      sync.Mutex
	pending []T
	bytes   int
}

// NewQueue returns an empty queue.
func NewQueue[T any](options Options[T]) *Queue[T] {
	return &Queue[T]{options: options, lossLogs: rate.Sometimes{Interval: time.Minute}, due: make(chan struct{}, 1)}
}

var errBacklog = errors.New("too many records are waiting for the store")

// Add queues a record. It drops the record if the waiting records already take maxBytes of memory.
func (q *Queue[T]) Add(record T, maxBytes int) {
	if queued := q.tryAdd(record, maxBytes); !queued {
		q.reportLoss(1, errBacklog)
	}
}

func (q *Queue[T]) tryAdd(record T, maxBytes int) (queued bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes >= maxBytes {
		return false
	}
	q.pending = append(q.pending, record)
	q.bytes += q.options.SizeOf(record)
	select {
	case q.due <- struct{}{}:
	default:
	}
	return true
}

// Flush stores the records that have been added so far. It returns an error only if another attempt may succeed.
func (q *Queue[T]) Flush(ctx context.Context) error {
	q.storing.Lock()
	defer q.storing.Unlock()
	for records := range slices.Chunk(q.waiting(), maxBatch) {
		err := q.options.Store(ctx, records)
		if errors.Is(err, q.options.RetryOn) {
			return err
		}
		if err != nil {
			q.reportLoss(len(records), err)
		}
		q.remove(len(records))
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

func (q *Queue[T]) reportLoss(records int, why error) {
	if q.options.CountLoss != nil {
		q.options.CountLoss(records)
	}
	q.lossLogs.Do(func() { q.options.LogLoss(why) })
}

func (q *Queue[T]) waiting() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clip(q.pending)
}

// remove takes the oldest records out of the queue.
func (q *Queue[T]) remove(count int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, record := range q.pending[:count] {
		q.bytes -= q.options.SizeOf(record)
	}
	q.pending = q.pending[count:]
	if len(q.pending) == 0 {
		q.pending = nil
	}
}
