package linkapi

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/sluice/internal/link/grpcx"
)

// The parts of HTTP/2 that flood sends.
const (
	prefaceSize = 24

	dataFrame    = 0
	headersFrame = 1
	resetFrame   = 3
)

type frame struct {
	size   int
	kind   byte
	stream uint32
}

func (f frame) encode() []byte {
	const noFlags = 0
	wire := binary.BigEndian.AppendUint32(nil, uint32(f.size)<<8|uint32(f.kind))
	wire = append(wire, noFlags)
	wire = binary.BigEndian.AppendUint32(wire, f.stream)
	return append(wire, make([]byte, f.size)...)
}

// flood sends the frames of n calls on a new connection of one provider, and returns
// how long the hub took to read them.
func flood(t *testing.T, all *accountTable, n int, framesOf func(stream uint32) []frame) time.Duration {
	account, err := all.openForKey([]byte("key"))
	if err != nil {
		t.Fatal(err)
	}
	near, far := net.Pipe()
	c := grpcx.NewMeteredConn(near, newConnMeter(account, func() {}, func(err error) { t.Error(err) }))
	began := time.Now()
	defer c.Close()
	go func() {
		defer far.Close()
		_, _ = far.Write(make([]byte, prefaceSize))
		for i := range n {
			for _, f := range framesOf(uint32(2*i + 1)) {
				_, _ = far.Write(f.encode())
			}
		}
	}()
	_, _ = io.Copy(io.Discard, c)
	return time.Since(began)
}

func TestAFloodIsSlowedAndBulkIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all accountTable
		const pace = callCost + frameCost
		const perBurst = int(burst / pace)
		openAndReset := func(id uint32) []frame {
			return []frame{{kind: headersFrame, stream: id}, {kind: resetFrame, stream: id}}
		}
		if took := flood(t, &all, perBurst, openAndReset); took > 0 {
			t.Errorf("a burst took %s", took)
		}
		if took := flood(t, &all, 1000, openAndReset); took < 999*pace {
			t.Errorf("a new connection's 1000 calls took only %s", took)
		}
		bulk := func(id uint32) []frame {
			data := slices.Repeat([]frame{{kind: dataFrame, size: 16 << 10, stream: id}}, 100)
			return slices.Insert(openAndReset(id), 1, data...)
		}
		if took := flood(t, &all, 30, bulk); took > 30*pace {
			t.Errorf("bulk bytes took %s", took)
		}
		time.Sleep(2 * burst)
		all.mu.Lock()
		defer all.mu.Unlock()
		if len(all.byID) > 0 {
			t.Error("the account outlives its peer")
		}
	})
}

func TestADelayIsCappedAndTheExcessIsWaived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		account := new(accountTable).openForAddress("peer")
		for i, step := range []struct{ sleep, cost, delay time.Duration }{
			{cost: burst, delay: 0},
			{cost: maxDelay / 2, delay: maxDelay / 2},
			{cost: 5 * maxDelay, delay: maxDelay},
			{cost: failureCost, delay: maxDelay},
			{sleep: maxDelay, cost: callCost, delay: callCost},
			{sleep: time.Hour, cost: burst, delay: 0},
			{cost: frameCost, delay: frameCost},
		} {
			time.Sleep(step.sleep)
			if delay := account.charge(step.cost); delay != step.delay {
				t.Errorf("step %d: a cost of %s gave a delay of %s, want %s", i, step.cost, delay, step.delay)
			}
		}
	})
}

func TestHandshakesComputeInTurnsButWaitTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const compute = time.Millisecond
		cpu := make(chan struct{}, 2)
		began := time.Now()
		done := make(chan time.Duration)
		for range 100 {
			near, far := net.Pipe()
			go func() {
				for range 2 {
					_, _ = far.Write([]byte{0})
					time.Sleep(time.Second)
				}
			}()
			go func() {
				peer := &throttledConn{Conn: near, cpu: cpu}
				for range 2 {
					_, _ = peer.Read(make([]byte, 1))
					time.Sleep(compute)
				}
				peer.stopThrottling()
				done <- time.Since(began)
			}()
		}
		var last time.Duration
		for range 100 {
			last = max(last, <-done)
		}
		if want := time.Second + 100*compute/2; last != want {
			t.Errorf("they took %s, not %s", last, want)
		}
		time.Sleep(time.Minute)
	})
}

type closable chan struct{}

func (c closable) Close() error {
	select {
	case c <- struct{}{}:
	default:
	}
	return nil
}

func TestTheLobby(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newPreAuthLimiter()
		enter := func(address string) (closable, func(), bool) {
			conn := make(closable, 1)
			release, ok := l.tryAcquire(address, conn)
			return conn, release, ok
		}
		check := func(what string, holds bool) {
			t.Helper()
			if !holds {
				t.Error("it is not so that", what)
			}
		}
		first, _, _ := enter("crowd")
		second, _, _ := enter("crowd")
		for range maxPending - 2 {
			enter("crowd")
		}
		_, _, ok := enter("crowd")
		check("a crowd's newcomer waits for handshakes under way", !ok && len(first) == 0)
		lone, _, ok := enter("lone")
		check("another address takes the place of the crowd's oldest", ok && len(first) == 1)
		time.Sleep(evictionGrace)
		provider, release, ok := enter("crowd")
		check("one that has stalled makes room", ok && len(second) == 1 && len(lone) == 0)
		release()
		time.Sleep(2 * preAuthTimeout)
		check("only those who stay are closed", len(lone) == 1 && len(provider) == 0)
		for i := range 2 * maxPending {
			enter(fmt.Sprint(i))
		}
		check("it keeps its size", l.count == maxPending && len(l.byAddress) <= maxPending)
		time.Sleep(2 * preAuthTimeout)
	})
}

func TestAFleetQueuesForTheLobby(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const handshake, rounds = 100 * time.Millisecond, 10
		l := newPreAuthLimiter()
		began := time.Now()
		var fleet sync.WaitGroup
		for range rounds * maxPending {
			fleet.Go(func() {
				conn := make(closable, 1)
				release, ok := l.acquire("balancer", conn)
				time.Sleep(handshake)
				if !ok || len(conn) > 0 {
					t.Error("one was turned away")
					return
				}
				release()
			})
		}
		fleet.Wait()
		if time.Since(began) < rounds*handshake || time.Since(began) >= queueTimeout {
			t.Errorf("they took %s", time.Since(began))
		}
	})
}
