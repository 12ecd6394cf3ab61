// Package relay carries live calls from the replica that has their callers to the replica that has their agents' links.
//
// A replica keeps one connection to the link port of each peer, with one gRPC stream on it. All calls share that
// stream, so the port's limit on streams does not bound them. A caller's credit is passed on to the agent unchanged.
// Neither replica therefore holds more of a call's data than its caller has asked for, and a slow caller holds up no
// other call.
//
// Start reading at [Pool.Call] for the end that dials, and at [Serve] for the end that answers.
package relay

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"time"

	"example.com/sluice/copywork"
)

// Config is what a [Pool] needs in order to dial.
type Config struct {
	// Root is the hub's own root, to which a peer's certificate must chain.
	Root *x509.Certificate
	// Certificate returns this replica's client certificate. It returns the same pointer until that is renewed.
	Certificate func(context.Context) (*tls.Certificate, error)
	// OnUnreachable is told when a peer cannot be dialed, and not again while the attempts keep failing.
	OnUnreachable func(address string, why error)
}

// Peer is another replica, at one of its addresses.
type Peer struct{ ID, Address string }

// Target is an agent's link to another replica.
type Target struct {
	Peer           Peer
	Provider, Link string
	// Lost is closed when the link is known to have ended.
	Lost <-chan struct{}
}

func (t Target) errLost() error {
	const message = "the link to the provider %s, through another replica of the hub, was lost"
	return copywork.Errorf(copywork.ProviderOffline, message, t.Provider).WithRemedy("Try again.")
}

// UnreachableError is the failure of one attempt to dial a peer. All calls that the attempt fails get the same pointer.
type UnreachableError struct {
	// Reason names no address, so it can be shown to a caller.
	Reason string
	cause  error
	at     time.Time
}

func (e *UnreachableError) Error() string { return e.cause.Error() }
