package fleet

import (
	"crypto/tls"
	"crypto/x509"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/hub"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestMain(m *testing.M) {
	// Many of these tests wait for certificates to expire.
	rig.DefaultParallel(4)
	m.Run()
}

// fixture adds to a rig the helpers for enrollment and certificates.
type fixture struct{ *rig.Rig }

func start(t *testing.T, opts rig.Options) fixture {
	t.Parallel()
	return fixture{rig.Start(t, opts)}
}

// via returns token with another address for the hub.
func (s fixture) via(address, token string) string {
	parsed, err := link.ParseJoinToken(token)
	testkit.Must(s.T, err)
	parsed.Address = address
	return parsed.Reveal()
}

func (s fixture) enroll(stateDir, name, token string) rig.Result {
	s.T.Helper()
	return rig.Run(s.T, s.JoinCommand(stateDir, name, token, "--json"))
}

// enrolls checks that enroll succeeds, and whether it changes anything.
func (s fixture) enrolls(stateDir, name, token string, changes bool) {
	s.T.Helper()
	file := filepath.Join(stateDir, "identity.json")
	var before string
	if !changes {
		before = testkit.ReadFile(s.T, file)
	}
	said := rig.Decode[struct{ Changed bool }](s.T, s.enroll(stateDir, name, token).OK().Stdout).Changed
	if did := testkit.ReadFile(s.T, file) != before; said != changes || did != changes {
		s.T.Errorf("enroll says changed: %t and changed the identity: %t; want %t", said, did, changes)
	}
}

func (s fixture) ca(command string, args ...string) rig.Result {
	s.T.Helper()
	return rig.Run(s.T, s.Daemon("sluice-hub", append([]string{"ca", command, "--state-dir", s.HubDir}, args...)...))
}

func (s fixture) caStatus() hub.CAStatus {
	s.T.Helper()
	return rig.Decode[hub.CAStatus](s.T, s.ca("show", "--json").OK().Stdout)
}

func (s fixture) caFile(name string) string { return filepath.Join(s.HubDir, "ca", name) }

// served returns the chain that the hub shows at an address.
func (s fixture) served(address string) []*x509.Certificate {
	s.T.Helper()
	config := s.TLS()
	if config.NextProtos = []string{"h2", "http/1.1"}; address == s.Link {
		config.ServerName = link.ServerName
	}
	conn, err := tls.Dial("tcp", strings.TrimPrefix(address, "https://"), config)
	testkit.Must(s.T, err)
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates
}

// works checks that a work gets to the agent "host" and back.
func (s fixture) works() {
	s.T.Helper()
	s.Sluice("stat", "box@host:/").OK()
}

func (s fixture) audited(event string) int {
	return strings.Count(s.AuditText(), `"event":"`+event+`"`)
}
