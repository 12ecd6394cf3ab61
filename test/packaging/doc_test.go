//go:build systemd

// Package packaging tests the packages, the systemd units and the Ansible role on a Debian machine that really
// boots. The machine has namespaces of its own, and no network but its loopback. It needs the build tag "systemd".
// Start with machine_test.go.
package packaging
