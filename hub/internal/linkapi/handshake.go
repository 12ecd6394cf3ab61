package linkapi

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"runtime"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/internal/link/grpcx"
)

var errTooManyPending = errors.New("too many connections are waiting to authenticate")

// connLimiter holds the limits that all connections to the link's port share.
type connLimiter struct {
	fleet   *fleet.Fleet
	cluster cluster.Cluster
	monitor *monitor.Monitor
	traffic monitor.Traffic

	preAuth  *preAuthLimiter
	accounts accountTable
	// handshakeCPU is a semaphore. It holds a value for each TLS handshake that is computing.
	handshakeCPU chan struct{}
}

func newConnLimiter(opts Options) *connLimiter {
	return &connLimiter{
		fleet:   opts.Fleet,
		cluster: opts.Cluster,
		monitor: opts.Monitor,
		traffic: opts.Monitor.Traffic(monitor.Link),
		preAuth: newPreAuthLimiter(),
		// Handshakes get half of the cores. The other half is left for the providers that are connected already.
		handshakeCPU: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
	}
}

// accepted counts a new connection against the budget of descriptors.
func (l *connLimiter) accepted(raw net.Conn) grpcx.Handshake {
	return &handshake{limits: l, raw: raw, slot: budget.Connections.Add(budget.Link, raw)}
}

// identify returns the provider that cert belongs to. cert may be nil.
func (l *connLimiter) identify(cert *x509.Certificate) (provider string, err error) {
	if cert == nil {
		return "", errNoCertificate
	}
	ctx, cancel := context.WithTimeout(context.Background(), preAuthTimeout)
	defer cancel()
	provider, _, endSession, err := l.fleet.Authenticate(ctx, cert)
	if err == nil {
		endSession()
	}
	return provider, err
}

// handshake takes one connection from being accepted to having an account. It implements [grpcx.Handshake].
type handshake struct {
	limits *connLimiter
	raw    net.Conn
	slot   *budget.Slot

	// Begin sets these.
	address        string
	releasePreAuth func()
	throttled      *throttledConn
}

// Begin waits for a place among the unauthenticated connections.
func (h *handshake) Begin() (net.Conn, error) {
	h.address, _, _ = net.SplitHostPort(h.raw.RemoteAddr().String())
	release, ok := h.limits.preAuth.acquire(h.address, h.raw)
	if !ok {
		h.slot.Release()
		return nil, errTooManyPending
	}
	h.releasePreAuth = release
	h.throttled = &throttledConn{Conn: h.limits.traffic.Conn(h.raw), cpu: h.limits.handshakeCPU}
	return h.throttled, nil
}

// Complete finds the account that the connection is charged to.
func (h *handshake) Complete(chains [][]*x509.Certificate) (grpcx.Meter, error) {
	h.throttled.stopThrottling()
	if h.limits.cluster.IsReplica(chains) {
		h.releasePreAuth()
		h.slot.PinReplica()
		return replicaMeter{onClose: h.slot.Release}, nil
	}
	var cert *x509.Certificate
	if len(chains) > 0 {
		cert = chains[0][0]
	}
	provider, err := h.limits.identify(cert)
	_, isHeld := errors.AsType[fleet.HeldError](err)
	switch {
	case isHeld:
		// Each call is refused with the reason, until the provider is admitted and goes on with the same connection.
	case errors.Is(err, copywork.Unauthenticated), errors.Is(err, copywork.Forbidden):
		// The peer may stay, to enroll or to be told why its certificate is refused. It keeps its place among the
		// unauthenticated connections until it closes.
		return newConnMeter(h.limits.accounts.openForAddress(h.address), h.release, func(error) {}), nil
	case err != nil:
		return nil, err
	}
	h.releasePreAuth()
	return h.meterProvider(provider, cert)
}

func (h *handshake) meterProvider(provider string, cert *x509.Certificate) (grpcx.Meter, error) {
	recordRefusal := func(reason error) {
		caller := audit.WithActor(context.Background(), audit.Actor{From: h.address})
		h.limits.monitor.Refused(caller, monitor.Refusal{Port: monitor.Link, Why: reason, Provider: provider})
	}
	if err := h.slot.PinLink(); err != nil {
		recordRefusal(err)
		return nil, err
	}
	// The account belongs to the key and not to the name, so that a host that has been replaced cannot use up the
	// share of its successor.
	account, err := h.limits.accounts.openForKey(cert.RawSubjectPublicKeyInfo)
	if err != nil {
		recordRefusal(err)
		return nil, err
	}
	return newConnMeter(account, h.slot.Release, recordRefusal), nil
}

// Abort gives back everything that the connection holds.
func (h *handshake) Abort() {
	h.throttled.stopThrottling()
	h.release()
}

func (h *handshake) release() {
	h.releasePreAuth()
	h.slot.Release()
}

// throttledConn limits how many TLS handshakes compute at once. It holds the semaphore from the moment that a part of
// the handshake has arrived until its next read or write. So a peer that stalls delays no other handshake.
type throttledConn struct {
	net.Conn
	cpu      chan struct{}
	holdsCPU bool
	stopped  bool
}

func (c *throttledConn) Read(p []byte) (int, error) {
	c.releaseCPU()
	n, err := c.Conn.Read(p)
	if n > 0 && !c.stopped {
		c.cpu <- struct{}{}
		c.holdsCPU = true
	}
	return n, err
}

func (c *throttledConn) Write(p []byte) (int, error) {
	c.releaseCPU()
	return c.Conn.Write(p)
}

func (c *throttledConn) releaseCPU() {
	if c.holdsCPU {
		c.holdsCPU = false
		<-c.cpu
	}
}

// stopThrottling is called when the handshake is over. It may be called more than once.
func (c *throttledConn) stopThrottling() {
	c.releaseCPU()
	c.stopped = true
}
