//go:build containers

// Package containers tests the agent's sources, and commands, on real Docker, Podman and QEMU. It needs the build tag
// "containers". TestMain moves the whole suite into mount, network, pid and cgroup namespaces of its own, so that
// nothing outlives it. Start with engine_test.go.
package containers
