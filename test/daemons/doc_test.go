// Package daemons tests sluice-hub and sluice-agent as an operator runs them: their settings, first boot, start
// and stop, status, doctor, metrics and audit log. Start with firstboot_test.go, which defines the host fixture.
package daemons
