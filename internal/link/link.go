// Package link defines what an agent and its hub say to each other, and converts
// it to and from the types of copywork. Neither end trusts the other, so every
// conversion from the wire also validates.
package link

import (
	"time"

	"example.com/sluice/copywork"
)

const (
	// Protocol is the version of the link that this build speaks.
	Protocol = 1
	// oldestProtocol is the earliest that it still works with.
	oldestProtocol = 1
	// ServerName is in the link's certificate, whatever address the hub has. The
	// CA is private and gives no provider a server certificate.
	ServerName = "sluice-hub"
	// Keepalive is how long a connection may be silent before the agent pings, and how
	// long an answer may take. Pings are most of what an idle fleet costs its hub.
	Keepalive = 15 * time.Second
)

// CheckAgent is the hub's check of an agent's protocol. Hubs are upgraded first, so
// a hub speaks down to earlier agents and knows no later ones.
func CheckAgent(protocol uint32) error {
	switch {
	case protocol < oldestProtocol:
		return mismatch(protocol, Protocol, "agent")
	case protocol > Protocol:
		return mismatch(protocol, Protocol, "hub")
	}
	return nil
}

// CheckHub is an agent's check of its hub's protocol.
func CheckHub(protocol uint32) error {
	if protocol < oldestProtocol {
		return mismatch(Protocol, protocol, "hub")
	}
	return nil
}

// The message itself says which side, since a log shows no remedy.
func mismatch(agent, hub uint32, behind string) error {
	return copywork.Errorf(copywork.Unsupported, "the agent speaks link protocol %d and the hub %d: upgrade the %s", agent, hub, behind).
		WithRemedy("Upgrade hubs first, and then their agents.")
}
