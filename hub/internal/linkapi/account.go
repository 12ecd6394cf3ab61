package linkapi

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link/grpcx"
)

// What one provider may have at a time.
const (
	// maxConns allows for an agent's two connections, and for old connections that are finishing their transfers.
	maxConns = 16
	maxCalls = 3 * maxStreams
	// maxBuffered bounds the bytes that the provider has sent and that no handler has received yet. Each output that
	// the provider is writing raises the bound by bufferedPerWrite.
	maxBuffered      = 32 << 20
	bufferedPerWrite = grpcx.StreamWindow + 2*maxMessageSize
	// maxReaders is for one work. It allows for one live reader, and for readers whose connections died unnoticed.
	maxReaders = 8
)

// An account's rate limiter is a token bucket that gains a second's worth of cost in each second.
const (
	costPerToken = time.Microsecond
	// burst is the cost that a peer may incur at once before it is slowed.
	burst = 10 * time.Second
	// maxDelay is the longest that a peer is made to wait, so that its keepalives still get their answers in time.
	maxDelay = time.Second
)

func tokensFor(cost time.Duration) int { return int(cost / costPerToken) }

func overLimit(what string, limit int) error {
	return copywork.Errorf(copywork.LimitExceeded, "the provider is over its limit of %d %s", limit, what)
}

// account counts what all the connections of one peer use together. A peer is a provider's key or, for unauthenticated
// connections, a remote address.
type account struct {
	table           *accountTable
	id              string
	unauthenticated bool

	// table.mu guards these.
	conns  int
	expiry *time.Timer // set while conns is 0

	// lastContact is when any of the connections last received bytes.
	lastContact grpcx.Timestamp

	openCalls     atomic.Int64
	openWrites    atomic.Int64
	bufferedBytes atomic.Int64

	mu      sync.Mutex
	limiter *rate.Limiter
	readers map[string]int // by work
}

// charge takes cost from the account's rate limiter, and returns how long the peer must wait. Any part of the cost that
// would make the wait longer than maxDelay is waived.
func (a *account) charge(cost time.Duration) time.Duration {
	// The lock keeps the times that the limiter sees in order. An earlier time after a later one would refill it twice.
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	chargeable := int(a.limiter.TokensAt(now)) + tokensFor(maxDelay)
	tokens := min(tokensFor(cost), chargeable, tokensFor(burst)) // the limiter refuses more than its burst
	return a.limiter.ReserveN(now, tokens).DelayFrom(now).Round(costPerToken)
}

// checkUsage returns an error if a provider has too many calls open, or too many bytes buffered.
func (a *account) checkUsage() error {
	switch {
	case a.unauthenticated:
		// Many hosts can share an address, and one of them must not get the others disconnected.
		return nil
	case a.openCalls.Load() > maxCalls:
		return overLimit("calls at once", maxCalls)
	case a.bufferedBytes.Load() > maxBuffered+a.openWrites.Load()*bufferedPerWrite:
		return overLimit("bytes in unfinished or unwanted messages", maxBuffered)
	}
	return nil
}

// beginRead counts a reader of a work's input until end is called. Readers are limited because the hub buffers a
// message for each of them.
func (a *account) beginRead(work string) (end func(), err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.readers[work] == maxReaders {
		// HubUnreachable is the only code after which agents of every version try again.
		return nil, copywork.Errorf(copywork.HubUnreachable, "%v", overLimit("readers of one work", maxReaders))
	}
	if a.readers == nil {
		a.readers = map[string]int{}
	}
	a.readers[work]++
	return func() { a.endRead(work) }, nil
}

func (a *account) endRead(work string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.readers[work]--
	if a.readers[work] == 0 {
		delete(a.readers, work)
	}
}

// release notes that one of the account's connections has closed. After the last connection, the account is kept until
// its rate limiter has refilled, so that a peer gains nothing by reconnecting.
func (a *account) release() {
	table := a.table
	table.mu.Lock()
	defer table.mu.Unlock()
	a.conns--
	if a.conns > 0 {
		return
	}
	a.expiry = time.AfterFunc(burst+maxDelay, func() {
		table.mu.Lock()
		defer table.mu.Unlock()
		if a.conns == 0 && table.byID[a.id] == a {
			delete(table.byID, a.id)
		}
	})
}

// accountTable holds the accounts of the peers that are connected, or were connected a moment ago.
type accountTable struct {
	mu   sync.Mutex
	byID map[string]*account
}

// openForKey returns a provider's account, and counts a connection in it until [account.release].
func (t *accountTable) openForKey(publicKey []byte) (*account, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.byID[string(publicKey)]; a != nil && a.conns == maxConns {
		return nil, overLimit("connections", maxConns)
	}
	return t.open(string(publicKey), false), nil
}

// openForAddress is like openForKey, for an unauthenticated connection. It has no limit of its own, because the
// [preAuthLimiter] limits those connections.
func (t *accountTable) openForAddress(address string) *account {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.open(address, true)
}

func (t *accountTable) open(id string, unauthenticated bool) *account {
	if t.byID == nil {
		t.byID = map[string]*account{}
	}
	a := t.byID[id]
	if a == nil {
		a = &account{
			table:           t,
			id:              id,
			unauthenticated: unauthenticated,
			limiter:         rate.NewLimiter(rate.Limit(tokensFor(time.Second)), tokensFor(burst)),
		}
		t.byID[id] = a
	}
	a.conns++
	if a.expiry != nil {
		a.expiry.Stop()
		a.expiry = nil
	}
	return a
}
