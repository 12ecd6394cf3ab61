//go:build kubernetes

package kubernetes

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// fixture is a hub and an agent that run on the node itself, as they do under systemd. The agent serves only the pods
// that the fixture makes.
type fixture struct {
	*rig.Rig
	label string
}

var fixtures atomic.Int64

// serve starts an agent that may run commands as any user, and may enter the given mounts.
func serve(t testing.TB, mounts ...string) fixture {
	t.Helper()
	needNode(t)
	f := fixture{Rig: rig.Start(t, rig.Options{NoAgent: true}), label: fmt.Sprint("fixture", fixtures.Add(1))}
	f.Agent = f.Enroll("host")
	f.configure("mounts = " + strings.Join(strings.Fields(fmt.Sprintf("%q", mounts)), ", "))
	f.Agent.Start()
	return f
}

// configure rewrites agent.toml, with further settings of the source.
func (f fixture) configure(settings string) {
	const config = `state_dir = %q
		[[source]]
		type = "cri"
		socket = %q
		label = "sluice=%s"
		exec = true
		exec_any_user = true
		%s`
	testkit.WriteFile(f.T, f.Agent.ConfigFile, fmt.Sprintf(config, f.Agent.StateDir, criSocket, f.label, settings))
}

// createPod makes a pod that the agent serves. In spec, IMAGE stands for the image with BusyBox.
func (f fixture) createPod(s podSpec) *pod {
	f.T.Helper()
	s.label = f.label
	s.spec = strings.ReplaceAll(s.spec, "IMAGE", busyImage)
	return createPod(f.T, s)
}

// write writes a file through Sluice, and returns the result.
func (f fixture) write(remote, content string) rig.Result {
	f.T.Helper()
	cmd := f.Command("write", remote)
	cmd.Stdin = strings.NewReader(content)
	return rig.Run(f.T, cmd)
}

// read returns a file through Sluice.
func (f fixture) read(remote string) string {
	f.T.Helper()
	return f.Sluice("cat", remote).OK().Stdout
}

// sh runs a script through Sluice.
func (f fixture) sh(sandbox, script string, flags ...string) rig.Result {
	f.T.Helper()
	return f.Sluice(append(append([]string{"exec", sandbox}, flags...), "--", "sh", "-c", script)...)
}
