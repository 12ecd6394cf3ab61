// Package proxy is a TCP proxy on loopback that a test can cut, blackhole or slow down.
package proxy

import (
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
)

// Proxy forwards connections to one address until its test ends.
type Proxy struct {
	// Addr is where it listens.
	Addr string

	target string
	slow   *wires // nil for loopback's own speed
	pumps  sync.WaitGroup

	mu       sync.Mutex
	pairs    map[*pair]struct{}
	bytes    int64
	triggers []trigger
	closed   bool
}

// pair is one connection, on both sides of the proxy.
type pair struct {
	near, far *net.TCPConn
	cut       chan struct{}
	// held, if set, stops the pair until it is closed. The proxy's lock guards it.
	held chan struct{}
}

type trigger struct {
	at int64
	do func()
}

// Start starts a proxy for target.
func Start(t testing.TB, target string) *Proxy {
	t.Helper()
	return start(t, target, nil)
}

func start(t testing.TB, target string, slow *wires) *Proxy {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testkit.Must(t, err)
	p := &Proxy{Addr: listener.Addr().String(), target: target, slow: slow, pairs: map[*pair]struct{}{}}
	p.pumps.Go(func() {
		for {
			near, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			p.pumps.Go(func() { p.serve(near) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.mu.Lock()
		p.closed = true
		p.mu.Unlock()
		p.Cut()
		p.pumps.Wait()
	})
	return p
}

func (p *Proxy) serve(near *net.TCPConn) {
	defer near.Close()
	far, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}
	c := &pair{near: near, far: far.(*net.TCPConn), cut: make(chan struct{})}
	defer c.close()
	if !p.add(c) {
		return
	}
	var fromNear, fromFar io.Reader = c.near, c.far
	if p.slow != nil {
		time.Sleep(p.slow.out.RoundTrip) // TCP's handshake
		out := p.slow.out.carry(c.near)
		back := p.slow.back.carry(c.far)
		defer out.close()
		defer back.close()
		fromNear, fromFar = out, back
	}
	var back sync.WaitGroup
	back.Go(func() { p.pump(c, c.near, fromFar) })
	p.pump(c, c.far, fromNear)
	back.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.pairs, c)
}

func (p *Proxy) add(c *pair) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pairs[c] = struct{}{}
	return !p.closed
}

func (c *pair) close() {
	_ = c.near.Close()
	_ = c.far.Close()
}

const pumpSize = 64 << 10

func (p *Proxy) pump(c *pair, to *net.TCPConn, from io.Reader) {
	buf := make([]byte, pumpSize)
	for {
		n, err := from.Read(buf)
		p.awaitRelease(c)
		if n > 0 {
			n, err = to.Write(buf[:n])
			p.count(n)
		}
		if errors.Is(err, io.EOF) {
			_ = to.CloseWrite()
			return
		}
		if err != nil {
			c.close()
			return
		}
	}
}

func (p *Proxy) awaitRelease(c *pair) {
	p.mu.Lock()
	held := c.held
	p.mu.Unlock()
	if held != nil {
		select {
		case <-held:
		case <-c.cut:
		}
	}
}

func (p *Proxy) count(n int) {
	do := func() {}
	p.mu.Lock()
	p.bytes += int64(n)
	if len(p.triggers) > 0 && p.triggers[0].at <= p.bytes {
		do, p.triggers = p.triggers[0].do, p.triggers[1:]
	}
	p.mu.Unlock()
	do()
}

// Bytes returns how much has been passed on, in both directions together.
func (p *Proxy) Bytes() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.bytes
}

// After calls do once n more bytes have passed, before their connection passes
// any others. Calls must come in the order in which they are due.
func (p *Proxy) After(n int64, do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.triggers = append(p.triggers, trigger{p.bytes + n, do})
}

// Cut resets every connection, which loses whatever it had in flight.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.pairs {
		_ = c.near.SetLinger(0)
		_ = c.far.SetLinger(0)
		c.close()
		close(c.cut)
	}
	clear(p.pairs)
}

// Blackhole silences the connections that there are now: neither their bytes nor
// their ends get through until release. New connections are not affected.
func (p *Proxy) Blackhole() (release func()) {
	held := make(chan struct{})
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.pairs {
		c.held = held
	}
	return func() { close(held) }
}
