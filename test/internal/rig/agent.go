package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"example.com/sluice/internal/testkit"
)

// Agent is an enrolled host. Its Process is nil until the agent is first started.
type Agent struct {
	*Process
	rig *Rig

	Name, StateDir, ConfigFile string
	// Sandboxes is the directory of the agent's source. Each folder in it is a sandbox.
	Sandboxes string
}

// Token creates a join token. The flags are those of `sluice token create`.
func (r *Rig) Token(flags ...string) string {
	r.T.Helper()
	return r.Sluice(append([]string{"token", "create"}, flags...)...).OK().Line()
}

// Join runs `sluice-agent enroll` with a token.
func (r *Rig) Join(stateDir, name, token string) Result {
	r.T.Helper()
	return Run(r.T, r.JoinCommand(stateDir, name, token))
}

// JoinCommand prepares `sluice-agent enroll` with a token on its standard input.
func (r *Rig) JoinCommand(stateDir, name, token string, flags ...string) *exec.Cmd {
	args := []string{"enroll", "--state-dir", stateDir, "--token-file", "-", "--name", name}
	cmd := r.Daemon("sluice-agent", append(args, flags...)...)
	cmd.Stdin = strings.NewReader(token)
	return cmd
}

// Enroll enrolls a host and writes its config, but does not start its agent.
func (r *Rig) Enroll(name string) *Agent {
	r.T.Helper()
	return r.EnrollIn(name, testkit.TempDir(r.T), testkit.TempDir(r.T))
}

// EnrollIn is like Enroll, for a test that chooses the host's directories.
func (r *Rig) EnrollIn(name, stateDir, sandboxes string) *Agent {
	r.T.Helper()
	return r.enroll(name, stateDir, sandboxes, r.Token())
}

// EnrollWith is like Enroll, for a test that chooses the join token.
func (r *Rig) EnrollWith(name, token string) *Agent {
	r.T.Helper()
	return r.enroll(name, testkit.TempDir(r.T), testkit.TempDir(r.T), token)
}

func (r *Rig) enroll(name, stateDir, sandboxes, token string) *Agent {
	r.T.Helper()
	a := &Agent{
		rig:        r,
		Name:       name,
		StateDir:   stateDir,
		Sandboxes:  sandboxes,
		ConfigFile: filepath.Join(testkit.TempDir(r.T), "agent.toml"),
	}
	r.Join(stateDir, name, token+"\n").OK()
	a.Configure(r.opts.AgentConfig)
	return a
}

// SetUpAgent gives a rig that began with Options.NoAgent the agent "host" and the sandbox "box".
// It does not start the agent.
func (r *Rig) SetUpAgent(stateDir, sandboxes string) {
	r.T.Helper()
	r.Agent = r.EnrollIn("host", stateDir, sandboxes)
	r.Box = r.Agent.Sandbox("box")
}

// Configure rewrites agent.toml, with settings before the source.
func (a *Agent) Configure(settings string) {
	const format = "state_dir = %q\n%s\n[[source]]\ntype = \"dir\"\npath = %q\n"
	testkit.WriteFile(a.rig.T, a.ConfigFile, fmt.Sprintf(format, a.StateDir, settings, a.Sandboxes))
}

// Command prepares `sluice-agent run`.
func (a *Agent) Command() *exec.Cmd {
	return a.rig.Daemon("sluice-agent", "run", "--config", a.ConfigFile)
}

// Launch starts the agent with cmd, or starts it again, without waiting.
func (a *Agent) Launch(cmd *exec.Cmd) { a.Process = a.rig.launch(cmd, a.rig.AgentFaults) }

// Start starts the agent, or starts it again, and waits until it is online.
func (a *Agent) Start() {
	a.rig.T.Helper()
	a.Launch(a.Command())
	a.AwaitLog("linked to the hub")
}

// KillAndRestart kills the agent with SIGKILL, and starts it again.
func (a *Agent) KillAndRestart() {
	a.rig.T.Helper()
	a.Kill()
	a.Start()
}

// Sandbox makes a sandbox and returns its directory.
func (a *Agent) Sandbox(name string) string {
	a.rig.T.Helper()
	dir := filepath.Join(a.Sandboxes, name)
	testkit.Must(a.rig.T, os.Mkdir(dir, 0o755))
	return dir
}
