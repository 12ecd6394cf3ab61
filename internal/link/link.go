// Package link defines the protocol between an agent and its hub, and converts its messages to and from the types of
// package copywork. Neither end trusts the other, so every function that decodes a message also validates it.
//
// Start reading at linkpb/link.proto. A work travels to the agent as an [Offer], and its result comes back as a
// [Report]. The code that depends on gRPC's internals is in package grpcx.
package link

import (
	"time"

	"example.com/sluice/copywork"
)

const (
	// Protocol is the version of the link that this build speaks.
	Protocol = 1
	// oldestProtocol is the earliest version that this build still works with.
	oldestProtocol = 1
	// ServerName is the name in the hub's certificate for the link, whatever address the hub has. A fixed name is safe
	// because the CA is private, and gives no provider a server certificate.
	ServerName = "sluice-hub"
	// Keepalive is how long a connection may be silent before the agent pings, and how
	// long an answer may take. Pings are most of what an idle fleet costs its hub.
	Keepalive = 15 * time.Second
)

// CheckAgent is the hub's check of an agent's protocol version. Hubs are upgraded first, so a hub accepts earlier
// agents and refuses later ones.
func CheckAgent(protocol uint32) error {
	switch {
	case protocol < oldestProtocol:
		return versionMismatch(protocol, Protocol, "agent")
	case protocol > Protocol:
		return versionMismatch(protocol, Protocol, "hub")
	}
	return nil
}

// CheckHub is an agent's check of its hub's protocol version.
func CheckHub(protocol uint32) error {
	if protocol < oldestProtocol {
		return versionMismatch(Protocol, protocol, "hub")
	}
	return nil
}

// versionMismatch names the side to upgrade in the message itself, because a log does not show the remedy.
func versionMismatch(agent, hub uint32, olderSide string) error {
	const format = "the agent speaks link protocol %d and the hub %d: upgrade the %s"
	return copywork.Errorf(copywork.Unsupported, format, agent, hub, olderSide).
		WithRemedy("Upgrade hubs first, and then their agents.")
}
