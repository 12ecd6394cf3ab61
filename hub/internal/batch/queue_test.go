package batch

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var errDown = errors.New("the store is down")

// testQueue counts what a queue stores and loses. Each of its records takes one byte.
type testQueue struct {
	*Queue[int]
	// failure is the error with which the store answers.
	failure      atomic.Pointer[error]
	stored       []int
	lost, logged int
}

func newTestQueue(t *testing.T, failure error) *testQueue {
	q := &testQueue{}
	q.failure.Store(&failure)
	q.Queue = NewQueue(Options[int]{
		SizeOf: func(int) int { return 1 },
		Store: func(_ context.Context, records []int) error {
			if failure := q.failure.Load(); failure != nil {
				return *failure
			}
			if len(records) > maxBatch {
				t.Errorf("a batch has %d records", len(records))
			}
			q.stored = append(q.stored, records...)
			return nil
		},
		RetryOn:   errDown,
		LogLoss:   func(error) { q.logged++ },
		CountLoss: func(records int) { q.lost += records },
	})
	return q
}

// The clock of this test is fake.
func TestAQueueOutlastsAnOutageWithinItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const room = 2*maxBatch + 1
		q := newTestQueue(t, errDown)
		go q.KeepFlushing(t.Context())
		var added []int
		for record := range 2 * room {
			q.Add(record, room)
			added = append(added, record)
			time.Sleep(Delay)
		}
		q.failure.Store(nil)
		time.Sleep(time.Minute)
		synctest.Wait()
		if !slices.Equal(q.stored, added[:room]) || q.lost != room || q.logged != 1 {
			t.Errorf("%d records were stored and %d lost, with %d lines in the log", len(q.stored), q.lost, q.logged)
		}
		q.Add(0, 1)
		if q.lost != room {
			t.Error("the stored records still take room")
		}
	})
}

func TestABatchThatTheStoreRefusesHoldsUpNoOther(t *testing.T) {
	q := newTestQueue(t, errors.New("the disk is at its floor"))
	q.Add(1, 10)
	q.Add(2, 10)
	refusedErr := q.Flush(t.Context())
	q.failure.Store(nil)
	q.Add(3, 10)
	if err := errors.Join(refusedErr, q.Flush(t.Context())); err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(q.stored, []int{3}) || q.lost != 2 || q.logged != 1 {
		t.Errorf("%v are stored and %d lost, with %d lines in the log", q.stored, q.lost, q.logged)
	}
}
