// Package rig is the fixture of every end-to-end test. It runs the real binaries: a hub and agents as separate
// processes on loopback, and the sluice command as a user would.
//
// Start with Start in rig.go. agent.go adds hosts, client.go reaches the hub as a user, and workspace.go gives
// each subtest a sandbox of its own. process.go and result.go run any program and check how it ended.
package rig
