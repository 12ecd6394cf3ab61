package fleet

import (
	"crypto/tls"
	"crypto/x509"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/enroll"
	"example.com/sluice/hub"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

type site struct {
	*rig.Rig
	t *testing.T
}

func start(t *testing.T, opts rig.Options) site {
	t.Parallel()
	return site{rig.Start(t, opts), t}
}

func (s site) token(flags ...string) string {
	s.t.Helper()
	return s.Sluice(append([]string{"token", "create"}, flags...)...).OK().Line()
}

// via returns token with another address for the hub.
func (s site) via(address, token string) string {
	parsed, err := link.ParseJoinToken(token)
	testkit.Must(s.t, err)
	parsed.Address = address
	return parsed.Reveal()
}

func (s site) enrollCommand(stateDir, name, token string) *exec.Cmd {
	cmd := s.Daemon("sluice-agent", "enroll", "--json", "--state-dir", stateDir, "--token-file", "-", "--name", name)
	cmd.Stdin = strings.NewReader(token)
	return cmd
}

func (s site) enroll(stateDir, name, token string) rig.Result {
	s.t.Helper()
	return rig.Run(s.t, s.enrollCommand(stateDir, name, token))
}

// enrolls checks that enroll succeeds, and whether it changes anything.
func (s site) enrolls(stateDir, name, token string, changes bool) {
	s.t.Helper()
	file := filepath.Join(stateDir, "identity.json")
	var before string
	if !changes {
		before = testkit.ReadFile(s.t, file)
	}
	said := rig.Decode[struct{ Changed bool }](s.t, s.enroll(stateDir, name, token).OK().Stdout).Changed
	if did := testkit.ReadFile(s.t, file) != before; said != changes || did != changes {
		s.t.Errorf("enroll says changed: %t and changed the identity: %t; want %t", said, did, changes)
	}
}

func (s site) ca(command string, args ...string) rig.Result {
	s.t.Helper()
	return rig.Run(s.t, s.Daemon("sluice-hub", append([]string{"ca", command, "--state-dir", s.HubDir}, args...)...))
}

func (s site) caStatus() hub.CAStatus {
	s.t.Helper()
	return rig.Decode[hub.CAStatus](s.t, s.ca("show", "--json").OK().Stdout)
}

func (s site) caFile(name string) string { return filepath.Join(s.HubDir, "ca", name) }

// served returns the chain that the hub shows at an address.
func (s site) served(address string) []*x509.Certificate {
	s.t.Helper()
	config := s.TLS()
	if config.NextProtos = []string{"h2", "http/1.1"}; address == s.Link {
		config.ServerName = link.ServerName
	}
	conn, err := tls.Dial("tcp", strings.TrimPrefix(address, "https://"), config)
	testkit.Must(s.t, err)
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates
}

func (s site) identity(stateDir string) *enroll.Identity {
	s.t.Helper()
	id, err := enroll.Load(stateDir)
	testkit.Must(s.t, err)
	return id
}

// works checks that a work gets to the agent "host" and back.
func (s site) works() {
	s.t.Helper()
	s.Sluice("stat", "box@host:/").OK()
}

func (s site) audited(event string) int {
	return strings.Count(testkit.ReadFile(s.t, filepath.Join(s.HubDir, "audit.log")), `"event":"`+event+`"`)
}
