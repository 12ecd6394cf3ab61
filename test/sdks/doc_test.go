//go:build sdks

// Package sdks installs the built Python and TypeScript packages outside the checkout, and runs their own tests against
// a real hub, agent and Docker. It needs the build tag "sdks", and the packages that `make test-sdks` builds first.
// Start with lab_test.go, which describes what those tests can ask for.
package sdks
