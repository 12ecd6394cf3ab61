package budget

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

func TestEachOwnerLeavesRoomForTheNext(t *testing.T) {
	pool := NewPool(64)
	for _, want := range []int{48, 12, 3} {
		got := 0
		for pool.TryTake(fmt.Sprint(want), 1) {
			got++
		}
		if got != want {
			t.Errorf("an owner got %d bytes, want %d", got, want)
		}
	}
}

func TestAnOwnersWaitersAreServedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(64)
		testkit.Must(t, pool.Take(t.Context(), "a", 40))
		impatient, cancel := context.WithCancel(t.Context())
		results := make(chan error, 2)
		go func() { results <- pool.Take(impatient, "a", 20) }()
		synctest.Wait()
		go func() { results <- pool.Take(t.Context(), "a", 5) }()
		synctest.Wait()
		if len(results) > 0 || pool.TryTake("a", 1) || !pool.TryTake("b", 1) {
			t.Fatal("a waiter must hold up its own owner, and no other")
		}
		cancel()
		if err := errors.Join(<-results, <-results); !errors.Is(err, context.Canceled) || pool.held["a"] != 45 {
			t.Fatalf("the owner holds %d bytes after %v", pool.held["a"], err)
		}

		go func() { results <- pool.Take(t.Context(), "a", 20) }()
		synctest.Wait()
		pool.Release("a", 45)
		testkit.Must(t, <-results)
		pool.Release("a", 20)
		pool.Release("b", 1)
		if pool.free != 64 || len(pool.held)+len(pool.waiting) > 0 {
			t.Errorf("the pool ends as %+v", pool)
		}
	})
}

type testConn struct {
	*Slot
	closed bool
}

func (c *testConn) Close() error {
	c.closed = true
	return nil
}

func accept(table *Table, port Port) *testConn {
	c := &testConn{}
	c.Slot = table.Add(port, c)
	return c
}

func TestACrowdPushesOutOnlyItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 64
		table := newTable(func() int { return limit }, 1000)
		request, idle := accept(table, API), accept(table, API)
		provider, handshake := accept(table, Link), accept(table, Link)
		testkit.Must(t, errors.Join(request.PinRequest("a"), idle.PinRequest("a"), provider.PinLink()))
		idle.Idle()

		began := time.Now()
		var crowd []*testConn
		for range limit {
			crowd = append(crowd, accept(table, API))
		}
		if waited := time.Since(began); waited != evictionGrace {
			t.Errorf("the oldest had %s to show a key", waited)
		}
		for i, c := range crowd {
			if c.closed != (i < 4) {
				t.Errorf("connection %d of the crowd: closed is %v", i, c.closed)
			}
		}
		if request.closed || idle.closed || provider.closed || handshake.closed {
			t.Error("the crowd has pushed out another's connection")
		}
	})
}

func TestIdleCallersMakeRoomForNewOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 64
		table := newTable(func() int { return limit }, 1000)
		var idle []*testConn
		for range limit {
			c := accept(table, API)
			c.Authenticated()
			idle = append(idle, c)
		}
		first := accept(table, API)
		accept(table, API)
		if first.closed || !idle[0].closed || !idle[1].closed || idle[2].closed {
			t.Error("the two longest idle must make room for two new connections")
		}
	})
}

func TestNeitherPortCanPinAllConnections(t *testing.T) {
	table := newTable(func() int { return 64 }, 1000)
	fill := func(port Port, pin func(*Slot, int) error) (pinned int) {
		for ; ; pinned++ {
			c := accept(table, port)
			if pin(c.Slot, pinned) != nil {
				c.Release()
				return pinned
			}
		}
	}
	links := fill(Link, func(s *Slot, _ int) error { return s.PinLink() })
	requests := fill(API, func(s *Slot, i int) error { return s.PinRequest(fmt.Sprint(i)) })
	if links != 49 || requests != 6 {
		t.Errorf("%d links and %d requests were pinned", links, requests)
	}
}

func TestMemoryBoundsRequestsWhereDescriptorsDoNot(t *testing.T) {
	table := newTable(func() int { return 1 << 20 }, 8)
	for range 6 {
		testkit.Must(t, accept(table, API).PinRequest("a"))
	}
	if err := accept(
		table,
		API,
	).PinRequest("a"); !errors.Is(err, copywork.Busy) ||
		!strings.Contains(err.Error(), "memory") {
		t.Errorf("beyond its share, the owner got %v", err)
	}
	testkit.Must(t, accept(table, API).PinRequest("b"))
}
