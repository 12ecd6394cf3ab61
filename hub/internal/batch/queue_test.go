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

// The clock of this test is fake.
func TestAQueueOutlastsAnOutageWithinItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const room = 2*maxBatch + 1
		var isUp atomic.Bool
		var stored, accepted []int
		q := NewQueue(func(int) int { return 1 }, func(_ context.Context, records []int) error {
			if !isUp.Load() {
				return errors.New("the store is down")
			}
			if len(records) > maxBatch {
				t.Errorf("a batch has %d records", len(records))
			}
			stored = append(stored, records...)
			return nil
		})
		go q.KeepFlushing(t.Context())
		for record := range 2 * room {
			if q.Add(record, room) {
				accepted = append(accepted, record)
			}
			time.Sleep(Delay)
		}
		isUp.Store(true)
		time.Sleep(time.Minute)
		synctest.Wait()
		if len(accepted) != room || !slices.Equal(stored, accepted) {
			t.Errorf("%d records were accepted and %d stored, want the same %d", len(accepted), len(stored), room)
		}
		if !q.Add(0, 1) {
			t.Error("the stored records still take room")
		}
	})
}
