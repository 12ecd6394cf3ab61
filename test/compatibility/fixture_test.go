//go:build releases

package compatibility

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// large is too large to ride with its work, so it goes through the spool.
var large = testkit.NoiseString(1, 300_000)

// fixture is a hub, its hosts and a user, each of which can have a version of its own.
type fixture struct {
	*rig.Rig
	t    *testing.T
	http *http.Client
	// cli is the version of the user's sluice command.
	cli version
	// key is the API key of that command. If it is "", the command has the admin's.
	key string
}

// newFixture starts a hub whose state directory was made by the hub's own version. It has no hosts.
func newFixture(t *testing.T, hub, cli version) *fixture {
	t.Helper()
	// The rig begins with a hub of today's, which gives way with all its state and leaves its ports.
	r := rig.Start(t, rig.Options{NoAgent: true})
	r.Hub.Stop().OK()
	testkit.Must(t, os.RemoveAll(r.HubDir))
	port := func(address string) string { return address[strings.LastIndex(address, ":")+1:] }
	r.UseDaemons(hub.bin)
	rig.Run(t, r.Daemon("sluice-hub", "init", "--state-dir", r.HubDir,
		"--host", "127.0.0.1", "--api-port", port(r.URL), "--link-port", port(r.Link))).OK()
	var err error
	r.Config, err = client.LoadConfig(r.ClientConfigFile())
	testkit.Must(t, err)
	r.StartHub()
	return &fixture{Rig: r, t: t, http: r.HTTP(), cli: cli}
}

// addHost enrolls and starts a host that has the sandbox "box".
func (s *fixture) addHost(name string, agent version) *rig.Agent {
	s.t.Helper()
	s.UseDaemons(agent.bin)
	host := s.Enroll(name)
	host.Sandbox("box")
	host.Start()
	return host
}

// startHost starts a host that has stopped.
func (s *fixture) startHost(host *rig.Agent, agent version) {
	s.t.Helper()
	s.UseDaemons(agent.bin)
	host.Start()
}

// startHub starts a hub that has stopped.
func (s *fixture) startHub(hub version) {
	s.t.Helper()
	s.UseDaemons(hub.bin)
	s.StartHub()
}

// command prepares a command of the user's sluice.
func (s *fixture) command(args ...string) *exec.Cmd {
	cmd := s.Command(args...)
	cmd.Path = filepath.Join(s.cli.bin, "sluice")
	cmd.Args[0] = cmd.Path
	if s.key != "" {
		cmd.Env = append(cmd.Env, "SLUICE_KEY="+s.key)
	}
	return cmd
}

// as returns a fixture whose sluice command has another API key.
func (s *fixture) as(key string) *fixture {
	other := *s
	other.key = key
	return &other
}

func (s *fixture) sluice(args ...string) rig.Result {
	s.t.Helper()
	return rig.Run(s.t, s.command(args...))
}

type reply struct {
	header http.Header
	body   string
}

// do takes "METHOD URL", and headers as "Name: value", and checks the reply's status.
// A URL that is only a path is the hub's, and gets the admin's key.
func (s *fixture) do(status int, line, body string, headers ...string) reply {
	s.t.Helper()
	method, url, _ := strings.Cut(line, " ")
	if strings.HasPrefix(url, "/") {
		url = s.URL + url
		headers = append([]string{"Authorization: Bearer " + s.Config.Key}, headers...)
	}
	req, err := http.NewRequestWithContext(s.t.Context(), method, url, strings.NewReader(body))
	testkit.Must(s.t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	resp, err := s.http.Do(req)
	testkit.Must(s.t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	testkit.Must(s.t, err)
	if resp.StatusCode != status {
		s.t.Fatalf("%s %s answered %d, want %d: %.500s", method, req.URL.Path, resp.StatusCode, status, answer)
	}
	return reply{resp.Header, string(answer)}
}

// inBox returns where a path of the host's sandbox "box" is on the disk.
func inBox(host *rig.Agent, path string) string { return filepath.Join(host.Sandboxes, "box", path) }

func same(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s has %d bytes, %.80q; want %d, %.80q", what, len(got), got, len(want), want)
	}
}

func holds(t *testing.T, path, want string) {
	t.Helper()
	same(t, path, testkit.ReadFile(t, path), want)
}

func isAbsent(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path); !os.IsNotExist(err) {
		t.Errorf("%s should not exist: %v", path, err)
	}
}
