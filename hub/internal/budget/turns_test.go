package budget

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/sluice/internal/testkit"
)

// crowd is how many requests an owner makes at once in these tests, which run on a fake clock.
const crowd = 400

// turnsUnder returns turns that have had the time to adapt to a constant load.
func turnsUnder(t *testing.T, isOverloaded bool) *Turns {
	turns := NewTurns()
	turns.perOwner = maxTurns / 8
	turns.isOverloaded = func() bool { return isOverloaded }
	for range 1000 {
		for _, owner := range []string{"quiet", "busy"} {
			end, err := turns.Take(t.Context(), owner)
			testkit.Must(t, err)
			end()
		}
		time.Sleep(adaptEvery)
	}
	return turns
}

// startCrowd makes requests that never end, and returns a function that counts those that have had their turn.
func startCrowd(ctx context.Context, turns *Turns) (admitted func() int) {
	var mu sync.Mutex
	count := 0
	for range crowd {
		go func() {
			if _, err := turns.Take(ctx, "busy"); err == nil {
				mu.Lock()
				defer mu.Unlock()
				count++
			}
		}()
	}
	return func() int {
		synctest.Wait()
		mu.Lock()
		defer mu.Unlock()
		return count
	}
}

func TestACrowdWaitsOnlyBesideARivalOnAnOverloadedHub(t *testing.T) {
	for name, c := range map[string]struct {
		isOverloaded bool
		sinceRival   time.Duration
		want         int
	}{
		"overloaded":           {true, 0, int(minTurns())},
		"idle":                 {false, 0, crowd},
		"overloaded but alone": {true, contentionWindow, crowd},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				turns := turnsUnder(t, c.isOverloaded)
				time.Sleep(c.sinceRival)
				if got := startCrowd(t.Context(), turns)(); got != c.want {
					t.Errorf("%d requests have started at once, want %d", got, c.want)
				}
			})
		})
	}
}

func TestACrowdDelaysNobodyElseAndIsServedInTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := turnsUnder(t, true)
		admitted := startCrowd(t.Context(), turns)
		synctest.Wait()
		began := time.Now()
		end, err := turns.Take(t.Context(), "quiet")
		testkit.Must(t, err)
		end()
		if waited := time.Since(began); waited != 0 {
			t.Errorf("the other owner has waited for %s", waited)
		}
		time.Sleep(crowd * maxTurnLength)
		if got := admitted(); got != crowd || len(turns.queues) != 0 {
			t.Errorf("%d of %d requests have started, and %d queues are left", got, crowd, len(turns.queues))
		}
	})
}

func TestACanceledRequestGivesUpItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := turnsUnder(t, true)
		ctx, cancel := context.WithCancel(t.Context())
		startCrowd(ctx, turns)()
		cancel()
		if _, err := turns.Take(ctx, "busy"); !errors.Is(err, context.Canceled) {
			t.Errorf("a canceled request gets the error %v", err)
		}
		time.Sleep(maxTurnLength)
		synctest.Wait()
		if len(turns.queues) != 0 {
			t.Error("the canceled requests still hold turns")
		}
	})
}
