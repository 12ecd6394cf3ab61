//go:build stepca

package fleet

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.step.sm/crypto/jose"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/linkclient"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

// stepCA is a real step-ca beside a hub. Its provisioner "sluice" is set up as the
// docs say, and "plain" has step-ca's default template.
type stepCA struct {
	fixture
	*rig.Process
	address, baseConfig string
	intermediate        tls.Certificate
}

const stepConfig = `{
	"root": "step-root.pem", "crt": "step.pem", "key": "step.key", "address": %q, "dnsNames": ["127.0.0.1"],
	"logger": {"format": "json"}, "db": {"type": "badgerv2", "dataSource": "step.db"},
	"authority": {"provisioners": [
		{"type": "JWK", "name": "sluice", "key": %[2]s, "options": {"x509": {"templateFile": %[3]q}}, "claims": {"disableRenewal": true}},
		{"type": "JWK", "name": "brief", "key": %[2]s, "options": {"x509": {"templateFile": %[3]q}}, "claims": {"minTLSCertDuration": "1s"}},
		{"type": "JWK", "name": "plain", "key": %[2]s}
	]}
}`

func startStepCA(t *testing.T) *stepCA {
	testkit.NeedProgram(t, "step-ca")
	s := &stepCA{fixture: start(t, rig.Options{}), address: "127.0.0.1:" + testkit.FreePort(t)}
	s.baseConfig = testkit.ReadFile(t, filepath.Join(s.HubDir, "hub.toml"))
	authority := x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	root := issue(t, nil, "Example root", authority)
	s.intermediate = issue(t, &root, "Example intermediate", authority)
	key, err := x509.MarshalPKCS8PrivateKey(s.intermediate.PrivateKey)
	testkit.Must(t, err)
	public, private, err := jose.GenerateDefaultKeyPair([]byte("open sesame"))
	testkit.Must(t, err)
	publicJSON, err := json.Marshal(public)
	testkit.Must(t, err)
	for name, content := range map[string]string{
		"step-root.pem": encodePEM("CERTIFICATE", root.Leaf.Raw),
		"step.pem":      encodePEM("CERTIFICATE", s.intermediate.Leaf.Raw), "step.key": encodePEM("PRIVATE KEY", key),
		"ca.json": fmt.Sprintf(stepConfig, s.address, publicJSON, s.Path("sluice.tpl")),
	} {
		testkit.WriteFile(t, s.Path(name), content)
	}
	rig.Run(t, s.Script(manual.Adapt(t, manual.Block(t, "docs/operating/certificates.md", "ca template"), "/etc/step-ca/templates/",
		""))).
		OK()
	testkit.WriteFile(t, filepath.Join(s.HubDir, "step-root.pem"), asPasted(encodePEM("CERTIFICATE", root.Leaf.Raw)))
	testkit.WriteFile(t, filepath.Join(s.HubDir, "jwk.json"), private.FullSerialize())
	testkit.WriteFile(t, filepath.Join(s.HubDir, "password"), "\uFEFFopen sesame\r\n")
	s.serve()
	return s
}

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func (s *stepCA) serve() {
	cmd := rig.Command(testkit.NeedProgram(s.T, "step-ca"), []string{"STEPPATH=" + s.Dir}, "ca.json")
	cmd.Dir = s.Dir
	s.Process = rig.Launch(s.T, cmd)
	testkit.Eventually(s.T, "step-ca listens", func() bool {
		if s.Exited() {
			s.T.Fatal(s.Log())
		}
		conn, err := net.Dial("tcp", s.address)
		return err == nil && conn.Close() == nil
	})
}

// configure rewrites hub.toml. edits are pairs of a text and what replaces it.
func (s *stepCA) configure(edits ...string) {
	table := fmt.Sprintf(
		"[step_ca]\nurl = \"https://%s/\"\nroot = \"step-root.pem\"\nprovisioner = "+
			"\"sluice\"\nkey = \"jwk.json\"\npassword_file = \"password\"\n",
		s.address,
	)
	testkit.WriteFile(s.T, filepath.Join(s.HubDir, "hub.toml"), s.baseConfig+strings.NewReplacer(edits...).Replace(table))
}

func (s *stepCA) restartHub() {
	s.RestartHub()
}

func (s *stepCA) signed(cert *x509.Certificate) bool {
	return cert.CheckSignatureFrom(s.intermediate.Leaf) == nil
}

func TestAFleetMovesToStepCAAndBackWithNoHostTouched(t *testing.T) {
	s := startStepCA(t)
	s.configure()
	s.ca("check").OK()
	s.restartHub()
	s.works()
	host := s.Enroll("postgres")
	host.Start()
	cert := linkclient.Identity(s.T, host.StateDir).Certificate()
	if s.checkProfile(cert, "sluice://provider/postgres", "postgres"); !s.signed(cert) {
		t.Errorf("the certificate is from %s", cert.Issuer)
	}
	s.Sluice("provider", "revoke", "host").OK()
	s.Agent.AwaitLog("was revoked")

	testkit.WriteFile(t, filepath.Join(s.HubDir, "hub.toml"), s.baseConfig)
	s.restartHub()
	host.Sandbox("box")
	s.Sluice("stat", "box@postgres:/").OK()
}

func TestOtherCertificatesOfStepCAPoseAsNobody(t *testing.T) {
	s := startStepCA(t)
	s.configure()
	s.restartHub()
	victim := s.Enroll("victim")

	// These are signed with step-ca's own key, so no setting of it would have stopped them.
	asHost := issue(
		t,
		&s.intermediate,
		"sluice://provider/victim",
		x509.Certificate{URIs: []*url.URL{{Scheme: "sluice", Host: "provider", Path: "/victim"}}},
	)
	config := s.TLS()
	config.Certificates = []tls.Certificate{asHost}
	_, err := s.dial(config).Report(t.Context(), &linkpb.ReportRequest{})
	err = link.FromStatus(err)
	if !errors.Is(err, copywork.Unauthenticated) || !strings.Contains(err.Error(), "no enrolled provider") {
		t.Errorf("posing as a host: %v", err)
	}

	asHub := issue(t, &s.intermediate, link.ServerName, x509.Certificate{DNSNames: []string{link.ServerName}})
	impostor := serveAncientHub(t, asHub)
	s.enroll(s.Path("new"), "new", s.via(impostor, s.Token())).Fails(1, copywork.Unauthenticated, "not sent")
	victim.Configure(`hub = "` + impostor + `"`)
	victim.Launch(victim.Command())
	victim.AwaitLog("does not have a valid certificate of this host's hub")
}

func TestWhileStepCAIsDown(t *testing.T) {
	s := startStepCA(t)
	s.configure()
	s.Kill()
	s.restartHub()
	s.works()
	token := s.Token()
	s.enroll(s.Path("new"), "new", token).Fails(75, copywork.Busy, "step-ca is not available")
	s.serve()
	s.enrolls(s.Path("new"), "new", token, true)
}

func TestStepCARenewsHostsAndTheAPI(t *testing.T) {
	s := startStepCA(t)
	s.configure("[step_ca]", `certificate_ttl = "12s"`+"\n[step_ca]\napi = true", `"sluice"`, `"brief"`)
	s.Kill()
	s.restartHub()
	s.Config.CA = testkit.ReadFile(t, s.Path("step-root.pem"))
	testkit.WriteFile(
		t,
		s.ClientConfigFile(),
		fmt.Sprintf("url = %q\nkey = %q\nca = %q\n", s.URL, s.Config.Key, s.Config.CA),
	)
	_, _ = tls.Dial("tcp", s.APIAddress(), s.TLS())
	s.Hub.AwaitLog("cannot renew the API's certificate")
	s.serve()
	testkit.Eventually(t, "the API answers", func() bool { return s.Sluice("provider", "ls").Exit == 0 })

	host := s.Enroll("brief")
	host.Sandbox("box")
	host.Start()
	api := s.served(s.URL)[0]
	got := fmt.Sprint(api.DNSNames, api.IPAddresses, api.ExtKeyUsage)
	if !s.signed(api) || got != fmt.Sprint("[] [127.0.0.1] ", []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}) {
		t.Errorf("the API's certificate is from %s, for %s", api.Issuer, got)
	}
	s.outlive(api)
	s.outlive(linkclient.Identity(s.T, host.StateDir).Certificate())
	s.Sluice("stat", "box@brief:/").OK()
}

func TestABadStepCASetupNamesItsCause(t *testing.T) {
	s := startStepCA(t)
	testkit.Must(t, os.WriteFile(filepath.Join(s.HubDir, "wrong"), []byte("wrong"), 0o600))
	for _, c := range []struct {
		old, new string
		exit     int
		code     copywork.Code
		want     string
	}{
		{`"sluice"`, `"plain"`, 1, copywork.Internal, "not for clientAuth alone"},
		{`"sluice"`, `"nosuch"`, 1, copywork.Internal, "refuses to sign"},
		{"[step_ca]", "certificate_ttl = \"48h\"\n[step_ca]", 1, copywork.Internal, "certificates that last 48h"},
		{`"step-root.pem"`, `"ca/root.pem"`, 75, copywork.Busy, "unknown authority"},
		{`"step-root.pem"`, `"wrong"`, 78, copywork.InvalidRequest, "no PEM certificate"},
		{`"password"`, `"wrong"`, 78, copywork.InvalidRequest, "password_file"},
		{`"jwk.json"`, `"nosuch"`, 78, copywork.InvalidRequest, "step_ca.key"},
		{`"jwk.json"`, `"wrong"`, 78, copywork.InvalidRequest, "key"},
		{"https", "http", 78, copywork.InvalidRequest, "step_ca.url"},
		{`provisioner = "sluice"`, "", 78, copywork.InvalidRequest, "provisioner"},
	} {
		s.configure(c.old, c.new)
		s.ca("check").Fails(c.exit, c.code, c.want)
	}
}
