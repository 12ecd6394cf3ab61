// Package linkclient lets a test call the hub's link as a provider would. It is apart from package rig so that
// the suites which have no use for gRPC need not link it.
package linkclient

import (
	"crypto/tls"
	"testing"

	"google.golang.org/grpc"

	"example.com/sluice/enroll"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/testkit"
)

// Identity loads the identity of an enrolled host.
func Identity(t testing.TB, stateDir string) *enroll.Identity {
	t.Helper()
	id, err := enroll.Load(stateDir)
	testkit.Must(t, err)
	return id
}

// Dial returns a connection to the link at address, which is closed when the test ends.
func Dial(t testing.TB, address string, config *tls.Config) *grpc.ClientConn {
	t.Helper()
	conn, err := link.Dial(address, config)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}
