package rig

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/inject"
)

// Options changes a rig. The zero value is a hub and an agent with default settings.
type Options struct {
	// HubConfig is appended to hub.toml.
	HubConfig string
	// AgentConfig goes into agent.toml before its source.
	AgentConfig string
	// Crashpoints builds the daemons with their crash points; see package crash.
	// The directory that they watch is CrashDir.
	Crashpoints bool
	// HubDir is the hub's state directory, if it must be on a certain filesystem.
	HubDir string
	// NoAgent leaves it to the test to add agents.
	NoAgent bool
	// Faults runs the daemons under HubFaults and AgentFaults, which slows their file system calls.
	Faults bool
	// Descriptors, if set, is each daemon's hard limit on open files.
	Descriptors int
}

// Rig is a running hub and, unless NoAgent, the agent "host" with the sandbox "box".
type Rig struct {
	T testing.TB
	// Dir is a scratch directory, and the client's working directory.
	Dir string
	// HubDir is the hub's state directory.
	HubDir, CrashDir string
	// URL and Link are the hub's addresses. Config is the admin's client.toml.
	URL, Link string
	Config    client.Config
	Hub       *Process
	Agent     *Agent
	// Cluster is nil unless the hub has replicas.
	Cluster *Cluster
	// Box is the directory of the sandbox "box".
	Box string
	// HubFaults and AgentFaults fail the system calls of all hubs and of all agents. They are nil unless Faults is set.
	HubFaults, AgentFaults *inject.Injector

	opts    Options
	daemons string // the directory of their binaries
}

// Start starts a rig. Everything ends with the test.
func Start(t testing.TB, opts Options) *Rig {
	t.Helper()
	r := &Rig{T: t, Dir: testkit.TempDir(t), HubDir: opts.HubDir, CrashDir: testkit.TempDir(t), opts: opts, daemons: Bin(t)}
	if opts.Crashpoints {
		r.daemons = must(t, crashpoints)
	}
	if opts.Faults {
		r.HubFaults, r.AgentFaults = new(inject.Injector), new(inject.Injector)
	}
	if r.HubDir == "" {
		r.HubDir = filepath.Join(testkit.TempDir(t), "hub")
	}
	api, link := testkit.FreePort(t), testkit.FreePort(t)
	r.URL, r.Link = "https://127.0.0.1:"+api, "127.0.0.1:"+link
	Run(t, r.Daemon("sluice-hub", "init", "--state-dir", r.HubDir, "--host", "127.0.0.1", "--api-port", api, "--link-port", link)).OK()
	config := filepath.Join(r.HubDir, "hub.toml")
	testkit.WriteFile(t, config, testkit.ReadFile(t, config)+opts.HubConfig)
	var err error
	if r.Config, err = client.LoadConfig(filepath.Join(r.HubDir, "client.toml")); err != nil {
		t.Fatal(err)
	}
	r.startHubs()
	if !opts.NoAgent {
		r.Agent = r.Enroll("host", testkit.TempDir(t), testkit.TempDir(t))
		r.Box = r.Agent.Sandbox("box")
		r.Agent.Start()
	}
	return r
}

// Adopt starts a hub on a state directory that is there already, with its client.toml.
func Adopt(t testing.TB, hubDir string) *Rig {
	t.Helper()
	config, err := client.LoadConfig(filepath.Join(hubDir, "client.toml"))
	testkit.Must(t, err)
	r := &Rig{T: t, Dir: testkit.TempDir(t), HubDir: hubDir, URL: config.URL, Config: config, daemons: Bin(t)}
	r.StartHub()
	return r
}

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

// Agent is an enrolled host.
type Agent struct {
	*Process
	rig *Rig
	// Sandboxes is the directory of its source.
	Name, StateDir, Sandboxes, ConfigFile string
}

// Enroll enrolls a host and writes its config, but does not start it.
func (r *Rig) Enroll(name, stateDir, sandboxes string) *Agent {
	r.T.Helper()
	a := &Agent{rig: r, Name: name, StateDir: stateDir, Sandboxes: sandboxes, ConfigFile: filepath.Join(testkit.TempDir(r.T), "agent.toml")}
	enroll := r.Daemon("sluice-agent", "enroll", "--state-dir", stateDir, "--token-file", "-", "--name", name)
	enroll.Stdin = strings.NewReader(r.Sluice("token", "create").OK().Stdout)
	Run(r.T, enroll).OK()
	a.Configure(r.opts.AgentConfig)
	return a
}

// Configure rewrites agent.toml, with settings before its source.
func (a *Agent) Configure(settings string) {
	testkit.WriteFile(a.rig.T, a.ConfigFile, fmt.Sprintf("state_dir = %q\n%s\n[[source]]\ntype = \"dir\"\npath = %q\n", a.StateDir, settings, a.Sandboxes))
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

// Sandbox makes a sandbox and returns its directory.
func (a *Agent) Sandbox(name string) string {
	a.rig.T.Helper()
	dir := filepath.Join(a.Sandboxes, name)
	testkit.Must(a.rig.T, os.Mkdir(dir, 0o755))
	return dir
}

// Command prepares a command of sluice, as the admin, in Dir.
func (r *Rig) Command(args ...string) *exec.Cmd {
	cmd := Command(filepath.Join(Bin(r.T), "sluice"), []string{"SLUICE_CONFIG=" + filepath.Join(r.HubDir, "client.toml")}, args...)
	cmd.Dir = r.Dir
	return cmd
}

// Script prepares a shell script that uses sluice as the admin, in Dir.
func (r *Rig) Script(script string) *exec.Cmd {
	cmd := Shell(r.T, r.Dir, script)
	cmd.Env = append(cmd.Env, "SLUICE_CONFIG="+filepath.Join(r.HubDir, "client.toml"))
	return cmd
}

// Sluice runs a command of sluice to its end.
func (r *Rig) Sluice(args ...string) Result {
	r.T.Helper()
	return Run(r.T, r.Command(args...))
}

// Path returns a path in Dir.
func (r *Rig) Path(name string) string { return filepath.Join(r.Dir, name) }

// CAFile returns the path of the hub's root certificate.
func (r *Rig) CAFile() string { return filepath.Join(r.HubDir, "ca", "root.pem") }

// Client returns a Go client with cfg, which is usually a copy of Config.
func (r *Rig) Client(cfg client.Config) *client.Client {
	r.T.Helper()
	c, err := client.New(cfg)
	testkit.Must(r.T, err)
	r.T.Cleanup(c.Close)
	return c
}

// TLS returns a config that trusts the hub.
func (r *Rig) TLS() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(r.Config.CA))
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
}

// HTTP returns a plain HTTP client that trusts the hub.
func (r *Rig) HTTP() *http.Client {
	transport := &http.Transport{TLSClientConfig: r.TLS(), MaxIdleConnsPerHost: 64}
	r.T.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

// Join runs `sluice-agent enroll` with a token.
func (r *Rig) Join(stateDir, name, token string) Result {
	r.T.Helper()
	cmd := r.Daemon("sluice-agent", "enroll", "--state-dir", stateDir, "--token-file", "-", "--name", name)
	cmd.Stdin = strings.NewReader(token)
	return Run(r.T, cmd)
}
