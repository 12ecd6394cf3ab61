package relay

import (
	"context"
	"crypto/tls"
	"maps"
	"sync"
	"time"

	"example.com/sluice/internal/live"
)

const (
	// idleTimeout is how long a connection stays open without a call.
	idleTimeout = time.Minute
	// After a failed dial, calls fail at once for failureMemory. A call that comes later than redialAfter also starts
	// another dial, for which it does not wait. So a busy replica never waits for a peer that stays unreachable.
	failureMemory = 10 * time.Second
	redialAfter   = 2 * time.Second
)

// Pool holds a replica's connections to its peers. It is safe for concurrent use.
type Pool struct {
	config Config
	// ctx ends when the pool is closed.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// current has the connection that each peer's new calls take. It may still be dialing.
	current map[Peer]*conn
	// lastUsed has every connection. One that has been replaced stays here until its calls have ended.
	lastUsed map[*conn]time.Time
	failures map[Peer]*UnreachableError
}

// NewPool returns a pool, which dials nothing before its first call.
func NewPool(config Config) *Pool {
	p := &Pool{
		config:   config,
		current:  map[Peer]*conn{},
		lastUsed: map[*conn]time.Time{},
		failures: map[Peer]*UnreachableError{},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Call starts a live call through a peer. If the peer cannot be dialed, the error is an [*UnreachableError]. If the
// connection or the link is lost, now or later, the error is [copywork.ProviderOffline].
func (p *Pool) Call(ctx context.Context, target Target, call live.Call) (live.Stream, error) {
	c, err := p.connect(ctx, target)
	if err != nil {
		return nil, err
	}
	return c.begin(ctx, target, call)
}

// connect returns the connection to a target's peer, once it has been dialed.
func (p *Pool) connect(ctx context.Context, target Target) (*conn, error) {
	certificate, err := p.config.Certificate(ctx)
	if err != nil {
		return nil, err
	}
	c, err := p.connTo(target.Peer, certificate)
	if err != nil {
		return nil, err
	}
	select {
	case <-c.dialed:
	case <-target.Lost:
		return nil, target.errLost()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if c.failure != nil {
		return nil, c.failure
	}
	return c, nil
}

func (p *Pool) connTo(peer Peer, certificate *tls.Certificate) (*conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.ctx.Err(); err != nil {
		return nil, err
	}
	failure := p.failures[peer]
	if failure != nil && time.Since(failure.at) < redialAfter {
		return nil, failure
	}
	c := p.current[peer]
	// The peer ends a connection when its certificate expires, so new calls move to the renewed certificate.
	if c == nil || c.ctx.Err() != nil || c.certificate != certificate {
		c = newConn(p.ctx, peer, certificate)
		p.current[peer] = c
		p.running.Go(func() { p.run(c) })
	}
	p.lastUsed[c] = time.Now()
	if failure != nil && time.Since(failure.at) < failureMemory {
		return nil, failure
	}
	return c, nil
}

// run dials a connection, and serves it until it ends.
func (p *Pool) run(c *conn) {
	defer p.forget(c)
	c.failure = c.dial(p.config.Root)
	isFirstFailure := p.noteDial(c.peer, c.failure)
	if isFirstFailure && p.ctx.Err() == nil {
		p.config.OnUnreachable(c.peer.Address, c.failure)
	}
	close(c.dialed)
	if c.failure == nil {
		c.serve()
	}
}

// noteDial records how a dial has ended. It reports whether the dial is the first of a run of failures.
func (p *Pool) noteDial(peer Peer, failure *UnreachableError) (isFirstFailure bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if failure == nil {
		delete(p.failures, peer)
		return false
	}
	isFirstFailure = p.failures[peer] == nil
	p.failures[peer] = failure
	return isFirstFailure
}

func (p *Pool) forget(c *conn) {
	c.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.lastUsed, c)
	if p.current[c.peer] == c {
		delete(p.current, c.peer)
	}
}

// CloseIdle closes the connections that have had no call for a minute, and forgets the failures that are as old.
func (p *Pool) CloseIdle() { p.closeIdleSince(time.Now().Add(-idleTimeout)) }

func (p *Pool) closeIdleSince(since time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c, lastUsed := range p.lastUsed {
		if lastUsed.Before(since) && !c.hasCalls() {
			c.cancel()
		}
	}
	maps.DeleteFunc(p.failures, func(_ Peer, failure *UnreachableError) bool { return failure.at.Before(since) })
}

// Close closes all connections, which fails their calls.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.running.Wait()
}
