// Package link tests the hub's end of the link against a provider that lies, floods or sends malformed messages. A
// provider in a VM is as untrusted as its guest. The test plays that provider, and checks that an honest host on
// the same hub is unharmed. Start with fixture_test.go.
package link
