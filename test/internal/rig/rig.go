package rig

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/inject"
)

// Options changes a rig. The zero value gives a hub and an agent with default settings.
type Options struct {
	// HubConfig is appended to hub.toml.
	HubConfig string
	// AgentConfig goes into agent.toml, before the source.
	AgentConfig string
	// Crashpoints uses daemons that are built with their crash points; see Arm and package crash.
	Crashpoints bool
	// HubDir is the hub's state directory, for a test that needs it on a certain filesystem.
	HubDir string
	// NoAgent leaves it to the test to add agents.
	NoAgent bool
	// Faults runs the daemons under HubFaults and AgentFaults, which slows their file system calls.
	Faults bool
	// Descriptors, if set, is each daemon's hard limit on open files.
	Descriptors int
}

// Rig is a running hub and, unless Options.NoAgent is set, the agent "host" with the sandbox "box".
type Rig struct {
	// T is the test that started the rig. The rig's methods report their failures to it.
	T testing.TB
	// Dir is a scratch directory, and the client's working directory.
	Dir string
	// HubDir is the hub's state directory.
	HubDir string
	// CrashDir is the directory in which the daemons look for armed crash points.
	CrashDir string
	// URL is the address of the hub's API, and Link is the address that agents dial.
	URL, Link string
	// Config is the admin's client.toml.
	Config client.Config
	Hub    *Process
	Agent  *Agent
	// Cluster is nil unless the hub has replicas.
	Cluster *Cluster
	// Box is the directory of the sandbox "box".
	Box string
	// HubFaults and AgentFaults fail the system calls of all hubs and of all agents.
	// They are nil unless Options.Faults is set.
	HubFaults, AgentFaults *inject.Injector
	// Prepare, if set, changes each command that a Workspace makes.
	Prepare func(*exec.Cmd)

	opts      Options
	daemons   string       // the directory of the daemons' binaries
	sandboxes atomic.Int64 // how many sandboxes NewSandbox has made
}

// Start starts a rig. Its processes are killed and its directories removed when the test ends.
func Start(t testing.TB, opts Options) *Rig {
	t.Helper()
	r := &Rig{
		T:        t,
		Dir:      testkit.TempDir(t),
		HubDir:   opts.HubDir,
		CrashDir: testkit.TempDir(t),
		opts:     opts,
		daemons:  Bin(t),
	}
	if opts.Crashpoints {
		r.daemons = must(t, crashpoints)
	}
	if opts.Faults {
		r.HubFaults = new(inject.Injector)
		r.AgentFaults = new(inject.Injector)
	}
	if r.HubDir == "" {
		r.HubDir = filepath.Join(testkit.TempDir(t), "hub")
	}
	apiPort := testkit.FreePort(t)
	linkPort := testkit.FreePort(t)
	r.URL = "https://127.0.0.1:" + apiPort
	r.Link = "127.0.0.1:" + linkPort
	Run(t, r.Daemon("sluice-hub", "init", "--state-dir", r.HubDir,
		"--host", "127.0.0.1", "--api-port", apiPort, "--link-port", linkPort)).OK()
	r.AppendHubConfig(opts.HubConfig)
	var err error
	r.Config, err = client.LoadConfig(r.ClientConfigFile())
	testkit.Must(t, err)
	r.startHubs()
	if !opts.NoAgent {
		r.SetUpAgent(testkit.TempDir(t), testkit.TempDir(t))
		r.Agent.Start()
	}
	return r
}

// Adopt starts a hub on an existing state directory, which must hold a client.toml.
func Adopt(t testing.TB, hubDir string) *Rig {
	t.Helper()
	config, err := client.LoadConfig(filepath.Join(hubDir, "client.toml"))
	testkit.Must(t, err)
	r := &Rig{T: t, Dir: testkit.TempDir(t), HubDir: hubDir, URL: config.URL, Config: config, daemons: Bin(t)}
	r.StartHub()
	return r
}

// UseDaemons makes the rig take sluice-hub and sluice-agent from dir, such as the binaries of an earlier
// release. It applies to the commands that are prepared afterwards, and not to running daemons.
func (r *Rig) UseDaemons(dir string) { r.daemons = dir }

// Daemon prepares a command of sluice-hub or sluice-agent.
func (r *Rig) Daemon(name string, args ...string) *exec.Cmd {
	program := filepath.Join(r.daemons, name)
	env := append([]string{"SLUICE_CRASH_DIR=" + r.CrashDir}, servers.S3Env...)
	if r.opts.Descriptors == 0 {
		return Command(program, env, args...)
	}
	script := fmt.Sprintf(`ulimit -n %d && exec "$0" "$@"`, r.opts.Descriptors)
	return Command("sh", env, append([]string{"-c", script, program}, args...)...)
}

// launch starts a daemon, whose log is shown if the test fails.
func (r *Rig) launch(cmd *exec.Cmd, faults *inject.Injector) *Process {
	r.T.Helper()
	p := launchUntilCleanup(r.T, cmd, faults)
	r.T.Cleanup(func() {
		if log := p.Log(); r.T.Failed() {
			r.T.Logf("the end of the log of %s:\n%s", filepath.Base(cmd.Path), log[max(len(log)-3000, 0):])
		}
	})
	return p
}

// StartHub starts the hub, or starts it again, and waits until it serves.
func (r *Rig) StartHub() {
	r.T.Helper()
	r.Hub = r.launch(r.Daemon("sluice-hub", "serve", "--state-dir", r.HubDir), r.HubFaults)
	r.Hub.AwaitLog(`"serving"`)
}

// RestartHub stops the hub, checks that it exits cleanly, and starts it again.
func (r *Rig) RestartHub() {
	r.T.Helper()
	r.Hub.Stop().OK()
	r.StartHub()
}

// KillAndRestartHub kills the hub with SIGKILL, and starts it again.
func (r *Rig) KillAndRestartHub() {
	r.T.Helper()
	r.Hub.Kill()
	r.StartHub()
}

// AppendHubConfig appends settings to hub.toml. The hub reads them when it next starts.
func (r *Rig) AppendHubConfig(settings string) {
	r.T.Helper()
	config := filepath.Join(r.HubDir, "hub.toml")
	testkit.WriteFile(r.T, config, testkit.ReadFile(r.T, config)+settings)
}

// APIAddress returns the host and port of the hub's API.
func (r *Rig) APIAddress() string { return strings.TrimPrefix(r.URL, "https://") }

// Path returns a path in Dir.
func (r *Rig) Path(name string) string { return filepath.Join(r.Dir, name) }

// CAFile returns the path of the hub's root certificate.
func (r *Rig) CAFile() string { return filepath.Join(r.HubDir, "ca", "root.pem") }

// ClientConfigFile returns the path of the admin's client.toml.
func (r *Rig) ClientConfigFile() string { return filepath.Join(r.HubDir, "client.toml") }
