package linkapi

import (
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxPending is how many unauthenticated connections are served at once.
	maxPending = 512
	// preAuthTimeout is how long a connection may stay unauthenticated. It is enough for a handshake and an enrollment.
	preAuthTimeout = 40 * time.Second
	// evictionGrace keeps a burst of new connections from evicting each other in the middle of their handshakes.
	evictionGrace = 8 * time.Second

	// A connection that finds no place waits in a queue, where it costs only a socket. If it were refused at once, its
	// agent would dial again within a second or two, and the hub would do little but refuse connections.
	maxQueued    = 8192
	queueTimeout = 10 * time.Second
)

// preAuthLimiter bounds the connections that are not known to belong to a provider.
type preAuthLimiter struct {
	// freed wakes the first connection in the queue when a place becomes free.
	freed  chan struct{}
	queued atomic.Int32

	mu sync.Mutex
	// byAddress holds the connections that have a place. Each list has the oldest first.
	byAddress map[string][]*pendingConn
	count     int
}

// pendingConn is an unauthenticated connection that has a place in the limiter.
type pendingConn struct {
	conn    io.Closer
	address string
	since   time.Time
}

func newPreAuthLimiter() *preAuthLimiter {
	return &preAuthLimiter{freed: make(chan struct{}), byAddress: map[string][]*pendingConn{}}
}

// acquire waits about queueTimeout for a place. Once conn has a place, the limiter closes conn unless release is called
// within preAuthTimeout. release may be called more than once.
func (l *preAuthLimiter) acquire(address string, conn io.Closer) (release func(), ok bool) {
	position := l.queued.Add(1)
	defer l.queued.Add(-1)
	deadline := time.Now().Add(queueTimeout)
	for {
		release, ok = l.tryAcquire(address, conn)
		if ok {
			return release, true
		}
		if position > maxQueued || !time.Now().Before(deadline) {
			return nil, false
		}
		select {
		case <-l.freed:
		case <-time.After(queueTimeout / 5): // another connection's evictionGrace may be over by then
		}
	}
}

// tryAcquire is like acquire, but does not wait.
func (l *preAuthLimiter) tryAcquire(address string, conn io.Closer) (release func(), ok bool) {
	pending := &pendingConn{conn: conn, address: address, since: time.Now()}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.count == maxPending {
		victim := l.victim(address)
		if victim == nil {
			return nil, false
		}
		l.remove(victim)
		_ = victim.conn.Close()
	}
	l.byAddress[address] = append(l.byAddress[address], pending)
	l.count++

	timeout := time.AfterFunc(preAuthTimeout, func() { _ = conn.Close() })
	return func() {
		timeout.Stop()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.remove(pending)
		select {
		case l.freed <- struct{}{}:
		default:
		}
	}, true
}

// victim returns the connection that must make room for a new one from newAddress, or nil if the new one must wait.
//
// The candidate is the oldest connection of the address that has the most. It is evicted if its address has more than
// a fair share, or if its grace is over. So no address can keep another address out.
func (l *preAuthLimiter) victim(newAddress string) *pendingConn {
	var longest []*pendingConn
	for _, list := range l.byAddress {
		winsTie := len(list) == len(longest) && list[0].since.Before(longest[0].since)
		if len(list) > len(longest) || winsTie {
			longest = list
		}
	}
	oldest := longest[0]
	withinShare := len(longest) <= len(l.byAddress[newAddress])+1
	if withinShare && time.Since(oldest.since) < evictionGrace {
		return nil
	}
	return oldest
}

// remove does nothing if the connection has lost its place already.
func (l *preAuthLimiter) remove(pending *pendingConn) {
	list := l.byAddress[pending.address]
	i := slices.Index(list, pending)
	if i < 0 {
		return
	}
	l.count--
	list = slices.Delete(list, i, i+1)
	if len(list) == 0 {
		delete(l.byAddress, pending.address)
		return
	}
	l.byAddress[pending.address] = list
}
