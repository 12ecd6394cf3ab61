package confinement

import (
	"os"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// The tests of package source have the whole list, on a mock host.
func TestAgentRefusesToStartOnAGuardedPath(t *testing.T) {
	t.Parallel()
	base := testkit.TempDir(t)
	for _, path := range []string{"/users/me/file", "/keys/.ssh/file", "/engine/api.sock", "/state/sub/file",
		"/harmless/file"} {
		testkit.WriteFile(t, base+path, "")
	}
	testkit.Must(t, os.Symlink("keys/.ssh", base+"/link"))
	for source, why := range map[string]string{
		"/users/me":  "is a home directory",
		"/users":     "which is a home directory",
		"/keys/.ssh": "where credentials are kept",
		"/link":      "where credentials are kept",
		"/engine":    "a container engine's socket",
		"/state/sub": "the agent's own state or config",
		"/conf":      "the agent's own state or config",
	} {
		cmd := agentCommand(t, base+"/conf/agent.toml", base+"/state", base+source, "HOME="+base+"/users/me",
			"DOCKER_HOST=unix://"+base+"/engine/api.sock")
		rig.Run(t, cmd).Fails(78, copywork.Forbidden, "refuses to serve", why)
	}
	// With a harmless source, the same agent gets as far as its missing identity.
	rig.Run(t, agentCommand(t, base+"/conf/agent.toml", base+"/state", base+"/harmless")).
		Fails(78, copywork.Unauthenticated)
}

func TestAgentRefusesToStartOnSystemDirectories(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		rig.Bin(t) // while the toolchain can still see everything
		state := testkit.TempDir(t)
		testkit.Mount(t, "tmpfs", "/etc", "tmpfs", 0, "")
		testkit.Mount(t, "tmpfs", "/var/lib", "tmpfs", 0, "")
		for source, why := range map[string]string{"/etc/mock": "a system directory",
			"/var/lib/docker/mock": "a container engine's data"} {
			testkit.Must(t, os.MkdirAll(source, 0o755))
			rig.Run(t, agentCommand(t, state+"/agent.toml", state, source)).Fails(78, copywork.Forbidden, why)
		}
	})
}
